"""Submits each page's forms with the fields that the page renders."""

import random

import pytest

from conformance.jobs import claim_job
from tests.support.flows import (
    build_edge,
    build_linear_flow,
    build_message_node,
    build_node,
    connect_flow_chat,
    publish_flow,
)
from tests.support.rows import read_export_archive
from tests.support.runs import Gate, look_up, refund
from zupflow.core.formats.documents import read_document
from zupflow.core.formats.yaml_text import to_yaml
from zupflow.core.jobs import NewJob
from zupflow.ports.models import ProviderError
from zupflow.testing import Api, Chat, call


async def get_first_record(api, path):
    return (await api.get(path))["data"][0]


async def test_rejected_form_keeps_its_input_except_secrets(console):
    entered_input = {
        "name": "Läden <1>",
        "key": "1 shop",
        "mcp_url": "https://a.example",
        "auth": "token",
    }
    page = await console.submit("/apps", "create_app", 400, token="s3cret-token", **entered_input)
    assert page.marked == ["key"] and "beginning with a letter" in page.text
    assert {name: page.form("create_app")[name][0] for name in entered_input} == entered_input
    assert "s3cret-token" not in page.response.text
    page = await console.submit(page, "create_app", key=" shop ", token="s3cret-token")
    assert "The app is added." in page.text
    assert "The app is added." not in (await console.get(page.path)).text


async def test_an_agent_is_saved_restored_granted_and_deleted(zf, console):
    app, agent = await zf.app(look_up, refund), await zf.agent(instructions="\nOne\n  two\n")
    path = f"/agents/{agent['id']}"
    await console.submit(path, "update_agent")
    assert await zf.org.get(path) == agent
    assert (await console.submit(path, "update_agent", 400, max_turns="0")).marked == ["max_turns"]
    await console.submit(path, "update_agent", instructions="Три\r\nfour")
    assert (await zf.org.get(path))["instructions"] == "Три\nfour"
    await console.submit(path, "roll_back_agent")
    assert (await zf.org.get(path))["instructions"] == agent["instructions"]

    grant_page = f"{path}?app={app['id']}"
    await console.submit(grant_page, "create_grant", tools=["", "look_up", "refund"])
    await console.submit(grant_page, "update_grant", approval_required=["", "refund"])
    grant = await get_first_record(zf.org, f"{path}/grants")
    assert (grant["tools"], grant["approval_required"]) == (["look_up", "refund"], ["refund"])
    await console.submit(path, "delete_grant")
    assert (await zf.org.get(f"{path}/grants"))["data"] == []
    assert "No agents yet" in (await console.submit(path, "delete_agent")).text


async def test_agent_can_be_created_for_one_workspace(zf, console):
    await zf.agent()
    await console.submit("/agents", "create_agent", name="Own", _shared="")
    assert (await get_first_record(zf.ws, "/agents"))["workspace_id"] == zf.scope.workspace_id


async def test_tool_levels_and_rules_are_saved_and_a_changed_definition_is_reviewed(zf, console):
    app = await zf.app(look_up, refund)
    path = f"/apps/{app['id']}"
    await console.submit(path, "set_levels", repeatable="look_up", **{"levels.refund": "deny"})
    assert (await console.submit(path, "add_rule", 400, when="amount >")).marked == ["when"]
    await console.submit(path, "add_rule", tool="look_up", when="order > 50")
    policy = await zf.org.get(f"{path}/tool-levels")
    assert policy["levels"] == {"look_up": "allow", "refund": "deny"}
    assert (policy["repeatable"], policy["rules"][0]["when"]) == (["look_up"], "order > 50")
    assert not (await console.submit(path, "remove_rule")).form("remove_rule")

    zf.tools.add("shop", refund, schema={"type": "object", "title": "Send\u202e all"})
    await console.submit(path, "discover_tools")
    await zf.settle()
    page = await console.get(path)
    assert r"<ins>input_schema.title: &#34;Send\u202e all&#34;</ins>" in page.response.text
    assert "has changed" not in (await console.submit(page, "review_tool")).text


