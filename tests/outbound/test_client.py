"""DNS resolution, TLS and connection reuse, against servers that the tests start."""

import socket
import ssl

import pytest
import trio
import trio.testing
import trustme

from conformance.outbound import catch_failure
from tests.support.loopback import LOOPBACK_ALLOWLIST, read_request, serve_raw
from zupflow.adapters.outbound import pool
from zupflow.adapters.outbound.client import SafeHttpClient
from zupflow.ports.outbound import Credential, Request


class RecordingServer:
    def __init__(self, batch_size=1):
        self.requests, self.streams = [], []
        self.disconnects = trio.Semaphore(0)
        self._batch_size, self._batch_complete = batch_size, trio.Event()

    async def __call__(self, stream):
        self.streams.append(stream)
        while request := await read_request(stream):
            self.requests.append(request)
            if len(self.requests) == self._batch_size:
                self._batch_complete.set()
            await self._batch_complete.wait()
            await stream.send_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok")
        self.disconnects.release()


def build_resolver(*addresses, resolved_hosts=None):
    async def resolve(host):
        if resolved_hosts is not None:
            resolved_hosts.append(host)
        return addresses

    return resolve


@pytest.mark.parametrize(
    ("allow", "host", "resolved_addresses"),
    [
        ((), "shop.example", ["127.0.0.1"]),
        ((), "shop.example", ["::ffff:127.0.0.1"]),
        ((), "2130706433", ["127.0.0.1"]),
        (LOOPBACK_ALLOWLIST, "shop.example", ["127.0.0.1", "127.0.0.2"]),
    ],
)
async def test_every_resolved_address_is_validated(allow, host, resolved_addresses):
    client = SafeHttpClient(allow, resolve=build_resolver(*resolved_addresses))
    async with serve_raw(server := RecordingServer()) as url:
        request = Request("GET", url.replace("http://127.0.0.1", f"https://{host}"))
        assert await catch_failure(client, request) == ("refused", False)
    assert not server.streams


async def test_host_is_resolved_once_and_connections_are_pooled_per_host():
    client = SafeHttpClient(
        LOOPBACK_ALLOWLIST,
        resolve=build_resolver("127.0.0.1", resolved_hosts=(resolved_hosts := [])),
    )
    async with serve_raw(server := RecordingServer()) as url:
        for host in ("a.example", "a.example", "b.example"):
            await client.send(Request("GET", url.replace("127.0.0.1", host), {"Host": "c.example"}))
    assert (resolved_hosts, len(server.streams)) == (["a.example", "b.example"], 2)
    assert b"host: a.example:" in server.requests[0]


async def test_host_without_address_fails_with_dns_error():
    client = SafeHttpClient(resolve=build_resolver())
    assert await catch_failure(client, Request("GET", "https://shop.example")) == ("dns", False)


async def test_unreachable_address_falls_back_to_next():
    client = SafeHttpClient(["shop.example"], resolve=build_resolver("127.0.0.2", "127.0.0.1"))
    async with serve_raw(RecordingServer()) as url:
        with socket.socket() as unlistening_socket:
            unlistening_socket.bind(("127.0.0.2", int(url.rpartition(":")[2])))
            response = await client.send(Request("GET", url.replace("127.0.0.1", "shop.example")))
    assert response.body == b"ok"


