"""Escaping of text for Markdown, URLs and HTTP headers."""

import re
from collections.abc import Callable
from itertools import accumulate, compress
from urllib.parse import quote

from zupflow.core.formats.template_syntax import TemplateError

Escape = Callable[[str], str]

_MARKUP = re.compile(
    r"[\\`*\[\]()<>~|]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])|!$"  # anywhere in a line
    r"|^(?:\d{1,9}(?=\.(?!\S))|(?=[#+=:-]+(?!\S))).",  # what would begin a block
    re.MULTILINE,
)
_INDENT = re.compile(r"^[ \t]+(?P<text>\S)?", re.MULTILINE)
_ESCAPED = re.compile(r"\\([!-/:-@\[-`{-~])|&#(9|32);")
_VALUE_START, _VALUE_END = "\ufdd0", "\ufdd1"  # Unicode noncharacters
_MARKED_VALUE = re.compile(f"{_VALUE_START}([^{_VALUE_START}{_VALUE_END}]*){_VALUE_END}")
_CODE_SPAN = re.compile(r"`[^`\n]+`")
# A longer or escaped delimiter, or a table, an autolink or a link target that may contain one.
_AMBIGUOUS_CODE_CONTEXT = re.compile(r"``|\\`|[|<]|\]\([^()\n`]*`")


def escape_plain(text: str) -> str:
    """Return `text` unchanged."""
    return text


def escape_markdown(text: str) -> str:
    """Escape `text` so that it produces no Markdown formatting, link or mention."""
    text = re.sub(r"\r(?!\n)", "\n", text)
    text = _MARKUP.sub(lambda match: f"{match[0][:-1]}\\{match[0][-1]}", text)
    return _INDENT.sub(_escape_indent, text)


def mark_value(text: str) -> str:
    """Enclose `text` in the markers that `escape_marked_values` replaces."""
    return _VALUE_START + re.sub(f"[{_VALUE_START}{_VALUE_END}]", "\ufffd", text) + _VALUE_END


def escape_marked_values(text: str) -> str:
    """Escape the marked values of the Markdown `text`, except those inside a code span.

    Markdown shows an escape inside a code span. If a span might not be parsed as one, or a value
    could end it, every value is escaped.
    """
    segments = _MARKED_VALUE.split(text)
    literals, values = segments[::2], segments[1::2]
    skeleton = _VALUE_START.join(literals)
    is_code = [count % 2 == 1 for count in accumulate(part.count("`") for part in literals)]
    is_unambiguous = (
        "`" not in _CODE_SPAN.sub("", skeleton)
        and not _AMBIGUOUS_CODE_CONTEXT.search(skeleton)
        and all(re.fullmatch(r"[^`\r\n]+", value) for value in compress(values, is_code))
    )
    segments[1::2] = [
        value if is_unambiguous and is_code[index] else escape_markdown(value)
        for index, value in enumerate(values)
    ]
    return "".join(segments)


def _escape_indent(match: re.Match[str]) -> str:
    """Start an indent with a character reference, or Markdown drops it or parses it as code."""
    return f"&#{ord(match[0][0])};{match[0][1:]}" if match["text"] else " "


def unescape_markdown(text: str) -> str:
    """Reverse `escape_markdown` on `text`, for outputs that do not render Markdown."""
    return _ESCAPED.sub(lambda match: match[1] or chr(int(match[2])), text)


def escape_url(text: str) -> str:
    """Escape `text` as a path segment or query value. Raise `TemplateError` for `.` and `..`."""
    if text in (".", ".."):
        raise TemplateError("A value in a URL cannot be . or .., which would change its path.")
    return quote(text, safe="")


def escape_header(text: str) -> str:
    """Percent-encode the characters of `text` that are not printable ASCII."""
    return quote(text, safe="".join(map(chr, range(32, 127))))
