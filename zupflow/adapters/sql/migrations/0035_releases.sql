-- They repeat the fields of the same names in `body`, so that starting a run decodes no agent.
ALTER TABLE agents ADD COLUMN rollout_version INTEGER;
ALTER TABLE agents ADD COLUMN rollout_percent INTEGER;

-- Totals of the ended runs of each agent version. `shard` and the cost are as in token_usage.
CREATE TABLE version_results (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    agent_id TEXT NOT NULL, version INTEGER NOT NULL, shard TEXT NOT NULL,
    runs BIGINT NOT NULL DEFAULT 0, failed BIGINT NOT NULL DEFAULT 0,
    cancelled BIGINT NOT NULL DEFAULT 0, tokens BIGINT NOT NULL DEFAULT 0,
    unpriced_runs BIGINT NOT NULL DEFAULT 0, cost_micros BIGINT NOT NULL DEFAULT 0,
    cost_remainder BIGINT NOT NULL DEFAULT 0, seconds DOUBLE PRECISION NOT NULL DEFAULT 0,
    feedback_up BIGINT NOT NULL DEFAULT 0, feedback_down BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (organization_id, environment, workspace_id, agent_id, version, shard)
) WITHOUT ROWID;
CREATE INDEX version_results_of_agent ON version_results (agent_id, version);

-- `user_id` is empty for a rating without a user.
CREATE TABLE feedback (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, run_id TEXT NOT NULL, user_id TEXT NOT NULL, agent_id TEXT NOT NULL,
    agent_version INTEGER NOT NULL, rating TEXT NOT NULL, search TEXT NOT NULL, body TEXT NOT NULL
);
CREATE UNIQUE INDEX feedback_of_run ON feedback (workspace_id, run_id, user_id);
CREATE INDEX feedback_of_user ON feedback (workspace_id, user_id);
CREATE INDEX feedback_of_workspace ON feedback (workspace_id, id);
CREATE INDEX feedback_of_environment ON feedback (organization_id, environment, id);

-- The chat posts that hold a run's answer, so that a reaction to one finds the run.
CREATE TABLE answer_posts (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    connection_id TEXT NOT NULL, chat_id TEXT NOT NULL, post_id TEXT NOT NULL, run_id TEXT NOT NULL,
    PRIMARY KEY (workspace_id, connection_id, chat_id, post_id)
) WITHOUT ROWID;
CREATE INDEX answer_posts_of_run ON answer_posts (run_id);
