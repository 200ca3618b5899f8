-- `audience_cursor` is where the listing of the recipients continues, and NULL at its end.
-- The two `last_` columns are the counts when the job last saw that a message had been sent.
CREATE TABLE broadcasts (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, search TEXT NOT NULL, body TEXT NOT NULL,
    connection_id TEXT NOT NULL, status TEXT NOT NULL, audience_cursor TEXT,
    last_sent_count BIGINT NOT NULL DEFAULT 0, last_failure_count BIGINT NOT NULL DEFAULT 0,
    ended_at DOUBLE PRECISION
);
CREATE INDEX broadcasts_of_workspace ON broadcasts (workspace_id, id);
CREATE INDEX broadcasts_of_connection ON broadcasts (connection_id, status);
CREATE INDEX broadcasts_ended ON broadcasts (ended_at) WHERE ended_at IS NOT NULL;

CREATE TABLE broadcast_recipients (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    broadcast_id TEXT NOT NULL, contact_id TEXT NOT NULL, name TEXT NOT NULL, search TEXT NOT NULL,
    status TEXT NOT NULL, reason TEXT, error TEXT, conversation_id TEXT, message_id TEXT,
    due_at DOUBLE PRECISION NOT NULL DEFAULT 0, deferral_count INTEGER NOT NULL DEFAULT 0,
    updated_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (workspace_id, broadcast_id, contact_id)
) WITHOUT ROWID;
CREATE INDEX broadcast_recipients_open
    ON broadcast_recipients (broadcast_id, status, due_at, contact_id)
    WHERE status IN ('pending', 'sending');
CREATE INDEX broadcast_recipients_of_contact ON broadcast_recipients (workspace_id, contact_id);

CREATE TABLE broadcast_counts (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    broadcast_id TEXT NOT NULL, status TEXT NOT NULL, recipient_count BIGINT NOT NULL,
    PRIMARY KEY (workspace_id, broadcast_id, status)
) WITHOUT ROWID;
