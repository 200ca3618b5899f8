"""The stored form of a secret."""

from msgspec import Struct

from zupflow.core.scope import Scope


class EncryptionContext(Struct, frozen=True):
    """The owner of a secret. Both layers of encryption are bound to it."""

    scope: Scope
    name: str  # the owning record's id, with a `/purpose` where it has several secrets

    def to_bytes(self) -> bytes:
        """Return the context as associated data for encryption."""
        return "\n".join((*self.scope.row, self.name)).encode()


class EncryptedSecret(Struct, frozen=True):
    """A secret's `ciphertext`, and its data key encrypted with the master key."""

    context: EncryptionContext
    wrapped_key: bytes
    ciphertext: bytes
