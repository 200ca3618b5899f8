"""Runs wait for a rate-limited or unavailable dependency, and delay no other run meanwhile."""

from collections import Counter

import pytest
import trio

from tests.support.runs import (
    Gate,
    create_agent_on_new_connection,
    list_event_data,
    look_up,
    refund,
)
from zupflow.core.chat.connections import DEFAULT_NOTICES
from zupflow.ports.models import ProviderError
from zupflow.ports.tools import ToolServerError
from zupflow.testing import Chat, Harness, call


def create_rate_limit_error(retry_after=None):
    return ProviderError("rate_limited", "Slow down.", transient=True, retry_after=retry_after)


def create_outage_error():
    return ProviderError("provider_error", "Status 503.", transient=True)


def get_input(turn):
    return turn.messages[0].text


async def start_runs(workspace, agent, count, text="Hello"):
    return [await workspace.post(f"/agents/{agent['id']}/runs", input=text) for _ in range(count)]


async def count_statuses(zf):
    await zf.settle()
    page = await zf.org.get("/runs", limit=200)
    assert page["next_cursor"] is None
    return Counter(run["status"] for run in page["data"])


def count_active_runs(zf):
    return zf.node.actors.count_live_actors()["run"]


class RateLimitedProvider:
    """Answers `limit` requests in each 60 s window, and rejects the others with 429."""

    def __init__(self, limit, send_retry_after):
        self.limit, self.send_retry_after = limit, send_retry_after
        self.accepted_by_window, self.rejected_count = Counter(), 0

    async def __call__(self, turn):
        window, elapsed = divmod(trio.current_time(), 60)
        if self.accepted_by_window[window] >= self.limit:
            self.rejected_count += 1
            return create_rate_limit_error(60 - elapsed if self.send_retry_after else None)
        self.accepted_by_window[window] += 1
        await trio.sleep(0.5)
        return "Done."


@pytest.mark.parametrize("send_retry_after", [True, False])
async def test_runs_over_the_rate_limit_all_complete_with_few_429s(zf, send_retry_after):
    zf.model.script(provider := RateLimitedProvider(10, send_retry_after))
    await start_runs(zf.ws, await zf.agent(), 100)
    await zf.advance(660)
    assert await count_statuses(zf) == {"completed": 100}
    assert provider.rejected_count < 200


async def test_retry_after_pauses_every_run_of_the_connection(zf):
    errors = [create_rate_limit_error(40)]
    zf.model.script(lambda turn: errors.pop() if errors else "Done.")
    agent = await zf.agent()
    await zf.run(agent)
    await start_runs(await zf.workspace(), agent, 5)
    await zf.advance(39)
    assert (len(zf.model.turns), count_active_runs(zf)) == (1, 0)
    await zf.advance(2)
    assert await count_statuses(zf) == {"completed": 6}


async def test_concurrency_adapts_to_the_providers_limit(zf):
    counts = Counter()

    async def answer_at_most_eight(turn):
        if counts["in_flight"] >= 8:
            counts["rejected"] += 1
            return create_rate_limit_error()
        counts["in_flight"] += 1
        await trio.sleep(5)
        counts["in_flight"] -= 1
        return "Done."

    zf.model.script(answer_at_most_eight)
    await start_runs(zf.ws, await zf.agent(), 120)
    await zf.advance(150)  # twice the time that eight concurrent requests need
    assert await count_statuses(zf) == {"completed": 120}
    assert counts["rejected"] < 120


@pytest.mark.parametrize("run_count", [1, 40])
async def test_runs_survive_a_provider_outage_and_a_restart(zf, run_count):
    zf.model.script(create_outage_error())
    await start_runs(zf.ws, await zf.agent(), run_count)
    await zf.advance(300)
    assert len(zf.model.turns) < 50  # After the first failures only probes are sent.
    await zf.restart()
    zf.model.script("Done.")
    await zf.advance(125)
    assert await count_statuses(zf) == {"completed": run_count}


async def test_suspended_runs_resume_as_soon_as_a_probe_succeeds(zf):
    zf.model.script(create_outage_error())
    await start_runs(zf.ws, await zf.agent(), 40)
    await zf.advance(130)
    zf.model.script("Done.")
    await zf.advance(31)
    assert await count_statuses(zf) == {"completed": 40}


