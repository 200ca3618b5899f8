"""Responses that contain a stored file. A browser never runs one as a page or a script."""

import re
from collections.abc import AsyncIterator
from urllib.parse import quote

from quart import Response

from zupflow.core.errors import Conflict, UnavailableError
from zupflow.core.files import media_types
from zupflow.core.files.records import File
from zupflow.core.scope import Scope
from zupflow.ports.objects import StorageError
from zupflow.services.context import Services

_DOWNLOAD_TIMEOUT_SECONDS = 6 * 3600
_ACTIVE_TYPE = re.compile(r"html|[/+]xml$|xsl|script|css|wasm|flash|^multipart/")
_UNQUOTABLE_CHARACTER = re.compile(r'[^ -~]|["\\%;]')


async def build_download_response(services: Services, scope: Scope, file: File) -> Response:
    """Return a response that streams the content of `file` as an attachment.

    Raises:
        Conflict: The object store does not have the content.
        UnavailableError: The object store failed.
    """
    try:
        size = await services.objects.size(scope, file.id)
    except StorageError as error:
        raise UnavailableError(str(error)) from error
    if size is None:
        raise Conflict(
            f"The content of file {file.id!r} is not on this node. If ZUPFLOW_OBJECTS_DIR is set, "
            "all nodes must share that directory."
        )
    ascii_name = _UNQUOTABLE_CHARACTER.sub("_", file.name)
    headers = {
        "Content-Length": str(size),
        "Content-Disposition": (
            f"attachment; filename=\"{ascii_name}\"; filename*=UTF-8''{quote(file.name, safe='')}"
        ),
        "Content-Security-Policy": "default-src 'none'; sandbox",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    is_active = _ACTIVE_TYPE.search(file.content_type)
    response = Response(
        services.objects.read(scope, file.id),
        content_type=media_types.BINARY if is_active else file.content_type,
        headers=headers,
    )
    response.timeout = _DOWNLOAD_TIMEOUT_SECONDS
    return response


def build_csv_response(chunks: AsyncIterator[bytes], file_name: str) -> Response:
    """Return a response that streams `chunks` as the attachment `file_name`."""
    headers = {
        "Content-Disposition": f'attachment; filename="{file_name}"',
        "Cache-Control": "no-store",
    }
    response = Response(chunks, content_type="text/csv; charset=utf-8", headers=headers)
    response.timeout = _DOWNLOAD_TIMEOUT_SECONDS
    return response
