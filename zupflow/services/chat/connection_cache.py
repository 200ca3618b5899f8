"""A cache of connections with decrypted secrets, so that a delivery needs no database read."""

import hmac
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import msgspec

from zupflow.core.chat.connections import Connection, EncryptedConnection, build_cache_key
from zupflow.core.scope import SYSTEM, Scope
from zupflow.ports.cache import Cache
from zupflow.ports.stores.channels import ConnectionStore
from zupflow.services.vault import Vault

_CACHE_TTL_SECONDS = 60
_MAX_DECRYPTED_CONNECTIONS = 10_000
_RANDOM_DIGITS, _TAG_DIGITS = 24, 16
_NOT_FOUND_MARKER = b"-"

_decode_connection = msgspec.msgpack.Decoder(EncryptedConnection).decode


@dataclass(frozen=True)
class ResolvedConnection:
    """A connection with decrypted secrets. It is shared between tasks, so do not mutate it."""

    scope: Scope
    connection: Connection
    token: str = field(repr=False)
    secret: str = field(repr=False)


class ConnectionCache:
    """The `Cache` port holds only encrypted secrets. Each entry is decrypted once per process."""

    def __init__(self, store: ConnectionStore, cache: Cache, vault: Vault) -> None:
        self._store = store
        self._cache = cache
        self._vault = vault
        self._decrypted: dict[bytes, ResolvedConnection] = {}

    def generate_public_hash(self, prefix: str = "") -> str:
        """Return a random hash with `prefix` and an HMAC tag, so a forged one costs no query."""
        nonce = prefix + secrets.token_hex(_RANDOM_DIGITS // 2)
        return nonce + self._compute_tag(nonce)

    def is_authentic_hash(self, public_hash: str) -> bool:
        """Return whether `public_hash` has a valid tag from `generate_public_hash`."""
        nonce, tag = public_hash[:-_TAG_DIGITS], public_hash[-_TAG_DIGITS:]
        return hmac.compare_digest(tag.encode(), self._compute_tag(nonce).encode())

    async def get_by_hash(self, public_hash: str) -> ResolvedConnection | None:
        """Return the connection of any tenant that has `public_hash`, or None."""
        key = build_cache_key(public_hash)
        if (cached := await self._cache.get(SYSTEM, key)) is not None:
            return await self._decrypt_connection(cached)
        if not self.is_authentic_hash(public_hash):
            return None
        return await self._fetch_connection(
            SYSTEM, key, lambda: self._store.find_by_public_hash(public_hash)
        )

    def is_current(self, connection: Connection) -> bool:
        """Return whether `get_by_hash` would return `connection` without a database read."""
        cached = self._cache.get_nowait(SYSTEM, build_cache_key(connection.public_hash))
        resolved = self._decrypted.get(cached) if cached else None
        return resolved is not None and resolved.connection is connection

    async def get(
        self, scope: Scope, connection_id: str, *, bypass_cache: bool = False
    ) -> ResolvedConnection | None:
        """Return `connection_id` in `scope`, or None. `bypass_cache` reloads it from the store."""
        key = build_cache_key(connection_id)
        if bypass_cache:
            await self._cache.delete(scope, key)
        return await self._fetch_connection(
            scope, key, lambda: self._store.find_encrypted_connection(scope, connection_id)
        )

    async def _fetch_connection(
        self,
        scope: Scope,
        key: str,
        read_connection: Callable[[], Awaitable[EncryptedConnection | None]],
    ) -> ResolvedConnection | None:
        async def load_connection() -> bytes:
            encrypted = await read_connection()
            return msgspec.msgpack.encode(encrypted) if encrypted else _NOT_FOUND_MARKER

        return await self._decrypt_connection(
            await self._cache.fetch(scope, key, _CACHE_TTL_SECONDS, load_connection)
            or _NOT_FOUND_MARKER
        )

    async def _decrypt_connection(self, cached: bytes) -> ResolvedConnection | None:
        resolved = self._decrypted.get(cached)
        if resolved or cached == _NOT_FOUND_MARKER:
            return resolved
        encrypted = _decode_connection(cached)
        token = await self._vault.decrypt(encrypted.token) if encrypted.token else ""
        secret = await self._vault.decrypt(encrypted.secret) if encrypted.secret else ""
        if len(self._decrypted) >= _MAX_DECRYPTED_CONNECTIONS:
            del self._decrypted[next(iter(self._decrypted))]
        resolved = self._decrypted[cached] = ResolvedConnection(
            encrypted.scope, encrypted.connection, token, secret
        )
        return resolved

    def _compute_tag(self, nonce: str) -> str:
        return self._vault.compute_digest("webhook", nonce.encode())[:_TAG_DIGITS]
