"""An `OutboundHttp` that returns prepared responses without using the network."""

from contextlib import asynccontextmanager

import trio

from zupflow.ports.outbound import OutboundError, Response

JSON_HEADERS, SSE_HEADERS = (
    {"content-type": kind} for kind in ("application/json", "text/event-stream")
)


class CannedOutbound:
    """Calls its handler with each request, for a status, headers and the chunks of a body."""

    def __init__(self, answer=None):
        self.answer = answer

    def check(self, url):
        pass

    async def send(self, request):
        async with self.stream(request) as response:
            return Response(response.status, response.headers, await response.read())

    @asynccontextmanager
    async def stream(self, request):
        await trio.lowlevel.checkpoint()
        yield _CannedResponse(*self.answer(request), request.max_bytes)


class _CannedResponse:
    def __init__(self, status, headers, chunks, max_bytes):
        self.status, self.headers, self._chunks, self._remaining_bytes = (
            status,
            headers,
            iter(chunks),
            max_bytes,
        )

    def __aiter__(self):
        return self

    async def __anext__(self):
        await trio.lowlevel.checkpoint()
        if (chunk := next(self._chunks, None)) is None:
            raise StopAsyncIteration
        self._remaining_bytes -= len(chunk)
        if self._remaining_bytes < 0:
            raise OutboundError("too_large", "The reply is too large.", sent=True)
        return chunk

    async def read(self):
        return b"".join([chunk async for chunk in self])
