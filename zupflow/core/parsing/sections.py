"""The output of every parser: sections of text, each with its heading and page."""

import re
from collections.abc import Iterable

from msgspec import Struct

from zupflow.core.errors import ValidationError

MAX_EXTRACTED_CHARACTERS = 20_000_000
MAX_HEADING_CHARACTERS = 200
HEADING_SEPARATOR = " > "

# Terminal colour codes, control characters, soft hyphens, byte order marks and surrogates.
_NONPRINTING = re.compile(
    "\x1b\\[[0-9;]{0,20}m|[\x00-\x08\x0e-\x1f\x7f\xad\ufeff\ufffe\uffff\ud800-\udfff]"
)
_LINE_BREAK = re.compile("\r\n?|[\x0b\x0c\x85\u2028\u2029]")


class UnreadableFileError(ValidationError):
    """A file has no text that can be extracted.

    `code` is `scanned`, `encrypted`, `damaged`, `empty`, `unsupported`, `too_large` or `timeout`.
    """

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message, code=code)


class Section(Struct):
    """Consecutive paragraphs, or rows of one table, that share a heading and a page."""

    blocks: list[str]
    heading: str = ""  # the enclosing headings, outermost first
    page: int | None = None  # counted from 1
    is_table: bool = False


class ParsedDocument(Struct):
    sections: list[Section]
    title: str = ""
    warnings: list[str] = []  # each names content that could not be extracted


def normalize_text(text: str) -> str:
    """Return `text` with `\\n` as its only line break, and without nonprinting characters."""
    return _NONPRINTING.sub("", _LINE_BREAK.sub("\n", text))


class SectionBuilder:
    """Groups a document's headings, paragraphs and table rows into sections."""

    def __init__(self) -> None:
        self.page: int | None = None
        self._sections: list[Section] = []
        self._headings: list[tuple[int, str]] = []
        self._heading_path = ""
        self._is_heading_unused = False
        self._character_count = 0

    def add_heading(self, level: int, text: str) -> None:
        """Start a section. It ends those whose `level` is equal or greater."""
        text = " ".join(normalize_text(text).split())
        if not text or len(text) > MAX_HEADING_CHARACTERS:
            self.add_paragraph(text)
            return
        if self._headings and self._headings[-1][0] >= level:
            self._add_unused_heading()
        self._headings = [entry for entry in self._headings if entry[0] < level] + [(level, text)]
        self._heading_path = HEADING_SEPARATOR.join(heading for _, heading in self._headings)
        self._is_heading_unused = True

    def add_paragraph(self, text: str) -> None:
        self._add_block(text, is_table=False)

    def add_rows(self, rows: Iterable[str]) -> None:
        for row in rows:
            self._add_block(row, is_table=True)

    def build_sections(self) -> list[Section]:
        self._add_unused_heading()
        return self._sections

    def _add_unused_heading(self) -> None:
        """Add a heading that has no content as a paragraph, so that its text is not lost."""
        if self._is_heading_unused:
            self.add_paragraph(self._headings[-1][1])

    def _add_block(self, text: str, *, is_table: bool) -> None:
        if not (text := normalize_text(text).strip()):
            return
        self._character_count += len(text)
        if self._character_count > MAX_EXTRACTED_CHARACTERS:
            raise UnreadableFileError(
                "too_large", f"The file has over {MAX_EXTRACTED_CHARACTERS:,} characters of text."
            )
        self._is_heading_unused = False
        last = self._sections[-1] if self._sections else None
        attributes = self._heading_path, self.page, is_table
        if last and (last.heading, last.page, last.is_table) == attributes:
            last.blocks.append(text)
        else:
            self._sections.append(Section([text], *attributes))
