"""Actors tolerate lost hints, lost leases and outages, and run tools through any executor."""

import pytest
import trio

from tests.support.runs import Gate, list_event_data, refund
from zupflow.core.errors import Conflict, LeaseLostError, UnavailableError
from zupflow.core.tools.outcomes import NotExecuted, ToolResult
from zupflow.services.outages import retry_during_outage
from zupflow.testing import Chat, call
from zupflow_actors.chat.connection import ConnectionActors
from zupflow_actors.runtime.job_context import WAKE
from zupflow_actors.runtime.mailbox import Mailbox
from zupflow_actors.tools.app_executor import AppToolExecutor


def drop_wake_messages(patch):
    post_hint = Mailbox.post_hint
    patch.setattr(Mailbox, "post_hint", lambda self, hint: hint == WAKE or post_hint(self, hint))


async def test_lost_wake_delays_a_cancellation_until_the_next_heartbeat(zf, monkeypatch):
    zf.model.script(call("slow"), "Done.")
    run = await zf.run(await zf.agent(await zf.app(Gate().slow)))
    with monkeypatch.context() as patch:
        drop_wake_messages(patch)
        await zf.ws.post(f"/runs/{run['id']}/cancel")
        assert (await zf.read(run))["status"] == "running"
    await zf.advance(20)
    assert (await zf.read(run))["status"] == "cancelled"


@pytest.mark.parametrize("lost_message", ["Wake", "RepliesCommitted"])
async def test_either_hint_makes_a_running_connection_actor_send(zf, monkeypatch, lost_message):
    zf.model.script("Hello.")
    chat = await Chat.connect(zf, await zf.agent())
    await chat.say("Hi", "U1")
    if lost_message == "Wake":
        drop_wake_messages(monkeypatch)
    else:
        monkeypatch.setattr(ConnectionActors, "notify_replies", lambda *_: None)
    await chat.say("Hi", "U2")
    await zf.settle()
    assert chat.fake.texts() == ["Hello.", "Hello."]


class InProcessSlot:
    """A `CallSlot` that needs no server. `failure` is the result of preparing it."""

    is_prepared = False

    def __init__(self, failure):
        self.failure, self.is_released = failure, False

    async def prepare(self):
        return self.failure

    async def execute(self, run, call, setup):
        return ToolResult(f"Refunded order {call.arguments['order']}.")

    def release(self):
        self.is_released = True


async def test_another_executor_gets_approvals_retries_and_events(zf, monkeypatch):
    slots = [InProcessSlot(NotExecuted("Starting.")), InProcessSlot(None)]
    unused_slots = iter(slots)

    async def request_slot(*_):
        return next(unused_slots)

    monkeypatch.setattr(AppToolExecutor, "request_slot", request_slot)
    zf.model.script(call("refund", order=7), "Done.")
    run = await zf.run(await zf.agent(await zf.app(refund, level="approve")))
    assert not any(slot.is_released for slot in slots)
    assert (await zf.decide(run))["status"] == "completed"
    assert len(await list_event_data(zf, run, "tool_call.started")) == 1
    [completed] = await list_event_data(zf, run, "tool_call.completed")
    assert (completed["result"], zf.tools.calls) == ("Refunded order 7.", [])
    assert all(slot.is_released for slot in slots)


async def test_outage_is_retried_until_it_ends_or_times_out(autojump_clock):
    async def write_row():
        if trio.current_time() < 60:
            raise UnavailableError("The database is unreachable.")
        return "written"

    with pytest.raises(UnavailableError):
        await retry_during_outage(write_row, timeout_seconds=10)
    assert trio.current_time() == 10
    assert await retry_during_outage(write_row) == "written"


def test_conflict_handlers_do_not_catch_a_lost_lease():
    assert not issubclass(LeaseLostError, Conflict)
