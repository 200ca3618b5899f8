"""Response framing and request validation, against servers that the tests start."""

import ssl

import pytest
import trustme

from conformance.outbound import catch_failure, serve_script
from tests.support.loopback import LOOPBACK_ALLOWLIST, read_request, serve_raw
from zupflow.adapters.outbound.client import SafeHttpClient
from zupflow.ports.outbound import Request

OK = b"HTTP/1.1 200 OK\r\n"
SIZED_BODY = b"content-length: 2\r\n\r\nok"
CHUNKED = b"transfer-encoding: chunked\r\n\r\n"


@pytest.mark.parametrize(
    ("method", "reply", "expected_body", "connection_count"),
    [
        ("GET", OK + SIZED_BODY, b"ok", 1),
        ("GET", OK + CHUNKED + b"1;a=b\r\no\r\n1 \r\nk\r\n0\r\nlink: x\r\n\r\n", b"ok", 1),
        ("GET", OK + b"content-length: 9\r\n" + CHUNKED + b"2\r\nok\r\n0\r\n\r\n", b"ok", 1),
        ("GET", b"HTTP/1.1 103 Early Hints\r\nlink: x\r\n\r\n" + OK + SIZED_BODY, b"ok", 1),
        ("GET", b"HTTP/1.1 200\ncontent-length: 2\n\nok", b"ok", 1),
        ("GET", OK + b"x-folded: a\r\n b\r\n" + SIZED_BODY, b"ok", 1),
        ("GET", OK + b"upgrade: h2\r\nconnection: Upgrade\r\n" + SIZED_BODY, b"ok", 1),
        ("GET", OK + b"Content-Length: 2\r\nvia: proxy\r\n" + SIZED_BODY, b"ok", 1),
        ("GET", OK + b"content-length: 2, 2\r\n\r\nok", b"ok", 1),
        ("GET", b"HTTP/1.0 100 Continue\r\n\r\n" + OK + SIZED_BODY, b"ok", 1),
        ("GET", b"HTTP/1.1 204 No Content\r\n\r\n", b"", 1),
        ("GET", b"HTTP/1.1 304 Not Modified\r\ncontent-length: 9\r\n\r\n", b"", 1),
        ("GET", b"HTTP/1.0 200 OK\r\n" + SIZED_BODY, b"ok", 2),
        ("GET", OK + b"connection: close\r\n" + SIZED_BODY, b"ok", 2),
        ("GET", OK + SIZED_BODY + b"surplus", b"ok", 2),
        ("GET", OK + SIZED_BODY + OK + b"content-length: 2\r\n\r\nno", b"ok", 2),
        ("HEAD", OK + b"content-length: 9\r\n\r\n", b"", 2),
    ],
)
async def test_response_is_parsed_and_connection_is_reused_only_if_safe(
    method, reply, expected_body, connection_count
):
    streams = []

    async def respond(stream):
        streams.append(stream)
        while await read_request(stream):
            await stream.send_all(reply)

    client = SafeHttpClient(LOOPBACK_ALLOWLIST)
    async with serve_raw(respond) as url:
        for _ in range(2):
            response = await client.send(Request(method, url))
            assert response.body == expected_body and "link" not in response.headers
    assert len(streams) == connection_count


@pytest.mark.parametrize(
    "reply",
    [
        OK + b"x-long: " + b"a" * 300_000 + b"\r\n" + SIZED_BODY,
        b"HTTP/1.1 100 Continue\r\n\r\n" * 10_000 + OK + SIZED_BODY,
        OK + CHUNKED + b"0\r\nx-long: " + b"a" * 300_000 + b"\r\n\r\n",
        OK + CHUNKED + b"2\r\nok\r\n",
        OK + CHUNKED + b"2\r\nok\r\nxyz\r\n",
        OK + b"transfer-encoding: gzip\r\n\r\nok",
        OK + b"content-length: 3\r\n" + SIZED_BODY,
        b"HTTP/1.1 101 Switching Protocols\r\nupgrade: h2c\r\nconnection: upgrade\r\n\r\n",
    ],
    ids=range(8),
)
async def test_oversized_or_invalid_framing_is_rejected(reply):
    async with serve_script(reply) as (url, _):
        client = SafeHttpClient(LOOPBACK_ALLOWLIST)
        assert await catch_failure(client, Request("GET", url)) == ("broken", True)


@pytest.mark.parametrize(
    ("method", "headers"),
    [
        ("GET /other", {}),
        *(("GET", {name: "a"}) for name in ("", "a b", "a: b", "a\n", "\u212a")),
        *(("GET", {"a": value}) for value in ("b\n", "b\rc", "b\0", " b", "b\t", "\ud800")),
    ],
    ids=range(12),
)
async def test_invalid_method_or_header_is_not_sent(method, headers):
    async with serve_script(OK + SIZED_BODY) as (url, requests):
        client = SafeHttpClient(LOOPBACK_ALLOWLIST)
        assert await catch_failure(client, Request(method, url, headers)) == ("refused", False)
    assert not requests


async def test_large_bodies_are_transferred_over_tls():
    authority, body = trustme.CA(), bytes(range(256)) * 30_000
    server_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(server_context)
    authority.configure_trust(client_context := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))

    async def echo_body(stream):
        received = bytearray()
        while not received.endswith(b"end"):
            received += await stream.receive_some()
        await stream.send_all(OK + b"\r\n" + received.partition(b"\r\n\r\n")[2])

    client = SafeHttpClient(LOOPBACK_ALLOWLIST, tls=client_context)
    async with serve_raw(echo_body, server_context) as url:
        response = await client.send(Request("POST", url, body=body + b"end"))
    assert response.body == body + b"end"