@pytest.mark.parametrize("error", [create_rate_limit_error(), create_outage_error()])
async def test_waiting_runs_state_their_deadline_and_fail_at_it(zf, error):
    zf.model.script(error)
    runs = await start_runs(zf.ws, await zf.agent(), 8)
    await zf.advance(890)
    for run in runs:
        delay = (await zf.read(run))["delay"]
        assert (delay["cause"], delay["deadline"][11:16]) == (error.code, "18:01")
    await zf.advance(20)
    for run in runs:
        run = await zf.read(run)
        assert (run["status"], run["error"]["code"], run["delay"]) == ("failed", error.code, None)


@pytest.mark.parametrize(("retry_after", "notices"), [(3, []), (40, [DEFAULT_NOTICES["delayed"]])])
async def test_chat_contact_is_notified_once_of_a_long_delay(zf, retry_after, notices):
    errors = [create_rate_limit_error(retry_after)] * 2
    zf.model.script(lambda turn: errors.pop() if errors else "Done.")
    chat = await Chat.connect(zf, await zf.agent())
    assert await chat.say("Hello") == []
    await zf.advance(12)
    assert chat.fake.texts()[:1] == [*notices, "Done."][:1]
    await zf.advance(80)
    assert chat.fake.texts() == [*notices, "Done."]


async def test_request_that_always_fails_spends_attempts_and_pauses_no_other_run(zf):
    zf.model.script(lambda turn: create_outage_error() if get_input(turn) == "Bad" else "Done.")
    agent = await zf.agent()
    bad_run = await zf.run(agent, "Bad")
    for _ in range(40):
        assert (await zf.run(agent))["status"] == "completed"
        await zf.advance(6)
    assert (await zf.read(bad_run))["error"]["code"] == "provider_error"


async def test_workspaces_are_served_round_robin_at_a_rate_limited_connection(zf):
    zf.model.script(RateLimitedProvider(10, send_retry_after=True))
    agent, other = await zf.agent(), await zf.workspace()
    await start_runs(zf.ws, agent, 60)
    await zf.settle()
    (run,) = await start_runs(other, agent, 1)
    await zf.advance(65)
    assert (await other.get(f"/runs/{run['id']}"))["status"] == "completed"


async def test_cancelled_waiting_runs_release_their_permits(zf):
    errors = [create_rate_limit_error(40)]
    zf.model.script(lambda turn: errors.pop() if errors else "Done.")
    agent = await zf.agent()
    for run in [await zf.run(agent) for _ in range(5)][:-1]:
        await zf.ws.post(f"/runs/{run['id']}/cancel")
    await zf.advance(40.5)
    assert await count_statuses(zf) == {"cancelled": 4, "completed": 1}
    await zf.advance(250)
    assert zf.node.actors.count_live_actors()["model_connection"] == 0


async def test_hung_provider_leaves_run_slots_for_other_connections(clock):
    async with Harness.start({"run_capacity": 10}) as zf:
        gate = Gate()
        zf.model.script(lambda turn: gate.slow() if turn.model == "scripted" else "Done.")
        agent = await zf.agent()
        for _ in range(12):
            await start_runs(await zf.workspace(), agent, 1)
            await zf.advance(10)
        assert gate.inside == 8
        assert (await zf.run(await create_agent_on_new_connection(zf)))["status"] == "completed"


@pytest.mark.parametrize("max_concurrency", [1, 128])
async def test_hung_app_leaves_run_slots_for_other_runs(clock, max_concurrency):
    async with Harness.start({"run_capacity": 20}) as zf:
        gate = Gate()
        hung_app = await zf.app(gate.slow, key="hung", max_concurrency=max_concurrency)
        agent = await zf.agent(hung_app, await zf.app(look_up))
        replies = {"Hello": call("slow"), "Other": call("look_up", order=7)}
        zf.model.script(lambda turn: replies[get_input(turn)], "Done.")
        for _ in range(6):
            workspace = await zf.workspace()
            await workspace.post("/installations", app_id=hung_app["id"])
            await zf.settle()
            await start_runs(workspace, agent, 10)
        await zf.advance(20)
        assert count_active_runs(zf) == gate.inside == min(16, 6 * max_concurrency)
        assert (await zf.run(agent, "Other"))["status"] == "completed"
        gate.opened.set()
        assert await count_statuses(zf) == {"completed": 61}
        assert len(zf.tools.calls) == 61


async def test_suspended_calls_keep_their_order(zf):
    async def sleep(number):
        await trio.sleep(25)
        return "Slept."

    zf.model.script(lambda turn: call("sleep", number=int(get_input(turn))), "Done.")
    agent = await zf.agent(await zf.app(sleep, max_concurrency=1))
    for number in range(6):
        await zf.run(agent, str(number))
    await zf.advance(151)
    assert [tool_call.arguments["number"] for tool_call in zf.tools.calls] == list(range(6))
    assert await count_statuses(zf) == {"completed": 6}


