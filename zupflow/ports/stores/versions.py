"""The port through which one poll checks all records that a node's streams follow."""

from collections.abc import Collection, Hashable, Mapping
from typing import Protocol

UNSETTLED_VERSION = -1


class VersionStore(Protocol):
    """Opaque versions of any tenant's records. A record that does not exist has no entry."""

    async def get_run_versions(self, run_ids: Collection[str]) -> Mapping[str, Hashable]:
        """Return a value for each of `run_ids` that changes with every step of the run."""

    async def get_settled_run_versions(self, run_ids: Collection[str]) -> Mapping[str, Hashable]:
        """Like `get_run_versions`, but `UNSETTLED_VERSION` for a run that is not settled."""

    async def get_conversation_versions(
        self, conversation_ids: Collection[str]
    ) -> Mapping[str, Hashable]:
        """Return a value for each conversation that changes with its last message or state."""

    async def get_active_key_versions(self, key_ids: Collection[str]) -> Mapping[str, Hashable]:
        """Return a constant for each of `key_ids` that is neither revoked nor expired."""
