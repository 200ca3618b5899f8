-- The state of the active sessions that have no contact, by the ID of the first of them.
CREATE TABLE flow_executions (
    organization_id TEXT COLLATE "C" NOT NULL, environment TEXT COLLATE "C" NOT NULL, workspace_id TEXT COLLATE "C" NOT NULL,
    id TEXT COLLATE "C" NOT NULL, body TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (workspace_id, id)
);

-- A node's entries are the sum over its rows. `node` is empty for the counts of whole sessions.
CREATE TABLE flow_node_counts (
    organization_id TEXT COLLATE "C" NOT NULL, environment TEXT COLLATE "C" NOT NULL, workspace_id TEXT COLLATE "C" NOT NULL,
    flow_id TEXT COLLATE "C" NOT NULL, version BIGINT NOT NULL, node TEXT COLLATE "C" NOT NULL, handle TEXT COLLATE "C" NOT NULL,
    entries BIGINT NOT NULL, exits BIGINT NOT NULL,
    PRIMARY KEY (flow_id, version, workspace_id, node, handle)
);
CREATE INDEX flow_node_counts_of_workspace ON flow_node_counts (workspace_id);

ALTER TABLE flow_sessions ADD COLUMN version BIGINT NOT NULL DEFAULT 0;
-- The node of the top-level flow at which analytics count the session as waiting.
ALTER TABLE flow_sessions ADD COLUMN active_node TEXT COLLATE "C";
-- A session in storage format 1 has no record of its answers, and is listed with its variables.
ALTER TABLE flow_sessions ADD COLUMN has_answers BIGINT NOT NULL DEFAULT 1;
UPDATE flow_sessions SET version = (REPLACE(body, '\u0000', '\u0020')::json ->> 'version')::bigint;
CREATE INDEX flow_sessions_active ON flow_sessions (flow_id, version, workspace_id, active_node)
    WHERE active_node IS NOT NULL;
CREATE INDEX flow_sessions_answered ON flow_sessions (workspace_id, flow_id, id)
    WHERE has_answers = 1;
