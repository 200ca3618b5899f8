-- `waiting_since` is set while a contact waits for an operator. `indexed_through` is the last
-- message whose terms are in `conversation_terms`.
ALTER TABLE conversations ADD COLUMN waiting_since DOUBLE PRECISION;
ALTER TABLE conversations ADD COLUMN unread_count INTEGER NOT NULL DEFAULT 0;
ALTER TABLE conversations ADD COLUMN queue TEXT;
ALTER TABLE conversations ADD COLUMN assignee_id TEXT;
ALTER TABLE conversations ADD COLUMN is_indexed INTEGER NOT NULL DEFAULT 0;
ALTER TABLE conversations ADD COLUMN indexed_through TEXT NOT NULL DEFAULT '';
CREATE INDEX conversations_waiting ON conversations (workspace_id, waiting_since, id)
    WHERE waiting_since IS NOT NULL;
CREATE INDEX conversations_waiting_in_queue ON conversations (workspace_id, queue, waiting_since, id)
    WHERE waiting_since IS NOT NULL;
CREATE INDEX conversations_of_queue ON conversations (workspace_id, queue, recency)
    WHERE queue IS NOT NULL;
CREATE INDEX conversations_of_assignee ON conversations (workspace_id, assignee_id, recency)
    WHERE assignee_id IS NOT NULL;
CREATE INDEX conversations_unindexed ON conversations (workspace_id, recency) WHERE is_indexed = 0;

CREATE TABLE conversation_terms (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    conversation_id TEXT NOT NULL, term TEXT NOT NULL, source_id TEXT NOT NULL,
    PRIMARY KEY (workspace_id, conversation_id, term)
) WITHOUT ROWID;
CREATE INDEX conversation_terms_postings
    ON conversation_terms (workspace_id, term, source_id, conversation_id);

CREATE TABLE conversation_notes (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, search TEXT NOT NULL, body TEXT NOT NULL, conversation_id TEXT NOT NULL
);
CREATE INDEX conversation_notes_listed ON conversation_notes (workspace_id, conversation_id, id);

CREATE TABLE queues (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, search TEXT NOT NULL, body TEXT NOT NULL, name TEXT NOT NULL
);
CREATE INDEX queues_listed ON queues (workspace_id, id);

CREATE TABLE saved_replies (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, search TEXT NOT NULL, body TEXT NOT NULL, name TEXT NOT NULL
);
CREATE INDEX saved_replies_listed ON saved_replies (workspace_id, id);
