"""An `OutboundHttp` without sockets, whose peers can be slow, disconnect or send invalid data."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import msgspec
import trio

from tests.simulation.process import NodeProcess
from zupflow.adapters.outbound.scrubbing import Scrubber
from zupflow.ports.outbound import OutboundError, Request, Response

_JSON = {"content-type": "application/json"}


@dataclass
class PeerResponse:
    status: int = 200
    chunks: list[bytes] = field(default_factory=list)
    headers: Mapping[str, str] = field(default_factory=lambda: _JSON)
    truncated: bool = False  # The connection breaks after `chunks`.

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self.chunks:
            yield chunk
        self._raise_if_truncated()

    async def read(self) -> bytes:
        self._raise_if_truncated()
        return b"".join(self.chunks)

    def _raise_if_truncated(self) -> None:
        if self.truncated:
            raise _create_connection_error()


def build_json_response(value: object, status: int = 200, /, **headers: str) -> PeerResponse:
    header_values = {name.replace("_", "-"): text for name, text in headers.items()}
    return PeerResponse(status, [msgspec.json.encode(value)], _JSON | header_values)


def build_sse_response(*events: object) -> PeerResponse:
    chunks = [b"data: %s\n\n" % msgspec.json.encode(event) for event in events]
    return PeerResponse(200, chunks, {"content-type": "text/event-stream"})


@dataclass(eq=False)
class PeerExchange:
    """A request as a peer receives it, with its eventual response."""

    request: Request
    sender: str
    began_at: int  # the tick at which its sender decided to send it
    sent: int  # the tick at which it was sent
    responded: trio.Event = field(default_factory=trio.Event)
    response: PeerResponse | None = None
    open: bool = True  # whether the sender is still waiting

    @property
    def secret(self) -> str:
        return self.request.credential.secret if self.request.credential else ""

    @property
    def body(self) -> Any:
        return msgspec.json.decode(self.request.body or b"{}")


class SimulatedPeer:
    async def handle_request(self, exchange: PeerExchange) -> PeerResponse:
        raise NotImplementedError

    def is_exempt_from_faults(self, exchange: PeerExchange) -> bool:
        return False


class NodeOutbound:
    def __init__(self, process: NodeProcess, peers: Mapping[str, SimulatedPeer]) -> None:
        self._process, self._simulator, self._peers = process, process.simulator, peers

    def check(self, url: str) -> None:
        """Allow every URL, since each resolves to a simulated peer."""

    async def send(self, request: Request) -> Response:
        async with self.stream(request) as response:
            return Response(response.status, response.headers, await response.read())

    @asynccontextmanager
    async def stream(self, request: Request) -> AsyncIterator[PeerResponse]:
        process, simulator = self._process, self._simulator
        peer = self._peers[request.url.split("/")[2]]
        await trio.lowlevel.checkpoint_if_cancelled()
        started_at = simulator.next_tick()
        await process.inject_fault_at("before send")
        exchange = PeerExchange(request, process.name, started_at, simulator.next_tick())
        is_exempt = peer.is_exempt_from_faults(exchange)
        if process.dead or (
            not is_exempt and simulator.should_inject("peer unreachable", request.url)
        ):
            await trio.sleep(0.01)
            raise OutboundError("connect", "The connection was refused.", sent=False)
        simulator.spawn_task(self._deliver_request, peer, exchange, is_exempt)
        try:
            await process.inject_fault_at("after send")
            with trio.move_on_after(max(0, min(request.timeout, request.idle_timeout or 1e9))):
                await exchange.responded.wait()
        finally:
            exchange.open = False
        if not exchange.responded.is_set():
            raise OutboundError("timeout", "The reply did not come in time.", sent=True)
        if not exchange.response:
            raise _create_connection_error()
        yield exchange.response

    async def _deliver_request(
        self, peer: SimulatedPeer, exchange: PeerExchange, is_exempt: bool
    ) -> None:
        """Deliver a request that was sent, even if its sender has since crashed."""
        await trio.sleep(self._simulator.draw_seconds(0.05))
        response = await (
            peer.handle_request(exchange) if is_exempt else self._handle_with_faults(peer, exchange)
        )
        if response and exchange.secret:
            response.chunks = list(map(Scrubber(exchange.secret).scrub, response.chunks))
        exchange.response = response
        exchange.responded.set()

    async def _handle_with_faults(
        self, peer: SimulatedPeer, exchange: PeerExchange
    ) -> PeerResponse | None:
        simulator, url = self._simulator, exchange.request.url
        if simulator.should_inject("peer cut off before acting", url):
            return None
        if simulator.should_inject("peer refuses", url):
            return build_json_response({}, simulator.choose(429, 503), retry_after="2")
        delay = (
            simulator.draw_seconds(simulator.choose(5, 40))
            if simulator.should_inject("peer slow", url)
            else 0
        )
        if delay and simulator.draw_boolean(0.5):
            await trio.sleep(delay)
            delay = 0
        response = await peer.handle_request(exchange)
        if delay:
            await trio.sleep(delay)
        if simulator.should_inject("peer cut off after acting", url):
            body = b"".join(response.chunks)
            partial_chunks = [body[: simulator.random.randrange(len(body) + 1)]]
            return simulator.choose(
                None,
                PeerResponse(response.status, partial_chunks, response.headers, truncated=True),
            )
        if simulator.should_inject("peer wrong", url):
            leaking_response = build_json_response(
                {"error": {"message": f"Failed with {exchange.secret}"}}, 500
            )
            malformed_response = PeerResponse(simulator.choose(200, 502), [b"<html>\xff\x00"], {})
            wrong_response = simulator.choose(
                leaking_response,
                malformed_response,
                build_json_response({"id": "another", "result": {}}),
            )
            # A REST tool's result has no envelope, so any body with status 200 is a valid result.
            is_rest_result = "?ref=" in url and wrong_response.status == 200
            return leaking_response if is_rest_result else wrong_response
        return response


def _create_connection_error() -> OutboundError:
    return OutboundError("broken", "The connection was cut.", sent=True)
