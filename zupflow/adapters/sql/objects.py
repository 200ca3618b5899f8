"""An `ObjectStore` in the database, for nodes that share no file system."""

import re
import uuid
from collections.abc import AsyncGenerator, AsyncIterable

from zupflow.adapters.sql.engine.decorators import SqlStore, long_read, write
from zupflow.adapters.sql.engine.records import IN_SCOPE, SCOPE_COLUMNS
from zupflow.adapters.sql.engine.transaction import Params, Transaction
from zupflow.core.scope import Scope
from zupflow.ports.objects import OBJECT_KEY_PATTERN, StorageError

PART_BYTES = 256 * 1024
_UPLOAD_EXPIRY_SECONDS = 24 * 3600
_ERASURE_BATCH_SIZE = 32
_PUBLISHED_CONDITION = f"{IN_SCOPE} AND key = ? AND expires_at IS NULL"


class SqlObjectStore(SqlStore):
    """Stores objects in parts. An outage raises `DatabaseUnavailableError`, so writers retry."""

    async def put(self, scope: Scope, key: str, chunks: AsyncIterable[bytes]) -> int:
        if not re.fullmatch(OBJECT_KEY_PATTERN, key):
            raise ValueError(f"An object's key must match {OBJECT_KEY_PATTERN}.")
        upload_id, size, buffer = uuid.uuid4().hex, 0, bytearray()
        async for chunk in chunks:
            buffer += chunk
            while len(buffer) > PART_BYTES:
                await self._insert_part(scope, key, upload_id, size, bytes(buffer[:PART_BYTES]))
                del buffer[:PART_BYTES]
                size += PART_BYTES
        await self._insert_part(scope, key, upload_id, size, bytes(buffer))
        await self._publish_upload(scope, key, upload_id)
        return size + len(buffer)

    async def size(self, scope: Scope, key: str) -> int | None:
        published = await self._find_published_upload(scope, key)
        return published[1] if published else None

    async def read(self, scope: Scope, key: str) -> AsyncGenerator[bytes, None]:
        published = await self._find_published_upload(scope, key)
        if not published:
            raise StorageError(f"Object {key!r} was not found.")
        for start in range(0, published[1], PART_BYTES):
            yield await self._read_part(scope, key, published[0], start)

    async def delete(self, scope: Scope, key: str) -> None:
        while await self._erase_part_batch(scope, f"{IN_SCOPE} AND key = ?", (*scope.row, key)):
            pass

    async def delete_scope(self, scope: Scope) -> None:
        while await self._erase_part_batch(scope, IN_SCOPE, scope.row):
            pass

    @write
    def _insert_part(
        self, tx: Transaction, scope: Scope, key: str, upload_id: str, start: int, data: bytes
    ) -> None:
        tx.execute(
            f"INSERT INTO object_parts ({SCOPE_COLUMNS}, key, upload, start, data, expires_at) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (*scope.row, key, upload_id, start, data, tx.now + _UPLOAD_EXPIRY_SECONDS),
        )

    @write
    def _publish_upload(self, tx: Transaction, scope: Scope, key: str, upload_id: str) -> None:
        object_key = (*scope.row, key)
        tx.acquire_lock(f"object/{scope.storage_prefix}{key}")
        tx.execute(
            f"UPDATE object_parts SET expires_at = ? WHERE {_PUBLISHED_CONDITION}",
            (tx.now, *object_key),
        )
        sql = (
            f"UPDATE object_parts SET expires_at = NULL WHERE {IN_SCOPE} AND key = ? AND upload = ?"
        )
        tx.execute(sql, (*object_key, upload_id))

    @long_read
    def _find_published_upload(
        self, tx: Transaction, scope: Scope, key: str
    ) -> tuple[str, int] | None:
        """Return the upload ID and the size of the object `key`, or None."""
        sql = (
            "SELECT upload, SUM(LENGTH(data)) FROM object_parts "
            f"WHERE {_PUBLISHED_CONDITION} GROUP BY upload"
        )
        row = tx.fetch_one(sql, (*scope.row, key))
        return (row[0], row[1]) if row else None

    @long_read
    def _read_part(
        self, tx: Transaction, scope: Scope, key: str, upload_id: str, start: int
    ) -> bytes:
        sql = (
            f"SELECT data FROM object_parts WHERE {_PUBLISHED_CONDITION} "
            "AND upload = ? AND start = ?"
        )
        data: bytes | None = tx.fetch_value(sql, (*scope.row, key, upload_id, start))
        if data is None:
            raise StorageError("The object was deleted while it was being read.")
        return data

    @write
    def _erase_part_batch(
        self, tx: Transaction, scope: Scope, condition: str, params: Params
    ) -> bool:
        select_sql = f"SELECT key, upload, start FROM object_parts WHERE {condition} LIMIT ?"
        parts = tx.fetch_all(select_sql, (*params, _ERASURE_BATCH_SIZE))
        sql = f"DELETE FROM object_parts WHERE {IN_SCOPE} AND key = ? AND upload = ? AND start = ?"
        tx.execute_many(sql, [(*scope.row, *part) for part in parts])
        return bool(parts)
