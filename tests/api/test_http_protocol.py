"""Request parsing and response framing of the HTTP server, with raw bytes on real sockets."""

import re
from contextlib import asynccontextmanager

import pytest
import trio
from quart import Response

from tests.limits.test_clients import open_connection, read_until_closed
from zupflow.api.framework.asgi import serve_request
from zupflow.api.framework.request_parsing import RequestParser
from zupflow.api.framework.serving import serve_app
from zupflow.tasks import open_background_nursery

POST = b"POST /echo HTTP/1.1\r\nHost: x\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"
LAST_REQUEST = POST + b"Connection: close\r\nContent-Length: 4\r\n\r\nlast"


class EchoApp:
    """Returns the request's body, or the faulty or streamed response that its path names."""

    def __init__(self):
        self.config = {"MAX_CONTENT_LENGTH": 1000, "BODY_TIMEOUT": 30, "RESPONSE_TIMEOUT": 60}

    async def __call__(self, scope, receive, send):
        await serve_request(self, scope, receive, send)

    async def handle_request(self, request):
        async def generate_chunks():
            yield b"first"
            if request.path == "/crash":
                raise RuntimeError
            if request.path == "/endless":
                await trio.sleep_forever()
            yield b"second"

        if request.path == "/echo":
            return Response(b"<" + await request.get_data() + b">")
        if request.path == "/header":
            return Response(b"", headers={"X-Name": "a\0b"})
        headers = {"Content-Length": "100"} if request.path == "/short" else {}
        return Response(generate_chunks(), headers=headers, content_type="text/event-stream")


@asynccontextmanager
async def connect_to_echo_server():
    async with open_background_nursery() as nursery:
        [url] = await nursery.start(serve_app, EchoApp(), "127.0.0.1:0")
        async with open_connection(url) as stream:
            yield stream


async def send_raw_request(data):
    async with connect_to_echo_server() as stream:
        await stream.send_all(data)
        return await read_until_closed(stream)


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", 400),
        (POST + b"Host: y\r\n\r\n", 400),
        (b"GET /\r\n\r\n", 400),
        (b"GET / RTSP/1.0\r\nHost: x\r\n\r\n", 400),
        (b"GET /\xc3\xa9 HTTP/1.1\r\nHost: x\r\n\r\n", 400),
        (POST + b"Name : value\r\n\r\n", 400),
        (POST + b"Name: a\0b\r\n\r\n", 400),
        (POST + b"Content-Length: -1\r\n\r\n", 400),
        (POST + b"Content-Length: \r\n\r\n", 400),
        (POST + b"Content-Length: " + b"0" * 5000 + b"\r\n\r\n", 400),
        (POST + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", 400),
        (POST + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400),
        (POST + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", 501),
        (CHUNKED + b"z\r\n", 400),
        (CHUNKED + b"1\r\nabc\r\n0\r\n\r\n", 400),
        (POST + b"Name: " + b"v" * 70_000 + b"\r\n\r\n", 431),
    ],
    ids=lambda value: repr(value)[-50:],
)
async def test_malformed_request_gets_one_error_and_ends_the_connection(data, status):
    response = await send_raw_request(data + LAST_REQUEST)
    assert re.findall(rb"HTTP/1.1 (\d+)", response) == [b"%d" % status]


PIPELINED_REQUESTS = [
    POST + b"Content-Length: 5 \r\n\r\nplain\r\n",
    CHUNKED + b"3;name=value\r\nchu\r\n4\r\nnked\r\n0\r\nTrailer: 1\r\n\r\n",
    POST + b"Connection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: 7\r\n\r\nupgrade",
    b"POST http://x/echo HTTP/1.1\r\nHost: x\r\n\r\n",
    LAST_REQUEST,
]
PIPELINED_BODIES = [b"plain", b"chunked", b"upgrade", b"", b"last"]


async def test_pipelined_requests_are_answered_in_order():
    response = await send_raw_request(b"".join(PIPELINED_REQUESTS))
    assert re.findall(rb"<(\w*)>", response) == PIPELINED_BODIES


def test_requests_that_arrive_one_byte_at_a_time_are_parsed():
    buffer, bodies = bytearray(), []
    incoming = iter(b"".join(PIPELINED_REQUESTS))
    for _ in PIPELINED_REQUESTS:
        parser, body = RequestParser(buffer), b""
        while not (buffer and parser.parse_head()):
            buffer.append(next(incoming))
        while not parser.is_body_complete:
            if (data := parser.parse_body()) is None:
                buffer.append(next(incoming))
            body += data or b""
        assert (parser.target, parser.headers[0]) == (b"/echo", (b"host", b"x"))
        bodies.append(body)
    assert bodies == PIPELINED_BODIES


async def test_unread_body_is_not_parsed_as_a_request():
    head = b"POST /stream HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n"
    body = PIPELINED_REQUESTS[0]
    response = await send_raw_request(head % len(body) + body + LAST_REQUEST)
    assert re.findall(rb"<(\w*)>", response) == [b"last"]


async def test_client_that_expects_100_continue_receives_it():
    async with connect_to_echo_server() as stream:
        await stream.send_all(LAST_REQUEST[:-6] + b"Expect: 100-continue\r\n\r\n")
        assert await stream.receive_some() == b"HTTP/1.1 100 \r\n\r\n"
        await stream.send_all(b"body")
        assert (await read_until_closed(stream)).endswith(b"<body>")


@pytest.mark.parametrize(
    ("request_line", "expected_body"),
    [
        (b"GET /stream HTTP/1.1", b"5\r\nfirst\r\n6\r\nsecond\r\n0\r\n\r\n"),
        (b"GET /stream HTTP/1.0", b"firstsecond"),
        (b"HEAD /endless HTTP/1.1", b""),
    ],
)
async def test_stream_is_framed_for_the_method_and_version(request_line, expected_body):
    response = await send_raw_request(request_line + b"\r\nHost: x\r\nConnection: close\r\n\r\n")
    assert response.partition(b"\r\n\r\n")[2] == expected_body


@pytest.mark.parametrize(
    ("path", "status", "expected_body"),
    [(b"/header", 500, b""), (b"/crash", 200, b"5\r\nfirst\r\n"), (b"/short", 200, b"firstsecond")],
)
async def test_faulty_response_ends_the_connection(path, status, expected_body, caplog):
    response = await send_raw_request(b"GET %s HTTP/1.1\r\nHost: x\r\n\r\n" % path + LAST_REQUEST)
    assert response.startswith(b"HTTP/1.1 %d" % status)
    assert response.partition(b"\r\n\r\n")[2] == expected_body
    assert [record.msg for record in caplog.records] == ["response.crashed"]
    caplog.clear()


async def test_shutdown_finishes_the_request_in_progress_and_announces_the_close():
    shutdown = trio.Event()
    async with open_background_nursery() as nursery:
        [url] = await nursery.start(serve_app, EchoApp(), "127.0.0.1:0", shutdown.wait)
        async with open_connection(url) as idle, open_connection(url) as busy:
            await busy.send_all(POST + b"Content-Length: 4\r\nExpect: 100-continue\r\n\r\n")
            await busy.receive_some()
            shutdown.set()
            assert await read_until_closed(idle) == b""
            await busy.send_all(b"body")
            response = await read_until_closed(busy)
    assert b"connection: close\r\n" in response and response.endswith(b"<body>")
