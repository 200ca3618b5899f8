"""Temporary copies of a SQLite database, which must not outlive rows erased from it."""

import fcntl
import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_RANDOM_SUFFIX_GLOB = "?" * 8  # of `tempfile.mkdtemp`


def get_snapshot_path(database: Path, migration_number: int) -> Path:
    """Return the path of the copy that is taken before `migration_number` is applied."""
    return Path(f"{database}.before-{migration_number:04}")


def remove_snapshots(database: Path) -> None:
    """Delete the copies that migrations took of `database`. Raises `OSError`."""
    for path in _find_siblings(database, "{}.before-[0-9][0-9][0-9][0-9]"):
        for suffix in ("-wal", "-shm", "-journal", ""):
            Path(f"{path}{suffix}").unlink(missing_ok=True)


@contextmanager
def create_temporary_copy_path(database: Path, destination: Path) -> Iterator[Path]:
    """Yield a path in a temporary directory beside `destination`, for a copy of `database`.

    The directory is locked while it is in use, and a symbolic link beside `database` points to it,
    so that `remove_abandoned_copies` finds it if this process is killed.
    """
    remove_abandoned_copies(database, destination)
    prefix, parent = f".{destination.name}.", destination.absolute().parent
    with tempfile.TemporaryDirectory(prefix=prefix, dir=parent) as name, _lock_directory(name):
        link = Path(f"{database}.draft-{name[-len(_RANDOM_SUFFIX_GLOB) :]}")
        with suppress(OSError):  # A backup must work even when the database's disk is full.
            link.symlink_to(name)
        try:
            yield Path(name, destination.name)
        finally:
            shutil.rmtree(name)
            link.unlink(missing_ok=True)


def remove_abandoned_copies(database: Path, destination: Path | None = None) -> None:
    """Delete the temporary copies of `database` and `destination` that no process has locked."""
    for link in _find_siblings(database, f"{{}}.draft-{_RANDOM_SUFFIX_GLOB}"):
        with suppress(OSError):
            with suppress(FileNotFoundError):
                _remove_unlocked_copy(link.readlink())
            link.unlink()
    for directory in _find_siblings(destination or database, f".{{}}.{_RANDOM_SUFFIX_GLOB}"):
        with suppress(OSError):
            _remove_unlocked_copy(directory)


def _remove_unlocked_copy(directory: Path) -> None:
    """Raises `OSError` unless `directory` is unlocked and holds only a temporary copy."""
    copy_name = directory.name[1 : -len(_RANDOM_SUFFIX_GLOB) - 1]
    # An empty directory may be one whose creator is about to lock it.
    files = list(directory.iterdir())
    if not copy_name or not files or not all(file.name.startswith(copy_name) for file in files):
        raise OSError(f"{directory} does not hold a temporary copy.")
    with _lock_directory(directory):
        shutil.rmtree(directory)


def _find_siblings(path: Path, pattern: str) -> list[Path]:
    """Return the siblings of `path` that match the glob `pattern`, where `{}` is its name."""
    names = glob.glob(pattern.format(glob.escape(path.name)), root_dir=path.parent)
    return [path.parent / name for name in names]


@contextmanager
def _lock_directory(directory: str | Path) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
