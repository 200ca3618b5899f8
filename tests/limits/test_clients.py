"""Slow, malformed and disconnected HTTP clients, on real sockets."""

import math
import socket
from contextlib import asynccontextmanager, suppress

import httpx
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from tests.support.fuzzing import configure_hypothesis
from tests.support.runs import Gate
from zupflow.core import limits
from zupflow.testing import Harness
from zupflow.timers import Timer

HEALTH = b"GET /health HTTP/1.1\r\nHost: x\r\n"


@asynccontextmanager
async def open_connection(url):
    async with await trio.open_tcp_stream("127.0.0.1", httpx.URL(url).port) as stream:
        yield stream


async def read_until_closed(stream):
    received = b""
    with suppress(trio.BrokenResourceError):
        async for chunk in stream:
            received += chunk
    return received


async def is_healthy(url):
    async with open_connection(url) as stream:
        await stream.send_all(HEALTH + b"Connection: close\r\n\r\n")
        return (await read_until_closed(stream)).startswith(b"HTTP/1.1 200")


def build_request_head(zf, method, path, *extra_headers):
    lines = [f"{method} {zf.ws.path}{path} HTTP/1.1", f"Authorization: Bearer {zf.ws.key}"]
    return "\r\n".join([*lines, "Host: x", *extra_headers, "", ""]).encode()


def count_tasks():
    with Timer(math.inf, lambda: None):  # The first timer starts a permanent task.
        return trio.lowlevel.current_statistics().tasks_living


async def wait_for_task_count(count):
    while count_tasks() > count:
        await trio.lowlevel.checkpoint()


async def wait_until_idle():
    """Wait until the server has processed the data that was sent over loopback."""
    await trio.testing.wait_all_tasks_blocked(0.02)


@pytest.mark.parametrize(
    "request_",
    [
        HEALTH + b"Upgrade: h2c\r\nHTTP2-Settings: a\r\n\r\n",
        HEALTH
        + b"Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Protocol: \xff\r\n\r\n",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
        b"\0\0\0\4\0\0\0\0\0\0\0\x09\1\5\0\0\0\1\x82\4\2/\xff\x86\1\1x",
        b"GET http://[ HTTP/1.1\r\nHost: x\r\n\r\n",
        b"GET /health?\xff HTTP/1.1\r\nHost: \xff\r\n\r\n",
        b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03",  # the start of a TLS handshake
    ],
)
async def test_malformed_request_closes_only_its_own_connection(zf, request_):
    url = await zf.listen()
    async with open_connection(url) as stream:
        await stream.send_all(request_)
        assert not (await stream.receive_some()).startswith(b"HTTP/1.1 5")
    assert await is_healthy(url)


special_characters = st.text('[]:/%.,;=\\ "09az\xff', max_size=8)
targets = st.sampled_from(["", "/", "//", "http://", "/health?", "/v1/me?", "/connect/", "/chat/"])
fields = st.sampled_from(
    [
        "Host",
        "Cookie",
        "Authorization",
        "Content-Type",
        "Content-Length",
        "Transfer-Encoding",
        "Accept",
        "Origin",
        "Range",
        "Upgrade",
        "Expect",
        "If-None-Match",
        "Zupflow-Environment",
        "X-Forwarded-For",
        "X-Forwarded-Host",
    ]
)
heads = st.tuples(
    st.sampled_from(["GET", "POST", "HEAD", "OPTIONS", "CONNECT", "get"]),
    st.builds(str.__add__, targets, special_characters),
    st.dictionaries(fields, special_characters, max_size=3),
)


@given(st.lists(heads, min_size=30, max_size=30))
@configure_hypothesis(10)
def test_no_request_head_causes_a_server_error(requests):
    async def send_all():
        async with Harness.start({"trusted_proxies": ("127.0.0.1",)}) as zf:
            url = await zf.listen()
            for method, target, headers in requests:
                lines = [f"{name}: {value}" for name, value in ({"Host": "x"} | headers).items()]
                text = "\r\n".join([f"{method} {target} HTTP/1.1", *lines, "", ""])
                async with open_connection(url) as stream:
                    await stream.send_all(text.encode("latin-1"))
                    with trio.move_on_after(0.2):  # The server may be waiting for a body.
                        reply = await stream.receive_some()
                        assert reply[:10] in (b"HTTP/1.1 %d" % n for n in range(1, 5)) or (
                            reply.startswith(b"HTTP/1.1 501")  # an unknown transfer coding
                        ), text

    trio.run(send_all)


async def test_oversized_headers_are_rejected_and_large_cookies_are_accepted(zf):
    url = await zf.listen()
    for size, status in ((40_000, b"200"), (1_000_000, b"431")):
        async with open_connection(url) as stream:
            await stream.send_all(HEALTH + b"Connection: close\r\nCookie: " + b"c" * size)
            await wait_until_idle()
            await stream.send_all(b"\r\n\r\n")
            assert (await read_until_closed(stream)).startswith(b"HTTP/1.1 " + status)


