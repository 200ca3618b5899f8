"""Markdown as spans of marked text, which can be split anywhere and rendered in any markup."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, groupby, zip_longest
from typing import NamedTuple

from markdown_it.token import Token

from zupflow.adapters.channels.common.splitting import find_split_index
from zupflow.core.chat.channels import OutgoingMessage
from zupflow.core.formats import json_codec
from zupflow.core.formats.markdown import is_link_allowed, parse_markdown
from zupflow.core.preemption import allow_preemption

# A few link definitions or a sparse table could otherwise expand to thousands of posts.
_MAX_EXPANSION_FACTOR = 4
_MAX_COLUMN_WIDTH = 40
_TRIMMED_LINE_PATTERN = re.compile(r"\S(?:.*\S)?")
STYLE_DELIMITERS = {"bold": "*", "italic": "_", "strike": "~", "code": "`"}
"""The markup of Slack and WhatsApp. A delimiter must touch its text, and applies to one line."""
_STYLES = {
    "strong": "bold",
    "heading": "bold",
    "em": "italic",
    "s": "strike",
    "blockquote": "quote",
}


class Mark(NamedTuple):
    kind: str  # bold, italic, strike, quote, link, code or pre
    value: str = ""  # a link's URL, or the language of a block of code


class Span(NamedTuple):
    text: str
    marks: tuple[Mark, ...] = ()  # outermost first, and at most one of each kind


def parse_spans(message: OutgoingMessage) -> list[Span]:
    """Parse the text of `message`. Plain text, or Markdown over the limits, is one span."""
    text = json_codec.sanitize_text(message.text)
    if message.format == "markdown" and (tokens := parse_markdown(text)):
        spans = _SpanBuilder().read_tokens(tokens)
        size = sum(len(span.text) + sum(len(mark.value) for mark in span.marks) for span in spans)
        # A lone link definition renders as nothing.
        has_text = any(span.text.strip() for span in spans)
        if has_text and size <= _MAX_EXPANSION_FACTOR * len(text) + 10_000:
            return spans
    return [Span(text)]


def render_spans(
    spans: Sequence[Span],
    escape_text: Callable[[str], str],
    wrap_mark: Callable[[Mark, str], str],
    depth: int = 0,
) -> str:
    """Render `spans` as nested markup.

    Args:
        escape_text: Escapes the text of spans.
        wrap_mark: Receives each mark with the rendered content that it encloses.
        depth: The number of outer marks that the caller has already handled.
    """
    allow_preemption()
    rendered_chunks = []
    for marks, group in groupby(spans, lambda span: span.marks[depth : depth + 1]):
        if marks:
            rendered_chunks.append(
                wrap_mark(marks[0], render_spans(list(group), escape_text, wrap_mark, depth + 1))
            )
        else:
            rendered_chunks.append(escape_text("".join(span.text for span in group)))
    return "".join(rendered_chunks)


def render_plain_text(spans: Sequence[Span]) -> str:
    """Render `spans` without markup, with each link's URL after its label."""

    def wrap_mark(mark: Mark, text: str) -> str:
        is_url_hidden = mark.kind == "link" and mark.value.removeprefix("mailto:") != text
        return f"{text} ({mark.value})" if is_url_hidden else text

    return render_spans(spans, str, wrap_mark)


def wrap_lines(text: str, prefix: str, suffix: str = "") -> str:
    """Put `prefix` and `suffix` around each non-blank line of `text`, inside its outer spaces."""
    return _TRIMMED_LINE_PATTERN.sub(lambda match: prefix + match[0] + suffix, text)