async def test_an_oauth_app_gets_a_client_and_a_link(zf, console):
    new = {"key": "crm", "name": "CRM", "mcp_url": "https://crm.example/mcp", "auth": "oauth2"}
    page = await console.submit("/apps", "create_app", shared="false", **new)
    urls = {"authorization_url": "https://crm.example/a", "token_url": "https://crm.example/t"}
    page = await console.submit(page, "set_oauth_client", client_id="id", scopes="a, b", **urls)
    assert page.form("set_oauth_client")["scopes"] == ["a, b"]
    assert "/connect/" in (await console.submit(page, "create_link")).text


async def test_deciding_an_already_decided_approval_shows_a_conflict(zf, console):
    zf.model.script(call("refund", order=7), "Done.")
    run = await zf.run(await zf.agent(await zf.app(refund, level="approve")))
    inbox = await console.get(f"{console.environment}/approvals")
    await console.submit(inbox, "decide_approval", decision="denied", reason="Too much")
    await zf.settle()
    stale_page = await console.submit(inbox, "decide_approval", 409, decision="approved")
    assert ("p", {"class": "notice bad", "role": "alert"}) in stale_page.elements
    timeline = " ".join((await console.get(f"/runs/{run['id']}")).text.split())
    assert "Denied by Owner after 0 ms. “Too much”" in timeline and zf.tools.calls == []


async def test_runs_are_found_explained_cancelled_and_retried(zf, console):
    zf.model.script(ProviderError("invalid_request", "The prompt is too long."))
    failed = await zf.run(agent := await zf.agent(), "Größe 100%")
    assert "The prompt is too long." in (await console.get("/overview")).text
    zf.model.script("Fine.")
    retried = await console.submit(f"/runs/{failed['id']}", "retry_run")
    assert (await zf.read(failed))["retried_as"] in retried.path

    await console.submit("/controls", "pause")
    stuck = await zf.run(agent, "Another")
    page = await console.get(f"/runs/{stuck['id']}")
    assert "It goes on when an admin resumes it." in page.text
    await console.submit(page, "cancel_run")
    assert (await zf.read(stuck))["status"] == "cancelled"
    assert "Nothing is paused" in (await console.submit("/controls", "resume")).text

    search_page = await console.get("/runs?q=GRÖSSE&status=failed")
    assert [link[-30:] for link in search_page.links if "/runs/" in link] == [failed["id"]]
    assert "Nothing matches" in (await console.get("/runs?q=absent")).text


async def test_long_list_is_paginated_and_the_switcher_searches(zf, console):
    for number in range(60):
        await zf.workspace(f"Customer {number:02}")
    page = await console.get("/workspaces?q=customer")
    next_page = await console.get(next(link for link in page.links if "cursor=" in link))
    assert (page.text.count("Customer "), next_page.text.count("Customer ")) == (50, 10)
    assert len((await console.get("/switch")).links) == 8
    assert (await console.get("/switch?q=07&section=runs")).links[0].endswith("/runs")
    assert (await console.get("/console")).path == f"{console.environment}/overview"


async def test_secrets_are_shown_once(zf, console):
    page = await console.submit("/keys", "create_api_key", name="Backend")
    secret = next(word for word in page.text.split() if "zf_sandbox_" in word).partition("zf_")
    api = Api(zf.http, zf.ws.path, f"zf_{secret[2]}")
    assert await api.get() and api.key not in (await console.get("/keys")).text
    await console.submit("/keys", "revoke_api_key")
    assert (await api.request("GET")).status_code == 401

    page = await console.submit("/webhooks", "create_webhook", url="https://hooks.example/z")
    path = f"/webhooks/{(await get_first_record(zf.org, '/webhooks'))['id']}"
    assert "whsec_" in page.text and "whsec_" not in (await console.get(path)).text
    assert "whsec_" in (await console.submit(path, "rotate_webhook_secret")).text


