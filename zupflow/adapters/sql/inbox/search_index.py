"""The inverted index of conversations.

`conversation_terms` has one row for each term of a conversation. Its `source_id` is the newest
message with that term, so a term's rows in index order are its matches, newest first. A chat step
only clears `conversations.is_indexed`, and `index_batch` does the work later.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from zupflow.adapters.sql.chat.chat_tables import CONTACTS, CONVERSATIONS, decode_message
from zupflow.adapters.sql.engine.records import IN_SCOPE, SCOPE_COLUMNS, format_placeholders
from zupflow.adapters.sql.engine.transaction import Row, Transaction
from zupflow.adapters.sql.inbox.rows import BY_ID, NOTES, OF_CONVERSATION
from zupflow.core.chat.conversations import Conversation
from zupflow.core.inbox import terms
from zupflow.core.inbox.terms import AFTER_PROFILE_MARK, PROFILE_MARK
from zupflow.core.scope import Scope

MAX_SCANNED_POSTINGS = 1000
"""The limit for each term, in one page of a search."""

_CONVERSATION_BATCH_SIZE = 20
_MESSAGE_BATCH_SIZE = 50
_MAX_BATCH_CHARACTERS = 8000
_MAX_INDEXED_NOTES = 20
_FREQUENCY_SAMPLE_SIZE = 100

_PRIMARY_KEY_INDEX = "sqlite_autoindex_conversation_terms_1"
_POSTING_ORDER = "ORDER BY source_id DESC, conversation_id DESC"
_UPSERT_TERM = f"""
    INSERT INTO conversation_terms ({SCOPE_COLUMNS}, conversation_id, term, source_id)
    VALUES (?, ?, ?, ?, ?, ?)
    ON CONFLICT (workspace_id, conversation_id, term)
    DO UPDATE SET source_id = excluded.source_id"""


class Posting(NamedTuple):
    """A conversation that has a term. Postings are listed in descending order."""

    source_id: str
    conversation_id: str


def index_batch(tx: Transaction, scope: Scope) -> bool:
    """Implement `OperatorInboxStore.index_conversations` in `tx`."""
    rows = tx.fetch_all(
        f"SELECT body, indexed_through, recency "
        f"FROM {tx.hint_index('conversations', 'conversations_unindexed')} "
        f"WHERE {IN_SCOPE} AND is_indexed = 0 "
        f"ORDER BY recency DESC LIMIT {_CONVERSATION_BATCH_SIZE}{tx.skip_locked}",
        scope.row,
    )
    remaining_characters = _MAX_BATCH_CHARACTERS
    for body, indexed_through, recency in rows:
        conversation = CONVERSATIONS.decode(body)
        remaining_characters -= _index_profile(tx, scope, conversation, recency)
        character_count, is_complete = _index_messages(
            tx, scope, conversation.id, indexed_through, remaining_characters
        )
        remaining_characters -= character_count
        if remaining_characters <= 0 or not is_complete:
            return True
    return len(rows) == _CONVERSATION_BATCH_SIZE


def _index_profile(tx: Transaction, scope: Scope, conversation: Conversation, recency: str) -> int:
    """Replace the terms of the title, contact and notes. Return the notes' character count."""
    key = (*scope.row, conversation.id)
    names, other_texts = [conversation.title], []
    if conversation.direct and (contact := CONTACTS.find(tx, scope, conversation.contact_id)):
        names = [contact.name, contact.username, *contact.list_identity_attributes()]
        other_texts += [contact.external_id, *contact.tags]
    note_rows = tx.fetch_all(
        f"SELECT body FROM conversation_notes WHERE {OF_CONVERSATION} "
        f"ORDER BY id DESC LIMIT {_MAX_INDEXED_NOTES}",
        key,
    )
    other_text = " ".join((*other_texts, *(NOTES.decode(row[0]).text for row in note_rows)))
    expected = terms.extract_profile_terms(names, other_text)
    sql = f"SELECT term FROM conversation_terms WHERE {OF_CONVERSATION} AND term < ?"
    stored = {term for (term,) in tx.fetch_all(sql, (*key, AFTER_PROFILE_MARK))}
    if obsolete := sorted(stored - expected):
        sql = f"DELETE FROM conversation_terms WHERE {OF_CONVERSATION} AND term = ?"
        tx.execute_many(sql, [(*key, term) for term in obsolete])
    if missing := sorted(expected - stored):
        tx.execute_many(_UPSERT_TERM, [(*key, term, recency) for term in missing])
    return len(other_text)


def _index_messages(
    tx: Transaction, scope: Scope, conversation_id: str, last_id: str, max_characters: int
) -> tuple[int, bool]:
    """Index the messages after `last_id`, until they exceed `max_characters`.

    Returns their character count, and whether no message remains.
    """
    key = (*scope.row, conversation_id)
    rows = tx.fetch_all(
        f"SELECT body FROM messages WHERE {OF_CONVERSATION} AND id > ? "
        f"ORDER BY id LIMIT {_MESSAGE_BATCH_SIZE}",
        (*key, last_id),
    )
    source_ids: dict[str, str] = {}
    character_count, is_complete = 0, len(rows) < _MESSAGE_BATCH_SIZE
    for (body,) in rows:
        if character_count > max(0, max_characters):
            is_complete = False
            break
        message = decode_message(body)
        text, last_id = terms.get_searchable_text(message), message.id
        source_ids |= dict.fromkeys(terms.extract_terms(text), last_id)
        character_count += len(text)
    if source_ids:
        tx.execute_many(_UPSERT_TERM, [(*key, *item) for item in sorted(source_ids.items())])
    tx.execute(
        f"UPDATE conversations SET is_indexed = ?, indexed_through = ? WHERE {BY_ID}",
        (int(is_complete), last_id, conversation_id, *scope.row),
    )
    return character_count, is_complete


