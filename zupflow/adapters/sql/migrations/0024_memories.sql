CREATE TABLE memories (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, user_id TEXT NOT NULL, conversation_id TEXT, contact_id TEXT,
    search TEXT NOT NULL, body TEXT NOT NULL
);
CREATE INDEX memories_of_workspace ON memories (workspace_id, id);
CREATE INDEX memories_of_user ON memories (workspace_id, user_id, id);
CREATE INDEX memories_of_conversation ON memories (workspace_id, conversation_id, user_id);
