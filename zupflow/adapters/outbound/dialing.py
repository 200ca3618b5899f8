"""DNS resolution, TCP connection and TLS setup for addresses that the rules permit."""

import functools
import socket
import ssl
from collections.abc import Awaitable, Callable, Sequence
from ipaddress import ip_address

import httpx
import trio

from zupflow.adapters.outbound.sockets import OutboundSocket
from zupflow.core.outbound import Origin, OutboundRules, parse_ip_literal
from zupflow.ports.outbound import OutboundError

Resolver = Callable[[str], Awaitable[Sequence[str]]]

_MAX_DNS_THREADS = 32
_MAX_ADDRESSES = 8
_CONNECTION_ATTEMPT_DELAY_SECONDS = 0.25


def build_blocked_address_error(origin: Origin, rules: OutboundRules) -> OutboundError:
    """Return the error for an `origin` that `rules` do not allow."""
    host = f"[{origin.host}]" if ":" in origin.host else origin.host
    allowed_description = "public HTTPS" if rules.public else "the listed"
    message = (
        f"Only {allowed_description} addresses are called. To allow this one, add "
        f"{host}:{origin.port} "
        "to ZUPFLOW_OUTBOUND_ALLOW on the server."
    )
    return OutboundError("refused", message, sent=False)


class Dialer:
    """Opens connections. Every address that a host resolves to must be allowed by `rules`."""

    def __init__(
        self, rules: OutboundRules, resolve: Resolver | None, tls: ssl.SSLContext | None
    ) -> None:
        self._rules = rules
        self._resolve = resolve or self._resolve_with_system
        self._tls_context = tls
        # Not trio's default limiter: slow DNS lookups must not exhaust the database's threads.
        self._dns_limiter = trio.CapacityLimiter(_MAX_DNS_THREADS)

    async def open_socket(self, origin: Origin) -> OutboundSocket:
        """Return a socket to `origin`, with TLS for `https`. Raises `OutboundError`."""
        addresses = await self._resolve_permitted_addresses(origin)
        outbound_socket = OutboundSocket(await _connect_to_any(addresses, origin))
        if origin.scheme == "https":
            try:
                await self._start_tls(outbound_socket, origin.host.rstrip("."))
            except BaseException:
                outbound_socket.close()
                raise
        return outbound_socket

    async def _resolve_permitted_addresses(self, origin: Origin) -> Sequence[str]:
        host = origin.host
        try:
            addresses = [host] if parse_ip_literal(host) else await self._resolve(host)
        except (OSError, UnicodeError):
            addresses = []
        if not addresses:
            raise OutboundError("dns", f"The name {host} could not be resolved.", sent=False)
        if not all(self._rules.is_allowed(origin, ip_address(address)) for address in addresses):
            raise build_blocked_address_error(origin, self._rules)
        return addresses

    async def _resolve_with_system(self, host: str) -> list[str]:
        resolve_host = functools.partial(socket.getaddrinfo, host, None, type=socket.SOCK_STREAM)
        address_infos = await trio.to_thread.run_sync(
            resolve_host, limiter=self._dns_limiter, abandon_on_cancel=True
        )
        return [str(address_info[4][0]) for address_info in address_infos]

    async def _start_tls(self, outbound_socket: OutboundSocket, host: str) -> None:
        try:
            await outbound_socket.start_tls(self._tls_context or _get_default_tls_context(), host)
        except (OSError, ValueError) as error:
            is_untrusted = isinstance(error, ssl.SSLCertVerificationError)
            description = (
                "has no trusted certificate" if is_untrusted else "failed the TLS handshake"
            )
            raise OutboundError("tls", f"{host} {description}.", sent=False) from None


@functools.cache
def _get_default_tls_context() -> ssl.SSLContext:
    """Return a cached context, since loading the CA certificates is slow."""
    return httpx.create_ssl_context()


async def _connect_to_any(addresses: Sequence[str], origin: Origin) -> trio.SocketStream:
    """Return the first stream that connects. Attempts are staggered, as in Happy Eyeballs."""
    streams: list[trio.SocketStream] = []

    async def try_connect(address: str, failed: trio.Event) -> None:
        try:
            streams.append(await trio.open_tcp_stream(address, origin.port))
        except OSError:
            failed.set()
        else:
            nursery.cancel_scope.cancel()

    try:
        async with trio.open_nursery() as nursery:
            for address in addresses[:_MAX_ADDRESSES]:
                nursery.start_soon(try_connect, address, failed := trio.Event())
                with trio.move_on_after(_CONNECTION_ATTEMPT_DELAY_SECONDS):
                    await failed.wait()
        if streams:
            return streams.pop(0)
    finally:
        for unused_stream in streams:
            unused_stream.socket.close()
    message = f"No connection could be made to {origin.host}, port {origin.port}."
    raise OutboundError("connect", message, sent=False)
