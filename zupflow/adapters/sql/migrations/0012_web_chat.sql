-- Messages sent today. A holder is all anonymous visitors, or a keyed hash of an address or a user.
CREATE TABLE web_allowances (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    connection_id TEXT NOT NULL, holder TEXT NOT NULL,
    used BIGINT NOT NULL, expires_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (workspace_id, connection_id, holder)
) WITHOUT ROWID;
CREATE INDEX web_allowances_expiring ON web_allowances (expires_at);
