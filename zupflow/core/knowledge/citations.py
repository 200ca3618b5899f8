"""Numbering the passages that a run retrieves, and resolving the numbers that its answer cites."""

import re
from collections.abc import Mapping, Sequence
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import replace

from zupflow.core.formats.escaping import escape_markdown
from zupflow.core.search.analysis import analyze_query, count_terms, detect_language

SEARCH_TOOL_NAME = "search_knowledge"
MAX_CITABLE_PASSAGES = 60  # the newest of a run

# Code matches too, with an empty group, so that an array index is not taken for a marker.
_MARKER = re.compile(
    r"```.*?```|`[^`\n]*`"
    r"|[\[【［]\^?(\d{1,4}(?:\s?[,，、;–-]\s?\d{1,4}){0,20})(?:†[^】\]]{0,40})?[\]】］]",
    re.DOTALL,
)
_NUMBER_RANGE = re.compile(r"(\d+)(?:\s?[–-]\s?(\d+))?")
_MAX_COMPARED_PASSAGES = 10
_MAX_COMPARED_CHARACTERS = 1000


class Citation(Struct, frozen=True, kw_only=True):
    """A passage that the run retrieved. The answer refers to it as `[number]`."""

    number: int = 0
    knowledge_base_id: str
    document_id: str
    external_id: str
    title: str
    url: str | None
    page: int | None
    heading: str | None
    text: str


def number_passages(
    retrieved: Sequence[Citation], new_passages: Sequence[Citation]
) -> tuple[list[Citation], list[Citation]]:
    """Return `new_passages` with numbers, and `retrieved` with those that it lacked."""
    by_content = {replace(passage, number=0): passage for passage in retrieved}
    last_number = retrieved[-1].number if retrieved else 0
    numbered = []
    for passage in new_passages:
        if (key := replace(passage, number=0)) not in by_content:
            last_number += 1
            by_content[key] = replace(passage, number=last_number)
        numbered.append(by_content[key])
    return numbered, list(by_content.values())[-MAX_CITABLE_PASSAGES:]


def describe_source(citation: Citation) -> str:
    """Return the number, title, heading and page of `citation` as plain text."""
    return f"[{citation.number}] {citation.title}{_format_location(citation)}"


def format_passages(passages: Sequence[Citation]) -> str:
    """Return the numbered `passages` as the result of the search tool."""
    blocks = [f"{describe_source(passage)}\n{passage.text}" for passage in passages]
    return (
        "\n\n".join(blocks) or "No passage matches. Try other words, or say that you do not know."
    )


def resolve_citations(answer: str, retrieved: Sequence[Citation]) -> list[Citation]:
    """Return the passages of `retrieved` that `answer` cites. An unknown number is ignored.

    If it cites none, return the recent passage that contains the most of its tokens, provided
    that these are more than half. An answer such as "I could not find that" has no such passage.
    """
    numbers = {number for match in _MARKER.finditer(answer) for number in _parse_marker(match)}
    cited = [passage for passage in retrieved if passage.number in numbers]
    if cited or not (recent := retrieved[-_MAX_COMPARED_PASSAGES:]):
        return cited
    language = detect_language(" ".join(passage.text for passage in recent))
    tokens = analyze_query(answer[:_MAX_COMPARED_CHARACTERS], [language])
    match_counts = [_count_matching_tokens(tokens, passage.text, language) for passage in recent]
    best_count = max(match_counts)
    return [recent[match_counts.index(best_count)]] if best_count > len(tokens) / 2 else []


def _count_matching_tokens(tokens: Sequence[tuple[str, ...]], text: str, language: str) -> int:
    frequencies, _ = count_terms(text, language)
    return sum(any(term in frequencies for term in terms) for terms in tokens)


def renumber_markers(answer: str, new_numbers: Mapping[int, int]) -> str:
    """Return `answer` with each number that it cites replaced according to `new_numbers`."""

    def replace_marker(match: re.Match[str]) -> str:
        numbers = [new_numbers[number] for number in _parse_marker(match) if number in new_numbers]
        return "".join(f"[{number}]" for number in numbers) or match[0]

    return _MARKER.sub(replace_marker, answer)


def _parse_marker(match: re.Match[str]) -> list[int]:
    return [
        number
        for first, last in _NUMBER_RANGE.findall(match[1] or "")
        for number in range(int(first), int(last or first) + 1)[:MAX_CITABLE_PASSAGES]
    ]


def format_sources(citations: Sequence[Citation]) -> str:
    """Return the Markdown that follows an answer in a chat: one line for each source."""
    markers_by_source: dict[str, str] = {}
    for citation in citations:
        source = escape_markdown(citation.title)
        if citation.url:
            source = f"[{source}]({quote(citation.url, safe='%/:?#@!$&+,;=')})"
        source += escape_markdown(_format_location(citation))
        markers_by_source[source] = markers_by_source.get(source, "") + f"[{citation.number}]"
    lines = [f"{markers} {source}" for source, markers in markers_by_source.items()]
    return "\n\n" + "\n".join(lines) if lines else ""


def _format_location(citation: Citation) -> str:
    heading = (citation.heading or "").removeprefix(f"{citation.title} > ")
    parts = heading != citation.title and heading, citation.page and f"p. {citation.page}"
    return "".join(f", {part}" for part in parts if part)
