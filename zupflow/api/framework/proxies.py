"""Determines a request's client address, scheme and host behind a reverse proxy."""

import ipaddress
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from quart import request

from zupflow.services.context import Services

Asgi = Callable[[Any, Any, Any], Awaitable[None]]
IpAddress = ipaddress.IPv4Address | ipaddress.IPv6Address

_HOST = re.compile(r"([\w.-]+|\[[0-9a-f:.]+\])(:\d{1,5})?", re.ASCII | re.IGNORECASE)
_ADDRESS_WITH_PORT = re.compile(r"\[(.+)\](?::\d+)?|([\d.]+):\d+")


def get_base_url(services: Services) -> str:
    """Return the `public_url` setting, or else the request's origin, without a trailing slash."""
    return (services.settings.public_url or request.host_url).rstrip("/")


class TrustedProxies:
    """ASGI middleware that applies `X-Forwarded-For`, `-Proto` and `-Host`.

    It does so only if the peer's address is in one of `networks`.
    """

    def __init__(self, app: Asgi, networks: Sequence[str]) -> None:
        self._app = app
        self._networks = [ipaddress.ip_network(network, strict=False) for network in networks]

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        peer = scope.get("client")
        if scope["type"] == "http" and peer and self._is_trusted(_parse_address(peer[0])):
            scope = self._apply_forwarded_headers(scope)
        await self._app(scope, receive, send)

    def _is_trusted(self, address: IpAddress | None) -> bool:
        return address is not None and any(address in network for network in self._networks)

    def _apply_forwarded_headers(self, scope: dict[str, Any]) -> dict[str, Any]:
        scope, headers = dict(scope), scope["headers"]
        # Each proxy appends its peer. Entries left of the last untrusted address can be forged.
        for hop in map(_parse_address, reversed(_get_header_values(headers, b"x-forwarded-for"))):
            if hop:
                scope["client"] = str(hop), 0
            if not self._is_trusted(hop):
                break
        if (scheme := _get_header_values(headers, b"x-forwarded-proto")[-1].lower()) in (
            "http",
            "https",
        ):
            scope["scheme"] = scheme
        if _HOST.fullmatch(host := _get_header_values(headers, b"x-forwarded-host")[-1]):
            scope["headers"] = [
                (b"host", host.encode()),
                *(header for header in headers if header[0] != b"host"),
            ]
        return scope


def _get_header_values(headers: list[tuple[bytes, bytes]], name: bytes) -> list[str]:
    joined = b",".join(value for key, value in headers if key == name)
    return [value.strip() for value in joined.decode("latin-1").split(",")]


def _parse_address(text: str) -> IpAddress | None:
    match = _ADDRESS_WITH_PORT.fullmatch(text)
    try:
        address = ipaddress.ip_address(match[1] or match[2] if match else text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
