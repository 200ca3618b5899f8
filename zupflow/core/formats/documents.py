"""A parser for user-written JSON and YAML files that records the line of each value."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from zupflow.core import limits
from zupflow.core.errors import ValidationError
from zupflow.core.formats import json_codec

Path = tuple[str | int, ...]

MAX_DOCUMENT_BYTES = 2 * 1024 * 1024
_MAX_EXPANDED_BYTES = 4 * MAX_DOCUMENT_BYTES  # with aliases expanded
_VALUE_OVERHEAD_BYTES = 16  # counted for each value, in addition to its text

_LITERALS = {"": None, "~": None, "null": None, "true": True, "false": False}
# Narrower than YAML 1.2: 007 and +15550100 are an order and a phone number, and so stay text.
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,18})(?P<real>(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)")
_HINTS = (
    ("^ {0,80}\t", "Indent with spaces, not tabs."),
    ("^```", "Remove the ``` lines."),
    ("[:-]\u00a0|^ {0,80}\u00a0", "Replace the no-break spaces with plain ones."),
    ("^ {0,80}//", "Comments start with #."),
    (": [\"']?{{|: [^\"'\n]{1,200}: ", "Put text that has {{ or a colon in quotes."),
)
_TRAILING_COMMENT = re.compile(r"(?P<gap>[ \t]*)#(?P<rest>[^\r\n]*)")
_NEXT_LINE_HASH = re.compile(r"[ \t]*\r?\n(?P<indent> +)#[^\s#]")
_COLON = re.compile(r"\s*:(?:[ \t]+(?P<comment>#[^\s#][^\r\n]*))?")
_SENTENCE_END = re.compile(r"[.!?…。！？]\Z")
_NUMBER_OR_TEMPLATE = re.compile(r"\s*(?:\d+\b|{{)")
# The values of these keys are messages, which may continue after a # even if they are one word.
_PROSE_KEYS = {"text", "prompt", "label", "note", "instructions", "input", "reason", "say"}
# The values of these keys may have several words, and are not messages.
_PHRASE_KEYS = {"name", "description", "when", "cron"}
# The values of these keys are identifiers or URLs, which never continue after a space.
_TOKEN_KEYS = {
    *("id", "type", "kind", "start", "variable", "agent", "app", "tool", "model", "provider"),
    *("auth", "level", "timezone", "file", "url", "mcp_url", "openapi_url", "base_url"),
}
_PATH_PART = re.compile(r"\[(\d+)\]|([^.\[\]]+)")


class DocumentError(ValidationError):
    """A document is invalid at the 1-based `line`."""

    def __init__(self, line: int, hint: str) -> None:
        super().__init__(f"line {line}: {hint}", code="invalid_document")
        self.line = line
        self.hint = hint


@dataclass(frozen=True)
class Document:
    """A parsed `value`, and the line number of each path in it."""

    value: Any  # JSON types only
    lines: dict[Path, int]

    def find_line_number(self, path: str | Sequence[str | int]) -> int:
        """Return the line of `path`, such as `nodes[2].text`, or of its nearest ancestor."""
        if isinstance(path, str):
            path = [int(index) if index else key for index, key in _PATH_PART.findall(path)]
        ancestor_paths = (tuple(path[:length]) for length in range(len(path), -1, -1))
        return next(
            (self.lines[ancestor] for ancestor in ancestor_paths if ancestor in self.lines), 1
        )


def read_document(data: bytes | str) -> Document:
    """Parse `data` as UTF-8 JSON or YAML 1.2, in which `yes`, `no`, `on` and dates are strings.

    Raises:
        DocumentError: The document is malformed, ambiguous, empty or too large.
    """
    if len(data) > MAX_DOCUMENT_BYTES:
        raise DocumentError(1, f"The file exceeds the limit of {MAX_DOCUMENT_BYTES} bytes.")
    try:
        text = data if isinstance(data, str) else data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise DocumentError(line_number, "Save the file as UTF-8.") from None
    if text.lstrip().startswith(("{", "[")):
        text = text.replace("\t", " ")  # JSON may be indented with tabs, and YAML may not.
    parser = _DocumentParser(text)
    try:
        return parser.parse_document()
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        problem = ", ".join(filter(None, (error.context, error.problem)))
        hint = f"This is not valid JSON or YAML: {problem}.{_find_syntax_hint(text, mark.line)}"
        raise DocumentError(mark.line + 1, hint) from None
    except YAMLError as error:
        line_number = text.count("\n", 0, getattr(error, "position", 0)) + 1
        raise DocumentError(
            line_number, "Remove the control character, or save as UTF-8."
        ) from None
    except (ValueError, OverflowError, AssertionError):  # The scanner does not wrap these.
        hint = "This is not valid JSON or YAML. Check its escapes and its %YAML version."
        raise DocumentError(parser.line_index + 1, hint) from None


def _find_syntax_hint(text: str, line_index: int) -> str:
    """Return a hint on the likely cause of a syntax error at `line_index` or the line before."""
    nearby_lines = "\n".join(
        text.split("\n", line_index + 1)[max(line_index - 1, 0) : line_index + 1]
    )
    return next(
        (f" {hint}" for pattern, hint in _HINTS if re.search(pattern, nearby_lines, re.MULTILINE)),
        "",
    )


class _DocumentParser:
    def __init__(self, text: str) -> None:
        self._events = YAML(typ="safe", pure=True).parse(text)
        self._text = text
        self._unused_anchors: dict[str, Any] = {}  # the events of plain scalars, by anchor name
        self._lines: dict[Path, int] = {}
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._size = 0
        self.line_index = 0  # of the most recently started value

    def parse_document(self) -> Document:
        values = []
        for event in self._events:
            if isinstance(event, events.NodeEvent):
                values.append(self._parse_value(event, ()))
                if values[1:] and values[-1] is not None:
                    raise _create_document_error(
                        event, "Keep one document in a file. Remove the --- above."
                    )
        if not values or values[0] is None:
            raise DocumentError(1, "The file is empty.")
        for anchor, event in self._unused_anchors.items():
            hint = "Put text that starts with & in quotes, or remove the unused anchor."
            raise _create_document_error(
                event, f"YAML would drop `&{anchor[:40]}` from this text. {hint}"
            )
        if json_codec.is_too_deep(values[0]):
            raise DocumentError(1, f"Nesting exceeds the limit of {limits.MAX_JSON_DEPTH} levels.")
        return Document(values[0], self._lines)

    def _parse_value(self, event: Any, path: Path) -> Any:
        self.line_index = event.start_mark.line
        self._lines.setdefault(path, event.start_mark.line + 1)
        if len(path) > limits.MAX_JSON_DEPTH:
            raise _create_document_error(
                event, f"Nesting exceeds the limit of {limits.MAX_JSON_DEPTH} levels."
            )
        if isinstance(event, events.AliasEvent):
            return self._resolve_alias(event)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise _create_document_error(event, "Put text that starts with ! in quotes.")
        size_before, value = self._size, None
        self._size += _VALUE_OVERHEAD_BYTES + len(getattr(event, "value", ""))
        if isinstance(event, events.ScalarEvent):
            value = _parse_scalar(event)
            if not event.style:
                self._check_plain_scalar(event, value, path)
        elif isinstance(event, events.MappingStartEvent):
            value = self._parse_mapping(path, inline=bool(event.flow_style))
        else:
            value = [
                self._parse_value(item, (*path, index))
                for index, item in enumerate(self._iterate_child_events())
            ]
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - size_before
        return value

    def _check_plain_scalar(self, event: Any, value: Any, path: Path) -> None:
        """Raise `DocumentError` if what YAML reads as a comment may be part of unquoted text."""
        if event.anchor and isinstance(value, str):
            self._unused_anchors[event.anchor] = event
        end = event.end_mark.index
        if comment := _TRAILING_COMMENT.match(self._text, end):
            if isinstance(value, str):
                is_ambiguous = _may_continue_text(path[-1] if path else "", value, comment)
            else:
                is_ambiguous = _touches_word(comment) and not event.value
            if is_ambiguous:
                raise _create_document_error(event, _describe_dropped_text(f"#{comment['rest']}"))
        elif isinstance(value, str) and (next_line_match := _NEXT_LINE_HASH.match(self._text, end)):
            line_start = event.start_mark.index - event.start_mark.column
            line = self._text[line_start:end]
            key_column = len(line) - len(line.lstrip(" -"))
            if len(next_line_match["indent"]) > key_column:
                dropped = self._text[next_line_match.end("indent") :][:80].splitlines()[0]
                raise _create_document_error(event, _describe_dropped_text(dropped))

    def _resolve_alias(self, event: Any) -> Any:
        self._unused_anchors.pop(event.anchor, None)
        if event.anchor not in self._anchors:
            raise _create_document_error(
                event, "No anchor has this name. Put text that starts with * in quotes."
            )
        value, size = self._anchors[event.anchor]
        self._size += size
        if self._size > _MAX_EXPANDED_BYTES:
            raise _create_document_error(
                event, f"The aliases make the file too large: over {_MAX_EXPANDED_BYTES} bytes."
            )
        return value

    def _iterate_child_events(self) -> Any:
        while not isinstance(event := next(self._events), events.CollectionEndEvent):
            yield event

    def _parse_mapping(self, path: Path, *, inline: bool) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for event in self._iterate_child_events():
            if not isinstance(event, events.ScalarEvent):
                raise _create_document_error(
                    event, "A key must be text. Put text that starts with {{ in quotes."
                )
            key = _decode_scalar_text(event)
            if key in mapping:
                raise _create_document_error(
                    event, f"`{key}` is also on line {self._lines[*path, key]}. Keep one."
                )
            self._lines[*path, key] = event.start_mark.line + 1
            mapping[key] = self._parse_value(next(self._events), (*path, key))
            colon = _COLON.match(self._text, event.end_mark.index)
            if colon and colon["comment"] and mapping[key] is None:
                raise _create_document_error(event, _describe_dropped_text(colon["comment"]))
            if inline and not colon:
                hint = "Between { and }, put text that has a comma in quotes."
                raise _create_document_error(event, f"`{key[:40]}` has no value. {hint}")
        merged = mapping.pop("<<", [])
        for base in merged if isinstance(merged, list) else [merged]:
            if not isinstance(base, dict):
                raise DocumentError(self._lines[*path, "<<"], "Only a mapping can be merged.")
            mapping = base | mapping
        return mapping


def _touches_word(comment: re.Match[str]) -> bool:
    return bool(comment["rest"][:1].strip(" \t#"))


def _may_continue_text(key: str | int, text: str, comment: re.Match[str]) -> bool:
    """Return whether `comment` may be meant as part of `text`, the unquoted value of `key`."""
    is_one_word = " " not in text
    if key in _TOKEN_KEYS and is_one_word:
        return False
    if _touches_word(comment):
        return True
    if comment["gap"] != " ":
        return False
    if _NUMBER_OR_TEMPLATE.match(comment["rest"]) and text[-1].isalpha() and not text.islower():
        return True  # such as `Order # 1042`
    if key in _PHRASE_KEYS or _SENTENCE_END.search(text):
        return False
    return key in _PROSE_KEYS or not is_one_word


def _describe_dropped_text(comment: str) -> str:
    return (
        f"YAML would drop `{comment[:40]}` as a comment. If it is part of the text, put the whole "
        "text in quotes. If it is a comment, write two spaces before the # and one after."
    )


def _decode_scalar_text(event: Any) -> str:
    # JSON writes an emoji as two escapes, which YAML reads one by one.
    return json_codec.sanitize_text(
        event.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    )


def _parse_scalar(event: Any) -> Any:
    text = _decode_scalar_text(event)
    if event.style or event.tag:
        return text
    if text.lower() in _LITERALS:
        return _LITERALS[text.lower()]
    number = _NUMBER.fullmatch(text)
    if not number or not math.isfinite(float(text)):
        return text
    return float(text) if number["real"] else int(text)


def _create_document_error(event: Any, hint: str) -> DocumentError:
    return DocumentError(event.start_mark.line + 1, hint)
