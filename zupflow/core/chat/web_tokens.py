"""Encoding and decoding the signed tokens of web chat visitors."""

import functools

import jwt
import msgspec

from zupflow.core.chat.web_chat import Visitor

_TOKEN_PREFIX = "zfw_"
_ALGORITHM = "HS256"


def encode_token(visitor: Visitor, secret: str) -> str:
    """Return a token for `visitor`, signed with `secret`."""
    return _TOKEN_PREFIX + jwt.encode(msgspec.to_builtins(visitor), secret, _ALGORITHM)


@functools.lru_cache(128)  # One request decodes its token three times, and more requests follow.
def decode_token(authorization: str, secret: str | None) -> Visitor | None:
    """Return the visitor in the `authorization` header, or None if the token is invalid.

    Expiry is not checked. Without a `secret`, the signature is not checked either.
    """
    token = authorization.strip().rpartition(" ")[2].removeprefix(_TOKEN_PREFIX)
    try:
        claims = jwt.decode(token, secret or "", [_ALGORITHM], {"verify_signature": bool(secret)})
        return msgspec.convert(claims, Visitor)
    except (jwt.PyJWTError, msgspec.ValidationError):
        return None
