"""A model that sends one token per packet, and SSE listeners that time each token.

A token's text is the time at which it was sent, on the clock that all processes share, in µs.
"""

import asyncio
import json
import re
import time
from contextlib import suppress

import httptools
import uvloop

from bench.sockets import NOT_FOUND_RESPONSE, read_message
from zupflow.tuning import tune_process

TOKENS_PER_SECOND = 50
_TOKEN = re.compile(rb"@(\d+) ")
_STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)


def _format_event(delta: dict[str, str], finish_reason: str | None = None, **fields: object) -> str:
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
    chunk = {"id": "chatcmpl-" + "x" * 29, "object": "chat.completion.chunk", "model": "bench"}
    return f"data: {json.dumps(chunk | {'created': 1, 'choices': [choice]} | fields)}\n\n"


def _encode_http_chunk(text: str) -> bytes:
    return f"{len(text):x}\r\n{text}\r\n".encode()


def serve_model(port: int, token_count: int, is_gated: bool = False) -> None:
    """Answer with `token_count` tokens. With `is_gated`, first wait for a GET of `/release`."""
    prefix, suffix = _format_event({"content": "TOKEN"}).split("TOKEN")
    usage = {
        "prompt_tokens": 10,
        "completion_tokens": token_count,
        "total_tokens": 10 + token_count,
    }
    last_chunks = _encode_http_chunk(_format_event({}, "stop", usage=usage) + "data: [DONE]\n\n")
    released = asyncio.Event()

    async def handle_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while (head := (await read_message(reader))[0]).startswith(b"POST "):
                writer.write(_STREAM_HEAD)
                if is_gated:
                    await released.wait()
                started_at = time.monotonic()
                for index in range(1, token_count + 1):
                    await asyncio.sleep(started_at + index / TOKENS_PER_SECOND - time.monotonic())
                    writer.write(
                        _encode_http_chunk(f"{prefix}@{time.monotonic_ns() // 1000} {suffix}")
                    )
                writer.write(last_chunks + _encode_http_chunk(""))
            if head.startswith(b"GET /release "):
                released.set()
            writer.write(NOT_FOUND_RESPONSE)
        writer.close()

    async def serve() -> None:
        server = await asyncio.start_server(handle_connection, "127.0.0.1", port, backlog=4096)
        await server.serve_forever()

    tune_process()
    uvloop.run(serve())


class StreamListener(asyncio.Protocol):
    """Receives one event stream. The `on_*` methods are its parser's callbacks."""

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._packets: list[tuple[float, bytes]] = []
        self._received, self.ended = asyncio.Event(), asyncio.Event()

    @classmethod
    async def connect(cls, port: int, request: bytes) -> "StreamListener":
        """Send `request` on a new connection, and return once the response's body has begun."""
        loop = asyncio.get_running_loop()
        transport, listener = await loop.create_connection(cls, "127.0.0.1", port)
        transport.write(request)
        await listener.wait_for_text(b"")
        assert listener._parser.get_status_code() == 200, listener._packets
        return listener

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def connection_lost(self, error: Exception | None) -> None:
        self.on_message_complete()

    def on_body(self, body: bytes) -> None:
        self._packets.append((time.monotonic(), body))
        self._received.set()

    def on_message_complete(self) -> None:
        self._received.set()
        self.ended.set()

    async def wait_for_text(self, text: bytes) -> None:
        """Wait until a packet of the body has contained `text`."""
        checked_count = 0
        while not any(text in body for _, body in self._packets[checked_count:]):
            assert not self.ended.is_set(), self._packets
            checked_count = len(self._packets)
            self._received.clear()
            await self._received.wait()

    def list_token_delays(self) -> list[float]:
        """Return each token's seconds from the model to here. Repeats of the answer are skipped."""
        delays: dict[bytes, float] = {}
        for received_at, body in self._packets:
            for sent_at in _TOKEN.findall(body):
                delays.setdefault(sent_at, received_at - int(sent_at) / 1e6)
        return list(delays.values())


def build_stream_request(path: str, key: str, body: object = None) -> bytes:
    """Return the GET request for the event stream at `path`, or the POST request with `body`."""
    method, text = ("POST", json.dumps(body)) if body else ("GET", "")
    return (
        f"{method} {path} HTTP/1.1\r\nhost: bench\r\nauthorization: Bearer {key}\r\n"
        "accept: text/event-stream\r\ncontent-type: application/json\r\n"
        f"content-length: {len(text)}\r\n\r\n{text}"
    ).encode()
