"""The parts of the OAuth authorization code flow that sign-in and Connect share."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from typing import Literal
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

ClientAuth = Literal["client_secret_basic", "client_secret_post", "none"]

FORM_HEADERS = {"content-type": "application/x-www-form-urlencoded", "accept": "application/json"}
MAX_RESPONSE_BYTES = 512 * 1024
RESPONSE_TIMEOUT_SECONDS = 15


def add_query_parameters(url: str, fields: Mapping[str, str | None]) -> str:
    """Return `url` with `fields` set in its query. An empty value removes the parameter."""
    parts = urlsplit(url)
    retained = [pair for pair in parse_qsl(parts.query, True) if pair[0] not in fields]
    added = [(name, value) for name, value in fields.items() if value]
    return parts._replace(query=urlencode(retained + added, quote_via=quote)).geturl()


def build_authorization_request(
    client_id: str, redirect_uri: str, state: str, verifier: str
) -> dict[str, str]:
    """Return the query parameters of an authorization request, with PKCE for `verifier`."""
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest())
    return {
        "response_type": "code",
        "client_id": client_id,
        "redirect_uri": redirect_uri,
        "state": state,
        "code_challenge": challenge.decode().rstrip("="),
        "code_challenge_method": "S256",
    }


def build_code_grant(code: str, redirect_uri: str, verifier: str) -> dict[str, str]:
    """Return the form fields that exchange the authorization `code` for tokens."""
    return {
        "grant_type": "authorization_code",
        "code": code,
        "redirect_uri": redirect_uri,
        "code_verifier": verifier,
    }


def is_same_issuer(first: str, second: str) -> bool:
    """Compare two issuers exactly, except that an empty path equals `/` (RFC 3986, 6.2.3)."""
    shorter, longer = sorted((first, second), key=len)
    return first == second or (longer == f"{shorter}/" and shorter.count("/") == 2)


def choose_client_auth(supported: Sequence[str], *, has_secret: bool) -> ClientAuth:
    """Return the client authentication method to use among `supported`, preferring Basic."""
    if not has_secret or list(supported) == ["none"]:
        return "none"
    only_post = "client_secret_post" in supported and "client_secret_basic" not in supported
    return "client_secret_post" if only_post else "client_secret_basic"


def build_token_request(
    grant: Mapping[str, str], client_id: str, secret: str | None, method: ClientAuth
) -> tuple[bytes, str | None]:
    """Return the form body for `grant`, and the Basic credential if `method` sends one."""
    if secret and method == "client_secret_basic":
        pair = f"{quote(client_id, safe='')}:{quote(secret, safe='')}"
        return urlencode(grant).encode(), base64.b64encode(pair.encode()).decode()
    secret_fields = {"client_secret": secret} if secret and method == "client_secret_post" else {}
    return urlencode({**grant, "client_id": client_id, **secret_fields}).encode(), None
