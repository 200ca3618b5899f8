-- Members and invitations belong to an organization, and to neither of its environments.
CREATE TABLE members (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, search TEXT NOT NULL, body TEXT NOT NULL,
    issuer TEXT NOT NULL, subject TEXT NOT NULL, email TEXT, role TEXT NOT NULL,
    UNIQUE (issuer, subject, organization_id)
);
CREATE INDEX members_listed ON members (organization_id, id);

CREATE TABLE invitations (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, search TEXT NOT NULL, body TEXT NOT NULL,
    email TEXT NOT NULL, expires_at DOUBLE PRECISION NOT NULL,
    UNIQUE (email, organization_id)
);
CREATE INDEX invitations_listed ON invitations (organization_id, id);

-- Sign-in links and sessions. A person may be in many organizations, so the scope is empty.
CREATE TABLE sign_ins (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    digest TEXT PRIMARY KEY, issuer TEXT NOT NULL, subject TEXT NOT NULL, body TEXT NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL
);
CREATE INDEX sign_ins_of_person ON sign_ins (issuer, subject, expires_at);
CREATE INDEX sign_ins_expiring ON sign_ins (expires_at);
