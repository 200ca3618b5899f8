"""Loading the numbered migrations in `migrations/`. Each is applied once, in order.

A migration is one file, `NNNN_name.sql`, in the SQL that both databases share, or a pair of
variants, `NNNN_name.sqlite.sql` and `NNNN_name.postgres.sql`. Variants run untranslated. They must
create the same ordinary tables with the same stored columns, and may differ in derived data:
indexes, triggers, generated columns and SQLite virtual tables. Derived data is not in the catalog,
so it is not copied, exported or erased: the database itself must keep it current.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from importlib import resources

from zupflow.core.errors import StartupError

MIGRATIONS_DIRECTORY = resources.files("zupflow.adapters.sql").joinpath("migrations")
MIGRATIONS_TABLE = "CREATE TABLE IF NOT EXISTS migrations (number INTEGER PRIMARY KEY)"

_FILENAME = re.compile(r"(\d{4}_\w+)(?:\.(?:sqlite|postgres))?\.sql")


@dataclass(frozen=True)
class Migration:
    """One schema change.

    Attributes:
        script: The shared script, or the SQLite variant.
        postgres_script: The PostgreSQL variant, or None if PostgreSQL runs `script` translated.
    """

    number: int
    script: str
    postgres_script: str | None = None


def load_migrations() -> list[Migration]:
    """Return every migration, ordered by number.

    Raises:
        StartupError: The files of a number are neither one shared script nor a pair of variants.
    """
    scripts: dict[str, dict[str, str]] = defaultdict(dict)
    for file in MIGRATIONS_DIRECTORY.iterdir():
        if file.name[:4].isdigit() and file.name.endswith(".sql"):
            scripts[file.name[:4]][file.name] = file.read_text("utf-8")
    return [_build_migration(int(number), scripts[number]) for number in sorted(scripts)]


def list_pending_migrations(applied_numbers: Collection[int]) -> list[Migration]:
    """Return the migrations whose numbers are not in `applied_numbers`, in order.

    Raises:
        StartupError: `applied_numbers` has a number that this release does not know.
    """
    migrations = load_migrations()
    if unknown_numbers := set(applied_numbers) - {migration.number for migration in migrations}:
        raise StartupError(
            "The database is from a newer release of Zupflow (it has migration "
            f"{max(unknown_numbers)}). Upgrade Zupflow, or restore a copy from before the database "
            "was upgraded."
        )
    return [migration for migration in migrations if migration.number not in applied_numbers]


def _build_migration(number: int, scripts_by_filename: dict[str, str]) -> Migration:
    filenames = sorted(scripts_by_filename)
    if match := _FILENAME.fullmatch(filenames[0]):
        shared, postgres, sqlite = (
            f"{match[1]}{variant}.sql" for variant in ("", ".postgres", ".sqlite")
        )
        if filenames == [shared]:
            return Migration(number, scripts_by_filename[shared])
        if filenames == [postgres, sqlite]:
            return Migration(number, scripts_by_filename[sqlite], scripts_by_filename[postgres])
    raise StartupError(
        f"Migration {number} has the files {', '.join(filenames)}. Expected NNNN_name.sql, or both "
        "NNNN_name.sqlite.sql and NNNN_name.postgres.sql."
    )
