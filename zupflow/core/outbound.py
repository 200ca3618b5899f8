"""The rules for which addresses the server may call, shared by all outbound clients."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

IpAddress = IPv4Address | IPv6Address
IpNetwork = IPv4Network | IPv6Network


def _parse_networks(text: str) -> tuple[IpNetwork, ...]:
    return tuple(map(ip_network, text.split()))


# Listed explicitly: `is_global` accepts some of these and differs between Python releases.
_SPECIAL_PURPOSE_NETWORKS = _parse_networks("""
    0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24
    192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24
    224.0.0.0/4 240.0.0.0/4 2001::/23 2001:db8::/32 2002::/16 3fff::/20
""")
_CLOUD_METADATA_NETWORKS = _parse_networks(
    "169.254.0.0/16 100.100.100.200 192.0.0.192 168.63.129.16 fd00:ec2::254"
)
_IPV4_EMBEDDING_NETWORKS = _parse_networks("::ffff:0:0/96 64:ff9b::/96")  # mapped, and NAT64
_GLOBAL_UNICAST = ip_network("2000::/3")
_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<host>[\w.-]+))(?::(?P<port>\d+))?")


def is_public(address: IpAddress | str) -> bool:
    """Return whether `address` is globally routable and not a cloud metadata address."""
    unwrapped_address = _unwrap_ipv4(ip_address(address))
    if unwrapped_address.version == 6 and unwrapped_address not in _GLOBAL_UNICAST:
        return False
    return not _is_in_networks(
        unwrapped_address, _SPECIAL_PURPOSE_NETWORKS + _CLOUD_METADATA_NETWORKS
    )


def parse_ip_literal(host: str) -> IpAddress | None:
    """Return `host` as an IP address, or None if it is a name."""
    try:
        return ip_address(host)
    except ValueError:
        return None


def _unwrap_ipv4(address: IpAddress) -> IpAddress:
    return (
        IPv4Address(address.packed[-4:])
        if _is_in_networks(address, _IPV4_EMBEDDING_NETWORKS)
        else address
    )


def _is_in_networks(address: IpAddress, networks: Iterable[IpNetwork]) -> bool:
    return any(address in network for network in networks)


@dataclass(frozen=True, slots=True)
class Origin:
    """The scheme, host and port of an outbound request."""

    scheme: str
    host: str  # in lower-case ASCII
    port: int


class OutboundRules:
    """Allows public HTTPS, and the operator's exceptions, which may also use plain HTTP."""

    def __init__(self, exceptions: Iterable[str] = (), *, public: bool = True) -> None:
        """Parse `exceptions`. If `public` is false, only they may be called.

        Raises:
            ValueError: An exception is not `host`, `host:port` or a CIDR.
        """
        self.public = public
        self._exceptions = [_parse_exception(text) for text in exceptions]

    def is_allowed(self, origin: Origin, address: IpAddress) -> bool:
        """Return whether `origin` may be called at `address`, to which its host resolved."""
        address = _unwrap_ipv4(address)
        if _is_in_networks(address, _CLOUD_METADATA_NETWORKS):
            return False  # It serves the machine's credentials, so no exception applies.
        if self._is_host_allowlisted(origin) or _is_in_networks(
            address, self._list_allowed_networks(origin)
        ):
            return True
        return self.public and origin.scheme == "https" and is_public(address)

    def is_possibly_allowed(self, origin: Origin) -> bool:
        """Return false if `origin` is rejected regardless of the address that it resolves to."""
        if (address := parse_ip_literal(origin.host)) is not None:
            return self.is_allowed(origin, address)
        if f".{origin.host}".rstrip(".").endswith(".localhost"):
            return any(
                self.is_allowed(origin, ip_address(loopback_address))
                for loopback_address in ("127.0.0.1", "::1")
            )
        is_open = self.public and origin.scheme == "https"
        return (
            is_open
            or self._is_host_allowlisted(origin)
            or bool(self._list_allowed_networks(origin))
        )

    def _is_host_allowlisted(self, origin: Origin) -> bool:
        host = origin.host.rstrip(".")
        return (host, None) in self._exceptions or (host, origin.port) in self._exceptions

    def _list_allowed_networks(self, origin: Origin) -> list[IpNetwork]:
        return [
            host_or_network
            for host_or_network, port in self._exceptions
            if not isinstance(host_or_network, str) and port in (None, origin.port)
        ]


def _parse_exception(text: str) -> tuple[str | IpNetwork, int | None]:
    with suppress(ValueError):
        return ip_network(text, strict=False), None
    match = _HOST_AND_PORT.fullmatch(text.lower())
    if match and 0 < int(match["port"] or 1) < 65536:
        host, port = match["ipv6"] or match["host"], int(match["port"] or 0) or None
        with suppress(ValueError):
            if match["ipv6"] or host.replace(".", "").isdigit():
                return ip_network(host), port
            return host.rstrip(".").encode("idna").decode(), port
    raise ValueError(f"{text} is not a host, host:port or CIDR, such as localhost:11434.")
