CREATE TABLE exports (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, search TEXT NOT NULL, body TEXT NOT NULL
);
CREATE INDEX exports_listed ON exports (workspace_id, id);

-- So that exporting or erasing a workspace reads no other workspace's rows.
CREATE INDEX api_keys_of_workspace ON api_keys (workspace_id, id);
CREATE INDEX agent_versions_of_workspace ON agent_versions (workspace_id, agent_id, version);
CREATE INDEX grants_of_workspace ON grants (workspace_id, id);
CREATE INDEX installation_tools_of_workspace ON installation_tools (workspace_id);
CREATE INDEX workspaces_own ON workspaces (workspace_id);

CREATE INDEX messages_by_age ON messages (id);
CREATE INDEX invitations_expiring ON invitations (expires_at);
