-- Fills the inbox columns of the conversations that are handed off or taken over.
-- Search terms need no migration, since `is_indexed` is 0 for every stored conversation.
UPDATE conversations SET queue = (
    SELECT MAX(json_extract(s.body, '$.handoff.queue')) FROM flow_sessions s
    WHERE s.workspace_id = conversations.workspace_id AND s.conversation_id = conversations.id
        AND s.status = 'handed_off')
WHERE id IN (SELECT conversation_id FROM flow_sessions WHERE status = 'handed_off');

UPDATE conversations SET assignee_id = json_extract(conversations.body, '$.taken_over_by')
WHERE json_extract(conversations.body, '$.taken_over_by') IS NOT NULL;

UPDATE conversations SET unread_count = 1,
    waiting_since = (julianday(json_extract(conversations.body, '$.updated_at')) - 2440587.5) * 86400
WHERE id IN (SELECT conversation_id FROM flow_sessions WHERE status = 'handed_off') AND COALESCE((
    SELECT json_extract(m.body, '$.role') FROM messages m
    WHERE m.workspace_id = conversations.workspace_id AND m.conversation_id = conversations.id
        AND m.id = conversations.recency), '') <> 'person'
OR assignee_id IS NOT NULL AND (
    SELECT json_extract(m.body, '$.role') FROM messages m
    WHERE m.workspace_id = conversations.workspace_id AND m.conversation_id = conversations.id
        AND m.id = conversations.recency) = 'contact';

-- Contacts are also found by these attributes.
UPDATE contacts SET search = search || ' ' || LOWER(json_extract(contacts.body, '$.attributes.name'))
WHERE json_extract(contacts.body, '$.attributes.name') IS NOT NULL;
UPDATE contacts SET search = search || ' ' || LOWER(json_extract(contacts.body, '$.attributes.email'))
WHERE json_extract(contacts.body, '$.attributes.email') IS NOT NULL;
UPDATE contacts SET search = search || ' ' || LOWER(json_extract(contacts.body, '$.attributes.phone'))
WHERE json_extract(contacts.body, '$.attributes.phone') IS NOT NULL;
