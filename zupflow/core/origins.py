"""Normalization of web origins to the form that browsers send."""

import re
from urllib.parse import urlsplit

import idna

from zupflow.core.errors import ValidationError

_DEFAULT_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"[a-z0-9_.-]+|[0-9a-f:.]+")


def get_origin(url: str) -> str:
    """Return the origin of `url` in lower case without a default port, or "" if not HTTP(S)."""
    try:
        parts = urlsplit(url.strip())
        host, port = parts.hostname or "", parts.port
        # IDNA 2008, as in outbound requests. Python's codec maps faß.example to fass.example.
        host = host if host.isascii() else idna.encode(host).decode()
    except ValueError:
        return ""
    if parts.scheme not in _DEFAULT_PORTS or "@" in parts.netloc or not _HOST.fullmatch(host):
        return ""
    origin = f"{parts.scheme}://[{host}]" if ":" in host else f"{parts.scheme}://{host}"
    return origin if port in (None, _DEFAULT_PORTS[parts.scheme]) else f"{origin}:{port}"


def is_same_origin(first_url: str, second_url: str) -> bool:
    """Return whether `first_url` and `second_url` are valid and have the same origin."""
    return get_origin(first_url) == get_origin(second_url) != ""


def validate_origin(field: str, raw_origin: str) -> str:
    """Return `raw_origin` normalized.

    Raises:
        ValidationError: For `field`, if it is invalid or has a path, query or fragment.
    """
    if origin := get_origin(raw_origin):
        parts = urlsplit(raw_origin.strip())
        if not (parts.path.strip("/") or parts.query or parts.fragment):
            return origin
    raise ValidationError.from_field(
        field,
        f"Write it like https://app.example.com, with no path or wildcard: not {raw_origin[:100]}",
    )
