"""The built-in key service, and the file that holds its master key."""

import base64
import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cryptography.hazmat.primitives import hashes, keywrap
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from zupflow.adapters.local.files import open_private_file, rename_durably
from zupflow.core.encrypted_secrets import EncryptionContext
from zupflow.core.errors import StartupError
from zupflow.core.settings import Settings, parse_key
from zupflow.ports.keys import Refused


class LocalKeyService:
    """AES key wrap, under a key derived from `master_key` and the context.

    During a rotation, keys that were wrapped under `previous_keys` can still be unwrapped.
    """

    def __init__(self, master_key: bytes, *previous_keys: bytes) -> None:
        self._master_keys = (master_key, *previous_keys)

    async def wrap(self, context: EncryptionContext, key: bytes) -> bytes:
        return keywrap.aes_key_wrap(_derive_wrapping_key(self._master_keys[0], context), key)

    async def unwrap(self, context: EncryptionContext, wrapped: bytes) -> bytes:
        for master_key in self._master_keys:
            with suppress(keywrap.InvalidUnwrap, ValueError):
                return keywrap.aes_key_unwrap(_derive_wrapping_key(master_key, context), wrapped)
        raise Refused


def _derive_wrapping_key(master_key: bytes, context: EncryptionContext) -> bytes:
    return HKDF(hashes.SHA256(), 32, b"zupflow wrap", context.to_bytes()).derive(master_key)


def generate_key() -> bytes:
    """Return a random 256-bit key."""
    return os.urandom(32)


def compute_fingerprint(key: bytes) -> str:
    """Return a short identifier of `key` that reveals nothing about it."""
    return hashlib.sha256(b"zupflow fingerprint" + key).hexdigest()[:12]


def get_key_file_path(settings: Settings) -> Path:
    """Return the path of the master key file, beside the SQLite database."""
    return Path(f"{settings.database}.key")


def load_master_keys(settings: Settings, *, may_create: bool = False) -> list[bytes]:
    """Return the current master key, followed by any key that it is replacing.

    The keys come from `settings`, or else from the key file, which has one per line. With
    `may_create`, a missing file is created.

    Raises:
        StartupError: The key file is unreadable.
    """
    if settings.secret_key:
        configured_keys = (settings.secret_key, settings.previous_secret_key)
        return [parse_key(key) for key in configured_keys if key]
    path = get_key_file_path(settings)
    if may_create and not path.exists():
        write_key_file(path, [generate_key()])
    try:
        return [parse_key(key) for key in path.read_text("utf-8-sig").split() or [""]]
    except OSError as error:
        raise StartupError(
            f"The database's secret key cannot be read from {path} ({error.strerror}). "
            "Put that file back, or set ZUPFLOW_SECRET_KEY to its content."
        ) from None


def describe_master_keys(settings: Settings, keys: Sequence[bytes]) -> str:
    """Return the source and fingerprints of `keys`, for display."""
    fingerprints = " and ".join(map(compute_fingerprint, keys))
    key_source = "ZUPFLOW_SECRET_KEY" if settings.secret_key else get_key_file_path(settings)
    return f"{key_source} (fingerprint {fingerprints})"


def write_key_file(path: Path, keys: Sequence[bytes]) -> None:
    """Write `keys` to `path` atomically and durably, so that a crash cannot lose a key in use."""
    temporary_path = path.with_name(f"{path.name}.new")
    with open_private_file(temporary_path) as file:
        file.writelines(base64.b64encode(key) + b"\n" for key in keys)
    rename_durably(temporary_path, path)


def begin_key_rotation(settings: Settings) -> list[bytes]:
    """Return the new and old keys. Adds a new key to the file unless an earlier attempt did."""
    keys = load_master_keys(settings)
    if len(keys) == 1 and not settings.secret_key:
        keys.insert(0, generate_key())
        write_key_file(get_key_file_path(settings), keys)
    return keys


def finish_key_rotation(settings: Settings, keys: Sequence[bytes]) -> str | None:
    """Move the old key to a separate file, for earlier backups, and return that file's path.

    Returns None if the keys come from `settings`.
    """
    if settings.secret_key:
        return None
    retired_key_path = Path(f"{get_key_file_path(settings)}.{compute_fingerprint(keys[1])}")
    write_key_file(retired_key_path, keys[1:])
    write_key_file(get_key_file_path(settings), keys[:1])
    return str(retired_key_path)
