"""The image and file parts of an OpenAI chat completions request."""

import re

from msgspec import Struct

from zupflow.core.errors import ValidationError
from zupflow.core.files.records import FileId, InlineFile

_DATA_URL_PREFIX = re.compile(r"data:([^,;]{0,200})[^,]{0,300};base64,", re.IGNORECASE)


class ChatImageUrl(Struct):
    url: str


class ChatFile(Struct):
    file_id: FileId | None = None
    file_data: str | None = None
    filename: str | None = None


def parse_image_url(image_url: ChatImageUrl | str) -> InlineFile:
    """Return the image that `image_url` contains as a data URL, or refers to."""
    url = image_url if isinstance(image_url, str) else image_url.url
    return _parse_data_url("", url) or InlineFile("", url=url)


def parse_file(file: ChatFile, field: str) -> InlineFile | FileId:
    """Return the content or the id of `file`. Raises `ValidationError` for `field` without one."""
    if file.file_id:
        return file.file_id
    if not file.file_data:
        raise ValidationError.from_field(field, "A file part needs file_data or file_id.")
    name = file.filename or ""
    return _parse_data_url(name, file.file_data) or InlineFile(name, base64_data=file.file_data)


def _parse_data_url(name: str, url: str) -> InlineFile | None:
    prefix = _DATA_URL_PREFIX.match(url)
    return InlineFile(name, prefix[1], url[prefix.end() :]) if prefix else None
