-- A cost is `cost_micros` millionths of a dollar plus `cost_remainder` units of 10^-15 dollars.
ALTER TABLE token_usage ADD COLUMN priced_turns BIGINT NOT NULL DEFAULT 0;
ALTER TABLE token_usage ADD COLUMN cost_micros BIGINT NOT NULL DEFAULT 0;
ALTER TABLE token_usage ADD COLUMN cost_remainder BIGINT NOT NULL DEFAULT 0;

-- Apart from `token_usage`, so that a workspace's totals do not read a row for each of its users.
CREATE TABLE user_usage (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    user_id TEXT NOT NULL,
    day TEXT NOT NULL, agent_id TEXT NOT NULL, model TEXT NOT NULL, shard TEXT NOT NULL,
    turns BIGINT NOT NULL, input_tokens BIGINT NOT NULL, output_tokens BIGINT NOT NULL,
    cached_tokens BIGINT NOT NULL, priced_turns BIGINT NOT NULL,
    cost_micros BIGINT NOT NULL, cost_remainder BIGINT NOT NULL,
    PRIMARY KEY (workspace_id, user_id, day, agent_id, model, shard)
) WITHOUT ROWID;
CREATE INDEX user_usage_by_user ON user_usage (organization_id, environment, workspace_id, user_id, day);
CREATE INDEX user_usage_by_day ON user_usage (day);

-- A request outside a run has an id of its own in `run_id`, and is charged after `expires_at`.
ALTER TABLE reservations ADD COLUMN user_id TEXT;
ALTER TABLE reservations ADD COLUMN cost_micros BIGINT NOT NULL DEFAULT 0;
ALTER TABLE reservations ADD COLUMN meter TEXT;
ALTER TABLE reservations ADD COLUMN expires_at DOUBLE PRECISION;

-- The webhook events that a budget has sent in its current period. `user_id` is '' for a workspace.
CREATE TABLE budget_events (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    user_id TEXT NOT NULL, key TEXT NOT NULL, expires_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (workspace_id, user_id, key)
) WITHOUT ROWID;
CREATE INDEX budget_events_expiring ON budget_events (expires_at);

-- The ids in the agent's `fallback_model_ids`, separated by spaces.
ALTER TABLE agents ADD COLUMN fallback_list TEXT NOT NULL DEFAULT '';
