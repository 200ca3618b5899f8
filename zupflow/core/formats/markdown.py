"""The Markdown parser for text that models and flows write. It treats HTML as text."""

import re
import unicodedata

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, emphasis, strikethrough
from markdown_it.token import Token

from zupflow.core.preemption import allow_preemption

# Text over either limit is sent unparsed, which bounds the CPU time of one message.
MAX_PARSED_CHARACTERS = 40_000
MAX_PARSED_DELIMITERS = 5000
# The positions at which the parser tries its rules.
_DELIMITER_PATTERN = re.compile(r"[-\n\r!#$%&*+:<=>@[\\\]^_`{|}~]|\d[.)]\s")
_MAX_URL_LENGTH = 1000
_ALLOWED_SCHEMES = ("http://", "https://", "mailto:")  # any other target could mention someone
_MAX_DEPTH = 20
# This preset supports tables and strikethrough, and treats HTML as text.
_PARSER = MarkdownIt("js-default", {"maxNesting": _MAX_DEPTH})


def allow_parser_preemption(*_: object) -> bool:
    """A parser rule that matches nothing, and runs before each block and each inline token."""
    allow_preemption()
    return False


_PARSER.block.ruler.before("table", "preemption", allow_parser_preemption)
_PARSER.inline.ruler.before("text", "preemption", allow_parser_preemption)


_GLOB = re.compile(r"\*\.[A-Za-z0-9]")  # as in `文件*.txt`


def is_wide(character: str) -> bool:
    """Whether `character` is wide, as are the letters and punctuation of CJK scripts."""
    return unicodedata.east_asian_width(character) in ("W", "F")


def _tokenize_cjk_delimiter(state: StateInline, silent: bool) -> bool:
    """A parser rule by which `*` and `~~` beside a wide character need no space outside them.

    CommonMark requires that space if punctuation is inside, and CJK text has no spaces.
    """
    start, delimiter_count = state.pos, len(state.delimiters)
    if state.src[start] not in "*~":
        return False
    if not (emphasis.tokenize(state, silent) or strikethrough.tokenize(state, silent)):
        return False
    before = state.src[start - 1] if start else " "
    after = state.src[state.pos] if state.pos < state.posMax else " "
    is_glob = _GLOB.match(state.src, start)
    if (is_wide(before) or is_wide(after)) and not is_glob:
        for delimiter in state.delimiters[delimiter_count:]:
            delimiter.open, delimiter.close = not after.isspace(), not before.isspace()
    return True


_PARSER.inline.ruler.before("strikethrough", "cjk_delimiter", _tokenize_cjk_delimiter)


def parse_markdown(text: str) -> list[Token] | None:
    """Return the tokens of `text`, or None if it exceeds a limit and must be shown unparsed."""
    if (
        len(text) > MAX_PARSED_CHARACTERS
        or len(_DELIMITER_PATTERN.findall(text)) > MAX_PARSED_DELIMITERS
    ):
        return None
    tokens = _PARSER.parse(text)
    # The parser drops deeply nested content.
    return tokens if all(token.level < _MAX_DEPTH - 1 for token in tokens) else None


def is_link_allowed(url: str) -> bool:
    """Return whether `url` is a web or mail address of moderate length."""
    return url.lower().startswith(_ALLOWED_SCHEMES) and len(url) <= _MAX_URL_LENGTH