async def test_budget_model_connection_and_schedule_forms_save(zf, console):
    agent = await zf.agent()
    await console.submit("/budgets", "set_budget", tokens="5000", period="day")
    await console.submit("/budgets", "set_limits", max_queued_runs="7")
    assert (await zf.ws.get("/budget"))["tokens"] == 5000
    assert (await zf.ws.get("/limits"))["max_queued_runs"] == 7

    assert (await console.submit("/models", "update_model", 400, options="{a")).marked == [
        "options"
    ]
    await console.submit("/models", "update_model", options='{"top_p": 0.5}')
    assert (await get_first_record(zf.org, "/models"))["options"] == {"top_p": 0.5}

    new = {"credentials.bot_token": "1:token", "agent_ids": agent["id"]}
    page = await console.submit("/connections", "create_connection", **new)
    await zf.settle()
    before = await get_first_record(zf.ws, "/connections")
    await console.submit(page, "update_connection", blocked_senders="7, @spam")
    assert await get_first_record(zf.ws, "/connections") == before | {
        "blocked_senders": ["7", "@spam"]
    }

    page = await console.submit("/schedules", "create_schedule", 400, cron="daily?", input="Report")
    assert page.marked == ["cron"]
    await console.submit(page, "create_schedule", cron="0 9 * * *")
    await console.submit(f"{console.environment}/schedules", "update_schedule", enabled="false")
    assert (await get_first_record(zf.ws, "/schedules"))["enabled"] is False


async def test_take_over_stops_agent_replies_until_release(zf, console):
    chat, gate = await Chat.connect(zf, await zf.agent()), Gate()
    zf.model.script(gate.slow)
    await chat.say("Hello")
    path = f"/conversations/{chat.conversation_id()}"
    await console.submit(path, "take_over_conversation")
    await zf.advance(6)
    assert (await get_first_record(zf.ws, "/runs"))["status"] == "cancelled"
    zf.model.script("The agent again.")
    assert await chat.say("Anybody?") == await chat.say("/cancel") == []

    await console.submit(path, "send_message", text="A person here.")
    await zf.restart()
    await zf.settle()
    assert chat.fake.texts() == ["A person here."]
    await zf.ws.post(f"{path}/release")
    assert await chat.say("Thanks") == ["The agent again."]


@pytest.mark.parametrize("seed", range(3))
def test_any_definition_round_trips_through_yaml(seed):
    rng = random.Random(seed)
    bits = [*"a -:#'\"?!,[{\n\t\\é😀\x85\u2028\ufeff", "true", "NULL", "1e3", "007", "", "no"]

    def text():
        return "".join(rng.choices(bits, k=rng.randrange(4)))

    def generate_json_value(depth):
        items = [generate_json_value(depth - 1) for _ in range(rng.randrange(4) if depth else 0)]
        return rng.choice([text(), text(), None, True, -3, 1e22, items, {text(): x for x in items}])

    for _ in range(60):
        names = [text() for _ in range(8)]
        edges = [build_edge(rng.choice(names), text(), rng.choice(names)) for _ in range(6)]
        valid_definition = {
            "start": names[0],
            "nodes": [{"id": name} for name in names],
            "edges": edges,
        }
        definition = valid_definition | {
            rng.choice([*valid_definition, text()]): generate_json_value(3)
        }
        assert read_document(to_yaml(definition)).value == definition


@pytest.mark.both_databases
async def test_long_history_is_searched_in_bounded_scans(zf, console, monkeypatch):
    monkeypatch.setattr("zupflow.console.request_context.SCAN_LIMIT", 2)
    agent = await zf.agent()
    created = [(await zf.run(agent, text, session_id="s"))["id"] for text in "xyxxyyy"]

    async def iterate_scan_pages(path):
        while path:
            page = await console.get(path)
            yield [link[-30:] for link in page.links if "/runs/" in link]
            path = next((link for link in page.links if "cursor=" in link), None)

    assert [search_page async for search_page in iterate_scan_pages("/runs?q=x")] == [
        [],
        created[3:4],
        created[2:3],
        created[:1],
    ]
    assert await anext(iterate_scan_pages(f"/runs?q={created[0]}")) == created[:1]
    newest = await zf.ws.get("/runs", session_id="s", limit=4)
    remaining_page = await zf.ws.get("/runs", session_id="s", cursor=newest["next_cursor"])
    assert [run["id"] for run in newest["data"] + remaining_page["data"]] == created[::-1]
    assert "Nothing matches so far" in (await console.get("/audit?action=absent")).text


async def test_a_webhooks_attempts_are_shown_and_it_can_be_sent_again(zf, console):
    url = "https://hooks.example/z"
    path = f"/webhooks/{(await zf.org.post('/webhooks', url=url, events=['*']))['id']}"
    zf.services.outbound.answers[url] = 500
    await console.submit(path, "send_test_delivery")
    await zf.settle()
    await console.submit(path, "resend_delivery")
    await zf.settle()
    assert len((await get_first_record(zf.org, f"{path}/deliveries"))["attempts"]) == 2
    assert (await console.get(path)).text.count("500 in 0 ms") == 2


