"""Request bodies that may exceed `MAX_REQUEST_BYTES`: files, and JSON that holds images."""

from collections.abc import AsyncIterator
from typing import cast

import trio
from quart import Request
from werkzeug.exceptions import RequestTimeout

from zupflow.api.framework.asgi import RequestBody
from zupflow.core import limits
from zupflow.core.errors import TooLarge, ValidationError
from zupflow.services.files.storage import Upload

MAX_JSON_WITH_FILES_BYTES = 20 * 1024 * 1024
JSON_WITH_FILES_PATH_SUFFIX = "/chat/completions"
_MAX_JSON_DELIMITERS = 200_000


def read_upload(http_request: Request) -> Upload:
    """Return the body of `http_request` as a stream.

    Raises:
        ValidationError: The body is a multipart form or is compressed.
    """
    if http_request.mimetype == "multipart/form-data":
        raise ValidationError(
            "Send the file's bytes as the request body, not as a multipart form. With curl, use "
            "--data-binary @FILE."
        )
    if http_request.headers.get("content-encoding", "identity").lower() != "identity":
        raise ValidationError.from_field("Content-Encoding", "Send the file's bytes unencoded.")
    return Upload(_UploadChunks(http_request), http_request.mimetype, http_request.content_length)


async def read_json_with_files(http_request: Request) -> bytes:
    """Return the streamed body of `http_request`, which only base64 data may make unusually large.

    Raises:
        TooLarge: It exceeds `MAX_JSON_WITH_FILES_BYTES`, or `MAX_REQUEST_BYTES` with other data.
    """
    error = TooLarge(
        f"The request body exceeds the limit of {limits.MAX_REQUEST_BYTES} bytes, or "
        f"{MAX_JSON_WITH_FILES_BYTES} with data URLs. Upload large files, and send their file_id."
    )
    if (http_request.content_length or 0) > MAX_JSON_WITH_FILES_BYTES:
        raise error
    body, delimiter_count = bytearray(), 0
    with trio.move_on_after(limits.BODY_TIMEOUT_SECONDS) as cancel_scope:
        async for chunk in _UploadChunks(http_request):
            body += chunk
            delimiter_count += chunk.count(b",") + chunk.count(b"\\u") + chunk.count(b"\\\\")
            if len(body) > MAX_JSON_WITH_FILES_BYTES:
                raise error
    if cancel_scope.cancelled_caught:
        raise RequestTimeout
    is_costly = delimiter_count > _MAX_JSON_DELIMITERS or b";base64," not in body
    if len(body) > limits.MAX_REQUEST_BYTES and is_costly:
        raise error
    return bytes(body)


class _UploadChunks(AsyncIterator[bytes]):
    def __init__(self, http_request: Request) -> None:
        self._body = cast(RequestBody, http_request.body)

    async def __anext__(self) -> bytes:
        with trio.move_on_after(limits.BODY_TIMEOUT_SECONDS):
            if chunk := await self._body.read_chunk():
                return chunk
            raise StopAsyncIteration
        raise RequestTimeout
