-- Both are NULL for a run that no other run started.
ALTER TABLE runs ADD COLUMN parent_run_id TEXT;
ALTER TABLE runs ADD COLUMN root_run_id TEXT;
CREATE INDEX runs_of_parent ON runs (parent_run_id) WHERE parent_run_id IS NOT NULL;
CREATE INDEX runs_of_root ON runs (root_run_id) WHERE root_run_id IS NOT NULL;

-- The agent that answers in place of agent_id since a handoff, or NULL.
ALTER TABLE sessions ADD COLUMN active_agent_id TEXT;
