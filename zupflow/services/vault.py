"""Envelope encryption of secrets, and keyed hashes."""

import hmac
import os
from contextlib import suppress

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from zupflow.core.encrypted_secrets import EncryptedSecret, EncryptionContext
from zupflow.core.errors import StartupError
from zupflow.core.scope import SYSTEM, Scope
from zupflow.ports.keys import KeyService, Refused
from zupflow.ports.stores.tenants import SecretStore

HASH_KEY_NAME = "hash-key"
_NEWEST_KEY_CHECK_NAME = "newest-key-check"
_REWRAP_BATCH_SIZE = 200
_NONCE = bytes(12)  # Each data key encrypts one message, so its nonce need not vary.


class Vault:
    """Encrypts each secret with its own data key, which the key service wraps."""

    def __init__(self, keys: KeyService, store: SecretStore) -> None:
        self.keys = keys
        self._store = store
        self._hash_key = b""

    async def load_hash_key(self) -> None:
        """Load the key for `compute_digest`, creating it in a new database.

        It is stored as an encrypted secret, so API keys remain valid after a master key rotation.
        Raises `StartupError` if the master key does not belong to this database.
        """
        encrypted = await self._store.find_secret(
            SYSTEM, HASH_KEY_NAME
        ) or await self._store.put_if_absent(
            SYSTEM, await self.encrypt(SYSTEM, HASH_KEY_NAME, os.urandom(32).hex())
        )
        try:
            self._hash_key = bytes.fromhex(await self.decrypt(encrypted))
            await self.read_secret(SYSTEM, _NEWEST_KEY_CHECK_NAME)
        except Refused:
            raise StartupError(
                "ZUPFLOW_SECRET_KEY (or the .key file beside the database) is not the key that "
                "this database was made with. Use the original key or, if `zupflow rotate-key` "
                "has not finished, both the new one and ZUPFLOW_PREVIOUS_SECRET_KEY."
            ) from None

    def compute_digest(self, purpose: str, data: bytes) -> str:
        """Return the hex HMAC of `data`. `purpose` separates the digests of different uses."""
        return hmac.digest(self._hash_key, purpose.encode() + b"\0" + data, "sha256").hex()

    async def encrypt(self, scope: Scope, name: str, secret: str) -> EncryptedSecret:
        """Encrypt `secret`, bound to `scope` and `name`. The caller stores the result."""
        context, data_key = EncryptionContext(scope, name), os.urandom(32)
        ciphertext = AESGCM(data_key).encrypt(_NONCE, secret.encode(), context.to_bytes())
        return EncryptedSecret(context, await self.keys.wrap(context, data_key), ciphertext)

    async def encrypt_optional(
        self, scope: Scope, name: str, secret: object
    ) -> EncryptedSecret | None:
        """Encrypt `secret` without surrounding whitespace, or return None if it is not a string."""
        return await self.encrypt(scope, name, secret.strip()) if isinstance(secret, str) else None

    async def decrypt(self, encrypted: EncryptedSecret) -> str:
        """Return the plaintext of `encrypted`. Raises `Refused` for a wrong key or context."""
        data_key = await self.keys.unwrap(encrypted.context, encrypted.wrapped_key)
        try:
            return (
                AESGCM(data_key)
                .decrypt(_NONCE, encrypted.ciphertext, encrypted.context.to_bytes())
                .decode()
            )
        except InvalidTag:
            raise Refused from None

    async def read_secret(self, scope: Scope, name: str) -> str | None:
        """Return the plaintext of the stored secret `name` in `scope`, or None if it is absent."""
        encrypted = await self._store.find_secret(scope, name)
        return await self.decrypt(encrypted) if encrypted else None

    async def rewrap_keys(self) -> tuple[int, int]:
        """Wrap every data key with the current master key.

        The check secret is written first and the hash key is rewrapped last, so `load_hash_key`
        requires both master keys until this has finished.

        Returns:
            The number of rewrapped keys, and the number of keys that could not be unwrapped.
        """
        await self._store.put_secret(SYSTEM, await self.encrypt(SYSTEM, _NEWEST_KEY_CHECK_NAME, ""))
        hash_key_context = EncryptionContext(SYSTEM, HASH_KEY_NAME)
        deferred, rewrapped_count, total_count, cursor = list[EncryptedSecret](), 0, 0, None
        while batch := await self._store.list_secrets_after(cursor, _REWRAP_BATCH_SIZE):
            deferred += [encrypted for encrypted in batch if encrypted.context == hash_key_context]
            rewrapped_count += await self._rewrap_batch(
                [encrypted for encrypted in batch if encrypted.context != hash_key_context]
            )
            total_count, cursor = total_count + len(batch), batch[-1].context
        rewrapped_count += await self._rewrap_batch(deferred)
        return rewrapped_count, total_count - rewrapped_count

    async def _rewrap_batch(self, batch: list[EncryptedSecret]) -> int:
        changes = []
        for encrypted in batch:
            with suppress(Refused):
                data_key = await self.keys.unwrap(encrypted.context, encrypted.wrapped_key)
                changes.append((encrypted, await self.keys.wrap(encrypted.context, data_key)))
        await self._store.rewrap_keys(changes)
        return len(changes)
