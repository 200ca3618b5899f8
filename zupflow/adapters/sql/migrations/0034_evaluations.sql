-- NULL for a live run. For a replay, the id of its evaluation or else of the run that it replays.
ALTER TABLE runs ADD COLUMN replay_source TEXT;
CREATE INDEX runs_of_replay_source ON runs (replay_source, id) WHERE replay_source IS NOT NULL;

-- Here and in dataset_cases, the columns from root_run_id to contact_id describe the run that
-- the row was copied from, so that erasure finds the copy.
CREATE TABLE recordings (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    run_id TEXT PRIMARY KEY,
    root_run_id TEXT, session_id TEXT, position INTEGER, conversation_id TEXT, contact_id TEXT,
    body TEXT NOT NULL
);
CREATE INDEX recordings_of_workspace ON recordings (workspace_id, run_id);

CREATE TABLE datasets (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, search TEXT NOT NULL, body TEXT NOT NULL
);
CREATE INDEX datasets_of_workspace ON datasets (workspace_id, organization_id, environment, id);

CREATE TABLE dataset_cases (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, dataset_id TEXT NOT NULL, name TEXT NOT NULL, user_id TEXT,
    root_run_id TEXT, session_id TEXT, position INTEGER, conversation_id TEXT, contact_id TEXT,
    search TEXT NOT NULL, body TEXT NOT NULL, recording TEXT
);
CREATE INDEX dataset_cases_of_workspace ON dataset_cases (workspace_id, id);
CREATE INDEX dataset_cases_of_dataset ON dataset_cases (dataset_id, id);
CREATE INDEX dataset_cases_by_name ON dataset_cases (dataset_id, name);

-- The job runs the cases up to last_case_id in id order. It has started started_count runs of
-- current_case_id.
CREATE TABLE evaluations (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, dataset_id TEXT NOT NULL, agent_id TEXT NOT NULL,
    last_case_id TEXT NOT NULL, current_case_id TEXT NOT NULL, started_count INTEGER NOT NULL,
    ended_at DOUBLE PRECISION, search TEXT NOT NULL, body TEXT NOT NULL
);
CREATE INDEX evaluations_of_workspace
    ON evaluations (workspace_id, organization_id, environment, id);
CREATE INDEX evaluations_by_end ON evaluations (ended_at) WHERE ended_at IS NOT NULL;

-- A row belongs to the workspace of its run. checks holds the case's checks until it is graded.
CREATE TABLE evaluation_results (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    run_id TEXT PRIMARY KEY, evaluation_id TEXT NOT NULL, case_id TEXT NOT NULL,
    case_hash TEXT NOT NULL, variant TEXT NOT NULL, status TEXT NOT NULL,
    has_rubric INTEGER NOT NULL, ended_at DOUBLE PRECISION, checks TEXT NOT NULL,
    search TEXT NOT NULL, body TEXT NOT NULL
);
CREATE INDEX evaluation_results_of_workspace ON evaluation_results (workspace_id, run_id);
CREATE INDEX evaluation_results_of_evaluation
    ON evaluation_results (evaluation_id, status, run_id);
CREATE INDEX evaluation_results_by_end ON evaluation_results (ended_at) WHERE ended_at IS NOT NULL;
