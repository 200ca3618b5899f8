"""Encoding of server-sent events, and streaming responses."""

import math
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, suppress
from typing import Any, TypeVar

import msgspec
import trio
from quart import Response, g, request

from zupflow.api.framework.body_writer import BODY_WRITER_EXTENSION, BodyWriter
from zupflow.api.framework.routing import get_bearer_token
from zupflow.core.errors import Forbidden, NotFound, Unauthenticated, UnavailableError
from zupflow.core.ids import ApiKeyId, is_id
from zupflow.core.records import Json
from zupflow.core.tenancy.access import Caller
from zupflow.services.context import Services
from zupflow.services.streams.relays import BatchRelay
from zupflow.services.tenancy import access

T = TypeVar("T")

HEARTBEAT = b": heartbeat\n\n"

_REAUTHORIZATION_SECONDS = 3
_MIN_RELAY_INTERVAL_SECONDS = 0.002  # A faster stream is cheaper in its task, which merges writes.


class EventWriter:
    """Writes to the current request's event stream for a `BatchRelay`.

    A relay bypasses the generators that check access, so they set `is_authorized`.
    """

    def __init__(self) -> None:
        extensions: Any = request.scope.get("extensions") or {}
        self._body_writer: BodyWriter | None = extensions.get(BODY_WRITER_EXTENSION)
        self._next_write_time = -math.inf
        self.is_authorized: Callable[[], bool] = lambda: True

    def create_relay(self, encode_batch: Callable[[list[T]], bytes]) -> BatchRelay[T] | None:
        """Return a relay that writes the non-empty result of `encode_batch`, if the server can."""
        if not (body_writer := self._body_writer):
            return None

        def is_ready() -> bool:
            now = trio.current_time()
            is_due = now >= self._next_write_time
            self._next_write_time = now + _MIN_RELAY_INTERVAL_SECONDS
            return is_due and body_writer.is_writable() and self.is_authorized()

        return BatchRelay(is_ready, lambda batch: body_writer.write_nowait(encode_batch(batch)))


def is_stream_requested() -> bool:
    """Return whether the current request's `Accept` header includes `text/event-stream`."""
    return "text/event-stream" in request.headers.get("accept", "")


def encode_frame(event_type: str, data: object, event_id: int | str | None = None) -> bytes:
    """Encode an event of `event_type` with `data` as JSON and an optional `event_id`."""
    prefix = (
        f"event: {event_type}\n" if event_id is None else f"id: {event_id}\nevent: {event_type}\n"
    )
    return prefix.encode() + encode_data_frame(data)


def encode_data_frame(data: object) -> bytes:
    """Encode an event that has no type, with `data` as JSON."""
    return b"data: " + msgspec.json.encode(data) + b"\n\n"


async def encode_batches(
    batches: AsyncGenerator[list[T], None], encode_batch: Callable[[list[T]], bytes]
) -> AsyncGenerator[bytes, None]:
    """Yield `encode_batch` of each of `batches`."""
    async with aclosing(batches):
        async for batch in batches:
            yield encode_batch(batch)


def encode_data_batch(batch: list[Json]) -> bytes:
    """Encode each item of `batch` as an event that has no type. An empty batch is a heartbeat."""
    return b"".join(map(encode_data_frame, batch)) or HEARTBEAT


def build_response(chunks: AsyncGenerator[bytes, None]) -> Response:
    """Return an event stream response that sends `chunks`, without buffering or a timeout."""
    headers = {"Cache-Control": "no-cache, no-transform", "X-Accel-Buffering": "no"}
    body = _suppress_stream_errors(chunks)
    response = Response(body, content_type="text/event-stream", headers=headers)
    response.timeout = None
    return response


def build_caller_response(
    services: Services,
    caller: Caller,
    chunks: AsyncGenerator[bytes, None],
    writer: EventWriter | None = None,
) -> Response:
    """Like `build_response`, but `chunks` and `writer` stop when `caller` loses access."""
    writer = writer or EventWriter()
    if is_id(ApiKeyId, caller.actor):
        chunks = _stop_at_revocation(services, caller.actor, chunks, writer)
    elif caller.is_member:
        token = g.get("session_token") or get_bearer_token(request)  # The Console sets the first.
        chunks = _reauthorize_member(services, caller, token, chunks, writer)
    return build_response(chunks)


async def _stop_at_revocation(
    services: Services, key_id: str, chunks: AsyncGenerator[bytes, None], writer: EventWriter
) -> AsyncGenerator[bytes, None]:
    with services.streams.watch_api_key(key_id) as watch:
        writer.is_authorized = lambda: watch.version is not None
        async with aclosing(chunks):
            async for chunk in chunks:
                if not writer.is_authorized():
                    return
                yield chunk


async def _reauthorize_member(
    services: Services,
    caller: Caller,
    token: str | None,
    chunks: AsyncGenerator[bytes, None],
    writer: EventWriter,
) -> AsyncGenerator[bytes, None]:
    """Yield `chunks` while `token` authorizes `caller`. An idle stream makes no query."""
    authorized_at = trio.current_time()
    writer.is_authorized = lambda: trio.current_time() - authorized_at < _REAUTHORIZATION_SECONDS
    async with aclosing(chunks):
        async for chunk in chunks:
            if not writer.is_authorized() and chunk != HEARTBEAT:
                now = trio.current_time()
                principal = await access.authenticate_principal(services, token)
                await access.authorize_principal(
                    services, principal, caller.needs, workspace_id=caller.scope.workspace_id
                )
                authorized_at = now
            yield chunk


async def _suppress_stream_errors(chunks: AsyncGenerator[bytes, None]) -> AsyncIterator[bytes]:
    """End the stream on loss of access or `UnavailableError`, since the status is already sent.

    A client that reconnects receives the error.
    """
    with suppress(Forbidden, NotFound, Unauthenticated, UnavailableError):
        async with aclosing(chunks):
            async for chunk in chunks:
                yield chunk
