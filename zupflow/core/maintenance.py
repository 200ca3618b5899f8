"""Records for exports, erasure, retention, key rotation and queue statistics."""

from datetime import datetime
from typing import Literal, NewType

from msgspec import Struct

from zupflow.core import ids

ExportId = NewType("ExportId", str)
ids.register_prefix(ExportId, "export")

EXPORT_JOB = "export"
ERASURE_JOB = "erasure"

DAY_SECONDS = 24 * 3600
EXPORT_RETENTION_DAYS = 7
MAX_EXPORTS_PER_WORKSPACE = 5


class Export(Struct, kw_only=True):
    id: ExportId
    workspace_id: str
    status: Literal["pending", "completed", "failed"] = "pending"
    size: int | None = None  # in bytes
    error: str | None = None
    created_at: datetime
    expires_at: datetime


def build_export_filename(export_id: str) -> str:
    """Return the name of the archive of `export_id`."""
    return f"{export_id}.zip"


class UserErasure(Struct, frozen=True):
    """Wraps `user`, because a store records a plain string argument as the audit target."""

    user: str


class Retention(Struct, frozen=True, kw_only=True):
    """Retention periods in days. None means no expiry."""

    runs: float | None = None
    transcripts: float | None = None
    audit: float | None = None
    deliveries: float | None = None


class KeyRotationResult(Struct, frozen=True):
    """The counts of re-encrypted and undecryptable secrets, and the locations of the keys."""

    moved: int
    unreadable: int
    new_key: str  # its location and fingerprint
    retired_to: str | None  # the file that now holds the old key


class QueueDepth(Struct, frozen=True):
    """The number of jobs of one `kind` in one `state`."""

    kind: str
    state: str
    jobs: int
    overdue_seconds: float  # how long the oldest has been due without being claimed
