"""Zupflow in this process, with its default settings and a real clock."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from zupflow.core.agents.turns import Turn
from zupflow.core.ids import AgentId
from zupflow.core.runs.records import NewRun, Run
from zupflow.core.scope import Scope
from zupflow.core.settings import Settings
from zupflow.core.tenancy.access import Caller
from zupflow.main import Parts
from zupflow.services.runs import watching
from zupflow.services.tenancy import access
from zupflow.testing import Harness, ScriptedModel, call
from zupflow.tuning import tune_process


def look_up(order: int) -> dict[str, Any]:
    return {"order": order, "status": "shipped"}


def build_final_response(turn: Turn) -> str:
    """Return the final answer, after checking that no call was denied or failed."""
    assert not (turn.messages[-1].is_error or turn.messages[-3].is_error)  # type: ignore[union-attr]
    return "Both have shipped."


STANDARD_SCRIPT = call("look_up", order=1), call("look_up", order=2), build_final_response
ORDER_SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}}


@asynccontextmanager
async def start_harness(**settings: Any) -> AsyncIterator[Harness]:
    model = ScriptedModel(*STANDARD_SCRIPT, remember=0)
    defaults = {"poll_seconds": Settings().poll_seconds}
    async with Harness.start(
        defaults | settings, clock=Parts().clock, inline=False, model=model
    ) as zf:
        zf.model = model
        tune_process()
        yield zf


class RunStarter:
    """Starts runs as the API does, with an API key's checks and audit row, but without HTTP."""

    def __init__(self, zf: Harness, agent_id: AgentId, caller: Caller) -> None:
        self.zf, self.agent_id, self.caller = zf, agent_id, caller

    @classmethod
    async def create(cls, zf: Harness, level: str = "allow", **fields: Any) -> "RunStarter":
        zf.tools.add("shop", look_up, schema=ORDER_SCHEMA)
        agent = await zf.agent(await zf.app(level=level), **fields)
        key = await access.authenticate_api_key(zf.services, zf.org.key)
        return cls(zf, agent["id"], Caller(zf.scope, key.id, key.role, "developer"))

    def with_scope(self, scope: Scope) -> "RunStarter":
        return RunStarter(self.zf, self.agent_id, Caller(scope, self.caller.actor))

    async def start_run(self, text: str = "Where are my orders?", **fields: Any) -> Run:
        new_run = NewRun(text, **fields)
        return await self.zf.services.stores.runs.create_run(self.caller, self.agent_id, new_run)

    async def complete_run(self, status: str = "completed", **fields: Any) -> Run:
        run = await self.start_run(**fields)
        run = await watching.wait_for_run(
            self.zf.services, self.caller.scope, run.id, 600, just_created=True
        )
        assert run.status == status, run
        self.zf.tools.calls.clear()
        return run
