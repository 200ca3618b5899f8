"""HTML, and DOCX by way of HTML."""

import io
import re
import sys
from collections.abc import Iterator

from selectolax.lexbor import LexborHTMLParser, LexborNode

from zupflow.core.parsing.sections import SectionBuilder
from zupflow.core.parsing.tables import add_table

_NON_CONTENT = "script, style, template, noscript, svg, nav, select, [role=navigation]"
_HEADING_TAGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_LAYOUT_CONTENT = ", ".join((*_HEADING_TAGS, "table"))
_BLOCK_TAG = re.compile(
    "address|article|aside|blockquote|button|caption|center|d[dlt]|details|div|fieldset|fig.*"
    "|footer|form|h[1-6r]|header|legend|li|main|[ou]l|p|pre|section|summary|table|t[dhr]"
)
_SUPERSCRIPTS = str.maketrans("0123456789+-", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻")
_WHITESPACE = re.compile(r"\s+")
_MAX_CELL_SPAN = 1000


def parse_html(builder: SectionBuilder, markup: str) -> str:
    """Add the content of `markup` without scripts and navigation, and return its title."""
    sys.setrecursionlimit(20_000)  # Unclosed tags nest deeply.
    tree = LexborHTMLParser(markup)
    for node in reversed(tree.css(_NON_CONTENT)):
        node.decompose()
    if tree.body:
        reader = _HtmlReader(builder)
        reader.read_children(tree.body)
        reader.end_paragraph()
    title = tree.css_first("title")
    return " ".join(title.text().split()) if title else ""


def parse_docx(builder: SectionBuilder, content: bytes) -> None:
    import mammoth  # type: ignore[import-untyped]

    conversion = mammoth.convert_to_html(
        io.BytesIO(content), style_map="p.Title => h1:fresh", convert_image=lambda image: []
    )
    parse_html(builder, conversion.value)


class _HtmlReader:
    """Collects inline text, and adds it to `builder` at the end of each block element."""

    def __init__(self, builder: SectionBuilder) -> None:
        self._builder = builder
        self._fragments: list[str] = []
        self._list_marker = ""

    def end_paragraph(self) -> None:
        lines = "".join(self._fragments).split("\n")
        self._fragments.clear()
        if text := "\n".join(" ".join(line.split()) for line in lines).strip():
            self._builder.add_paragraph(self._list_marker + text)
            self._list_marker = ""

    def read_children(self, parent: LexborNode) -> None:
        item_number = _get_integer(parent, "start")
        for node in parent.iter(include_text=True):
            if node.is_text_node:
                self._fragments.append(_WHITESPACE.sub(" ", node.text()))
            elif not _BLOCK_TAG.fullmatch(node.tag or ""):
                self._read_inline_element(node)
            else:
                self.end_paragraph()
                if node.tag == "li":
                    self._list_marker = f"{item_number}. " if parent.tag == "ol" else "- "
                    item_number += 1
                self._read_block_element(node)
                self.end_paragraph()

    def _read_inline_element(self, node: LexborNode) -> None:
        if node.tag == "br":
            self._fragments.append("\n")
        elif node.tag == "sup":  # 10<sup>2</sup> must not become 102
            self._fragments.append(node.text().translate(_SUPERSCRIPTS))
        elif node.tag in ("s", "del"):
            self._fragments.append(f"~~{node.text()}~~")
        elif node.is_element_node:
            self.read_children(node)

    def _read_block_element(self, node: LexborNode) -> None:
        if node.tag in _HEADING_TAGS:
            self._builder.add_heading(int(node.tag[1]), _extract_text(node).rstrip("¶ "))
        elif node.tag == "pre":
            self._builder.add_paragraph(node.text())
        elif node.tag == "table" and not _is_layout_table(node):
            for caption in node.css("caption"):
                self._builder.add_paragraph(_extract_text(caption))
            has_header = True if node.css_first("thead th") else None
            add_table(self._builder, _read_rows(node), has_header)
        else:
            self.read_children(node)


def _is_layout_table(table: LexborNode) -> bool:
    return any(child.css_first(_LAYOUT_CONTENT) for child in table.iter())


def _extract_text(node: LexborNode) -> str:
    builder = SectionBuilder()
    reader = _HtmlReader(builder)
    reader.read_children(node)
    reader.end_paragraph()
    return " ".join(block for section in builder.build_sections() for block in section.blocks)


def _read_rows(table: LexborNode) -> Iterator[list[str]]:
    """Yield the cells of each row. A cell with a `rowspan` is repeated in each of its rows."""
    spanning_cells: dict[tuple[int, int], str] = {}
    for row_index, row in enumerate(table.css("tr")):
        cells: list[str] = []
        for cell in [*row.css("th, td"), None]:
            while (row_index, len(cells)) in spanning_cells:
                cells.append(spanning_cells.pop((row_index, len(cells))))
            if cell is not None:
                text = _extract_text(cell)
                for offset in range(1, _get_integer(cell, "rowspan")):
                    spanning_cells[row_index + offset, len(cells)] = text
                cells += [text] + [""] * (_get_integer(cell, "colspan") - 1)
        yield cells


def _get_integer(node: LexborNode, attribute: str) -> int:
    value = node.attributes.get(attribute) or ""
    return min(int(value[:9]), _MAX_CELL_SPAN) if value.isdecimal() else 1
