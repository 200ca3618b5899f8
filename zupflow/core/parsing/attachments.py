"""Conversion of a file to the text and images that a model can read. It runs in the sandbox."""

import base64

from msgspec import Struct

from zupflow.core.files import media_types
from zupflow.core.parsing import images
from zupflow.core.parsing.documents import OFFICE_SIGNATURES, decode_text, extract_text
from zupflow.core.parsing.sections import UnreadableFileError

MAX_FILE_CHARACTERS = 400_000
MAX_RENDERED_PAGES = 10


class EncodedImage(Struct, frozen=True):
    media_type: str
    base64_data: str


class ConvertedFile(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The result of converting a file, which is cached beside its content."""

    text: str = ""  # extracted or transcribed; at most `MAX_FILE_CHARACTERS`
    character_count: int = 0  # of the text before it was cut
    images: tuple[EncodedImage, ...] = ()  # the image, or the first pages of a PDF with no text
    page_count: int = 0  # of a TIFF, or of a PDF that can be opened
    error: str = ""  # why there is no text


def convert_file(content: bytes, name: str, media_type: str) -> ConvertedFile:
    """Return the conversion of `content`. An unreadable file has an `error`."""
    if media_type in ("image/heic", "image/heif"):  # Its decoders have copyleft licenses.
        return ConvertedFile(error="HEIC images are not supported. Send the photo as JPEG or PNG.")
    try:
        if media_type == "image/tiff":  # Scanners and fax services put many pages in one.
            page_count = images.count_tiff_pages(content)
            pages = tuple(
                _encode_base64(*images.normalize_image(content, index))
                for index in range(min(page_count, MAX_RENDERED_PAGES))
            )
            return ConvertedFile(images=pages, page_count=page_count)
        if media_types.is_image_type(media_type):
            return ConvertedFile(images=(_encode_base64(*images.normalize_image(content)),))
        if media_type == media_types.PDF:
            return _convert_pdf(content)
        return _build_text_result(_read_text(content, name, media_type))
    except UnreadableFileError as error:
        return ConvertedFile(error=error.message)


def _read_text(content: bytes, name: str, media_type: str) -> str:
    """Return the text of a file. Data and code stay verbatim, since their layout has meaning."""
    is_markup = media_type in (media_types.DOCX, media_types.XLSX, "text/html")
    if is_markup or content.startswith(OFFICE_SIGNATURES):
        return extract_text(content, name, media_type)
    return decode_text(content)


def _convert_pdf(content: bytes) -> ConvertedFile:
    import pypdfium2  # type: ignore[import-untyped]

    try:
        text = extract_text(content, media_type=media_types.PDF)
    except UnreadableFileError as error:
        if error.code not in ("scanned", "empty"):
            raise
        document, pages = pypdfium2.PdfDocument(content), []
        for index in range(min(len(document), MAX_RENDERED_PAGES)):
            scale = images.MAX_IMAGE_EDGE / max(document[index].get_size())
            pages.append(images.encode_image(document[index].render(scale=scale).to_pil()))
        return ConvertedFile(
            images=tuple(_encode_base64(*page) for page in pages),
            page_count=len(document),
            error=error.message,
        )
    return _build_text_result(text, len(pypdfium2.PdfDocument(content)))


def _build_text_result(text: str, page_count: int = 0) -> ConvertedFile:
    return ConvertedFile(
        text=text[:MAX_FILE_CHARACTERS], character_count=len(text), page_count=page_count
    )


def _encode_base64(media_type: str, content: bytes) -> EncodedImage:
    return EncodedImage(media_type, base64.b64encode(content).decode())
