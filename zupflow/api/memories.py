"""Routes for the memories of a workspace's users."""

from zupflow.api.framework.routing import WS, Routes
from zupflow.core.agents.memories import Memory, MemoryChange, MemoryId, MemoryQuery, NewMemory
from zupflow.core.records import Page
from zupflow.core.tenancy.access import Caller
from zupflow.services.context import Services

routes = Routes("memories")
MEMORY = f"{WS}/memories/{{memory_id}}"


@routes.post(f"{WS}/memories", role="developer", status=201)
async def create_memory(services: Services, caller: Caller, body: NewMemory) -> Memory:
    """Add a private memory for a user."""
    return await services.stores.memories.create_memory(caller, body)


@routes.get(f"{WS}/memories", role="viewer")
async def list_memories(services: Services, caller: Caller, query: MemoryQuery) -> Page[Memory]:
    """List the memories of `user`, or of all users."""
    return await services.stores.memories.list_memories(caller.scope, query)


@routes.get(MEMORY, role="viewer")
async def get_memory(services: Services, caller: Caller, memory_id: MemoryId) -> Memory:
    """Return a memory."""
    return await services.stores.memories.get_memory(caller.scope, memory_id)


@routes.patch(MEMORY, role="developer")
async def update_memory(
    services: Services, caller: Caller, memory_id: MemoryId, body: MemoryChange
) -> Memory:
    """Replace the text of a memory."""
    return await services.stores.memories.update_memory(caller, memory_id, body)


@routes.delete(MEMORY, role="developer")
async def delete_memory(services: Services, caller: Caller, memory_id: MemoryId) -> None:
    """Delete a memory."""
    await services.stores.memories.delete_memory(caller, memory_id)
