-- The search index of runs, by environment. A background task fills it from `runs`.
-- `is_complete` is 0 once a run was inserted into the segment's range.
CREATE TABLE run_search_segments (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, start_id TEXT NOT NULL, end_id TEXT NOT NULL, is_large INTEGER NOT NULL,
    state TEXT NOT NULL, leased_until DOUBLE PRECISION NOT NULL, bucket_count INTEGER,
    is_complete INTEGER NOT NULL DEFAULT 1, rebuild_at DOUBLE PRECISION
) WITHOUT ROWID;
CREATE INDEX run_search_segments_listed
    ON run_search_segments (organization_id, environment, end_id);

CREATE TABLE run_search_blocks (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    segment_id TEXT NOT NULL, number INTEGER NOT NULL, start_id TEXT NOT NULL, end_id TEXT NOT NULL,
    PRIMARY KEY (segment_id, number)
) WITHOUT ROWID;

CREATE TABLE run_search_buckets (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    segment_id TEXT NOT NULL, number INTEGER NOT NULL, postings BLOB NOT NULL,
    PRIMARY KEY (segment_id, number)
);