def split_spans(
    spans: Sequence[Span], limit: int, measure_size: Callable[[Sequence[Span]], int]
) -> Iterator[list[Span]]:
    """Yield chunks whose `measure_size` is within `limit`. A split mark applies to both chunks."""
    text = "".join(span.text for span in spans)
    offsets = [0, *accumulate(len(span.text) for span in spans)]

    def slice_spans(start: int, end: int) -> list[Span]:
        selected_text = text[start:end]
        start, end = end - len(selected_text.lstrip("\n")), start + len(selected_text.rstrip())
        indexes = range(bisect_right(offsets, start) - 1, bisect_right(offsets, end - 1))
        slices = ((text[max(start, offsets[i]) : min(end, offsets[i + 1])], i) for i in indexes)
        return [Span(chunk, spans[i].marks) for chunk, i in slices if chunk]

    start = 0
    while start < len(text):
        max_length = limit
        while True:
            allow_preemption()
            end = start + find_split_index(text[start : start + max_length + 1], max_length)
            chunk = slice_spans(start, end)
            if (chunk_size := measure_size(chunk)) <= limit or end == start + 1:
                break
            max_length = max(1, min(max_length - 1, max_length * limit // chunk_size))
        if chunk:
            yield chunk
        start = end


class _SpanBuilder:
    def __init__(self) -> None:
        self._spans: list[Span] = []
        self._open_marks: list[Mark] = []
        # The next item number of each open list, or None for a bulleted list.
        self._list_counters: list[int | None] = []
        self._pending_separator = ""  # inserted before the next text

    def read_tokens(self, tokens: Sequence[Token]) -> list[Span]:
        stream = iter(tokens)
        for token in stream:
            allow_preemption()
            if token.type == "table_open":
                self._add_block("pre", _render_table(stream))
            elif token.type.endswith(("list_open", "list_close", "item_open")):
                self._handle_list_token(token)
            elif token.nesting:
                self._handle_boundary_token(token)
            else:
                self._handle_leaf_token(token)
        return self._spans

    def _handle_boundary_token(self, token: Token) -> None:
        name = token.type.rpartition("_")[0]
        if name in _STYLES or name == "link":
            if token.nesting < 0:
                self._close_mark()
            else:
                self._open_marks.append(
                    Mark(_STYLES.get(name, name), str(token.attrGet("href") or ""))
                )
        if token.nesting < 0 and name in ("paragraph", "heading"):
            self._pending_separator = "\n" if token.hidden else "\n\n"

    def _handle_list_token(self, token: Token) -> None:
        if token.type == "list_item_open":
            number = self._list_counters[-1]
            self._pending_separator = self._pending_separator or "\n"
            self._add_text(
                "    " * (len(self._list_counters) - 1)
                + ("• " if number is None else f"{number}. ")
            )
            self._list_counters[-1] = None if number is None else number + 1
        elif token.nesting > 0:
            self._list_counters.append(
                int(token.attrs.get("start", 1)) if token.tag == "ol" else None
            )
        else:
            self._list_counters.pop()
            self._pending_separator = "\n" if self._list_counters else "\n\n"

    def _handle_leaf_token(self, token: Token) -> None:
        if token.type == "inline":
            self.read_tokens(token.children or [])
        elif token.type == "image":
            self._open_marks.append(Mark("link", source := str(token.attrGet("src"))))
            self._add_text(token.content or source)
            self._close_mark()
        elif token.type in ("fence", "code_block"):
            self._add_block("pre", token.content.rstrip("\n"), "".join(token.info.split()[:1])[:30])
        elif token.type == "code_inline":
            self._add_text(token.content, Mark("code"))
        elif token.type == "hr":
            self._add_text("———")
            self._pending_separator = "\n\n"
        else:
            self._add_text("\n" if token.type.endswith("break") else token.content)

    def _close_mark(self) -> None:
        mark = self._open_marks.pop()
        if mark.kind != "link" or not mark.value:
            return
        if not _is_valid_mark(mark):
            self._add_text(f" ({mark.value})")
        elif not self._spans or mark not in self._spans[-1].marks:
            self._add_text(mark.value, mark)  # it had no label

    def _add_block(self, kind: str, text: str, value: str = "") -> None:
        """Add a code block outside any open marks, because no provider can nest one."""
        outer_marks, self._open_marks = self._open_marks, []
        self._add_text(text, Mark(kind, value))
        self._open_marks, self._pending_separator = outer_marks, "\n\n"

    def _add_text(self, text: str, *inner_marks: Mark) -> None:
        if not text:
            return
        marks = {
            mark.kind: mark for mark in (*self._open_marks, *inner_marks) if _is_valid_mark(mark)
        }
        if "link" in marks:
            marks.pop("code", None)
        if self._pending_separator and self._spans:
            is_quoted = "quote" in marks and Mark("quote") in self._spans[-1].marks
            self._spans.append(Span(self._pending_separator, (Mark("quote"),) if is_quoted else ()))
        self._pending_separator = ""
        self._spans.append(Span(json_codec.sanitize_text(text), tuple(marks.values())))


def _is_valid_mark(mark: Mark) -> bool:
    return mark.kind != "link" or is_link_allowed(mark.value)


def _render_table(stream: Iterator[Token]) -> str:
    """Align a table's columns for a fixed-width font, because no provider renders tables."""
    rows: list[list[str]] = []
    for token in stream:
        if token.type == "table_close":
            break
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "inline":
            rows[-1].append(render_plain_text(_SpanBuilder().read_tokens([token])))
    widths = [
        min(_MAX_COLUMN_WIDTH, max(map(len, cells))) for cells in zip_longest(*rows, fillvalue="")
    ]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
