-- Files, for nodes that share only the database. The parts of a file's current upload have no
-- `expires_at`. Those of an unfinished or a replaced one are swept away.
CREATE TABLE object_parts (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    key TEXT NOT NULL, upload TEXT NOT NULL, start BIGINT NOT NULL,
    expires_at DOUBLE PRECISION, data BLOB NOT NULL,
    PRIMARY KEY (organization_id, environment, workspace_id, key, upload, start)
);
CREATE INDEX object_parts_expiring ON object_parts (expires_at) WHERE expires_at IS NOT NULL;
