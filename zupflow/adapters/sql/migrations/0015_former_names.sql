-- What the audit log calls a removed member, a deleted workspace and that workspace's API keys.
-- A workspace's `name` is its external id. A member's row is in the organization's scope, and the
-- others are in the environment's.
CREATE TABLE former_names (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, name TEXT NOT NULL, search TEXT NOT NULL,
    removed_at DOUBLE PRECISION NOT NULL
);
CREATE INDEX former_names_by_age ON former_names (removed_at);
