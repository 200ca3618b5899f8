"""Splitting text to fit a provider's post length."""

import unicodedata
from collections.abc import Iterator, Sequence

from zupflow.core.chat.channels import OutgoingMessage, Part

_SEPARATORS = ("\n\n", "\n", ". ", "。", " ")  # best first
_ZERO_WIDTH_JOINER = "\u200d"


def count_utf16_units(text: str) -> int:
    """Return the length of `text` in UTF-16 code units, in which providers state limits."""
    return len(text.encode("utf-16-le")) // 2


def truncate_utf16(text: str, limit: int) -> str:
    """Return the longest prefix of `text` within `limit` UTF-16 units that splits no pair."""
    return text[:limit].encode("utf-16-le")[: 2 * limit].decode("utf-16-le", "ignore")


def find_split_index(text: str, limit: int) -> int:
    """Return how many characters of `text` to put in a post of `limit` UTF-16 units.

    It prefers a separator, and then a grapheme boundary, in the second half of the post.
    """
    prefix = truncate_utf16(text, limit)
    if len(prefix) == len(text):
        return len(text)
    for separator in _SEPARATORS:
        if (separator_index := prefix.rfind(separator, len(prefix) // 2)) >= 0:
            return separator_index + len(separator)
    grapheme_boundaries = (
        index
        for index in range(len(prefix), len(prefix) // 2, -1)
        if not _continues_grapheme(text, index)
    )
    return next(grapheme_boundaries, max(len(prefix), 1))


def split_text(text: str, limit: int) -> Iterator[str]:
    """Yield the non-blank chunks of `text`, each within `limit` UTF-16 units."""
    start = 0
    while start < len(text):
        end = start + find_split_index(text[start : start + limit + 1], limit)
        if text[start:end].strip():
            yield text[start:end]
        start = end


def build_parts(message: OutgoingMessage, texts: Sequence[tuple[str, str]]) -> list[Part]:
    """Build parts from (markup, plain) `texts`, with the media first and the buttons last."""
    if not texts and (message.media or message.buttons):
        texts = [("", "") if message.media else ("…", "…")]  # buttons need some text
    return [
        Part(
            f"{message.id}.{index}",
            markup,
            plain_text,
            message.buttons if index == len(texts) - 1 else (),
            message.media if index == 0 else None,
        )
        for index, (markup, plain_text) in enumerate(texts)
    ]


def _continues_grapheme(text: str, index: int) -> bool:
    """Whether the character at `index` belongs to the one before it, as an accent does."""
    is_combining = unicodedata.category(text[index]) in ("Mn", "Mc", "Me", "Sk")
    return is_combining or _ZERO_WIDTH_JOINER in text[index - 1 : index + 1]
