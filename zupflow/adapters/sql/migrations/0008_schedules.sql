CREATE TABLE schedules (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, search TEXT NOT NULL, body TEXT NOT NULL
);
CREATE INDEX schedules_of_workspace ON schedules (workspace_id, organization_id, environment, id);
CREATE INDEX schedules_of_environment ON schedules (organization_id, environment, id);
