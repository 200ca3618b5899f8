"""Detection of a file's media type, and normalization of its name."""

import re

from zupflow.core.files.records import MAX_FILE_NAME_CHARACTERS
from zupflow.core.formats import json_codec

BINARY = "application/octet-stream"
PDF = "application/pdf"
DOCX = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
SIGNATURE_BYTES = 1024
"""The length of the prefix that `detect_media_type` examines."""

_SIGNATURES = [
    (re.compile(pattern, re.DOTALL), media_type)
    for pattern, media_type in (
        (rb"\xff\xd8\xff", "image/jpeg"),
        (rb"\x89PNG\r\n\x1a\n", "image/png"),
        (rb"GIF8[79]a", "image/gif"),
        (rb"RIFF....WEBP", "image/webp"),
        (rb"II\*\x00|MM\x00\*", "image/tiff"),
        (rb"\x00...ftypavi[fs]", "image/avif"),
        (rb"\x00...ftyphei[cx]", "image/heic"),
        (rb"(\xef\xbb\xbf)?\s*%PDF-\d", PDF),
        (rb"OggS\x00.{23}(OpusHead|\x01vorbis)", "audio/ogg"),
        (rb"RIFF....WAVE", "audio/wav"),
        (rb"ID3[\x02-\x04]\x00", "audio/mpeg"),
        (rb"\x00...ftypM4A ", "audio/mp4"),
    )
]
# The first extension of a type is the one that `build_file_name` uses.
_TYPES_BY_EXTENSION = {
    "jpg": "image/jpeg",
    "jpeg": "image/jpeg",
    "png": "image/png",
    "gif": "image/gif",
    "webp": "image/webp",
    "bmp": "image/bmp",
    "tiff": "image/tiff",
    "avif": "image/avif",
    "heic": "image/heic",
    "svg": "image/svg+xml",
    "pdf": PDF,
    "docx": DOCX,
    "xlsx": XLSX,
    "zip": "application/zip",
    "json": "application/json",
    "xml": "application/xml",
    "yaml": "application/yaml",
    "yml": "application/yaml",
    "txt": "text/plain",
    "md": "text/markdown",
    "markdown": "text/markdown",
    "csv": "text/csv",
    "tsv": "text/tab-separated-values",
    "html": "text/html",
    "htm": "text/html",
    "ogg": "audio/ogg",
    "oga": "audio/ogg",
    "mp3": "audio/mpeg",
    "m4a": "audio/mp4",
    "wav": "audio/wav",
    "flac": "audio/flac",
    "mp4": "video/mp4",
    "webm": "video/webm",
}
_EQUIVALENT_TYPES = {
    "audio/webm": "video/webm",
    "audio/mp3": "audio/mpeg",
    "audio/x-m4a": "audio/mp4",
}
# HTTP clients send these when their user has named no type. Windows labels CSV files as Excel's.
_UNSPECIFIC_TYPES = frozenset(
    {
        BINARY,
        "binary/octet-stream",
        "application/x-www-form-urlencoded",
        "application/zip",
        "application/vnd.ms-excel",
        "text/plain",
    }
)
_MEDIA_TYPE = re.compile(r"[a-z0-9][a-z0-9.+_-]{0,40}/[a-z0-9][a-z0-9.+_-]{0,100}")
_BINARY_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
# Control characters, and the bidirectional overrides that can disguise an extension.
_UNSAFE_NAME_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_MAX_EXTENSION_CHARACTERS = 16


def detect_media_type(prefix: bytes, declared_type: str, name: str) -> str:
    """Return the media type of a file, without parameters.

    The signature in `prefix`, the file's first bytes, takes precedence. Then follow a specific
    `declared_type`, the extension of `name`, and whether `prefix` is text.
    """
    for pattern, media_type in _SIGNATURES:
        if pattern.match(prefix):
            return media_type
    declared_type = declared_type.partition(";")[0].strip().lower()
    if _MEDIA_TYPE.fullmatch(declared_type) and declared_type not in _UNSPECIFIC_TYPES:
        return declared_type
    if extension_type := _TYPES_BY_EXTENSION.get(name.rpartition(".")[2].lower()):
        return extension_type
    is_text = declared_type == "text/plain" or not _BINARY_BYTE.search(prefix)
    return "text/plain" if is_text else BINARY


def is_image_type(media_type: str) -> bool:
    """Return whether `media_type` is a raster image. SVG is text, and can contain scripts."""
    return media_type.startswith("image/") and not media_type.endswith("+xml")


def is_recording_type(media_type: str) -> bool:
    """Return whether `media_type` is audio or video."""
    return media_type.startswith(("audio/", "video/"))


def build_file_name(name: str, media_type: str) -> str:
    """Return `name` without directories and control characters, and within the length limit.

    An empty name becomes `file`, with the extension of `media_type`.
    """
    base_name = re.split(r"[/\\]", json_codec.sanitize_text(name))[-1]
    base_name = _UNSAFE_NAME_CHARACTER.sub("", base_name).strip()
    if not base_name.strip("."):
        return f"file.{get_extension(media_type)}"
    if len(base_name) <= MAX_FILE_NAME_CHARACTERS:
        return base_name
    stem_length = MAX_FILE_NAME_CHARACTERS - _MAX_EXTENSION_CHARACTERS
    return base_name[:stem_length] + base_name[-_MAX_EXTENSION_CHARACTERS:]


def get_extension(media_type: str) -> str:
    """Return the usual extension of `media_type` without a dot, or `bin` if it is unknown."""
    media_type = _EQUIVALENT_TYPES.get(media_type, media_type)
    extensions = (key for key, value in _TYPES_BY_EXTENSION.items() if value == media_type)
    return next(extensions, "bin")