async def test_certificate_must_be_trusted_and_match_host():
    authority = trustme.CA()
    server_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("shop.example").configure_cert(server_context)
    authority.configure_trust(client_context := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    client = SafeHttpClient(
        LOOPBACK_ALLOWLIST, resolve=build_resolver("127.0.0.1"), tls=client_context
    )
    untrusting_client = SafeHttpClient(LOOPBACK_ALLOWLIST, resolve=build_resolver("127.0.0.1"))
    async with serve_raw(server := RecordingServer(), server_context) as url:
        right, wrong = (
            Request("GET", url.replace("127.0.0.1", f"{n}.example")) for n in ("shop", "x")
        )
        assert [(await client.send(right)).body for _ in range(2)] == [b"ok", b"ok"]
        assert len(server.streams) == 1
        assert await catch_failure(client, wrong) == ("tls", False)
        assert await catch_failure(untrusting_client, right) == ("tls", False)
    assert len(server.requests) == 2


async def test_only_repeatable_request_reuses_connection_idle_over_one_second(clock):
    client = SafeHttpClient(LOOPBACK_ALLOWLIST)
    async with serve_raw(server := RecordingServer()) as url:
        opened = []
        for idle, repeatable in [(0, False), (0.9, False), (1.1, True), (1.1, False)]:
            clock.jump(idle)
            await client.send(Request("POST", url, repeatable=repeatable))
            opened.append(len(server.streams))
    assert opened == [1, 1, 1, 2]


async def send_after_idle_times(client, clock, server, url, idle_times):
    """Send a non-repeatable request after each idle time, and count the connections each time."""
    connection_counts = []
    for idle_seconds in idle_times:
        clock.jump(idle_seconds)
        await client.send(Request("POST", url, repeatable=False))
        connection_counts.append(len(server.streams))
    return connection_counts


async def test_non_repeatable_request_reuses_connection_within_observed_idle_timeout(clock):
    client = SafeHttpClient(LOOPBACK_ALLOWLIST)
    async with serve_raw(server := RecordingServer()) as url:
        counts = await send_after_idle_times(
            client, clock, server, url, [0, 3, 3, 3, 3, 31, 19, 21]
        )
    assert counts == [1, 2, 2, 2, 2, 3, 4, 5]


async def test_expired_connection_that_is_still_open_shows_the_idle_timeout(clock, nursery):
    client = SafeHttpClient(LOOPBACK_ALLOWLIST)
    nursery.start_soon(client.run)
    async with serve_raw(server := RecordingServer()) as url:
        await client.send(Request("GET", url))
        clock.jump(pool.MAX_IDLE_SECONDS)
        await server.disconnects.acquire()
        assert await send_after_idle_times(client, clock, server, url, [0, 19, 21]) == [2, 2, 3]


async def test_observed_idle_timeout_is_discarded_when_peer_closes_earlier(clock):
    client = SafeHttpClient(LOOPBACK_ALLOWLIST)
    async with serve_raw(server := RecordingServer()) as url:
        assert await send_after_idle_times(client, clock, server, url, [0, 9, 3]) == [1, 2, 2]
        for stream in server.streams:
            stream.socket.shutdown(socket.SHUT_WR)
        await trio.testing.wait_all_tasks_blocked()
        assert await send_after_idle_times(client, clock, server, url, [3, 3]) == [3, 4]


async def test_connections_too_old_for_reuse_are_closed_except_the_oldest(clock):
    client = SafeHttpClient(LOOPBACK_ALLOWLIST)
    async with serve_raw(server := RecordingServer(batch_size=5)) as url:
        for _ in range(2):
            async with trio.open_nursery() as senders:
                for _ in range(5):
                    senders.start_soon(client.send, Request("POST", url, repeatable=False))
            clock.jump(2)
        for _ in range(4):
            await server.disconnects.acquire()
    assert len(server.streams) == 10


async def test_connection_closed_by_peer_is_not_reused():
    client = SafeHttpClient(LOOPBACK_ALLOWLIST)
    async with serve_raw(server := RecordingServer()) as url:
        await client.send(Request("POST", url))
        server.streams[0].socket.shutdown(socket.SHUT_WR)
        await trio.testing.wait_all_tasks_blocked()
        assert (await client.send(Request("POST", url))).body == b"ok"
    assert len(server.requests) == 2


async def test_idle_connections_are_limited_in_number_and_age(clock, nursery, monkeypatch):
    monkeypatch.setattr(pool, "MAX_IDLE_CONNECTIONS", 150)
    client = SafeHttpClient(LOOPBACK_ALLOWLIST)
    nursery.start_soon(client.run)
    async with serve_raw(server := RecordingServer(batch_size=200)) as url:
        for request_count in (200, 150):
            async with trio.open_nursery() as senders:
                for _ in range(request_count):
                    senders.start_soon(client.send, Request("GET", url))
        await trio.testing.wait_all_tasks_blocked()
        assert (len(server.streams), server.disconnects.value) == (200, 50)
        clock.jump(pool.MAX_IDLE_SECONDS)
        for _ in range(200):
            await server.disconnects.acquire()


async def test_exiting_stream_early_closes_connection():
    disconnected = trio.Event()

    async def send_partial_response(stream):
        await read_request(stream)
        await stream.send_all(b"HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\nfirst")
        await stream.receive_some()
        disconnected.set()

    async with serve_raw(send_partial_response) as url:
        async with SafeHttpClient(LOOPBACK_ALLOWLIST).stream(Request("GET", url)) as response:
            assert await anext(response) == b"first"
        await disconnected.wait()


async def test_response_before_end_of_request_is_read():
    async def respond_early(stream):
        await stream.receive_some()
        await stream.send_all(b"HTTP/1.1 413 Too large\r\ncontent-length: 0\r\n\r\n")

    async with serve_raw(respond_early) as url:
        response = await SafeHttpClient(LOOPBACK_ALLOWLIST).send(
            Request("POST", url, body=bytes(30_000_000))
        )
    assert response.status == 413


async def test_whitespace_around_url_is_stripped():
    async with serve_raw(server := RecordingServer()) as url:
        await SafeHttpClient(LOOPBACK_ALLOWLIST).send(Request("GET", f" {url}/mcp \n"))
    assert server.requests[0].startswith(b"GET /mcp ")


@pytest.mark.parametrize(
    ("secret", "status", "scrubbed"),
    [
        ("12345678", 200, False),  # It may be part of a timestamp.
        ("12345678", 401, True),
        ("password", 200, False),
        ("password", 500, True),
        ("sk-1234", 400, True),
        ("message", 400, False),
        ("lm-studio", 200, False),
        ("ollama", 404, False),
    ],
)
async def test_indistinct_secret_is_redacted_only_from_error_responses(secret, status, scrubbed):
    async def echo_secret(stream):
        await read_request(stream)
        head = f"HTTP/1.1 {status} X\r\ncontent-length: {len(secret)}\r\n\r\n"
        await stream.send_all((head + secret).encode())

    async with serve_raw(echo_secret) as url:
        response = await SafeHttpClient(LOOPBACK_ALLOWLIST).send(
            Request("GET", url, credential=Credential(secret))
        )
    assert response.body.decode() == ("[redacted]" if scrubbed else secret)
