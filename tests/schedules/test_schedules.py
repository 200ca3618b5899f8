from datetime import datetime

import pytest

from tests.support.flows import (
    build_input_node,
    build_linear_flow,
    build_message_node,
    list_flow_sessions,
    publish_flow,
)
from tests.support.postgres import build_postgres_settings
from tests.support.rows import count_rows
from zupflow import main
from zupflow.testing import Chat, Harness, call
from zupflow.testing.harness import Api, ApiError

# The harness begins on 2030-03-17, at 17:46:40 UTC.


async def create_schedule(zf, cron="0 * * * *", agent=None, **fields):
    agent = agent or await zf.agent()
    schedule = await zf.ws.post(
        "/schedules", cron=cron, agent_id=agent["id"], input="Report", **fields
    )
    return Api(zf.http, f"{zf.ws.path}/schedules/{schedule['id']}", zf.org.key)


async def list_start_times(zf, time_format="%H:%M"):
    runs = (await zf.ws.get("/runs"))["data"]
    return [
        format(datetime.fromisoformat(run["created_at"]), time_format) for run in reversed(runs)
    ]


async def test_one_time_schedule_ticks_once_and_can_be_rescheduled(zf):
    schedule = await create_schedule(zf, None, run_at="2030-03-17T21:30:00+02:00")
    assert (await schedule.get())["next_tick_at"] == "2030-03-17T19:30:00Z"
    await zf.advance(hours=2)
    await zf.restart()
    await zf.advance(days=1)
    assert await list_start_times(zf) == ["19:30"]
    finished = await schedule.patch(name="Renamed", timezone="Europe/Berlin")
    assert (finished["next_tick_at"], finished["last_tick"]["outcome"]) == (None, "started")
    await schedule.patch(run_at="2030-03-18T21:00:00Z")
    await zf.advance(hours=2)
    assert await list_start_times(zf) == ["19:30", "21:00"]
    assert (await schedule.patch(run_at=None, cron="@daily"))[
        "next_tick_at"
    ] == "2030-03-18T23:00:00Z"


@pytest.mark.parametrize(
    ("cron", "run_at", "field"),
    [
        (None, None, "cron"),
        ("@daily", "2031-01-01T00:00:00Z", "cron"),
        (None, "2030-03-17T17:00:00Z", "run_at"),
        (None, "2031-01-01T00:00:00", "run_at"),
        (None, "9999-12-31T23:59:59-12:00", "run_at"),
    ],
)
async def test_invalid_run_at_is_rejected(zf, cron, run_at, field):
    with pytest.raises(ApiError) as raised:
        await create_schedule(zf, cron, run_at=run_at)
    assert list(raised.value.error["fields"]) == [field]


async def test_schedule_follows_local_time_across_a_dst_transition(zf):
    schedule = await create_schedule(zf, "0 9 * * sun", timezone="Europe/Berlin", user="ops")
    await zf.advance(days=14)
    assert await list_start_times(zf, "%d %H:%M") == ["24 08:00", "31 07:00"]
    now = await schedule.get()
    run = await zf.ws.get(f"/runs/{now['last_run_id']}")
    assert (run["output"], run["user"]) == ("You said: Report", "ops")
    assert now["next_tick_at"] == "2030-04-07T07:00:00Z"


@pytest.mark.parametrize(
    ("missed", "hours_down", "expected"),
    [
        ("run_once", 3, ["20:46", "21:00"]),
        ("skip", 3, ["21:00"]),
        ("skip", 2.25, ["20:01", "21:00"]),
    ],
)
async def test_missed_ticks_do_not_accumulate(zf, missed, hours_down, expected):
    await create_schedule(zf, missed=missed)
    await zf.kill()
    await zf.advance(hours=hours_down)
    await zf.boot()
    await zf.advance(hours=1)
    assert await list_start_times(zf) == expected


async def test_ticks_during_a_pause_count_as_missed(zf):
    await create_schedule(zf)
    await zf.ws.post("/pause")
    await zf.advance(hours=3)
    assert await list_start_times(zf) == []
    await zf.ws.post("/resume")
    await zf.advance(hours=1)
    assert await list_start_times(zf) == ["20:46", "21:00"]


