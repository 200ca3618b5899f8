"""Owner-only files and atomic, durable renames."""

import os
from pathlib import Path
from typing import BinaryIO


def open_private_file(path: Path) -> BinaryIO:
    """Create or truncate `path` for binary writing. A new file has mode 0600."""
    return open(os.open(path, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o600), "wb")


def rename_durably(temporary_path: Path, path: Path) -> None:
    """Rename `temporary_path` to `path`, and fsync both the file and its directory."""
    _fsync_path(temporary_path)
    temporary_path.replace(path)
    _fsync_path(path.parent)


def _fsync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
