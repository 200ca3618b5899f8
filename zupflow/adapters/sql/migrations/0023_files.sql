CREATE TABLE files (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, size BIGINT NOT NULL, source TEXT NOT NULL, sha256 TEXT NOT NULL,
    user_id TEXT, contact_id TEXT, conversation_id TEXT, run_id TEXT,
    search TEXT NOT NULL, body TEXT NOT NULL
);
CREATE INDEX files_of_workspace ON files (workspace_id, organization_id, environment, id);
CREATE INDEX files_of_user ON files (workspace_id, user_id, id) WHERE user_id IS NOT NULL;
CREATE INDEX files_of_contact ON files (contact_id) WHERE contact_id IS NOT NULL;
CREATE INDEX files_of_conversation ON files (conversation_id) WHERE conversation_id IS NOT NULL;
CREATE INDEX files_of_run ON files (run_id) WHERE run_id IS NOT NULL;
CREATE INDEX files_by_digest ON files (workspace_id, sha256) WHERE source = 'request';
CREATE INDEX files_of_transcripts ON files (id) WHERE source <> 'upload';

-- The users and records that use an uploaded file. It is erased with the last of them.
CREATE TABLE file_references (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    holder TEXT NOT NULL, file_id TEXT NOT NULL,
    PRIMARY KEY (organization_id, environment, workspace_id, holder, file_id)
);
CREATE INDEX file_references_of_file ON file_references (file_id);

CREATE TABLE file_usage (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    used_bytes BIGINT NOT NULL,
    PRIMARY KEY (organization_id, environment, workspace_id)
);
