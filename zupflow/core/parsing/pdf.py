"""PDF. A heading is a short line in a larger font than the body text."""

import math
import re
from collections import Counter
from typing import Any, NamedTuple

import pypdfium2 as pdfium  # type: ignore[import-untyped]
from pypdfium2 import raw

from zupflow.core.parsing.sections import SectionBuilder, UnreadableFileError

_LINE = re.compile(r"\S[^\r\n]*")
_HEADING_SIZE_RATIO = 1.15
_PARAGRAPH_SPACING_RATIO = 1.7  # of the distance between baselines to the font size
_MAX_STAMP_CHARACTERS = 100  # a scanner may add a page number or its name as text
_MAX_LISTED_PAGES = 20


class _Line(NamedTuple):
    text: str
    font_size: float
    baseline: float


def parse_pdf(builder: SectionBuilder, content: bytes) -> list[str]:
    """Add the text of the PDF `content`, and return warnings about pages without readable text."""
    pages: list[list[_Line]] = []
    scanned_pages: list[int] = []
    try:
        document = pdfium.PdfDocument(content)
        for page in document:
            lines = _read_lines(page.get_textpage())
            if _is_scanned(page, lines):
                scanned_pages.append(len(pages) + 1)
            pages.append(lines)
            page.close()
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise UnreadableFileError(
                "encrypted", "The PDF is encrypted. Save a copy without a password."
            ) from None
        raise UnreadableFileError("damaged", "The PDF is damaged or incomplete.") from None
    if not any(lines for number, lines in enumerate(pages, 1) if number not in scanned_pages):
        if scanned_pages:
            raise UnreadableFileError(
                "scanned", "The PDF is scanned: its pages are images without text. Apply OCR first."
            )
        return []
    _add_pages(builder, pages)
    if not scanned_pages:
        return []
    numbers = ", ".join(map(str, scanned_pages[:_MAX_LISTED_PAGES]))
    suffix = f" ({len(scanned_pages)} in all)" if len(scanned_pages) > _MAX_LISTED_PAGES else ""
    return [f"These pages are scanned images, whose content was not read: {numbers}{suffix}."]


def _read_lines(text_page: Any) -> list[_Line]:
    lines, matrix = [], raw.FS_MATRIX()
    text: str = text_page.get_text_range()
    for match in _LINE.finditer(text):
        # The smaller size of the two ends, so that a drop cap or a bullet makes no heading.
        indexes = [
            raw.FPDFText_GetCharIndexFromTextIndex(text_page, offset)
            for offset in (match.start(), match.start() + len(match[0].rstrip()) - 1)
        ]
        font_sizes = []
        for index in indexes:
            raw.FPDFText_GetMatrix(text_page, index, matrix)
            scale = math.hypot(matrix.c, matrix.d)
            font_sizes.append(round(raw.FPDFText_GetFontSize(text_page, index) * scale, 1))
        baseline = text_page.get_charbox(indexes[0], loose=True)[1] if indexes[0] >= 0 else 0
        lines.append(_Line(match[0].rstrip(), min(font_sizes), baseline))
    return lines


def _is_scanned(page: Any, lines: list[_Line]) -> bool:
    if sum(len(line.text) for line in lines) > _MAX_STAMP_CHARACTERS:
        return False
    image_area = 0.0
    for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]):
        left, bottom, right, top = image.get_bounds()
        image_area += (right - left) * (top - bottom)
    return image_area > (0.7 * math.prod(page.get_size()) if lines else 0)


def _add_pages(builder: SectionBuilder, pages: list[list[_Line]]) -> None:
    character_counts: Counter[float] = Counter()
    for lines in pages:
        for line in lines:
            character_counts[line.font_size] += len(line.text)
    min_heading_size = character_counts.most_common(1)[0][0] * _HEADING_SIZE_RATIO
    for page_number, lines in enumerate(pages, 1):
        builder.page = page_number
        for block in _group_lines(lines, min_heading_size):
            text = "\n".join(line.text for line in block)
            if block[0].font_size > min_heading_size and any(map(str.isalpha, text)):
                builder.add_heading(-round(block[0].font_size), text)
            else:
                builder.add_paragraph(text)


def _group_lines(lines: list[_Line], min_heading_size: float) -> list[list[_Line]]:
    """Split `lines` into blocks at vertical gaps, and before and after each heading."""
    blocks: list[list[_Line]] = []
    for previous, line in zip([None, *lines], lines, strict=False):
        if (
            previous is None
            or abs(previous.baseline - line.baseline) > line.font_size * _PARAGRAPH_SPACING_RATIO
            or max(previous.font_size, min_heading_size) != max(line.font_size, min_heading_size)
        ):
            blocks.append([])
        blocks[-1].append(line)
    return blocks
