"""The cached conversion of each file, so that a file is parsed or transcribed only once."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from zupflow.core.files import media_types
from zupflow.core.files.records import File, build_conversion_key
from zupflow.core.parsing.attachments import ConvertedFile, convert_file
from zupflow.core.parsing.sections import UnreadableFileError
from zupflow.core.scope import Scope
from zupflow.ports.objects import StorageError
from zupflow.services.context import Services
from zupflow.services.files import storage

_RECORDING = ConvertedFile(error="Audio and video cannot be read.")


async def get_conversion(services: Services, scope: Scope, file: File) -> ConvertedFile:
    """Return the text and images of `file`. Raises `StorageError` if its content is unavailable."""

    async def convert_content(content: bytes) -> ConvertedFile:
        try:
            return await services.sandbox.run(
                scope, ConvertedFile, convert_file, content, file.name, file.content_type
            )
        except UnreadableFileError as error:
            return ConvertedFile(error=error.message)

    if media_types.is_recording_type(file.content_type):  # `transcribe_file` caches its text.
        return await _find_cached_conversion(services, scope, file) or _RECORDING
    return await get_or_convert(services, scope, file, convert_content)


async def get_or_convert(
    services: Services,
    scope: Scope,
    file: File,
    convert_content: Callable[[bytes], Awaitable[ConvertedFile]],
) -> ConvertedFile:
    """Return the cached conversion of `file`, or call `convert_content` and cache its result."""
    if cached := await _find_cached_conversion(services, scope, file):
        return cached
    conversion = await convert_content(await storage.read_object(services, scope, file.id))
    key = build_conversion_key(file.id)
    with suppress(StorageError):  # The next request converts the file again.
        chunks = storage.iterate_chunks(msgspec.msgpack.encode(conversion))
        await services.objects.put(scope, key, chunks)
        if not await services.stores.files.find_files(scope, [file.id]):  # erased meanwhile
            await services.objects.delete(scope, key)
    return conversion


async def _find_cached_conversion(
    services: Services, scope: Scope, file: File
) -> ConvertedFile | None:
    key = build_conversion_key(file.id)
    if await services.objects.size(scope, key) is None:
        return None
    data = await storage.read_object(services, scope, key)
    return msgspec.msgpack.decode(data, type=ConvertedFile)