@pytest.mark.parametrize(
    ("overlap", "runs", "outcome"), [("skip", 1, "overlapped"), ("allow", 3, "started")]
)
async def test_overlap_policy_applies_while_the_last_run_is_unfinished(zf, overlap, runs, outcome):
    def refund():
        return "done"

    zf.model.script(call("refund"), "Done.")
    agent = await zf.agent(await zf.app(refund, level="approve"))
    schedule = await create_schedule(zf, agent=agent, overlap=overlap)
    await zf.advance(hours=3)
    assert (len(await list_start_times(zf)), (await schedule.get())["last_tick"]["outcome"]) == (
        runs,
        outcome,
    )


async def test_timing_changes_apply_from_the_time_of_the_update(zf):
    schedule = await create_schedule(zf, "@yearly")
    await schedule.patch(cron="0 * * * *")
    await zf.advance(hours=1)
    await schedule.patch(cron="30 20,23 * * *")
    await zf.advance(hours=2)
    assert (await schedule.patch(enabled=False))["next_tick_at"] is None
    await zf.advance(hours=3)
    await schedule.patch(enabled=True)
    await zf.advance(hours=1)
    await schedule.delete()
    assert await list_start_times(zf) == ["18:00", "20:30"]
    assert await count_rows(zf, "jobs") == 0


async def test_schedule_of_a_deleted_agent_is_disabled(zf):
    agent = await zf.agent()
    schedule = await create_schedule(zf, agent=agent)
    await zf.org.delete(f"/agents/{agent['id']}")
    await zf.advance(hours=1)
    assert "deleted" in (await schedule.get())["disabled_reason"]
    assert await count_rows(zf, "jobs") == 0
    with pytest.raises(ApiError, match=f"Agent '{agent['id']}' was not found"):
        await schedule.patch(enabled=True)


async def test_rejected_tick_is_recorded_and_the_next_one_starts(zf):
    await zf.run(await zf.agent(), session_id="taken")
    schedule = await create_schedule(zf, session_id="taken")
    await zf.advance(hours=1)
    assert "another agent" in (await schedule.get())["last_tick"]["error"]
    await schedule.patch(session_id=None)
    await zf.advance(hours=1)
    assert await list_start_times(zf) == ["17:46", "19:00"]


async def test_invalid_schedule_error_names_the_field(zf):
    good = {"cron": "@daily", "agent_id": (await zf.agent())["id"], "input": "Hi"}
    for field, value in {
        "cron": "often",
        "timezone": "../UTC",
        "input": " ",
        "variables": {},
    }.items():
        with pytest.raises(ApiError) as raised:
            await zf.ws.post("/schedules", **good | {field: value})
        assert list(raised.value.error["fields"]) == [field]


async def test_schedule_starts_a_flow_until_its_contact_is_deleted(zf):
    chat = await Chat.connect(zf, await zf.agent())
    await chat.say("Hi")
    [contact] = (await zf.ws.get("/contacts"))["data"]
    flow = await publish_flow(
        zf.ws,
        build_linear_flow(
            build_input_node("mood", "{{ flow.topic }}?"), build_message_node("end", "Thanks")
        ),
    )
    fields = {"flow_id": flow["id"], "contact_id": contact["id"], "variables": {"topic": "Mood"}}
    path = "/schedules/" + (await zf.ws.post("/schedules", cron="*/10 * * * *", **fields))["id"]

    await zf.advance(15 * 60)
    assert (await zf.ws.get(path))["last_tick"]["outcome"] == "overlapped"
    await chat.say("Good")
    await zf.advance(10 * 60)
    assert chat.fake.texts()[1:] == [
        "Mood?",
        "Thanks",
        "Mood?",
    ]
    assert [session["trigger"] for session in await list_flow_sessions(zf)] == ["schedule"] * 2

    await zf.ws.delete(f"/contacts/{contact['id']}")
    await chat.say("I am back")
    await zf.advance(10 * 60)
    assert (await zf.ws.get("/schedules"))["data"] == await list_flow_sessions(zf) == []


async def test_two_nodes_start_each_tick_once(clock, postgres_url):
    async with (
        Harness.start(build_postgres_settings(postgres_url)) as zf,
        main.open_node(zf.settings, zf.parts),
    ):
        await create_schedule(zf, overlap="allow")
        await zf.advance(hours=5)
        assert await list_start_times(zf) == ["18:00", "19:00", "20:00", "21:00", "22:00"]
