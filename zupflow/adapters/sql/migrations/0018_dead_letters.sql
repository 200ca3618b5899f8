-- 1 from a job's death until its next owner has cleared the failure from the job's entity.
ALTER TABLE jobs ADD COLUMN was_dead INTEGER NOT NULL DEFAULT 0;
