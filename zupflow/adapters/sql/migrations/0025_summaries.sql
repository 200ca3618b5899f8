-- The sequence of the run's latest context.summarized event. It is 0 if an earlier run of the session
-- was erased, so that no later run may use a summary of this run.
ALTER TABLE runs ADD COLUMN summary_sequence INTEGER;
