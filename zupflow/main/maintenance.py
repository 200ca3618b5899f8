"""Whole-database operations: copy, backup, compaction, restore and key rotation."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from zupflow.adapters import postgres
from zupflow.adapters.local import keys
from zupflow.adapters.sqlite import files
from zupflow.core.errors import StartupError
from zupflow.core.maintenance import KeyRotationResult
from zupflow.core.settings import Settings
from zupflow.main import Parts, open_node
from zupflow.services.vault import Vault


def is_database_missing(settings: Settings) -> bool:
    """Return whether `settings.database` is a SQLite path that does not exist."""
    return not postgres.is_postgres_url(settings.database) and not Path(settings.database).exists()


def copy_database(
    settings: Settings, source: str, target: str, report_progress: Callable[[int, int], None]
) -> dict[str, int]:
    """Copy the SQLite file `source` to the PostgreSQL URL `target`. Return row counts by table.

    Stored files are copied too, unless `settings.objects_dir` is set, since they then stay there.

    Raises:
        StartupError: `source` or `target` cannot be used.
    """
    if postgres.is_postgres_url(source) or not postgres.is_postgres_url(target):
        raise StartupError("SOURCE must be a SQLite file, and TARGET a postgresql:// URL.")
    postgres.validate_setup()
    from zupflow.adapters.postgres import copying

    return copying.copy_database(
        Path(source),
        None if settings.objects_dir else Path(replace(settings, database=source).objects_path),
        target,
        report_progress,
    )


def back_up_database(settings: Settings, file: Path) -> tuple[str, int]:
    """Back up the SQLite database and its stored files to `file`.

    Returns:
        The master key's source and fingerprint, and the number of files whose content is missing.

    Raises:
        StartupError: The database is PostgreSQL.
    """
    if postgres.is_postgres_url(settings.database):
        raise StartupError("Back PostgreSQL up with pg_dump, and keep ZUPFLOW_SECRET_KEY.")
    key_description = keys.describe_master_keys(settings, keys.load_master_keys(settings))
    missing_count = files.back_up_database(
        Path(settings.database), Path(settings.objects_path), file
    )
    return key_description, missing_count


def compact_database(settings: Settings) -> None:
    """Rebuild the SQLite file. Raises `StartupError` on PostgreSQL, or while a server runs."""
    if postgres.is_postgres_url(settings.database):
        raise StartupError("ZUPFLOW_DATABASE is PostgreSQL. Run VACUUM FULL there instead.")
    files.compact_database(Path(settings.database))


async def restore_database(settings: Settings, file: Path | None) -> None:
    """Restore the SQLite backup `file`, and pause the restored system.

    If `file` is None, only pause a database that another tool has restored.
    """
    if not file:
        async with open_node(settings, role="api") as node:
            return await node.services.stores.controls.pause_after_restore()
    if postgres.is_postgres_url(settings.database):
        raise StartupError("Use pg_restore, and then `zupflow restore --in-place`.")
    parts = Parts(keys=keys.LocalKeyService(*keys.load_master_keys(settings)))
    with files.restore_database(
        file, Path(settings.database), Path(settings.objects_path)
    ) as restored_path:
        async with open_node(replace(settings, database=str(restored_path)), parts, None) as node:
            return await node.services.stores.controls.pause_after_restore()


async def rotate_master_key(settings: Settings) -> KeyRotationResult:
    """Rewrap every secret's data key under a new master key."""
    # With a role, the node locks a SQLite file exclusively, so no server can still be using only
    # the old key.
    async with open_node(settings, role="api") as node:
        stores, master_keys = node.services.stores, keys.begin_key_rotation(settings)
        rewrapped_count, unreadable_count = await Vault(
            keys.LocalKeyService(*master_keys), stores.secrets
        ).rewrap_keys()
        retired_key_location = keys.finish_key_rotation(settings, master_keys)
        await stores.maintenance.reclaim_space()
    return KeyRotationResult(
        rewrapped_count,
        unreadable_count,
        keys.describe_master_keys(settings, master_keys[:1]),
        retired_key_location,
    )
