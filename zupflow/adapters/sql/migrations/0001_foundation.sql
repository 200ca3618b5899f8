-- Every tenant table begins with its scope. An absent environment or workspace is ''.
-- `body` is a record as JSON. Other columns repeat the fields that queries need, and `search`
-- holds the case-folded text that `?q=` looks in. Times are seconds since the Unix epoch.

CREATE TABLE organizations (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, search TEXT NOT NULL, body TEXT NOT NULL
);

-- A workspace is in its own scope: `workspace_id` equals `id`.
CREATE TABLE workspaces (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, search TEXT NOT NULL, body TEXT NOT NULL,
    external_id TEXT
);
CREATE INDEX workspaces_listed ON workspaces (organization_id, environment, id);
CREATE UNIQUE INDEX workspaces_external ON workspaces (organization_id, environment, external_id);

CREATE TABLE api_keys (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, search TEXT NOT NULL, body TEXT NOT NULL,
    digest TEXT NOT NULL UNIQUE
);
CREATE INDEX api_keys_listed ON api_keys (organization_id, environment, id);

CREATE TABLE secrets (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    name TEXT NOT NULL, wrapped_key BLOB NOT NULL, ciphertext BLOB NOT NULL,
    PRIMARY KEY (organization_id, environment, workspace_id, name)
);

CREATE TABLE audit (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT NOT NULL, search TEXT NOT NULL, body TEXT NOT NULL,
    actor TEXT NOT NULL, action TEXT NOT NULL, target TEXT NOT NULL,
    PRIMARY KEY (organization_id, environment, id)
) WITHOUT ROWID;
CREATE INDEX audit_of_workspace ON audit (workspace_id, id);

CREATE TABLE idempotency (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    key TEXT NOT NULL, action TEXT NOT NULL, fingerprint TEXT NOT NULL, result TEXT NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (organization_id, environment, workspace_id, key, action)
);
CREATE INDEX idempotency_expiring ON idempotency (expires_at);
CREATE INDEX idempotency_erasable ON idempotency (workspace_id) WHERE action <> 'run.created';

-- ready: due. scheduled: due at run_at. leased: held until run_at. waiting: until woken. dead.
CREATE TABLE jobs (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, tenant TEXT NOT NULL, kind TEXT NOT NULL, key TEXT NOT NULL,
    state TEXT NOT NULL, run_at DOUBLE PRECISION, lease TEXT,
    attempts INTEGER NOT NULL DEFAULT 0, wakes BIGINT NOT NULL DEFAULT 0, error TEXT,
    payload BLOB NOT NULL
) WITHOUT ROWID;
CREATE INDEX jobs_ready ON jobs (kind, tenant, run_at, id) WHERE state = 'ready';
CREATE INDEX jobs_timed ON jobs (run_at) WHERE state IN ('scheduled', 'leased');
CREATE INDEX jobs_dead ON jobs (organization_id, environment, id) WHERE state = 'dead';

-- Raised by every change to what a run is set up from. A workspace's revision is the sum of its
-- own row and its environment's.
CREATE TABLE revisions (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    revision BIGINT NOT NULL,
    PRIMARY KEY (organization_id, environment, workspace_id)
) WITHOUT ROWID;

CREATE TABLE apps (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, search TEXT NOT NULL, body TEXT NOT NULL,
    key TEXT NOT NULL,
    UNIQUE (organization_id, environment, key)
);

CREATE TABLE tool_policies (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    app_id TEXT PRIMARY KEY, body TEXT NOT NULL
);

CREATE TABLE installations (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, search TEXT NOT NULL, body TEXT NOT NULL,
    app_id TEXT NOT NULL
);
CREATE INDEX installations_listed ON installations (organization_id, environment, workspace_id, id);
CREATE INDEX installations_of_environment ON installations (organization_id, environment, id);
CREATE INDEX installations_of_app ON installations (app_id, workspace_id);

-- Each definition is stored, and reviewed, once for all installations of its app.
CREATE TABLE tool_definitions (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    app_id TEXT NOT NULL, hash TEXT NOT NULL, name TEXT NOT NULL, status TEXT NOT NULL,
    search TEXT NOT NULL, body TEXT NOT NULL,
    PRIMARY KEY (app_id, hash)
);

CREATE TABLE installation_tools (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    installation_id TEXT NOT NULL, hash TEXT NOT NULL,
    PRIMARY KEY (installation_id, hash)
) WITHOUT ROWID;

CREATE TABLE model_connections (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, search TEXT NOT NULL, body TEXT NOT NULL
);
CREATE INDEX model_connections_listed ON model_connections (organization_id, environment, id);

CREATE TABLE models (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, search TEXT NOT NULL, body TEXT NOT NULL,
    connection_id TEXT NOT NULL
);
CREATE INDEX models_listed ON models (organization_id, environment, id);

CREATE TABLE agents (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, search TEXT NOT NULL, model_id TEXT NOT NULL, version INTEGER NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX agents_listed ON agents (organization_id, environment, workspace_id, id);

CREATE TABLE agent_versions (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    agent_id TEXT NOT NULL, version INTEGER NOT NULL, search TEXT NOT NULL, body TEXT NOT NULL,
    PRIMARY KEY (agent_id, version)
);

CREATE TABLE grants (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, search TEXT NOT NULL, body TEXT NOT NULL,
    grantee_id TEXT NOT NULL, app_id TEXT NOT NULL, installation_id TEXT
);
CREATE INDEX grants_of_grantee ON grants (grantee_id, workspace_id, id);
CREATE INDEX grants_of_app ON grants (app_id, installation_id);

-- The tools that runs were offered at their first turn, once for all runs that saw the same.
CREATE TABLE toolsets (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    hash TEXT NOT NULL, body TEXT NOT NULL,
    PRIMARY KEY (workspace_id, hash)
);

CREATE TABLE sessions (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT NOT NULL, agent_id TEXT NOT NULL, user_id TEXT, length INTEGER NOT NULL,
    PRIMARY KEY (workspace_id, id)
) WITHOUT ROWID;

CREATE TABLE runs (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, agent_id TEXT NOT NULL, user_id TEXT, session_id TEXT,
    position INTEGER NOT NULL, status TEXT NOT NULL, revision INTEGER NOT NULL,
    size INTEGER NOT NULL, ended_at DOUBLE PRECISION, search TEXT NOT NULL, body TEXT NOT NULL
);
CREATE INDEX runs_of_workspace ON runs (workspace_id, id);
CREATE INDEX runs_of_environment ON runs (organization_id, environment, id);
CREATE INDEX runs_of_session ON runs (workspace_id, session_id, position)
    WHERE session_id IS NOT NULL;
-- Nearly all runs are completed, so a search for those needs no index, and this one stays small.
CREATE INDEX runs_by_status ON runs (organization_id, environment, status, id, workspace_id)
    WHERE status <> 'completed';

CREATE TABLE run_events (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    run_id TEXT NOT NULL, sequence INTEGER NOT NULL, body TEXT NOT NULL, private TEXT,
    PRIMARY KEY (run_id, sequence)
);
