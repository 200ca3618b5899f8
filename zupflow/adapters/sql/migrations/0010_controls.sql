CREATE TABLE controls (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (organization_id, environment, workspace_id)
) WITHOUT ROWID;

-- `app_id` is '' where the whole workspace or environment is paused.
CREATE TABLE pauses (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    app_id TEXT NOT NULL, body TEXT NOT NULL,
    PRIMARY KEY (organization_id, environment, workspace_id, app_id)
) WITHOUT ROWID;
CREATE INDEX jobs_paused ON jobs (organization_id, environment, workspace_id)
    WHERE state = 'paused';

-- Each node counts in a `shard` of its own, so that nodes do not queue for one row.
CREATE TABLE token_usage (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    day TEXT NOT NULL, agent_id TEXT NOT NULL, model TEXT NOT NULL, shard TEXT NOT NULL,
    turns BIGINT NOT NULL, input_tokens BIGINT NOT NULL, output_tokens BIGINT NOT NULL,
    cached_tokens BIGINT NOT NULL,
    PRIMARY KEY (workspace_id, day, agent_id, model, shard)
) WITHOUT ROWID;
CREATE INDEX token_usage_by_day
    ON token_usage (organization_id, environment, day, workspace_id, agent_id, model);

CREATE TABLE reservations (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    run_id TEXT NOT NULL, tokens BIGINT NOT NULL,
    PRIMARY KEY (workspace_id, run_id)
) WITHOUT ROWID;
