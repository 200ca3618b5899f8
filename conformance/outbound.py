"""The suite for an `OutboundHttp`. The `outbound` fixture must allow only 127.0.0.1."""

import gzip
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

import pytest
import trio
from trio.testing import MockClock

from zupflow.ports.outbound import Credential, OutboundError, OutboundHttp, Request

SECRET = "sk-test/4f9a+0c17"
Step = bytes | Callable[[], Awaitable[object]]


def build_response_head(*fields: str, status: int = 200) -> bytes:
    return "\r\n".join([f"HTTP/1.1 {status} X", "connection: close", *fields, "", ""]).encode()


@asynccontextmanager
async def serve_script(*steps: Step) -> AsyncIterator[tuple[str, list[bytes]]]:
    """Run a server that sends or awaits each of `steps` and closes. Yield its URL and requests."""
    requests: list[bytes] = []

    async def handle(stream: trio.SocketStream) -> None:
        with suppress(trio.BrokenResourceError):
            requests.append(await stream.receive_some())
            for step in steps:
                await (stream.send_all(step) if isinstance(step, bytes) else step())

    async with trio.open_nursery() as nursery:
        listeners = await nursery.start(partial(trio.serve_tcp, handle, 0, host="127.0.0.1"))
        yield f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}", requests
        nursery.cancel_scope.cancel()


async def catch_failure(outbound: OutboundHttp, request: Request) -> tuple[str, bool]:
    with pytest.raises(OutboundError) as caught:
        await outbound.send(request)
    assert SECRET not in repr(caught.value)
    return caught.value.failure, caught.value.sent


class OutboundSuite:
    @pytest.mark.parametrize(
        "url", ["http://8.8.8.8", "https://10.0.0.1", "https://[::1]:8443", "https://127.0.0.2"]
    )
    async def test_blocked_url_error_names_the_setting(
        self, outbound: OutboundHttp, url: str
    ) -> None:
        with pytest.raises(OutboundError, match="ZUPFLOW_OUTBOUND_ALLOW"):
            outbound.check(url)

    @pytest.mark.parametrize(
        "url",
        [
            *("", "example.com", "ftp://example.com", "https://", "https://a b/", "https://[::1"),
            *("https://a:b@example.com", "https://example.com:0", "https://example.com:99999"),
            *("https://example.com/\r\nx: y", "https://\ud800.com"),
        ],
    )
    async def test_malformed_url_is_rejected(self, outbound: OutboundHttp, url: str) -> None:
        with pytest.raises(OutboundError):
            outbound.check(url)

    async def test_redirect_is_returned_and_not_followed(self, outbound: OutboundHttp) -> None:
        async with serve_script(build_response_head("Location: /next", status=307), b"moved") as (
            url,
            requests,
        ):
            response = await outbound.send(Request("GET", url))
        assert (response.status, response.body) == (307, b"moved")
        assert response.headers["location"] == "/next"
        assert len(requests) == 1

    async def test_credential_overrides_headers_and_is_redacted_from_the_response(
        self, outbound: OutboundHttp
    ) -> None:
        async with serve_script(
            build_response_head(f"x-echo: {SECRET}"), f"bad {SECRET}.".encode()
        ) as (url, requests):
            headers = {"Authorization": "other"}
            response = await outbound.send(Request("GET", url, headers, b"", Credential(SECRET)))
        assert f"Bearer {SECRET}".encode() in requests[0] and b"other" not in requests[0]
        assert SECRET not in repr(response)
        assert response.body.startswith(b"bad ") and response.body.endswith(b".")

    async def test_credential_can_be_placed_in_the_path(self, outbound: OutboundHttp) -> None:
        async with serve_script(build_response_head()) as (url, requests):
            credential = Credential("123:abc/../x", header=None)
            await outbound.send(Request("GET", url + "/bot{credential}/me", credential=credential))
        assert requests[0].startswith(b"GET /bot123:abc%2F..%2Fx/me ")

    async def test_body_streams_immediately_and_a_split_secret_is_redacted(
        self, outbound: OutboundHttp
    ) -> None:
        seen, secret = trio.Event(), SECRET.encode()
        async with serve_script(
            build_response_head(), b"one\n" + secret[:7], seen.wait, secret[7:] + b"\n"
        ) as (url, _):
            request = Request("GET", url, credential=Credential(SECRET))
            async with outbound.stream(request) as reply:
                assert await anext(aiter(reply)) == b"one\n"
                seen.set()
                assert secret[7:] not in await reply.read()

    @pytest.mark.parametrize("placeholder", ["k", "ollama", "anything"])
    async def test_placeholder_key_is_not_redacted_from_the_response(
        self, outbound: OutboundHttp, placeholder: str
    ) -> None:
        async with serve_script(build_response_head(), body := b"ask ollama anything") as (url, _):
            response = await outbound.send(Request("GET", url, credential=Credential(placeholder)))
        assert response.body == body

    @pytest.mark.parametrize("compressed", [False, True])
    async def test_size_limit_applies_after_decompression(
        self, outbound: OutboundHttp, compressed: bool
    ) -> None:
        body = b"x" * 100_000
        steps = (
            (build_response_head("content-encoding: gzip"), gzip.compress(body))
            if compressed
            else (build_response_head(), body)
        )
        async with serve_script(*steps) as (url, _):
            assert (await outbound.send(Request("GET", url, max_bytes=100_000))).body == body
            limited_request = Request("GET", url, max_bytes=99_999)
            assert await catch_failure(outbound, limited_request) == ("too_large", True)

    @pytest.mark.parametrize("bound", ["timeout", "idle_timeout"])
    async def test_timeout_is_enforced(
        self, outbound: OutboundHttp, clock: MockClock, bound: str
    ) -> None:
        async def stall_response() -> None:
            clock.rate = 1  # Start the clock only after the request has arrived.
            await trio.sleep_forever()

        async with serve_script(build_response_head(), b"a start", stall_response) as (url, _):
            request = Request("GET", url, **{bound: 0.3})  # type: ignore[arg-type]
            assert await catch_failure(outbound, request) == ("timeout", True)

    @pytest.mark.parametrize(
        "reply",
        [
            b"",
            SECRET.encode() + b"\r\n\r\n",
            build_response_head("content-length: 9") + b"short",
            build_response_head("content-encoding: gzip")
            + gzip.compress(b"cut short", mtime=0)[:-5],
            build_response_head("content-encoding: br") + b"unasked for",
        ],
    )
    async def test_malformed_response_counts_as_sent_and_is_not_retried(
        self, outbound: OutboundHttp, reply: bytes
    ) -> None:
        async with serve_script(reply) as (url, requests):
            assert await catch_failure(outbound, Request("POST", url)) == ("broken", True)
        assert len(requests) == 1

    async def test_failure_before_sending_counts_as_not_sent(self, outbound: OutboundHttp) -> None:
        with socket.socket() as unlistening_socket:
            unlistening_socket.bind(("127.0.0.1", 0))
            request = Request("POST", f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}")
            assert await catch_failure(outbound, request) == ("connect", False)
        async with serve_script(build_response_head()) as (url, requests):
            invalid_request = Request("POST", url, credential=Credential(f"{SECRET}\r\nx: y"))
            assert await catch_failure(outbound, invalid_request) == ("refused", False)
            assert await catch_failure(outbound, Request("POST", url, timeout=0)) == (
                "timeout",
                False,
            )
        assert not requests
