"""MCP authorization: challenge parsing and metadata discovery URLs."""

import re
from urllib.parse import urlsplit

from zupflow.core.origins import get_origin, is_same_origin

_PARAMETER = re.compile(r'([\w-]{1,40})\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,"]*))')
_MAX_CHALLENGE_CHARACTERS = 8000


def parse_challenge(header: str | None) -> dict[str, str]:
    """Return the parameters of the `WWW-Authenticate` `header`. The first duplicate wins."""
    fields: dict[str, str] = {}
    for name, quoted, unquoted in _PARAMETER.findall((header or "")[:_MAX_CHALLENGE_CHARACTERS]):
        fields.setdefault(name.lower(), re.sub(r"\\(.)", r"\1", quoted) or unquoted)
    return fields


def parse_missing_scopes(header: str | None) -> list[str] | None:
    """Return the scopes that `header` requests if its error is `insufficient_scope`, or None."""
    fields = parse_challenge(header)
    return fields.get("scope", "").split() if fields.get("error") == "insufficient_scope" else None


def canonicalize_url(url: str) -> str:
    """Return the origin and path of `url`. The query is dropped because it may hold a key."""
    path = urlsplit(url).path
    return get_origin(url) + ("" if path == "/" else path)


def is_within_resource(resource: str, server_url: str) -> bool:
    """Return whether `server_url` equals `resource` or is below it, so that its tokens apply."""
    if "#" in resource or not is_same_origin(resource, server_url):
        return False
    return f"{canonicalize_url(server_url)}/".startswith(
        f"{canonicalize_url(resource).rstrip('/')}/"
    )


def list_resource_metadata_urls(server_url: str) -> list[str]:
    """Return the protected resource metadata URLs of `server_url`, in the order to try."""
    root = f"{get_origin(server_url)}/.well-known/oauth-protected-resource"
    return list(dict.fromkeys([root + urlsplit(server_url).path.rstrip("/"), root]))


def list_issuer_metadata_urls(issuer: str) -> list[str]:
    """Return the authorization server metadata URLs of `issuer`, in the order to try."""
    base, path = get_origin(issuer), urlsplit(issuer).path.rstrip("/")
    urls = [
        f"{base}/.well-known/oauth-authorization-server{path}",
        f"{base}/.well-known/openid-configuration{path}",
        f"{base}{path}/.well-known/openid-configuration",
    ]
    return list(dict.fromkeys(urls))
