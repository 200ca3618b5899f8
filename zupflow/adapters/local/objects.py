"""Object storage in a local directory that only the server's user can read."""

import errno
import os
import re
import shutil
import uuid
from collections.abc import AsyncGenerator, AsyncIterable, Callable
from pathlib import Path
from typing import BinaryIO, TypeVar

import trio

from zupflow.adapters.local.files import open_private_file, rename_durably
from zupflow.core.scope import Scope
from zupflow.ports.objects import OBJECT_KEY_PATTERN, StorageError

T = TypeVar("T")

_CHUNK_BYTES = 256 * 1024
_PERMANENT_ERRNOS = {errno.EACCES, errno.EEXIST, errno.ENOTDIR, errno.EPERM, errno.EROFS}


class LocalObjectStore:
    """An `ObjectStore` with one file per object under `root`."""

    def __init__(self, root: Path, *, inline: bool = False) -> None:
        self._root = root
        self._inline = inline  # use no threads, as a virtual clock requires

    async def put(self, scope: Scope, key: str, chunks: AsyncIterable[bytes]) -> int:
        path, size = self._get_path(scope, key), 0
        temporary_path = path.with_name(f"{key}~{uuid.uuid4().hex}")
        with await self._run_file_operation(self._create_file, temporary_path) as file:
            try:
                async for chunk in chunks:
                    size += await self._run_file_operation(_write_chunk, file, chunk)
                await self._run_file_operation(rename_durably, temporary_path, path)
            finally:
                temporary_path.unlink(missing_ok=True)
        return size

    async def size(self, scope: Scope, key: str) -> int | None:
        path = self._get_path(scope, key)
        return await self._run_file_operation(
            lambda: path.stat().st_size if path.exists() else None
        )

    async def read(self, scope: Scope, key: str) -> AsyncGenerator[bytes, None]:
        path = self._get_path(scope, key)
        with await self._run_file_operation(lambda: path.open("rb")) as file:
            while chunk := await self._run_file_operation(file.read, _CHUNK_BYTES):
                yield chunk

    async def delete(self, scope: Scope, key: str) -> None:
        await self._run_file_operation(_remove_object_files, self._get_path(scope, key))

    async def delete_scope(self, scope: Scope) -> None:
        directory = self._root / scope.storage_prefix
        if await self._run_file_operation(directory.exists):
            await self._run_file_operation(shutil.rmtree, directory)

    def _get_path(self, scope: Scope, key: str) -> Path:
        if not re.fullmatch(OBJECT_KEY_PATTERN, key):
            raise ValueError(f"An object's key must match {OBJECT_KEY_PATTERN}.")
        return self._root / scope.storage_prefix / key

    def _create_file(self, path: Path) -> BinaryIO:
        self._root.mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        return open_private_file(path)

    async def _run_file_operation(self, operation: Callable[..., T], *args: object) -> T:
        try:
            return (
                operation(*args)
                if self._inline
                else await trio.to_thread.run_sync(operation, *args)
            )
        except OSError as error:
            message = f"ZUPFLOW_OBJECTS_DIR cannot be used: {error.strerror}."
            raise StorageError(message, is_permanent=error.errno in _PERMANENT_ERRNOS) from error


def _write_chunk(file: BinaryIO, chunk: bytes) -> int:
    remaining = memoryview(chunk)
    while remaining:
        remaining = remaining[os.write(file.fileno(), remaining) :]
    return len(chunk)


def _remove_object_files(path: Path) -> None:
    # Include temporary files left by a crash.
    for file_path in (path, *path.parent.glob(f"{path.name}~*")):
        file_path.unlink(missing_ok=True)
