"""Storing and reading files: the content in the object store, and the record in the database."""

import hashlib
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial

import trio

from zupflow.core.errors import Conflict, UnavailableError, ValidationError, ZupflowError
from zupflow.core.files import media_types
from zupflow.core.files.records import (
    MAX_FILE_BYTES,
    MAX_UPLOAD_SECONDS,
    File,
    FileId,
    FileOwner,
    FileUsage,
    check_file_size,
)
from zupflow.core.records import build_record
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller
from zupflow.ports.clock import to_datetime
from zupflow.ports.objects import StorageError
from zupflow.services.context import Services

_CHUNK_BYTES = 256 * 1024


@dataclass(frozen=True)
class Upload:
    """Content to store, with the media type and the size that its sender has declared."""

    chunks: AsyncIterable[bytes]
    content_type: str = ""
    size: int | None = None
    max_bytes: int = MAX_FILE_BYTES


async def iterate_chunks(data: bytes) -> AsyncGenerator[bytes, None]:
    """Yield `data` in chunks that are small enough to hash without stalling the event loop."""
    for start in range(0, len(data), _CHUNK_BYTES):
        yield data[start : start + _CHUNK_BYTES]


async def upload_file(
    services: Services, caller: Caller, name: str, upload: Upload, user: str | None = None
) -> File:
    """Store `upload` as the file `name` of `user`, at the request of `caller`.

    Raises:
        Conflict: The caller's idempotency key was used for other content.
        Otherwise, as `store_file`.
    """
    is_replay = bool(caller.idempotency) and await services.stores.idempotency.is_replay(caller)
    insert_file = partial(services.stores.files.create_file, caller)
    owner, file_id = FileOwner(user=user), services.ids.generate_id(FileId)
    return await _store_file(
        services, caller.scope, file_id, name, upload, owner, insert_file, is_replay
    )


async def store_file(
    services: Services,
    scope: Scope,
    name: str,
    upload: Upload,
    owner: FileOwner,
    file_id: FileId | None = None,
) -> File:
    """Store `upload` as the file `name` of `owner`, on the system's initiative.

    `file_id` is for a caller that may repeat its work, and must not have a record yet.

    Raises:
        ValidationError: The content is empty, or takes longer than `MAX_UPLOAD_SECONDS`.
        TooLarge: It exceeds `upload.max_bytes` or the quota of `scope`.
        UnavailableError: The database or the object store failed.
    """
    insert_file = partial(services.stores.files.add_file, scope)
    file_id = file_id or services.ids.generate_id(FileId)
    return await _store_file(services, scope, file_id, name, upload, owner, insert_file)


async def read_object(services: Services, scope: Scope, key: str) -> bytes:
    """Return the whole object `key`, such as a file's id. Raises `StorageError`."""
    async with aclosing(services.objects.read(scope, key)) as chunks:
        return b"".join([chunk async for chunk in chunks])


class _ContentMeter:
    """Computes the size, digest and prefix of streamed content, and enforces the size limits."""

    def __init__(self, max_bytes: int, usage: FileUsage | None) -> None:
        self.size, self.digest, self.prefix = 0, hashlib.sha256(), b""
        self._max_bytes, self._usage = max_bytes, usage

    def check_size(self, byte_count: int) -> None:
        check_file_size(byte_count, self._max_bytes)
        if self._usage:
            self._usage.check_capacity(byte_count)

    async def measure_chunks(self, chunks: AsyncIterable[bytes]) -> AsyncGenerator[bytes, None]:
        async for chunk in chunks:
            self.size += len(chunk)
            self.check_size(self.size)
            self.digest.update(chunk)
            self.prefix += chunk[: media_types.SIGNATURE_BYTES - len(self.prefix)]
            yield chunk
        if not self.size:
            raise ValidationError("The file is empty.")


async def _store_file(
    services: Services,
    scope: Scope,
    file_id: FileId,
    name: str,
    upload: Upload,
    owner: FileOwner,
    insert_file: Callable[[File], Awaitable[File]],
    is_replay: bool = False,
) -> File:
    """Write the content, and then its record with `insert_file`. A replay needs no quota."""
    check_file_size(upload.size or 0, upload.max_bytes)
    usage = await services.stores.files.begin_upload(scope, file_id)
    meter = _ContentMeter(upload.max_bytes, None if is_replay else usage)
    meter.check_size(upload.size or 0)
    try:
        with trio.fail_after(MAX_UPLOAD_SECONDS):
            async with aclosing(meter.measure_chunks(upload.chunks)) as chunks:
                await services.objects.put(scope, file_id, chunks)
    except trio.TooSlowError:
        raise ValidationError(f"The upload took more than {MAX_UPLOAD_SECONDS} seconds.") from None
    except StorageError as error:
        raise UnavailableError(f"The file could not be stored. {error}") from error
    content_type = media_types.detect_media_type(meter.prefix, upload.content_type, name)
    new_file = build_record(
        File,
        owner,
        id=file_id,
        workspace_id=scope.workspace_id or None,
        name=media_types.build_file_name(name, content_type),
        content_type=content_type,
        size=meter.size,
        sha256=meter.digest.hexdigest(),
        created_at=to_datetime(services.clock.now()),
    )
    try:
        file = await insert_file(new_file)
    except ZupflowError as error:
        if not isinstance(error, UnavailableError):  # After that error, the record may exist.
            await _discard_content(services, scope, file_id)
        raise
    if file.id != file_id:
        await _discard_content(services, scope, file_id)
    if file.sha256 != new_file.sha256:
        raise Conflict(
            "This Idempotency-Key was used for a file with other content. Use a new key.",
            code="idempotency_conflict",
        )
    return file


async def _discard_content(services: Services, scope: Scope, file_id: FileId) -> None:
    with suppress(StorageError, UnavailableError):  # The upload's cleanup job tries again.
        await services.objects.delete(scope, file_id)
