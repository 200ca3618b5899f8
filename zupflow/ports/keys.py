"""The key wrapping port."""

from typing import Protocol

from zupflow.core.encrypted_secrets import EncryptionContext


class Refused(Exception):
    """Unwrapping failed: wrong context, altered ciphertext or unknown key, not distinguished."""


class KeyService(Protocol):
    """Wraps each secret's data key, bound to the secret's owner. It never receives a secret."""

    async def wrap(self, context: EncryptionContext, key: bytes) -> bytes:
        """Return the data key `key`, encrypted so that unwrapping requires the same `context`."""

    async def unwrap(self, context: EncryptionContext, wrapped: bytes) -> bytes:
        """Return the data key in `wrapped`. Raises `Refused` if `context` does not match."""
