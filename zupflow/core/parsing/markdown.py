"""Markdown and plain text. Paragraphs keep their source text."""

import re
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.token import Token

from zupflow.core.formats.markdown import allow_parser_preemption
from zupflow.core.parsing.sections import SectionBuilder
from zupflow.core.parsing.tables import add_table
from zupflow.core.preemption import allow_preemption

_BLANK_LINES = re.compile(r"\n\s*\n")
_FRONT_MATTER = re.compile(r"---[ \t]*\n(\w[\w-]*:.*?)\n---[ \t]*\n", re.DOTALL)


def parse_plain_text(builder: SectionBuilder, text: str) -> None:
    for paragraph in _BLANK_LINES.split(text):
        allow_preemption()
        builder.add_paragraph(paragraph)


@cache
def _create_block_parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark").enable("table").disable("inline")
    parser.block.ruler.before("table", "preemption", allow_parser_preemption)
    return parser


def parse_markdown(builder: SectionBuilder, text: str) -> None:
    """Add the top-level headings and tables of `text`, and all else as paragraphs."""
    if front_matter := _FRONT_MATTER.match(text):
        builder.add_paragraph(front_matter[1])
        text = text[front_matter.end() :]
    lines, next_line = text.split("\n"), 0
    tokens = _create_block_parser().parse(text)
    for index, token in enumerate(tokens):
        if token.level or not token.map or token.type not in ("heading_open", "table_open"):
            continue
        parse_plain_text(builder, "\n".join(lines[next_line : token.map[0]]))
        next_line = token.map[1]
        if token.type == "heading_open":
            builder.add_heading(int(token.tag[1]), tokens[index + 1].content)
        else:
            add_table(builder, _read_table(tokens, index), has_header=True)
    parse_plain_text(builder, "\n".join(lines[next_line:]))


def _read_table(tokens: list[Token], index: int) -> list[list[str]]:
    rows: list[list[str]] = []
    while (token := tokens[index]).type != "table_close":
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "inline":
            rows[-1].append(token.content)
        index += 1
    return rows
