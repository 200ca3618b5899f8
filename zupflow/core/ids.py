"""Typed ids: a prefix and 26 hex digits. Ids of one type sort by creation time."""

import re
from collections.abc import Callable
from typing import NewType, TypeVar

Id = TypeVar("Id", bound=str)

_PREFIXES: dict[Callable[[str], str], str] = {}
_ID = re.compile(r"(\w+)_[0-9a-f]{26}")


def register_prefix(id_type: Callable[[str], str], prefix: str) -> None:
    """Register `prefix` for `id_type`. Call it next to the `NewType` definition."""
    _PREFIXES[id_type] = prefix


OrganizationId = NewType("OrganizationId", str)
WorkspaceId = NewType("WorkspaceId", str)
ApiKeyId = NewType("ApiKeyId", str)
AppId = NewType("AppId", str)
InstallationId = NewType("InstallationId", str)
AgentId = NewType("AgentId", str)
GrantId = NewType("GrantId", str)
ModelConnectionId = NewType("ModelConnectionId", str)
ModelId = NewType("ModelId", str)
RunId = NewType("RunId", str)
JobId = NewType("JobId", str)
LeaseToken = NewType("LeaseToken", str)
AuditId = NewType("AuditId", str)

register_prefix(OrganizationId, "org")
register_prefix(WorkspaceId, "ws")
register_prefix(ApiKeyId, "key")
register_prefix(AppId, "app")
register_prefix(InstallationId, "ins")
register_prefix(AgentId, "agent")
register_prefix(GrantId, "grant")
register_prefix(ModelConnectionId, "mc")
register_prefix(ModelId, "model")
register_prefix(RunId, "run")
register_prefix(JobId, "job")
register_prefix(LeaseToken, "lease")
register_prefix(AuditId, "audit")


def is_id(id_type: Callable[[str], str], text: str) -> bool:
    """Return whether `text` has the form of an id of `id_type`."""
    match = _ID.fullmatch(text)
    return match is not None and match[1] == _PREFIXES[id_type]


def get_id_lower_bound(id_type: Callable[[str], str], timestamp: float) -> str:
    """Return a string that sorts after exactly the ids of `id_type` created before `timestamp`."""
    return f"{_PREFIXES[id_type]}_{max(0, int(timestamp * 1000)) << 12:014x}"


def get_id_milliseconds(record_id: str) -> int:
    """Return the creation time in `record_id`, in milliseconds since the Unix epoch."""
    return int(record_id.rpartition("_")[2][:11], 16)


class IdGenerator:
    """Generates ids from the clock `now` and the source `random_bits`. Ids are not secrets."""

    def __init__(self, now: Callable[[], float], random_bits: Callable[[int], int]) -> None:
        self._now = now
        self._random_bits = random_bits
        self._last_sequence = 0

    def generate_id(self, id_type: Callable[[str], Id]) -> Id:
        """Return a new id of `id_type`, greater than this generator's earlier ones."""
        # The low 12 bits are a counter: ids increase within a millisecond or a clock rollback.
        self._last_sequence = max(int(self._now() * 1000) << 12, self._last_sequence + 1)
        return id_type(
            f"{_PREFIXES[id_type]}_{self._last_sequence:014x}{self._random_bits(48):012x}"
        )
