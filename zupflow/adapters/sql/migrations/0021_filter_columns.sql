-- Columns for values that queries filter on. Each repeats part of its row's JSON, and the next
-- migration fills it for stored rows.
ALTER TABLE installations ADD COLUMN status TEXT NOT NULL DEFAULT '';
-- Set only for a failed run.
ALTER TABLE runs ADD COLUMN error_code TEXT;
-- NULL for an item that a provider delivered.
ALTER TABLE inbox ADD COLUMN signal_kind TEXT;
ALTER TABLE messages ADD COLUMN has_buttons INTEGER NOT NULL DEFAULT 0;
-- 1 if the entry was written with details. Redaction does not reset it.
ALTER TABLE audit ADD COLUMN has_details INTEGER NOT NULL DEFAULT 0;

-- The IDs in each idempotency record's result, by which erasure finds the result.
CREATE TABLE idempotency_subjects (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    key TEXT NOT NULL, action TEXT NOT NULL, subject_id TEXT NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (organization_id, environment, workspace_id, key, action, subject_id)
) WITHOUT ROWID;
CREATE INDEX idempotency_subjects_by_id
    ON idempotency_subjects (subject_id, organization_id, environment, workspace_id);
CREATE INDEX idempotency_subjects_expiring ON idempotency_subjects (expires_at);
DROP INDEX idempotency_erasable;
