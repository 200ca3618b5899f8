"""Synchronous reads of a response, against a server that the test starts."""

import pytest
import trio

from tests.support.loopback import LOOPBACK_ALLOWLIST, read_request, serve_raw
from zupflow.adapters.outbound.client import SafeHttpClient
from zupflow.ports.outbound import Credential, OutboundError, Request

SECRET = "sk-0123456789"


async def test_polled_chunks_are_redacted_and_limited_like_iterated_ones():
    streams, head_sent = [], trio.Event()

    async def respond(stream):
        await read_request(stream)
        streams.append(stream)
        await stream.send_all(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
        head_sent.set()
        await trio.sleep_forever()

    async def send_and_poll(text):
        await head_sent.wait()
        await streams[0].send_all(f"{len(text):x}\r\n{text}\r\n".encode())
        await response.connection.socket.wait_readable(float("inf"))
        return response.read_nowait(20)

    async with serve_raw(respond) as url:
        request = Request("GET", url, credential=Credential(SECRET), max_bytes=60)
        async with SafeHttpClient(LOOPBACK_ALLOWLIST).stream(request) as response:
            assert response.read_nowait(20) == b""
            assert await send_and_poll(f"key {SECRET[:5]}") == b"key "
            assert await send_and_poll(f"{SECRET[5:]}.") == b"[redacted]."
            assert await send_and_poll("x" * 30) == b""
            assert await anext(response) == b"x" * 30
            with pytest.raises(OutboundError, match="more than 60 bytes"):
                await send_and_poll("x" * 20)
