-- `live` is the version that a new session gets, or 0. `listens` is 1 if events start it.
CREATE TABLE flows (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, key TEXT NOT NULL, live INTEGER NOT NULL, listens INTEGER NOT NULL,
    search TEXT NOT NULL, body TEXT NOT NULL,
    UNIQUE (organization_id, environment, workspace_id, key)
);

-- Version 0 is the draft. The others never change, and outlive their flow for its sessions' sake.
CREATE TABLE flow_versions (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    flow_id TEXT NOT NULL, version INTEGER NOT NULL, created_at DOUBLE PRECISION NOT NULL,
    search TEXT NOT NULL, body TEXT NOT NULL,
    PRIMARY KEY (organization_id, environment, workspace_id, flow_id, version)
);

-- What callers read. The state from which a live session goes on is in its contact's seat.
CREATE TABLE flow_sessions (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT NOT NULL, flow_id TEXT NOT NULL, contact_id TEXT NOT NULL,
    conversation_id TEXT NOT NULL, status TEXT NOT NULL, ended_at DOUBLE PRECISION,
    search TEXT NOT NULL, body TEXT NOT NULL,
    PRIMARY KEY (workspace_id, id)
);
CREATE INDEX flow_sessions_of_contact ON flow_sessions (contact_id, id);
CREATE INDEX flow_sessions_of_conversation ON flow_sessions (workspace_id, conversation_id, id);
CREATE INDEX flow_sessions_handed_off ON flow_sessions (workspace_id, id)
    WHERE status = 'handed_off';
CREATE INDEX flow_sessions_ended ON flow_sessions (ended_at) WHERE ended_at IS NOT NULL;

-- One row for all the steps that a session took in one commit. `last_step` numbers the last of them.
CREATE TABLE flow_steps (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    session_id TEXT NOT NULL, last_step INTEGER NOT NULL, written_at DOUBLE PRECISION NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (workspace_id, session_id, last_step)
);
CREATE INDEX flow_steps_by_age ON flow_steps (written_at);
