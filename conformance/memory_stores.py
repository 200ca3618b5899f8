"""The suite for the memory store of the `zf` fixture."""

import pytest
from msgspec.structs import replace

from zupflow.core.agents.memories import MemoryChange, MemoryQuery, NewMemory
from zupflow.core.errors import NotFound
from zupflow.core.runs.records import NewRun
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller


class MemoryStoreSuite:
    async def test_memory_is_listed_updated_and_deleted_only_in_its_scope(self, zf):
        store, scope, change = zf.services.stores.memories, zf.scope, MemoryChange(text="Coffee")
        first, second, _ = [
            await store.create_memory(Caller(scope), NewMemory(user, "Tea"))
            for user in ("ada", "ada", "bo")
        ]
        assert (await store.list_memories(scope, MemoryQuery(user="ada"))).data == [second, first]
        other = Scope(scope.organization_id, scope.environment, "ws_other")
        assert await store.count_memories(other, "ada") == 0
        with pytest.raises(NotFound):
            await store.update_memory(Caller(other), first.id, change)
        with pytest.raises(NotFound):
            await store.delete_memory(Caller(other), first.id)

        await store.update_memory(Caller(scope), first.id, change)
        await store.delete_memory(Caller(scope), second.id)
        assert (await store.get_memory(scope, first.id)).text == "Coffee"
        assert await store.count_memories(scope, "ada") == 1

    async def test_private_memory_is_visible_only_to_its_users_private_runs(self, zf):
        stores, agent = zf.services.stores, await zf.agent()
        memory = await stores.memories.create_memory(Caller(zf.scope), NewMemory("ada", "Tea"))
        run = await stores.runs.create_run(Caller(zf.scope), agent["id"], NewRun("Hi", user="ada"))
        assert await stores.memories.list_visible_memories(zf.scope, run) == [memory]
        for other in (replace(run, user="bo"), replace(run, conversation_id="conv_unknown")):
            assert await stores.memories.list_visible_memories(zf.scope, other) == []
