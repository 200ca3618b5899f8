-- Orders an app's active definitions by when each was last reviewed or replaced. A changed
-- definition is compared with the active one of its name that has the highest value.
ALTER TABLE tool_definitions ADD COLUMN recency INTEGER NOT NULL DEFAULT 0;
