"""The search terms of conversations, and the excerpts that the inbox shows."""

from collections.abc import Iterable, Sequence

from zupflow.core.chat.conversations import ChatMessage
from zupflow.core.inbox.records import MAX_TEXT_CHARACTERS, PREVIEW_CHARACTERS, MessagePreview
from zupflow.core.search.analysis import DEFAULT_LANGUAGE, analyze_query, count_terms

PROFILE_MARK = "!"
"""Begins each term from a contact or a note. It sorts before every term from a message."""
AFTER_PROFILE_MARK = chr(ord(PROFILE_MARK) + 1)

_MAX_QUERY_WORDS = 12
_MAX_IDENTITY_CHARACTERS = 200
_PREFIX_LENGTHS = range(3, 11)
_EXCERPT_LEAD_CHARACTERS = 30


def extract_terms(text: str) -> set[str]:
    """Return the terms of the first `MAX_TEXT_CHARACTERS` of `text`."""
    return set(count_terms(text[:MAX_TEXT_CHARACTERS], DEFAULT_LANGUAGE)[0])


def extract_profile_terms(names: Iterable[str], other_text: str) -> set[str]:
    """Return the marked terms of `other_text`, and those of `names` with their prefixes."""
    terms = extract_terms(" ".join(name[:_MAX_IDENTITY_CHARACTERS] for name in names))
    terms |= {term[:length] for term in terms for length in _PREFIX_LENGTHS}
    return {PROFILE_MARK + term for term in terms | extract_terms(other_text)}


def parse_query(query: str) -> list[tuple[str, ...]]:
    """Return the alternative terms for each word of `query`. A match has one of each group."""
    groups = analyze_query(query, ())[:_MAX_QUERY_WORDS]
    return [(*group, *(PROFILE_MARK + term for term in group)) for group in groups]


def get_searchable_text(message: ChatMessage) -> str:
    """Return the text of `message`, followed by the names of its files."""
    return " ".join((message.text, *(file.name for file in message.files)))


def build_preview(message: ChatMessage, terms: Sequence[str] = ()) -> MessagePreview:
    """Return a one-line excerpt of `message`, near the first of `terms` that it contains."""
    text = (message.text or get_searchable_text(message))[:MAX_TEXT_CHARACTERS]
    start = 0
    if terms:
        offsets = (offset for offset in map(text.lower().find, terms) if offset >= 0)
        start = max(0, min(offsets, default=0) - _EXCERPT_LEAD_CHARACTERS)
    excerpt = " ".join(text[start : start + PREVIEW_CHARACTERS].split())
    suffix = "…" if len(text) > start + PREVIEW_CHARACTERS else ""
    return MessagePreview(
        id=message.id,
        role=message.role,
        text=f"{'…' if start else ''}{excerpt}{suffix}",
        created_at=message.created_at,
    )
