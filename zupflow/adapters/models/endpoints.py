"""The URL, headers and credential of requests to each provider."""

import functools
import re
from urllib.parse import urlsplit

from zupflow.core.agents.models import BASE_URLS
from zupflow.ports.models import ProviderAccess
from zupflow.ports.outbound import Credential

_ANTHROPIC_VERSION = "2026-10-21"
_ROUTE_SUFFIX = re.compile(r"(/chat/completions|/responses|/messages)?/*$")


def build_url(access: ProviderAccess, route: str, query: str = "") -> str:
    """Return the URL of `route`. The base URL may be a host, a `/v1` root or a complete route."""
    base_url = access.base_url or BASE_URLS[access.provider]
    return _join_url(base_url, route, query, access.provider == "anthropic")


@functools.lru_cache(1024)
def _join_url(base_url: str, route: str, query: str, is_anthropic: bool) -> str:
    base = urlsplit(base_url)
    root = _ROUTE_SUFFIX.sub("", base.path, count=1)
    # Anthropic's own clients take a base URL without the version, so proxies publish it that way.
    if not root or (is_anthropic and not root.endswith("/v1")):
        root += "/v1"
    query = "&".join(filter(None, (base.query, query)))
    return base._replace(path=root + route, query=query, fragment="").geturl()


def build_headers(access: ProviderAccess) -> dict[str, str]:
    """Return the headers, other than the credential, that the provider of `access` requires."""
    return {"anthropic-version": _ANTHROPIC_VERSION} if access.provider == "anthropic" else {}


def build_credential(access: ProviderAccess) -> Credential | None:
    """Return the credential for the key of `access`, or None if it has no key."""
    if not access.api_key:
        return None
    if access.provider == "anthropic":
        return Credential(access.api_key, "x-api-key", "")
    return Credential(access.api_key)
