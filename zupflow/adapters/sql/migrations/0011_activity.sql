-- Ended runs, by the hour and by how long they took. An environment has rows of its own, so that
-- its charts need not add up thousands of workspaces. `shard` is as in token_usage.
CREATE TABLE run_activity (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    hour INTEGER NOT NULL, band INTEGER NOT NULL, shard TEXT NOT NULL,
    runs BIGINT NOT NULL, failed BIGINT NOT NULL, tokens BIGINT NOT NULL,
    seconds DOUBLE PRECISION NOT NULL, queued_seconds DOUBLE PRECISION NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (organization_id, environment, workspace_id, hour, band, shard)
) WITHOUT ROWID;
CREATE INDEX run_activity_by_expiry ON run_activity (expires_at);
