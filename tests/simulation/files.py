"""The object store that all simulated nodes share, and the check that it matches the records."""

import sqlite3
from collections.abc import AsyncGenerator, AsyncIterable

from tests.simulation.simulator import Simulator
from zupflow.core.scope import Scope
from zupflow.ports.objects import StorageError


class SimulatedObjectStore:
    def __init__(self) -> None:
        self.contents: dict[tuple[Scope, str], bytes] = {}

    async def put(self, scope: Scope, key: str, chunks: AsyncIterable[bytes]) -> int:
        self.contents[scope, key] = content = b"".join([chunk async for chunk in chunks])
        return len(content)

    async def size(self, scope: Scope, key: str) -> int | None:
        return len(self.contents[scope, key]) if (scope, key) in self.contents else None

    async def read(self, scope: Scope, key: str) -> AsyncGenerator[bytes, None]:
        if (scope, key) not in self.contents:
            raise StorageError(f"Object {key!r} was not found.")
        yield self.contents[scope, key]

    async def delete(self, scope: Scope, key: str) -> None:
        self.contents.pop((scope, key), None)

    async def delete_scope(self, scope: Scope) -> None:
        self.contents = {key: value for key, value in self.contents.items() if key[0] != scope}


def check_stored_files(
    simulator: Simulator, connection: sqlite3.Connection, objects: SimulatedObjectStore
) -> None:
    """Every record has its content, other content has a cleanup job, and the quota is exact."""
    sizes = dict(connection.execute("SELECT id, size FROM files"))
    names = [name for (name,) in connection.execute("SELECT body ->> 'name' FROM files")]
    cleanup_sql = "SELECT key FROM jobs WHERE kind = 'file_cleanup'"
    scheduled_ids = {file_id for (file_id,) in connection.execute(cleanup_sql)}
    stored_ids = {key for _, key in objects.contents if key.startswith("file_")}
    (used_bytes,) = connection.execute("SELECT TOTAL(used_bytes) FROM file_usage").fetchone()
    require = simulator.check_invariant
    require(stored_ids >= sizes.keys(), 1, "A file's record has no content.")
    require(len(names) == len(set(names)), 5, "One upload created several files.")
    require(used_bytes == sum(sizes.values()), 5, "The used quota is not the size of the files.")
    orphan_ids = {key.partition(".")[0] for key in stored_ids} - sizes.keys() - scheduled_ids
    require(not orphan_ids, 8, f"This content will never be deleted: {sorted(orphan_ids)}")