def find_rarest_group(tx: Transaction, scope: Scope, groups: Sequence[Sequence[str]]) -> int:
    """Return the index of the member of `groups` that has the fewest postings.

    Only each group's newest postings are sampled. Of full samples, the one that ends with the
    oldest `source_id` has the lowest frequency.
    """
    if len(groups) == 1:
        return 0
    samples = (list_postings(tx, scope, group, None, _FREQUENCY_SAMPLE_SIZE) for group in groups)
    frequencies = [(len(sample), sample[-1:]) for sample in samples]
    return frequencies.index(min(frequencies))


def find_scan_boundary(
    tx: Transaction, scope: Scope, group: Sequence[str], after: Posting | None
) -> Posting | None:
    """Return the last posting of `group` that a page beginning at `after` may examine.

    Returns None if each term of `group` has fewer than `MAX_SCANNED_POSTINGS` postings left.
    """
    clause = f"{_POSTING_ORDER} LIMIT 1 OFFSET {MAX_SCANNED_POSTINGS - 1}"
    return max(map(Posting._make, _select_postings(tx, scope, group, after, clause)), default=None)


def list_postings(
    tx: Transaction,
    scope: Scope,
    group: Sequence[str],
    after: Posting | None,
    limit: int,
    *,
    boundary: Posting | None = None,
    required_groups: Sequence[Sequence[str]] = (),
) -> list[Posting]:
    """Return the first `limit` distinct postings of the terms in `group` that follow `after`.

    The scan ends at `boundary`, inclusive, and skips each conversation that has no term of one of
    `required_groups`.
    """
    clause = "AND (source_id, conversation_id) >= (?, ?) " if boundary else ""
    params = list(boundary or ())
    for required_group in required_groups:
        # With EXISTS, PostgreSQL could choose a join that reads every posting of `required_group`.
        clause += (
            f"AND (SELECT 1 FROM {tx.hint_index('conversation_terms', _PRIMARY_KEY_INDEX)} "
            "WHERE workspace_id = posting.workspace_id "
            "AND conversation_id = posting.conversation_id "
            f"AND term IN ({format_placeholders(required_group)}) LIMIT 1) IS NOT NULL "
        )
        params += required_group
    clause += f"{_POSTING_ORDER} LIMIT {limit}"
    rows = _select_postings(tx, scope, group, after, clause, params)
    return [Posting(*row) for row in sorted(rows, reverse=True)[:limit]]


def _select_postings(
    tx: Transaction,
    scope: Scope,
    group: Sequence[str],
    after: Posting | None,
    clause: str,
    params: Sequence[str] = (),
) -> set[Row]:
    """Query the postings that follow `after` for each term of `group`, with `clause` appended."""
    # The workspace alone identifies the scope, and lets the index cover the query.
    sql = (
        "SELECT source_id, conversation_id "
        f"FROM {tx.hint_index('conversation_terms AS posting', 'conversation_terms_postings')} "
        "WHERE workspace_id = ? AND term = ? "
        f"{'AND (source_id, conversation_id) < (?, ?) ' if after else ''}{clause}"
    )
    return {
        row
        for term in group
        for row in tx.fetch_all(sql, (scope.workspace_id, term, *(after or ()), *params))
    }


def match_postings(
    tx: Transaction,
    scope: Scope,
    postings: Sequence[Posting],
    groups: Sequence[Sequence[str]],
    leading_group: Sequence[str],
) -> dict[Posting, str | None]:
    """Return the `postings` of `leading_group` whose conversations have a term of each group.

    Only a conversation's newest posting matches, so it is listed once. Each value is the ID of a
    message that has one of the terms, or None if only the contact or a note has them.
    """
    all_terms = sorted({term for group in groups for term in group})
    conversation_ids = sorted({posting.conversation_id for posting in postings})
    source_ids: dict[str, dict[str, str]] = defaultdict(dict)
    for conversation_id, term, source_id in tx.fetch_all(
        "SELECT conversation_id, term, source_id "
        f"FROM {tx.hint_index('conversation_terms', _PRIMARY_KEY_INDEX)} "
        f"WHERE {IN_SCOPE} AND conversation_id IN ({format_placeholders(conversation_ids)}) "
        f"AND term IN ({format_placeholders(all_terms)})",
        (*scope.row, *conversation_ids, *all_terms),
    ):
        source_ids[conversation_id][term] = source_id
    matches: dict[Posting, str | None] = {}
    for posting in postings:
        by_term = source_ids[posting.conversation_id]
        is_newest = posting.source_id == max(by_term.get(term, "") for term in leading_group)
        if is_newest and not any(by_term.keys().isdisjoint(group) for group in groups):
            message_ids = (
                by_term[term]
                for term in (*leading_group, *all_terms)
                if term in by_term and not term.startswith(PROFILE_MARK)
            )
            matches[posting] = next(message_ids, None)
    return matches
