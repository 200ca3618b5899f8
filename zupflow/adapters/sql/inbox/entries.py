"""Reading inbox entries: by ID, in list order, and by search terms."""

import re
from collections.abc import Mapping, Sequence

from zupflow.adapters.sql.chat.chat_tables import CONTACTS, CONVERSATIONS, decode_message
from zupflow.adapters.sql.engine.records import (
    IN_SCOPE,
    Where,
    add_filters,
    format_placeholders,
    in_scope,
)
from zupflow.adapters.sql.engine.transaction import Row, Transaction
from zupflow.adapters.sql.inbox import search_index
from zupflow.adapters.sql.inbox.rows import BY_ID, OF_CONVERSATION
from zupflow.adapters.sql.inbox.search_index import Posting
from zupflow.core.chat.conversations import ChatMessage
from zupflow.core.errors import NotFound, ValidationError
from zupflow.core.inbox import terms
from zupflow.core.inbox.records import InboxEntry, InboxQuery
from zupflow.core.records import Page
from zupflow.core.scope import Scope
from zupflow.ports.clock import to_datetime

_COLUMNS = "id, recency, waiting_since, unread_count, queue, assignee_id, body"


def build_source(tx: Transaction, scope: Scope, query: InboxQuery) -> Where:
    """Return the FROM item and WHERE clause for the filters of `query`, with their parameters."""
    condition, params = _build_filter(scope, query)
    if query.assignee not in (None, "none"):
        index = "conversations_of_assignee"
    elif query.status == "waiting":
        index = "conversations_waiting_in_queue" if query.queue else "conversations_waiting"
    else:
        index = "conversations_of_queue" if query.queue else "conversations_listed"
    return f"{tx.hint_index('conversations', index)} WHERE {condition}", params


def _build_filter(scope: Scope, query: InboxQuery) -> Where:
    is_unassigned = query.assignee == "none"
    condition, params = add_filters(
        in_scope(scope),
        connection_id=query.connection_id,
        queue=query.queue,
        assignee_id=None if is_unassigned else query.assignee,
    )
    condition += " AND assignee_id IS NULL" if is_unassigned else ""
    condition += " AND waiting_since IS NOT NULL" if query.status == "waiting" else ""
    return condition, params


def find_entry(tx: Transaction, scope: Scope, conversation_id: str) -> InboxEntry | None:
    """Return the entry of `conversation_id`, or None."""
    sql = f"SELECT {_COLUMNS} FROM conversations WHERE {BY_ID}"
    rows = tx.fetch_all(sql, (conversation_id, *scope.row))
    return _build_entries(tx, scope, rows, {})[0] if rows else None


def get_entry(tx: Transaction, scope: Scope, conversation_id: str) -> InboxEntry:
    """Return the entry of `conversation_id`, or raise `NotFound`."""
    if not (entry := find_entry(tx, scope, conversation_id)):
        raise NotFound("conversation", conversation_id, scope)
    return entry


def list_entries(tx: Transaction, scope: Scope, query: InboxQuery) -> Page[InboxEntry]:
    """Return a page of waiting entries, oldest first, or else of all, most recent first."""
    source, params = build_source(tx, scope, query)
    is_waiting = query.status == "waiting"
    if query.cursor and is_waiting:
        since, last_id = _parse_cursor(query.cursor, r"([0-9]+\.[0-9]+)~(\w+)")
        source, params = (
            f"{source} AND (waiting_since, id) > (?, ?)",
            (*params, float(since), last_id),
        )
    elif query.cursor:
        source, params = f"{source} AND recency < ?", (*params, query.cursor)
    order = "waiting_since, id" if is_waiting else "recency DESC"
    sql = f"SELECT {_COLUMNS} FROM {source} ORDER BY {order} LIMIT {query.limit + 1}"
    rows, next_cursor = tx.fetch_all(sql, params), None
    if len(rows) > query.limit:
        last_id, recency, since = rows[query.limit - 1][:3]
        next_cursor = f"{since!r}~{last_id}" if is_waiting else recency
    return Page(_build_entries(tx, scope, rows[: query.limit], {}), next_cursor)