async def test_call_without_a_slot_fails_at_the_deadline(clock):
    async with Harness.start({"max_wait_seconds": 60}) as zf:
        zf.model.script(call("slow"), "Done.")
        agent = await zf.agent(await zf.app(Gate().slow, max_concurrency=1))
        _, waiting_run = await zf.run(agent), await zf.run(agent)
        await zf.advance(59)
        assert (await zf.read(waiting_run))["delay"]["cause"] == "app"
        await zf.advance(4)
        (failure,) = await list_event_data(zf, waiting_run, "tool_call.failed")
        assert failure["result"] == "Not executed. The app had no free slot for 60 s."


@pytest.mark.parametrize("has_session", [True, False])
@pytest.mark.parametrize("outage_seconds", [4, 20])
async def test_server_restart_fails_no_unsent_call(zf, has_session, outage_seconds):
    zf.model.script(call("refund", order=7), "Done.")
    agent = await zf.agent(await zf.app(refund))
    if not has_session:
        await zf.restart()
    zf.tools.failure = ToolServerError("The connection was refused.")
    runs = await start_runs(zf.ws, agent, 3)
    await zf.advance(outage_seconds)
    zf.tools.failure = None
    await zf.advance(10)
    for run in runs:
        assert [
            tool_call["result"]
            for tool_call in await list_event_data(zf, run, "tool_call.completed")
        ] == ["refunded"]
    assert len(zf.tools.calls) == 3


async def test_calls_fail_immediately_once_the_outage_has_timed_out(zf):
    zf.model.script(call("refund", order=7), "It is down.")
    agent = await zf.agent(await zf.app(refund))
    zf.tools.failure = ToolServerError("The connection was refused.")
    first_run = await zf.run(agent)
    await zf.advance(40)
    for run in (first_run, await zf.run(agent)):
        assert "was refused" in (await list_event_data(zf, run, "tool_call.failed"))[0]["result"]


async def test_hung_listings_do_not_delay_another_apps_discovery(zf, monkeypatch):
    monkeypatch.setattr(zf.node.actors.installations.listing_slots, "capacity", 40)
    hung_app, create_session, gate = await zf.app(refund, key="hung"), zf.tools.session, Gate([])

    def create_hung_session(target):
        session = create_session(target)
        if target.app.key == "hung":
            session.list_tools = gate.slow
        return session

    zf.tools.session = create_hung_session
    workspaces = [await zf.workspace() for _ in range(50)]
    for workspace in workspaces:
        await workspace.post("/installations", app_id=hung_app["id"])
    await zf.settle()
    healthy_app = await zf.app(look_up)
    assert (await zf.ws.get(f"/installations/{healthy_app['installation_id']}"))["discovered_at"]
    assert gate.inside == 32
    gate.opened.set()
    await zf.settle()
    for workspace in workspaces:
        assert (await workspace.get("/installations"))["data"][0]["discovered_at"]


async def test_large_runs_share_the_memory_limit_and_delay_no_small_run(clock):
    async with Harness.start({"run_memory_mib": 20}) as zf:
        gate = Gate()
        zf.model.script(lambda turn: gate.slow() if len(get_input(turn)) > 5 else "Done.")
        agent = await zf.agent()
        runs = await start_runs(zf.ws, agent, 8, "x" * 1_000_000)
        await zf.advance(30)
        assert count_active_runs(zf) == gate.inside == 3  # 5 MiB each, within 4/5 of 20 MiB
        (wait_reason,) = (await zf.ws.get(f"/runs/{runs[-1]['id']}/holdups"))["data"]
        assert "memory" in wait_reason["message"]
        assert (await zf.run(agent))["status"] == "completed"
        gate.opened.set()
        assert await count_statuses(zf) == {"completed": 9}


async def test_runs_that_outgrow_the_memory_limit_run_one_at_a_time(clock):
    async with Harness.start({"run_memory_mib": 1}) as zf:
        gate = Gate()
        zf.tools.add("shop", lambda: "x" * 400_000, name="dump")
        zf.model.script(call("dump"), gate.slow)
        await start_runs(zf.ws, await zf.agent(await zf.app(), result_characters=400_000), 3)
        await zf.settle()
        assert count_active_runs(zf) == gate.inside == 1
        gate.opened.set()
        assert await count_statuses(zf) == {"completed": 3}
