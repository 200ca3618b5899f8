-- Fills the inbox columns of the conversations that are handed off or taken over.
-- Search terms need no migration, since `is_indexed` is 0 for every stored conversation.
UPDATE conversations SET queue = (
    SELECT MAX((REPLACE(s.body, '\u0000', '\u0020')::json #>> '{handoff,queue}')) FROM flow_sessions s
    WHERE s.workspace_id = conversations.workspace_id AND s.conversation_id = conversations.id
        AND s.status = 'handed_off')
WHERE id IN (SELECT conversation_id FROM flow_sessions WHERE status = 'handed_off');

UPDATE conversations SET assignee_id = (REPLACE(conversations.body, '\u0000', '\u0020')::json #>> '{taken_over_by}')
WHERE (REPLACE(conversations.body, '\u0000', '\u0020')::json #>> '{taken_over_by}') IS NOT NULL;

UPDATE conversations SET unread_count = 1,
    waiting_since = EXTRACT(EPOCH FROM (REPLACE(conversations.body, '\u0000', '\u0020')::json #>> '{updated_at}')::timestamptz)
WHERE id IN (SELECT conversation_id FROM flow_sessions WHERE status = 'handed_off') AND COALESCE((
    SELECT (REPLACE(m.body, '\u0000', '\u0020')::json #>> '{role}') FROM messages m
    WHERE m.workspace_id = conversations.workspace_id AND m.conversation_id = conversations.id
        AND m.id = conversations.recency), '') <> 'person'
OR assignee_id IS NOT NULL AND (
    SELECT (REPLACE(m.body, '\u0000', '\u0020')::json #>> '{role}') FROM messages m
    WHERE m.workspace_id = conversations.workspace_id AND m.conversation_id = conversations.id
        AND m.id = conversations.recency) = 'contact';

-- Contacts are also found by these attributes.
UPDATE contacts SET search = search || ' ' || LOWER((REPLACE(contacts.body, '\u0000', '\u0020')::json #>> '{attributes,name}'))
WHERE (REPLACE(contacts.body, '\u0000', '\u0020')::json #>> '{attributes,name}') IS NOT NULL;
UPDATE contacts SET search = search || ' ' || LOWER((REPLACE(contacts.body, '\u0000', '\u0020')::json #>> '{attributes,email}'))
WHERE (REPLACE(contacts.body, '\u0000', '\u0020')::json #>> '{attributes,email}') IS NOT NULL;
UPDATE contacts SET search = search || ' ' || LOWER((REPLACE(contacts.body, '\u0000', '\u0020')::json #>> '{attributes,phone}'))
WHERE (REPLACE(contacts.body, '\u0000', '\u0020')::json #>> '{attributes,phone}') IS NOT NULL;
