"""Tool results that a request does not hold in full, and the tools that page and search them.

A result's id is `position.turn.index`: its run's position in the session, the turn, and the call's
index in that turn. An id therefore cannot refer to another session.
"""

import re

from msgspec import Struct

from zupflow.core.agents.turns import ToolSpec
from zupflow.core.errors import ValidationError
from zupflow.core.preemption import allow_preemption

PAGE_CHARACTERS = 8000
_MAX_MATCHES = 20
_EXCERPT_MARGIN = 150
_SEARCH_CHUNK_CHARACTERS = 200_000
_RESULT_ID = re.compile(r"(\d{1,9})\.(\d{1,9})\.(\d{1,9})")
_RESULT_ID_SCHEMA = {"type": "string", "description": "From the notice in the result."}
_OFFSET_SCHEMA = {"type": "integer", "minimum": 0, "description": "In characters. Default 0."}

READ_TOOL = ToolSpec(
    "read_tool_result",
    "Read one page of an earlier tool result that was omitted or truncated.",
    {
        "type": "object",
        "properties": {"result_id": _RESULT_ID_SCHEMA, "offset": _OFFSET_SCHEMA},
        "required": ["result_id"],
    },
)
SEARCH_TOOL = ToolSpec(
    "search_tool_result",
    "Find a text in an earlier tool result that was omitted or truncated.",
    {
        "type": "object",
        "properties": {
            "result_id": _RESULT_ID_SCHEMA,
            "query": {
                "type": "string",
                "minLength": 1,
                "maxLength": 200,
                "description": "The exact text to find, in any case.",
            },
            "offset": _OFFSET_SCHEMA,
        },
        "required": ["result_id", "query"],
    },
)


class ResultLocation(Struct, frozen=True):
    """The call number `index` of the turn `turn`, in the session's run at `position`."""

    position: int
    turn: int
    index: int


def build_result_id(position: int, call_id: str) -> str:
    """Return the id of the result of `call_id`, a call of the run at `position`."""
    _, turn, index = call_id.rsplit("_", 2)
    return f"{position}.{turn}.{index}"


def parse_result_id(result_id: str) -> ResultLocation:
    """Return the location that `result_id` names, or raise `ValidationError`."""
    if not (match := _RESULT_ID.fullmatch(result_id.strip())):
        raise ValidationError("Pass the result_id from the notice in the result, such as 1.2.0.")
    return ResultLocation(*map(int, match.groups()))


def build_stub(result_id: str) -> str:
    """Return the text that replaces the omitted result `result_id`."""
    return f'[Result omitted to save context. To read or search it, use result_id "{result_id}".]'


def build_truncation_notice(result_id: str) -> str:
    """Return the text that follows the start of the truncated result `result_id`."""
    return f'[To read or search the rest, use result_id "{result_id}".]'


def read_page(text: str, offset: int, page_characters: int) -> str:
    """Return up to `page_characters` of `text` from `offset`, after a line that gives the range."""
    if offset >= len(text):
        return f"[The offset {offset} is past the end. The result has {len(text)} characters.]"
    end = min(offset + page_characters, len(text))
    hint = f"The next page is at offset {end}." if end < len(text) else "This is the last page."
    return f"[Characters {offset} to {end} of {len(text)}. {hint}]\n{text[offset:end]}"


def search_text(text: str, query: str, offset: int, page_characters: int) -> str:
    """Return excerpts of `text` around the matches of `query` from `offset` on, ignoring case."""
    pattern = re.compile(re.escape(query), re.IGNORECASE)
    excerpts: list[str] = []
    remaining_characters = page_characters
    while offset < len(text):
        allow_preemption()
        chunk_end = offset + _SEARCH_CHUNK_CHARACTERS
        if not (match := pattern.search(text, offset, chunk_end + len(query))):
            offset = chunk_end
            continue
        start, end = max(0, match.start() - _EXCERPT_MARGIN), match.end() + _EXCERPT_MARGIN
        excerpt = f"[Offset {start}] {text[start:end]}"
        remaining_characters -= len(excerpt)
        if excerpts and (len(excerpts) == _MAX_MATCHES or remaining_characters < 0):
            excerpts.append(f"[There are more matches. Search again from offset {match.start()}.]")
            break
        excerpts.append(excerpt)
        offset = end - len(query) + 1  # A match that the excerpt shows in full is skipped.
    return "\n".join(excerpts) or f"[No match in {len(text)} characters. Try a shorter query.]"