async def test_silent_idle_and_trickling_connections_are_closed(zf, clock):
    url = await zf.listen()
    async with (
        open_connection(url) as silent,
        open_connection(url) as idle,
        open_connection(url) as trickling,
    ):
        await idle.send_all(HEALTH + b"\r\n")
        for fragment in (HEALTH, b"A: b\r\n", b"C: d\r\n"):
            await trickling.send_all(fragment)
            await wait_until_idle()
            clock.jump(limits.IDLE_TIMEOUT_SECONDS / 3 + 1)
        assert (await read_until_closed(silent), await read_until_closed(trickling)) == (b"", b"")
        assert (await read_until_closed(idle)).startswith(b"HTTP/1.1 200")


async def test_slow_request_body_times_out(zf, clock):
    async with open_connection(await zf.listen()) as stream:
        await stream.send_all(build_request_head(zf, "POST", "/agents", "Content-Length: 100"))
        for _ in range(3):
            await stream.send_all(b" ")
            await wait_until_idle()
            clock.jump(limits.BODY_TIMEOUT_SECONDS / 3 + 1)
        assert (await read_until_closed(stream)).startswith(b"HTTP/1.1 408")


@pytest.mark.parametrize("chunked", [False, True])
async def test_client_with_oversized_body_receives_the_error_response(zf, chunked):
    url, body = await zf.listen(), b" " * (3 * limits.MAX_REQUEST_BYTES)

    async def generate_chunks():
        for start in range(0, len(body), 1000):
            yield body[start : start + 1000]

    await wait_until_idle()
    before = count_tasks()
    async with httpx.AsyncClient(trust_env=False, timeout=60) as http:
        reply = await http.post(
            f"{url}{zf.ws.path}/agents",
            content=generate_chunks() if chunked else body,
            headers={"Authorization": f"Bearer {zf.ws.key}"},
        )
    assert (reply.status_code, reply.json()["error"]["code"]) == (413, "too_large")
    await wait_for_task_count(before)


async def test_rejected_body_in_small_chunks_leaks_no_task(zf):
    url = await zf.listen()
    await wait_until_idle()
    before = count_tasks()
    async with open_connection(url) as stream:
        start = b"POST /nowhere HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n"
        await stream.send_all(start + b"1\r\nx\r\n" * 5000)
        assert (await read_until_closed(stream)).startswith(b"HTTP/1.1 404")
    await wait_for_task_count(before)


@pytest.mark.parametrize("cause", ["timeout", "shutdown"])
async def test_client_that_never_reads_its_stream_is_disconnected(zf, clock, cause):
    zf.model.script("x" * 12_000_000)
    run = await zf.run(await zf.agent())
    before, url = count_tasks(), await zf.listen()
    await wait_until_idle()
    listening = count_tasks()
    async with open_connection(url) as stream:
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        await stream.send_all(
            build_request_head(zf, "GET", f"/runs/{run['id']}/events", "Accept: text/event-stream")
        )
        await wait_until_idle()
        assert count_tasks() > listening
        if cause == "shutdown":
            await zf.node.shut_down()
            await wait_until_idle()
        clock.jump(limits.SEND_TIMEOUT_SECONDS + 1 if cause == "timeout" else 5)
        await wait_for_task_count(listening if cause == "timeout" else before)


@pytest.mark.parametrize("headers", [(), ("Connection: close",)])
async def test_half_closed_client_receives_its_response(zf, headers):
    gate, body = Gate("Late answer"), b'{"input": "Hello"}'
    zf.model.script(gate.slow)
    path = f"/agents/{(await zf.agent())['id']}/runs?wait=30"
    async with open_connection(await zf.listen()) as stream:
        await stream.send_all(
            build_request_head(zf, "POST", path, f"Content-Length: {len(body)}", *headers)
        )
        await stream.send_all(body)
        await stream.send_eof()
        await wait_until_idle()
        gate.opened.set()
        response = await read_until_closed(stream)
    assert response.startswith(b"HTTP/1.1 20") and b"Late answer" in response


async def test_disconnect_ends_event_stream_and_incomplete_request_immediately(zf):
    zf.model.script(Gate().slow)
    run, url = await zf.run(await zf.agent()), await zf.listen()
    await wait_until_idle()
    task_count = count_tasks()
    async with open_connection(url) as listener, open_connection(url) as uploader:
        await uploader.send_all(build_request_head(zf, "POST", "/agents", "Content-Length: 100"))
        path = f"/runs/{run['id']}/events"
        await listener.send_all(build_request_head(zf, "GET", path, "Accept: text/event-stream"))
        await wait_until_idle()
        await listener.receive_some()
    await wait_for_task_count(task_count)