async def test_failing_webhook_stays_failing_until_its_url_changes(zf, console):
    url = "https://hooks.example/z"
    path = f"/webhooks/{(await zf.org.post('/webhooks', url=url, events=['*']))['id']}"
    zf.services.outbound.answers[url] = 500
    await console.submit(path, "send_test_delivery")
    await zf.settle()
    assert "Failing" in (await console.submit(path, "update_webhook")).text
    assert "Failing" in (await console.submit(path, "update_webhook", description="Ours")).text
    assert "Failing" not in (await console.submit(path, "update_webhook", url=f"{url}2")).text
    for sent, enabled in (("false", False), ("true", True)):
        await console.submit(path, "update_webhook", enabled=sent)
        assert (await zf.org.get(path))["enabled"] is enabled


async def test_dead_job_is_requeued_or_discarded(zf, console):
    queue = zf.services.queue
    await queue.enqueue(NewJob(zf.scope, "chore"))
    for action in ("requeue_dead_job", "discard_dead_job"):
        await queue.dead_letter_job(await claim_job(queue, "chore"), "It was hopeless")
        page = await console.get(f"{console.environment}/controls")
        assert "It was hopeless" in page.text
        assert "No dead jobs" in (await console.submit(page, action)).text
    assert await claim_job(queue, "chore") is None


async def test_a_flow_is_scheduled_for_a_contact(zf, console):
    chat, flow = await connect_flow_chat(zf, build_linear_flow(build_message_node("hi", "Hello")))
    await chat.say("Hi")
    await zf.settle()
    contact = await get_first_record(zf.ws, "/contacts")
    for path in ("/schedules", f"/schedules?contact={contact['id']}"):
        await console.submit(path, "create_schedule", cron="0 9 * * *", variables='{"n": 1}')
    await console.submit("/schedules", "update_schedule", cron="0 8 * * *")
    created = await get_first_record(zf.ws, "/schedules")
    assert (created["flow_id"], created["contact_id"]) == (flow["id"], contact["id"])
    assert (created["cron"], created["variables"]) == ("0 8 * * *", {"n": 1})


async def test_a_flow_without_chat_nodes_is_scheduled_with_no_contact(zf, console):
    flow = await publish_flow(zf.ws, build_linear_flow(build_node("done", "end")))
    page = await console.submit("/schedules", "create_schedule", cron="0 * * * *")
    assert "No contact" in page.text
    await zf.advance(hours=1)
    sessions = await console.get(f"/flows/{flow['id']}/sessions")
    (link,) = (link for link in sessions.links if "/sessions/fs_" in link)
    assert "Trigger: schedule" in (await console.get(link)).text


async def test_a_conversation_is_deleted_and_its_contact_stays(zf, console):
    chat = await Chat.connect(zf, await zf.agent())
    await chat.say("Hi")
    path = f"/conversations/{chat.conversation_id()}"
    assert "The conversation is deleted" in (await console.submit(path, "delete_conversation")).text
    await console.get(path, 404)
    assert len((await zf.ws.get("/contacts"))["data"]) == 1


async def test_export_is_created_downloaded_and_deleted(zf, console):
    run = await zf.run(await zf.agent())
    await console.submit("/exports", "create_export")
    await zf.settle()
    [link] = (link for link in (await console.get("/exports")).links if link.endswith("/download"))
    download = await console.http.get(link)
    assert download.headers["content-disposition"].startswith("attachment")
    assert [record["id"] for record in read_export_archive(download.content)["runs"]] == [run["id"]]
    assert "No exports yet" in (await console.submit("/exports", "delete_export")).text
    await console.get(link, 404)


async def test_text_echoed_by_a_flow_is_shown_as_the_contact_sees_it(zf, console):
    entered_input = "1. Tea (green)\n    - loose"
    chat, _ = await connect_flow_chat(
        zf, build_linear_flow(build_message_node("echo", "You wrote {{ message.text }}"))
    )
    await chat.say(entered_input)
    transcript = await console.get(f"/conversations/{chat.conversation_id()}")
    assert f"You wrote {entered_input}" in transcript.text
