"""New SQLite databases for the test harness, which runs the migrations once per process."""

import tempfile
from functools import cache
from pathlib import Path

from zupflow.adapters.sqlite.connection import create_private_file
from zupflow.adapters.sqlite.database import apply_migrations


def create_empty_database(path: Path) -> None:
    """Write a database with the current schema and no records to `path`."""
    create_private_file(path)
    path.write_bytes(_build_template())


@cache
def _build_template() -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        apply_migrations(path := Path(directory, "template.db"), is_locked=True)
        return path.read_bytes()
