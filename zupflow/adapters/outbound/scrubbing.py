"""Redaction of a credential from responses, since peers quote credentials in error messages."""

import json
import re
from urllib.parse import quote

_REDACTION_MARKER = b"[redacted]"
_ERROR_FIELDS = b"message detail jsonrpc error_description invalid_grant insufficient_scope"
_UNRESERVED_TEXT = re.compile(r"[A-Za-z0-9_.~-]*")  # the same in JSON and in a URL
# The placeholder keys documented by model servers that require no key.
_PLACEHOLDER_KEYS = frozenset(
    {"ollama", "lm-studio", "not-needed", "not-required", "no-key-required", "sk-no-key-required"}
)


class Scrubber:
    """Replaces `secret`, and its JSON and URL encodings, with a redaction marker."""

    def __init__(self, secret: str, *, is_error_response: bool = False) -> None:
        self._encodings = (
            _list_encodings(secret) if _is_distinctive(secret, is_error_response) else []
        )
        self._pending = b""

    def scrub(self, data: bytes) -> bytes:
        """Return the complete value `data` with the secret redacted."""
        for encoded_secret in self._encodings:
            data = data.replace(encoded_secret, _REDACTION_MARKER)
        return data

    def feed(self, chunk: bytes) -> bytes:
        """Return the redacted `chunk`, buffering only a suffix that could be the start of the
        secret.

        A complete server-sent event is therefore never delayed.
        """
        data = self.scrub(self._pending + chunk)
        split_index = len(data)
        for encoded_secret in self._encodings:
            split_index = min(split_index, _find_partial_match(data, encoded_secret))
        self._pending = data[split_index:]
        return data[:split_index]

    def flush(self) -> bytes:
        """Return and clear the buffered suffix, at the end of the body."""
        pending, self._pending = self._pending, b""
        return pending


def _is_distinctive(secret: str, is_error_response: bool) -> bool:
    """Return whether `secret` is unlikely to occur in legitimate content, which must stay intact.

    The threshold is lower for an error response, which often quotes the key and has no content to
    corrupt.
    """
    if secret.lower() in _PLACEHOLDER_KEYS:
        return False
    if is_error_response and len(secret) >= 6 and secret.encode() not in _ERROR_FIELDS:
        return True
    return len(secret) >= (16 if secret.isalpha() or secret.isdigit() else 8)


def _list_encodings(secret: str) -> list[bytes]:
    if _UNRESERVED_TEXT.fullmatch(secret):
        return [secret.encode()]
    escaped = json.dumps(secret)[1:-1]
    variants = {secret, escaped, escaped.replace("/", r"\/"), quote(secret), quote(secret, safe="")}
    return sorted((variant.encode() for variant in variants), key=len, reverse=True)


def _find_partial_match(data: bytes, encoded_secret: bytes) -> int:
    index = max(len(data) - len(encoded_secret), -1)
    while (index := data.find(encoded_secret[:1], index + 1)) >= 0:
        if encoded_secret.startswith(data[index:]):
            return index
    return len(data)
