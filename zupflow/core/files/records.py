"""File records. A file's content is in the object store, under the file's id."""

from datetime import datetime
from typing import Annotated, Literal, NewType

from msgspec import Meta, Struct

from zupflow.core import ids
from zupflow.core.errors import TooLarge
from zupflow.core.formats import json_codec
from zupflow.core.records import ApiInput, Name, PageQuery

FileId = NewType("FileId", str)
ids.register_prefix(FileId, "file")

FILE_CLEANUP_JOB = "file_cleanup"
"""Deletes the objects of the file ids in its payload, unless they have a record."""

MAX_FILE_BYTES = 50 * 1024 * 1024
MAX_FILE_NAME_CHARACTERS = 255
MAX_FILES_PER_MESSAGE = 20
MAX_UPLOAD_SECONDS = 3600

FileName = Annotated[
    str, Meta(min_length=1, max_length=MAX_FILE_NAME_CHARACTERS, pattern=json_codec.NOT_BLANK)
]
FileIds = Annotated[list[FileId], Meta(max_length=MAX_FILES_PER_MESSAGE)]
FileSource = Literal["upload", "chat", "run", "request"]
"""The files route, a contact's message, a tool's result, or the body of a run request."""


class FileReference(Struct, frozen=True):
    """A file as a message refers to it. The file may have been erased since."""

    id: FileId
    name: str
    content_type: str
    size: int


class InlineFile(Struct, frozen=True):
    """A file that is not stored yet, given by `base64_data` or else by `url`."""

    name: str
    content_type: str = ""
    base64_data: str = ""
    url: str = ""


class File(Struct, kw_only=True):
    id: FileId
    workspace_id: str | None  # null for a file of the organization's environment
    name: str
    content_type: str
    size: int  # in bytes
    sha256: str
    source: FileSource = "upload"
    user: str | None = None
    contact_id: str | None = None
    conversation_id: str | None = None
    run_id: str | None = None
    created_at: datetime

    @property
    def reference(self) -> FileReference:
        """The fields that a message stores."""
        return FileReference(self.id, self.name, self.content_type, self.size)


class FileOwner(Struct, frozen=True, kw_only=True):
    """The origin of a new file. Erasing any of these entities erases the file."""

    source: FileSource = "upload"
    user: str | None = None
    contact_id: str | None = None
    conversation_id: str | None = None
    run_id: str | None = None


class FileUploadQuery(ApiInput):
    name: FileName
    user: Name | None = None


class FileQuery(PageQuery):
    user: Name | None = None


class FileUsage(Struct, frozen=True):
    """The total size of the stored files, and the limit on it."""

    used_bytes: int
    max_storage_bytes: int

    def check_capacity(self, byte_count: int) -> None:
        """Raise `TooLarge` unless `byte_count` more bytes fit in the quota."""
        if self.used_bytes + byte_count > self.max_storage_bytes:
            raise TooLarge(
                f"The file does not fit in the storage quota: {self.used_bytes} of "
                f"{self.max_storage_bytes} bytes are used. Delete files, or raise the limit "
                "max_storage_bytes.",
                code="quota_exceeded",
            )


def check_file_size(byte_count: int, max_bytes: int = MAX_FILE_BYTES) -> None:
    """Raise `TooLarge` if `byte_count` exceeds `max_bytes`."""
    if byte_count > max_bytes:
        raise TooLarge(f"The file exceeds the limit of {max_bytes} bytes ({max_bytes >> 20} MB).")


def build_conversion_key(file_id: str) -> str:
    """Return the object key of the cached text and images of `file_id`."""
    return f"{file_id}.converted"


def list_object_keys(file_id: str) -> list[str]:
    """Return every object key that `file_id` can have."""
    return [file_id, build_conversion_key(file_id)]
