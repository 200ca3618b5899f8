-- A secret that has been replaced, or that belongs to something short-lived, expires.
ALTER TABLE secrets ADD COLUMN expires_at DOUBLE PRECISION;
CREATE INDEX secrets_expiring ON secrets (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE webhooks (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, search TEXT NOT NULL, body TEXT NOT NULL
);
CREATE INDEX webhooks_listed ON webhooks (organization_id, environment, workspace_id, id);

-- What each enabled webhook is told of: some events by name, or else '*'.
CREATE TABLE webhook_subscriptions (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    event TEXT NOT NULL, webhook_id TEXT NOT NULL,
    PRIMARY KEY (organization_id, environment, workspace_id, event, webhook_id)
) WITHOUT ROWID;

-- The outbox, and afterwards the log. A row has the scope and the id of its event.
CREATE TABLE webhook_deliveries (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT NOT NULL, webhook_id TEXT NOT NULL, type TEXT NOT NULL, subject_id TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'pending', due_at DOUBLE PRECISION,
    failures INTEGER NOT NULL DEFAULT 0, attempts TEXT NOT NULL DEFAULT '[]',
    search TEXT NOT NULL, payload TEXT NOT NULL,
    PRIMARY KEY (id, webhook_id)
);
CREATE INDEX webhook_deliveries_listed ON webhook_deliveries (webhook_id, id);
CREATE INDEX webhook_deliveries_by_status ON webhook_deliveries (webhook_id, status, id)
    WHERE status <> 'delivered';
CREATE INDEX webhook_deliveries_due ON webhook_deliveries (webhook_id, due_at, id)
    WHERE due_at IS NOT NULL;
CREATE INDEX webhook_deliveries_about ON webhook_deliveries (workspace_id, subject_id);
