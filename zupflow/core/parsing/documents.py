"""Chooses the parser for a file. Each parser's library is imported when it is first needed."""

import io
import re
import zipfile
from pathlib import PurePosixPath

from zupflow.core.files import media_types
from zupflow.core.parsing import markdown, tables
from zupflow.core.parsing.sections import (
    ParsedDocument,
    SectionBuilder,
    UnreadableFileError,
    normalize_text,
)

FORMATS_BY_SUFFIX = {
    ".pdf": "PDF",
    ".docx": "DOCX",
    ".xlsx": "XLSX",
    ".html": "HTML",
    ".htm": "HTML",
    ".md": "Markdown",
    ".markdown": "Markdown",
    ".mdx": "Markdown",
    ".txt": "text",
    ".csv": "CSV",
    ".tsv": "CSV",
}
_FORMATS_BY_MEDIA_TYPE = {
    media_types.PDF: "PDF",
    media_types.DOCX: "DOCX",
    media_types.XLSX: "XLSX",
    "text/html": "HTML",
    "application/xhtml+xml": "HTML",
    "text/markdown": "Markdown",
    "text/csv": "CSV",
    "text/tab-separated-values": "CSV",
}
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1250", "cp1251"),
    *("cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp874", "cp932", "cp949", "gb18030"),
    *("big5hkscs", "euc_jis_2004", "koi8-r", "iso8859-2", "mac-roman"),
)
_HTML_START = re.compile(r"\s*(<\?xml[^>]*>\s*)?<(!doctype html|html)", re.IGNORECASE)
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
OFFICE_SIGNATURES = (b"PK\x03\x04", _OLE_SIGNATURE)
_SUPPORTED = "The supported formats are PDF, DOCX, XLSX, HTML, Markdown, CSV and text."


def parse_document(content: bytes, name: str = "", media_type: str = "") -> ParsedDocument:
    """Return the sections of a file.

    A binary format is recognized by `content`, and a text format by `media_type` or `name`.

    Raises:
        UnreadableFileError: The file has no text that can be extracted.
    """
    declared_format = _FORMATS_BY_MEDIA_TYPE.get(
        media_type.partition(";")[0].strip().lower()
    ) or FORMATS_BY_SUFFIX.get(PurePosixPath(name).suffix.lower())
    builder, document = SectionBuilder(), ParsedDocument([])
    if content.startswith(b"%PDF-") or (declared_format == "PDF" and b"%PDF-" in content[:1024]):
        from zupflow.core.parsing.pdf import parse_pdf

        document.warnings = parse_pdf(builder, content)
    elif content.startswith(OFFICE_SIGNATURES):
        _parse_office_file(builder, content)
    elif content and declared_format in ("PDF", "DOCX", "XLSX"):
        raise UnreadableFileError("damaged", f"The file is damaged, or is not {declared_format}.")
    else:
        text, document.warnings = _decode_text(content)
        document.title = _parse_markup(builder, text, declared_format)
    return _add_sections(document, builder)


def parse_text(text: str) -> ParsedDocument:
    """Return the sections of the Markdown or plain `text`. Raises `UnreadableFileError`."""
    builder = SectionBuilder()
    markdown.parse_markdown(builder, normalize_text(text))
    return _add_sections(ParsedDocument([]), builder)


def _add_sections(document: ParsedDocument, builder: SectionBuilder) -> ParsedDocument:
    document.sections = builder.build_sections()
    if not document.sections:
        raise UnreadableFileError(
            "empty", "The file has no text. If it has only scanned images, apply OCR first."
        )
    return document


def extract_text(content: bytes, name: str = "", media_type: str = "") -> str:
    """Return the text of a file with markers for pages and headings. See `parse_document`."""
    document = parse_document(content, name, media_type)
    blocks = [f"[{warning}]" for warning in document.warnings]
    page, heading = None, ""
    for section in document.sections:
        if section.page != page:
            blocks.append(f"[Page {section.page}]")
        if section.heading != heading:
            blocks.append(f"# {section.heading}")
        page, heading = section.page, section.heading
        blocks.append(("\n" if section.is_table else "\n\n").join(section.blocks))
    return "\n\n".join(blocks)


def _parse_office_file(builder: SectionBuilder, content: bytes) -> None:
    if content.startswith(_OLE_SIGNATURE):
        if "EncryptedPackage".encode("utf-16-le") in content:
            raise UnreadableFileError(
                "encrypted", "The file is encrypted. Save a copy without a password."
            )
        raise UnreadableFileError(
            "unsupported", "The file has a legacy Office format. Save it as DOCX or XLSX."
        )
    try:
        directories = {
            path.partition("/")[0] for path in zipfile.ZipFile(io.BytesIO(content)).namelist()
        }
    except zipfile.BadZipFile:
        raise UnreadableFileError("damaged", "The file is damaged or incomplete.") from None
    if "word" in directories:
        from zupflow.core.parsing.html import parse_docx

        parse_docx(builder, content)
    elif "xl" in directories:
        tables.parse_workbook(builder, content)
    else:
        raise UnreadableFileError("unsupported", f"The file is another kind of ZIP. {_SUPPORTED}")


def decode_text(content: bytes) -> str:
    """Return `content` in its detected encoding. Raises `UnreadableFileError` if it is binary."""
    return _decode_text(content)[0]


def detect_encoding(content: bytes) -> str | None:
    """Return the name of the codec for `content`, or None if it is binary."""
    import chardet

    return chardet.detect(
        content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS, compat_names=False
    )["encoding"]


def _decode_text(content: bytes) -> tuple[str, list[str]]:
    """Return the text of `content`, and a warning if its encoding had to be guessed."""
    encoding = detect_encoding(content)
    if encoding is None or content.startswith(b"{\\rtf"):
        raise UnreadableFileError("unsupported", f"The file is not plain text. {_SUPPORTED}")
    warning = (
        f"The file is not in UTF-8, and was read as {encoding}. "
        "If some characters are wrong, save it as UTF-8."
    )
    is_unicode = encoding.lower().startswith("utf") or content.isascii()
    return normalize_text(content.decode(encoding, "replace")), [] if is_unicode else [warning]


def _parse_markup(builder: SectionBuilder, text: str, declared_format: str | None) -> str:
    """Add the sections of `text`, and return its title if its format has one."""
    if declared_format == "HTML" or _HTML_START.match(text):
        from zupflow.core.parsing.html import parse_html

        return parse_html(builder, text)
    if declared_format == "CSV":
        tables.parse_csv(builder, text)
    elif declared_format == "Markdown":
        markdown.parse_markdown(builder, text)
    else:
        markdown.parse_plain_text(builder, text)
    return ""
