CREATE TABLE segments (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, search TEXT NOT NULL, body TEXT NOT NULL
);
CREATE INDEX segments_of_workspace ON segments (workspace_id, organization_id, environment, id);
