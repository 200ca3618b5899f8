CREATE TABLE knowledge_bases (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, embedding_model_id TEXT, search TEXT NOT NULL, body TEXT NOT NULL
);
CREATE INDEX knowledge_bases_of_workspace
    ON knowledge_bases (workspace_id, organization_id, environment, id);
CREATE INDEX knowledge_bases_of_model
    ON knowledge_bases (embedding_model_id) WHERE embedding_model_id IS NOT NULL;

-- `embedding_key` is that of the last attempt to index. `owner` and `contact_id` are the file's.
-- The `indexed_` columns are their values for the searchable version, whose file may be another.
CREATE TABLE knowledge_documents (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, base_id TEXT NOT NULL, external_id TEXT NOT NULL, status TEXT NOT NULL,
    segment INTEGER, sitemap_id TEXT, embedding_key TEXT, owner TEXT, contact_id TEXT,
    indexed_owner TEXT, indexed_contact_id TEXT, search TEXT NOT NULL, body TEXT NOT NULL
);
CREATE INDEX knowledge_documents_of_workspace ON knowledge_documents (workspace_id, id);
CREATE INDEX knowledge_documents_of_base ON knowledge_documents (base_id, id);
CREATE UNIQUE INDEX knowledge_documents_by_external_id ON knowledge_documents (base_id, external_id);
CREATE INDEX knowledge_documents_by_status ON knowledge_documents (base_id, status, id);
CREATE INDEX knowledge_documents_of_segment ON knowledge_documents (base_id, segment, id);
CREATE INDEX knowledge_documents_of_sitemap
    ON knowledge_documents (sitemap_id, id) WHERE sitemap_id IS NOT NULL;
CREATE INDEX knowledge_documents_of_owner ON knowledge_documents (owner) WHERE owner IS NOT NULL;
CREATE INDEX knowledge_documents_of_contact
    ON knowledge_documents (contact_id) WHERE contact_id IS NOT NULL;
CREATE INDEX knowledge_documents_of_indexed_owner
    ON knowledge_documents (indexed_owner) WHERE indexed_owner IS NOT NULL;
CREATE INDEX knowledge_documents_of_indexed_contact
    ON knowledge_documents (indexed_contact_id) WHERE indexed_contact_id IS NOT NULL;

-- The source of a document that was given as text.
CREATE TABLE knowledge_texts (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    document_id TEXT PRIMARY KEY, text TEXT NOT NULL
);
CREATE INDEX knowledge_texts_of_workspace ON knowledge_texts (workspace_id, document_id);

CREATE TABLE knowledge_chunks (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    document_id TEXT NOT NULL, version INTEGER NOT NULL, position INTEGER NOT NULL,
    digest TEXT NOT NULL, token_count INTEGER NOT NULL, body TEXT NOT NULL,
    terms BLOB NOT NULL, vector BLOB NOT NULL,
    PRIMARY KEY (document_id, version, position)
);
CREATE INDEX knowledge_chunks_of_workspace
    ON knowledge_chunks (workspace_id, document_id, version, position);
CREATE INDEX knowledge_chunks_by_digest ON knowledge_chunks (digest);

CREATE TABLE knowledge_segments (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    base_id TEXT NOT NULL, number INTEGER NOT NULL,
    revision INTEGER NOT NULL, chunk_count INTEGER NOT NULL, languages TEXT NOT NULL,
    PRIMARY KEY (base_id, number)
);
CREATE INDEX knowledge_segments_of_workspace ON knowledge_segments (workspace_id, base_id, number);
