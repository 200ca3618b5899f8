"""Files and locations in flows: reading them from an answer, and naming files in a node's field."""

import re

import msgspec

from zupflow.core.files.links import find_file_ids
from zupflow.core.files.media_types import is_image_type
from zupflow.core.files.records import FileId
from zupflow.core.flows.answers import UnclearAnswerError
from zupflow.core.flows.fields import Text
from zupflow.core.flows.handlers import Context, Heard
from zupflow.core.records import Json

_DEGREES = r"([-+]?\d{1,3}\.\d{1,20})"
# Both numbers need a fraction, or a number with a decimal comma would be read as two.
_COORDINATES = re.compile(rf"\(?{_DEGREES}°?(?:\s*[,;]\s*|\s+){_DEGREES}°?\)?", re.ASCII)


def read_files(message: Heard, *, images_only: bool) -> Json:
    """Return the fields of the first file of `message`, with the `ids` of all of them.

    Raises:
        UnclearAnswerError: It has no file or, with `images_only`, no image.
    """
    files = [file for file in message.files if not images_only or is_image_type(file.content_type)]
    if not files:
        raise UnclearAnswerError(f"Please send {'an image' if images_only else 'a file'}.")
    return msgspec.structs.asdict(files[0]) | {"ids": [file.id for file in files]}


def read_location(message: Heard) -> Json:
    """Return the shared or typed coordinates of `message`. Raises `UnclearAnswerError`."""
    if message.location:
        return msgspec.structs.asdict(message.location)
    if match := _COORDINATES.fullmatch(message.text.strip().replace("\N{MINUS SIGN}", "-")):
        latitude, longitude = float(match[1]), float(match[2])
        if abs(latitude) <= 90 and abs(longitude) <= 180:
            return {"latitude": latitude, "longitude": longitude}
    raise UnclearAnswerError("Please share a location, or send coordinates such as 52.52, 13.40.")


def render_file_ids(context: Context, field: Text | None) -> tuple[FileId, ...]:
    """Return the file ids in the rendered `field`, which may be a file variable or a list."""
    return tuple(find_file_ids(context.text(field))) if field else ()


def get_message_file_ids(context: Context) -> tuple[FileId, ...]:
    """Return the ids of the files of the contact's latest message."""
    return tuple(context.variables["message"].get("file_ids", ()))
