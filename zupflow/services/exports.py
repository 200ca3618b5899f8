"""Workspace exports: a ZIP archive with one JSON Lines file per record kind, and the files."""

import zipfile
from collections.abc import AsyncGenerator
from contextlib import ExitStack, aclosing

import msgspec
import trio

from zupflow.core.files.records import File, FileQuery
from zupflow.core.maintenance import Export, build_export_filename
from zupflow.core.scope import Scope
from zupflow.services.context import Services


async def write_export(services: Services, scope: Scope, export: Export) -> int:
    """Write the archive of `export` to the object store, and return its size in bytes.

    Only one batch of records is in memory at a time.
    """
    async with aclosing(_stream_archive(services, scope, export)) as chunks:
        return await services.objects.put(scope, build_export_filename(export.id), chunks)


class _ZipOutputBuffer(bytearray):
    """Collects the output of `ZipFile`. It has no `seek`, so `ZipFile` writes sequentially."""

    def write(self, data: bytes, /) -> int:
        self.extend(data)
        return len(data)

    def flush(self) -> None: ...

    def close(self) -> None: ...

    def drain_bytes(self) -> bytes:
        data = bytes(self)
        self.clear()
        return data


async def _iterate_files(services: Services, scope: Scope) -> AsyncGenerator[File, None]:
    query = FileQuery()
    while True:
        page = await services.stores.files.list_files(scope, query)
        for file in page.data:
            yield file
        if not page.next_cursor:
            return
        query = FileQuery(cursor=page.next_cursor)


async def _stream_archive(
    services: Services, scope: Scope, export: Export
) -> AsyncGenerator[bytes, None]:
    buffer, current_kind = _ZipOutputBuffer(), ""
    with zipfile.ZipFile(buffer, "w") as archive, ExitStack() as member_stack:
        async with aclosing(services.stores.exports.iterate_records(scope)) as batches:
            async for kind, records in batches:
                if kind != current_kind:
                    member_stack.close()
                    info = zipfile.ZipInfo(f"{kind}.jsonl", export.created_at.timetuple()[:6])
                    info.compress_type, current_kind = zipfile.ZIP_DEFLATED, kind
                    file = member_stack.enter_context(archive.open(info, "w", force_zip64=True))
                for record in records:
                    file.write(msgspec.json.encode(record) + b"\n")
                    await trio.lowlevel.checkpoint()  # A record may be megabytes to compress.
                yield buffer.drain_bytes()
        member_stack.close()
        async with aclosing(_iterate_files(services, scope)) as stored_files:
            async for stored_file in stored_files:
                path = f"files/{stored_file.id}/{stored_file.name}"
                info = zipfile.ZipInfo(path, stored_file.created_at.timetuple()[:6])
                with archive.open(info, "w") as file:
                    async with aclosing(services.objects.read(scope, stored_file.id)) as chunks:
                        async for chunk in chunks:
                            file.write(chunk)
                            yield buffer.drain_bytes()
    yield buffer.drain_bytes()
