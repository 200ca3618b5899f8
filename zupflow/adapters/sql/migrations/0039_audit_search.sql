-- The search text of an audit entry is computed from its actor, action and target.
ALTER TABLE audit DROP COLUMN search;
