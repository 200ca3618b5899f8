"""Forms that are posted after their resource has changed, and the wording of rejections."""

import pytest

from tests.support.flows import (
    build_linear_flow,
    build_node,
    connect_flow_chat,
)
from tests.support.runs import look_up, refund
from zupflow.testing import call


async def test_a_stale_form_keeps_a_deny_and_merges_checkboxes(zf, console):
    path = f"/apps/{(await zf.app(look_up, refund))['id']}"
    stale = await console.get(path)
    await zf.org.patch(f"{path}/tool-levels", levels={"refund": "deny"}, repeatable=["refund"])
    await console.submit(stale, "set_levels", repeatable="look_up", **{"levels.look_up": "approve"})
    policy = await zf.org.get(f"{path}/tool-levels")
    assert policy["levels"] == {"look_up": "approve", "refund": "deny"}
    assert policy["repeatable"] == ["look_up", "refund"]


async def test_a_stale_form_keeps_the_tags_that_a_flow_has_set(zf, console):
    chat, _ = await connect_flow_chat(
        zf, build_linear_flow(build_node("tag", "set_tag", add=["{{ message.text }}"]))
    )
    await chat.say("first")
    stale = await console.get(f"/conversations/{chat.conversation_id()}")
    await chat.say("second, with a comma")
    await console.submit(stale, "update_contact", language="de")
    (contact,) = (await zf.ws.get("/contacts"))["data"]
    assert (contact["tags"], contact["language"]) == (["first", "second, with a comma"], "de")


@pytest.mark.both_databases
async def test_a_write_between_the_merge_and_the_commit_is_detected(zf, console, monkeypatch):
    path, store = f"/agents/{(await zf.agent())['id']}", zf.services.stores.agents
    update = store.update_agent

    async def update_after_another_writer(*arguments):
        monkeypatch.setattr(store, "update_agent", update)
        await zf.org.patch(path, instructions="Concurrent")
        return await update(*arguments)

    monkeypatch.setattr(store, "update_agent", update_after_another_writer)
    page = await console.submit(path, "update_agent", 409, instructions="Mine")
    assert page.form("update_agent")["instructions"] == ["Mine"]
    assert (await zf.org.get(path))["instructions"] == "Concurrent"


async def test_form_of_a_deleted_row_shows_an_error(zf, console):
    workspace = await zf.workspace("Short-lived")
    stale = await console.get("/workspaces?q=short")
    await workspace.delete()
    assert "was deleted" in (await console.submit(stale, "update_workspace", 409, name="B")).text


@pytest.mark.parametrize(
    ("path", "action", "fields", "expected"),
    [
        ("/webhooks", "create_webhook", {"url": "https://a.example", "events": ""}, "at least 1."),
        ("/keys", "create_api_key", {"name": "A", "expires_at": "soon"}, "Choose a date and a"),
        ("/keys", "create_api_key", {"name": "A", "role": "boss"}, "Choose one of the options."),
        ("/models", "update_model", {"options": "[1]"}, "Write a JSON object"),
        ("/models", "update_model", {"options": "{a"}, "This is not valid JSON"),
        ("/schedules", "create_schedule", {"input": "Hi"}, "Enter a cron expression"),
    ],
)
async def test_a_rejection_has_no_validator_terms(zf, console, path, action, fields, expected):
    await zf.agent()
    page = await console.submit(path, action, 400, **fields)
    assert expected in page.text and "Expected `" not in page.text


async def test_approvals_have_no_api_identifiers(zf, console):
    app = await zf.app(refund)
    await zf.org.patch(
        f"/apps/{app['id']}/tool-levels", rules=[{"tool": "refund", "when": "order"}]
    )
    zf.model.script(call("refund", order=7), "Done.")
    run = await zf.run(await zf.agent(app))
    inbox, timeline = await console.get("/approvals"), await console.get(f"/runs/{run['id']}")
    assert "Argument rule" in inbox.text and "argument_rule" not in inbox.text + timeline.text
    await zf.decide(run)
    stale_page = await console.submit(inbox, "decide_approval", 409, decision="denied")
    assert (
        "not waiting for approval" in stale_page.text and "pending_approvals" not in stale_page.text
    )
