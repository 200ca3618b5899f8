"""Storing the files that arrive inside a message: in a tool's result or in a request's body."""

import binascii
import hashlib
from collections.abc import AsyncGenerator
from urllib.parse import unquote, urlsplit

import trio
from msgspec.structs import replace

from zupflow.core.errors import UnavailableError, ValidationError, ZupflowError
from zupflow.core.files.records import MAX_FILE_BYTES, File, FileOwner, InlineFile
from zupflow.core.runs.records import Run
from zupflow.core.scope import Scope
from zupflow.core.tools.outcomes import ToolResult
from zupflow.ports.outbound import OutboundError, Request
from zupflow.services.context import Services
from zupflow.services.files import storage
from zupflow.services.files.storage import Upload

MAX_RESULT_FILES = 20
_BASE64_CHUNK_CHARACTERS = 512 * 1024
_TO_STANDARD_BASE64 = bytes.maketrans(b"-_", b"+/")


async def store_result_files(
    services: Services, scope: Scope, run: Run, result: ToolResult
) -> ToolResult:
    """Return `result` with its `inline_files` stored as `files` of `run`.

    It does not raise, because the call has been executed. The text reports each failure.
    """
    owner = FileOwner(source="run", user=run.user, run_id=run.id)
    references, lines = [], [result.content]
    for inline_file in result.inline_files[:MAX_RESULT_FILES]:
        upload = Upload(decode_base64(inline_file.base64_data), inline_file.content_type)
        try:
            file = await storage.store_file(services, scope, inline_file.name, upload, owner)
            references.append(file.reference)
        except ZupflowError as error:
            reason = "Storage is unavailable." if isinstance(error, UnavailableError) else error
            lines.append(f"[A file of this result was not stored. {reason}]")
    if len(result.inline_files) > MAX_RESULT_FILES:
        lines.append(f"[Only {MAX_RESULT_FILES} of {len(result.inline_files)} files were stored.]")
    content = "\n".join(filter(None, lines))
    return replace(result, content=content, inline_files=(), files=tuple(references))


async def store_request_file(
    services: Services, scope: Scope, user: str | None, source: InlineFile
) -> File:
    """Store `source` for a run of `user`, or return the equal file of an earlier run.

    Clients that keep their own history send a file again with every request.

    Raises:
        ValidationError: The data is not base64, or the URL cannot be downloaded.
        Otherwise, as `storage.store_file`.
    """
    if source.url:
        source, content = await _download_url(services, source)
    else:
        content = b"".join([chunk async for chunk in decode_base64(source.base64_data)])
    digest = hashlib.sha256()
    async for chunk in storage.iterate_chunks(content):
        digest.update(chunk)
        await trio.lowlevel.checkpoint()
    if file := await services.stores.files.find_request_file(scope, user, digest.hexdigest()):
        return file
    upload = Upload(storage.iterate_chunks(content), source.content_type, len(content))
    owner = FileOwner(source="request", user=user)
    return await storage.store_file(services, scope, source.name, upload, owner)


async def _download_url(services: Services, source: InlineFile) -> tuple[InlineFile, bytes]:
    try:
        response = await services.outbound.send(
            Request("GET", source.url, max_bytes=MAX_FILE_BYTES)
        )
    except OutboundError as error:
        raise ValidationError(f"The URL could not be downloaded. {error.message}") from None
    if response.status != 200:
        raise ValidationError(f"The URL responded with status {response.status}, not 200.")
    name, content_type = unquote(urlsplit(source.url).path), response.headers.get("content-type")
    return InlineFile(source.name or name, content_type or ""), response.body


async def decode_base64(text: str) -> AsyncGenerator[bytes, None]:
    """Decode `text` in chunks. It may be URL-safe, wrapped or unpadded."""
    pending = b""
    for start in range(0, len(text), _BASE64_CHUNK_CHARACTERS):
        chunk = text[start : start + _BASE64_CHUNK_CHARACTERS].encode(errors="replace")
        pending += chunk.translate(_TO_STANDARD_BASE64, b" \t\r\n=")
        is_last = start + _BASE64_CHUNK_CHARACTERS >= len(text)
        length = len(pending) if is_last else len(pending) // 4 * 4
        try:
            yield binascii.a2b_base64(pending[:length] + b"=" * (-length % 4), strict_mode=True)
        except binascii.Error:
            raise ValidationError("The data is not valid base64.") from None
        pending = pending[length:]
        await trio.lowlevel.checkpoint()
