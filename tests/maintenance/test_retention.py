"""The retention sweep."""

import os
from pathlib import Path

import pytest

from tests.support.flows import build_input_node, build_linear_flow, connect_flow_chat
from tests.support.receiver import FakeWebhookReceiver
from tests.support.rows import count_rows, count_workspace_rows, export_workspace
from zupflow.core.maintenance import Retention
from zupflow.testing import Harness, call
from zupflow.testing.harness import ApiError


async def test_default_retention_deletes_only_expired_keys_and_old_deliveries(clock):
    async with Harness.start(outbound=FakeWebhookReceiver()) as zf:
        await zf.org.post("/webhooks", url="https://a.example", events=["run.completed"])
        path, headers = f"/agents/{(await zf.agent())['id']}/runs", {"Idempotency-Key": "a"}
        await zf.ws.request("POST", path, json={"input": "Hi"}, headers=headers)
        await zf.settle()
        before = await count_workspace_rows(zf, zf.scope.workspace_id)
        await zf.advance(days=30.1)
        after = await count_workspace_rows(zf, zf.scope.workspace_id)
    assert after.items() <= before.items()
    assert set(before) - set(after) == {"idempotency", "webhook_deliveries"}


async def test_empty_sweep_performs_no_write(zf, monkeypatch):
    await zf.run(await zf.agent())
    with monkeypatch.context() as patch:
        patch.setattr(zf.node.database, "write", None)
        retention = Retention(runs=1, transcripts=1, audit=1, deliveries=1)
        assert await zf.services.stores.maintenance.delete_expired_rows(retention) == 0


async def test_retention_deletes_old_runs_and_audit_entries_but_no_unfinished_run(clock):
    def refund(order):
        return "done"

    async with Harness.start({"retain_runs_days": 0.5, "retain_audit_days": 0.5}) as zf:
        agent = await zf.agent(await zf.app(refund, level="approve"))
        await zf.run(agent, session_id="s")
        zf.model.script(call("refund", order=1))
        waiting = await zf.run(agent)
        await zf.advance(hours=14)
        new = await zf.run(agent)
        await zf.advance(hours=2)

        assert [run["id"] for run in (await zf.ws.get("/runs"))["data"]] == [
            new["id"],
            waiting["id"],
        ]
        assert [entry["target"] for entry in (await zf.org.get("/audit"))["data"]] == [new["id"]]
        assert await count_rows(zf, "sessions") == 0


async def test_transcript_retention_keeps_the_run(clock):
    async with Harness.start({"retain_transcripts_days": 1}) as zf:
        agent = await zf.agent(max_turns=1)
        zf.model.script("Private answer.")
        before = await zf.run(agent, "Private question", session_id="s", context={"a": "Private"})
        zf.model.script(call("missing"))
        failed = await zf.run(agent)
        zf.model.script("Fresh.")
        await zf.advance(days=1.1)

        after = await zf.read(before)
        assert (after["status"], after["usage"]) == ("completed", before["usage"])
        assert "Private" not in str(after)
        assert await zf.events(after) == (await zf.ws.get("/runs", q="private"))["data"] == []
        with pytest.raises(ApiError, match="retention"):
            await zf.ws.post(f"/runs/{failed['id']}/retry")
        assert (await zf.run(agent, "Again", session_id="s"))["status"] == "completed"
        assert "Private" not in str(zf.model.turns[-1])


async def test_transcript_retention_deletes_old_messages_and_the_chat_continues(clock):
    async with Harness.start({"retain_transcripts_days": 1}) as zf:
        connection = await zf.ws.post(
            "/connections",
            provider="slack",
            credentials={"bot_token": "xoxb-1", "signing_secret": "signing"},
            agent_ids=[(await zf.agent())["id"]],
        )
        fake = zf.channels["slack"]
        for _ in range(2):
            assert await count_rows(zf, "messages") == 0
            await zf.http.post(
                connection["webhook_url"], **fake.request(fake.message("Hi"), "signing")
            )
            await zf.advance(hours=12)
            assert await count_rows(zf, "messages") == 2
            await zf.advance(hours=14)
        assert len(fake.posts) == 2


async def test_transcript_retention_deletes_flow_answers(clock):
    async with Harness.start({"retain_transcripts_days": 1}) as zf:
        chat, _ = await connect_flow_chat(zf, build_linear_flow(build_input_node("name")))
        await chat.say("Hi")
        await chat.say("Private")
        assert "Private" in str(await export_workspace(zf))
        await zf.advance(days=1.1)
        assert "Private" not in str(await export_workspace(zf))


async def test_flow_answers_are_retained_by_default(zf):
    chat, _ = await connect_flow_chat(zf, build_linear_flow(build_input_node("name")))
    await chat.say("Hi")
    await chat.say("Private")
    await zf.advance(days=100)
    (session,) = (await zf.ws.get("/flow-sessions"))["data"]
    assert "Private" in str(await zf.ws.get(f"/flow-sessions/{session['id']}/steps"))


@pytest.mark.sqlite
async def test_retention_reclaims_disk_space(clock):
    async with Harness.start({"retain_runs_days": 1}) as zf:
        database = Path(zf.settings.database)

        def get_used_bytes():
            return sum(path.stat().st_size for path in database.parent.glob(f"{database.name}*"))

        agent = await zf.agent()
        zf.model.script("Done.")
        for _ in range(8):
            await zf.run(agent, os.urandom(400_000).hex())
        await zf.restart()
        initial_bytes = get_used_bytes()
        await zf.advance(days=1.1)
        assert initial_bytes > 6_000_000
        assert get_used_bytes() < 1_500_000
