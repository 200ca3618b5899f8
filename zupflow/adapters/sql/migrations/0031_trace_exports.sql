CREATE TABLE trace_exports (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    run_id TEXT PRIMARY KEY, size INTEGER NOT NULL,
    due_at DOUBLE PRECISION NOT NULL, expires_at DOUBLE PRECISION NOT NULL
);
CREATE INDEX trace_exports_due ON trace_exports (due_at);
CREATE INDEX trace_exports_expiring ON trace_exports (expires_at);
