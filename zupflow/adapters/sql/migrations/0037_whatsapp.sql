-- `bot_id` finds the connection of a delivery that arrived at another connection's webhook URL.
ALTER TABLE connections ADD COLUMN bot_id TEXT;
CREATE INDEX connections_of_bot ON connections (bot_id) WHERE bot_id IS NOT NULL;

-- `kind` is 'user' for the current user ID, 'former' for a replaced one, 'phone' or 'hidden_phone'.
CREATE TABLE contact_aliases (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    connection_id TEXT NOT NULL, external_id TEXT NOT NULL, kind TEXT NOT NULL,
    contact_id TEXT NOT NULL, conversation_id TEXT NOT NULL,
    PRIMARY KEY (workspace_id, connection_id, external_id)
) WITHOUT ROWID;
CREATE INDEX contact_aliases_of_contact ON contact_aliases (workspace_id, contact_id);

-- `recipient_id` differs from `contact_id` in a message to an approver.
CREATE TABLE held_replies (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT NOT NULL, connection_id TEXT NOT NULL, conversation_id TEXT NOT NULL,
    contact_id TEXT NOT NULL, recipient_id TEXT NOT NULL, expires_at DOUBLE PRECISION NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (workspace_id, conversation_id, id)
);
CREATE INDEX held_replies_of_recipient ON held_replies (workspace_id, recipient_id);
CREATE INDEX held_replies_expiring ON held_replies (expires_at);

-- `post_id` is null until the provider's response or a delivery report names it.
CREATE TABLE tracked_posts (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    connection_id TEXT NOT NULL, callback_id TEXT NOT NULL, conversation_id TEXT NOT NULL,
    message_id TEXT NOT NULL, contact_id TEXT NOT NULL, recipient_id TEXT NOT NULL,
    part_index INTEGER NOT NULL, attempt INTEGER NOT NULL, post_id TEXT,
    is_resendable INTEGER NOT NULL,
    status TEXT NOT NULL, error TEXT NOT NULL, expires_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (workspace_id, connection_id, callback_id)
);
CREATE INDEX tracked_posts_of_message ON tracked_posts (workspace_id, conversation_id, message_id);
CREATE INDEX tracked_posts_of_post ON tracked_posts (workspace_id, connection_id, post_id);
CREATE INDEX tracked_posts_expiring ON tracked_posts (expires_at);