def search_entries(tx: Transaction, scope: Scope, query: InboxQuery) -> Page[InboxEntry]:
    """Return a page of the entries that have every word of `query.q`, newest match first."""
    if not (groups := terms.parse_query(query.q)):
        return Page([])
    position = None
    if query.cursor:
        index_text, *position_fields = _parse_cursor(query.cursor, r"([0-9]{1,2})~(\w+)~(\w+)")
        group_index, position = int(index_text) % len(groups), Posting(*position_fields)
    else:
        group_index = search_index.find_rarest_group(tx, scope, groups)
    group, (condition, params) = groups[group_index], _build_filter(scope, query)
    rows: list[Row] = []
    message_ids: dict[str, str | None] = {}
    batch_size = max(query.limit, 50) + 1
    boundary = search_index.find_scan_boundary(tx, scope, group, position)
    other_groups = [other for other in groups if other != group]
    while len(rows) < query.limit:
        postings = search_index.list_postings(
            tx, scope, group, position, batch_size, boundary=boundary, required_groups=other_groups
        )
        if not postings:
            position = boundary
            break
        matches = search_index.match_postings(tx, scope, postings, groups, group)
        ids = [posting.conversation_id for posting in matches] or [""]
        table = tx.hint_index("conversations", "sqlite_autoindex_conversations_1")
        sql = f"SELECT {_COLUMNS} FROM {table} WHERE id IN ({format_placeholders(ids)})"
        rows_by_id = {
            row[0]: row for row in tx.fetch_all(f"{sql} AND {condition}", (*ids, *params))
        }
        for posting in postings:
            if len(rows) == query.limit:
                break
            position = posting
            if posting in matches and (row := rows_by_id.get(posting.conversation_id)):
                rows.append(row)
                message_ids[posting.conversation_id] = matches[posting]
        if position == postings[-1] and len(postings) < batch_size:
            position = boundary
            break
    query_terms = [term for alternatives in groups for term in alternatives]
    return Page(
        _build_entries(tx, scope, rows, message_ids, query_terms),
        f"{group_index}~{'~'.join(position)}" if position else None,
    )


def find_message(
    tx: Transaction, scope: Scope, conversation_id: str, message_id: str
) -> ChatMessage | None:
    """Return the message `message_id` of `conversation_id`, or None."""
    sql = f"SELECT body FROM messages WHERE {OF_CONVERSATION} AND id = ?"
    body = tx.fetch_value(sql, (*scope.row, conversation_id, message_id))
    return decode_message(body) if body else None


def _parse_cursor(cursor: str, pattern: str) -> Sequence[str]:
    if not (match := re.fullmatch(pattern, cursor)):
        raise ValidationError.from_field("cursor", "Pass next_cursor back unchanged.")
    return match.groups()


def _build_entries(
    tx: Transaction,
    scope: Scope,
    rows: Sequence[Row],
    preview_ids: Mapping[str, str | None],
    query_terms: Sequence[str] = (),
) -> list[InboxEntry]:
    """Convert `rows` of `_COLUMNS`. `preview_ids` has messages to show instead of the last."""
    if not rows:
        return []
    conversations = [CONVERSATIONS.decode(row[-1]) for row in rows]
    contact_ids = [conversation.contact_id for conversation in conversations]
    contact_rows = tx.fetch_all(
        f"SELECT id, body FROM {tx.hint_index('contacts', 'sqlite_autoindex_contacts_1')} "
        f"WHERE id IN ({format_placeholders(rows)}) AND {IN_SCOPE}",
        (*contact_ids, *scope.row),
    )
    contacts = {contact_id: CONTACTS.decode(body) for contact_id, body in contact_rows}
    keys = [value for row in rows for value in (row[0], preview_ids.get(row[0]) or row[1])]
    message_rows = tx.fetch_all(
        f"WITH keys (key_conversation_id, key_id) AS (VALUES {', '.join(['(?, ?)'] * len(rows))}) "
        f"SELECT key_conversation_id, (SELECT body FROM messages WHERE {IN_SCOPE} "
        "AND conversation_id = key_conversation_id AND id = key_id) FROM keys",
        (*keys, *scope.row),
    )
    previews = {
        conversation_id: terms.build_preview(decode_message(body), query_terms)
        for conversation_id, body in message_rows
        if body
    }
    entries = []
    for conversation, row in zip(conversations, rows, strict=True):
        contact = contacts.get(conversation.contact_id) if conversation.direct else None
        entries.append(
            InboxEntry(
                id=conversation.id,
                connection_id=conversation.connection_id,
                contact_id=conversation.contact_id,
                name=contact.display_name if contact else conversation.title,
                email=contact.email if contact else None,
                direct=conversation.direct,
                preview=previews.get(conversation.id),
                unread_count=row[3],
                waiting_since=None if row[2] is None else to_datetime(row[2]),
                queue=row[4],
                assignee_id=row[5],
                updated_at=conversation.updated_at,
            )
        )
    return entries
