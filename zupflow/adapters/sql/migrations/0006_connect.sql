CREATE TABLE connect_settings (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (organization_id, environment, workspace_id)
);

-- `consent` is what the customer was last sent to a provider for, and `consent_digest` the hash of
-- that request's state and browser. `expires_at` is when the row goes, some days after the link.
CREATE TABLE connect_links (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, search TEXT NOT NULL, body TEXT NOT NULL,
    digest TEXT NOT NULL UNIQUE, tries INTEGER NOT NULL DEFAULT 0,
    consent_digest TEXT UNIQUE, consent TEXT, expires_at DOUBLE PRECISION NOT NULL
);
CREATE INDEX connect_links_listed ON connect_links (organization_id, environment, workspace_id, id);
CREATE INDEX connect_links_expiring ON connect_links (expires_at);

-- An app's configured client has an empty `issuer` and `redirect_uri`. Others were registered.
CREATE TABLE oauth_clients (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    app_id TEXT NOT NULL, issuer TEXT NOT NULL, redirect_uri TEXT NOT NULL,
    client_id TEXT NOT NULL, body TEXT NOT NULL, expires_at DOUBLE PRECISION,
    PRIMARY KEY (organization_id, environment, workspace_id, app_id, issuer)
);
CREATE INDEX oauth_clients_expiring ON oauth_clients (expires_at);

-- Who is renewing an installation's tokens. A refresh token may work only once.
CREATE TABLE renewals (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    installation_id TEXT NOT NULL, lease TEXT NOT NULL, expires_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (organization_id, environment, workspace_id, installation_id)
);
CREATE INDEX renewals_expiring ON renewals (expires_at);
