-- `token_digest` is set where Zupflow decides how a bot's updates arrive, and `registered_at`
-- is the public URL under which it has registered the bot's webhook.
CREATE TABLE connections (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, search TEXT NOT NULL, body TEXT NOT NULL,
    public_hash TEXT NOT NULL UNIQUE, token_digest TEXT UNIQUE, registered_at TEXT
);
CREATE INDEX connections_listed ON connections (workspace_id, id);

-- The ids of contacts and conversations follow from the provider's, so `recency` orders them.
CREATE TABLE contacts (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, search TEXT NOT NULL, body TEXT NOT NULL,
    connection_id TEXT NOT NULL, recency TEXT NOT NULL, revision INTEGER NOT NULL
);
CREATE INDEX contacts_listed ON contacts (workspace_id, recency);
CREATE INDEX contacts_of_connection ON contacts (connection_id, recency);

-- `moved_to` is the id that follows from the new address of a chat that has moved.
CREATE TABLE conversations (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, search TEXT NOT NULL, body TEXT NOT NULL,
    connection_id TEXT NOT NULL, recency TEXT NOT NULL, working_since DOUBLE PRECISION,
    moved_to TEXT
);
CREATE INDEX conversations_listed ON conversations (workspace_id, recency);
CREATE INDEX conversations_of_connection ON conversations (connection_id);
CREATE INDEX conversations_moved ON conversations (workspace_id, moved_to)
    WHERE moved_to IS NOT NULL;
CREATE INDEX conversations_working ON conversations (connection_id, working_since)
    WHERE working_since IS NOT NULL;

CREATE TABLE seats (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    contact_id TEXT NOT NULL, conversation_id TEXT NOT NULL,
    running INTEGER NOT NULL, due_at DOUBLE PRECISION, body TEXT NOT NULL,
    PRIMARY KEY (workspace_id, contact_id, conversation_id)
);
CREATE INDEX seats_of_conversation ON seats (conversation_id);
CREATE INDEX seats_live ON seats (workspace_id, conversation_id)
    WHERE running = 1 OR due_at IS NOT NULL;

CREATE TABLE inbox_keys (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    connection_id TEXT NOT NULL, key TEXT NOT NULL, expires_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (workspace_id, connection_id, key)
) WITHOUT ROWID;
CREATE INDEX inbox_keys_expiring ON inbox_keys (expires_at);

CREATE TABLE inbox (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    conversation_id TEXT NOT NULL, position BIGINT NOT NULL, contact_id TEXT NOT NULL,
    connection_id TEXT NOT NULL, received_at DOUBLE PRECISION NOT NULL, body TEXT NOT NULL,
    PRIMARY KEY (workspace_id, conversation_id, position)
) WITHOUT ROWID;

CREATE TABLE messages (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    conversation_id TEXT NOT NULL, id TEXT NOT NULL, contact_id TEXT NOT NULL,
    search TEXT NOT NULL, body TEXT NOT NULL,
    PRIMARY KEY (workspace_id, conversation_id, id)
);
CREATE INDEX messages_of_contact ON messages (contact_id, id);

-- A message of the transcript is pending for as long as it has a row here.
CREATE TABLE outgoing (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    connection_id TEXT NOT NULL, id TEXT NOT NULL, contact_id TEXT NOT NULL, lane TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (workspace_id, connection_id, id)
) WITHOUT ROWID;

CREATE INDEX runs_of_user ON runs (workspace_id, user_id, id) WHERE user_id IS NOT NULL;
