"""The port for memories."""

from typing import Protocol

from zupflow.core.agents.memories import Memory, MemoryChange, MemoryId, MemoryQuery, NewMemory
from zupflow.core.records import Page
from zupflow.core.runs.records import Run
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller


class MemoryStore(Protocol):
    """The memories of a workspace's users. An agent writes them through the effects of its run."""

    async def create_memory(self, caller: Caller, new: NewMemory) -> Memory:
        """Store and return the private memory `new`. Raises `Conflict` at the user's limit."""

    async def get_memory(self, scope: Scope, memory_id: MemoryId) -> Memory:
        """Return the memory `memory_id`."""

    async def list_memories(self, scope: Scope, query: MemoryQuery) -> Page[Memory]:
        """Return a page of the memories that match `query`, newest first."""

    async def update_memory(
        self, caller: Caller, memory_id: MemoryId, edit: MemoryChange
    ) -> Memory:
        """Apply `edit` to `memory_id`, and return it."""

    async def delete_memory(self, caller: Caller, memory_id: MemoryId) -> None:
        """Erase `memory_id`."""

    async def list_visible_memories(self, scope: Scope, run: Run) -> list[Memory]:
        """Return the memories of the user of `run`. In a group chat, only those saved there."""

    async def count_memories(self, scope: Scope, user: str) -> int:
        """Return the number of memories of `user`."""
