"""The status pages report the current state and its cause."""

import re

import pytest
import trio
from playwright.sync_api import expect

from tests.support.console import ConsoleClient, HtmlPage, run_in_chromium
from tests.support.console_pages import block_tool_listing, open_console
from tests.support.flows import build_linear_flow, build_node, publish_flow
from tests.support.identity import create_member
from tests.support.loopback import LOOPBACK_ALLOWLIST, reserve_port
from tests.support.receiver import WebhookResponse
from zupflow.adapters.models.scripted import REFUSED_KEY
from zupflow.core import limits
from zupflow.core.tenancy.access import Caller
from zupflow.main import SystemClock
from zupflow.ports.models import ProviderError
from zupflow.testing import Chat, Harness


async def test_budget_page_explains_refusals_and_totals_usage(zf):
    agent = await zf.agent(instructions="Be brief. " * 200)
    usage = (await zf.run(agent))["usage"]
    spent = usage["input_tokens"] + usage["output_tokens"]
    await zf.ws.put("/budget", tokens=3 * spent)
    assert (await zf.run(agent))["error"]["code"] == "budget_exceeded"
    await zf.workspace("Second customer")

    def steps(page):
        open_console(page, zf, "/budgets")
        expect(page.locator(".notice.bad")).to_contain_text("The budget last refused a run")
        expect(page.locator(".notice.bad")).to_contain_text(f"{2 * spent:,} tokens are left")
        expect(page.locator("#totals strong").first).to_have_text(f"{spent:,}")
        page.get_by_role("link", name="Budgets of all workspaces").click()
        row = page.get_by_role("row", name="Default")
        expect(row).to_contain_text(f"{3 * spent:,} tokens a month")
        expect(row.locator(".error-text")).to_be_visible()
        expect(page.get_by_role("row", name="Second customer")).to_contain_text("None")

    await run_in_chromium(steps)


@pytest.mark.both_databases
async def test_budget_refusal_is_found_behind_a_page_of_newer_failures(zf, console):
    agent = await zf.agent()
    await zf.ws.put("/budget", tokens=1)
    refused_run = await zf.run(agent)
    await zf.ws.put("/budget", tokens=10**7)

    def reject_prompt(turn):
        raise ProviderError("invalid_request", "The prompt was rejected.")

    zf.model.script(reject_prompt)
    for _ in range(limits.MAX_PAGE_SIZE):
        await zf.run(agent)
    await zf.run(agent, context={"error": {"code": "budget_exceeded"}})
    page = await console.get("/budgets")
    assert any(link.endswith(f"/runs/{refused_run['id']}") for link in page.links)


@pytest.mark.both_databases
async def test_removing_a_budget_or_limits_is_audited_as_a_deletion(zf):
    await zf.ws.put("/budget", tokens=1000)
    await zf.ws.delete("/budget")
    await zf.ws.delete("/limits")
    actions = [entry["action"] for entry in (await zf.ws.get("/audit"))["data"]]
    assert actions[:3] == ["limits.deleted", "budget.deleted", "budget.set"]


async def test_overview_shows_handoffs_and_failures_without_scrolling(zf):
    agent = await zf.agent()
    zf.model.script(ProviderError("invalid_request", "The prompt was rejected."))
    await zf.run(agent)
    flow = await publish_flow(zf.ws, build_linear_flow(build_node("operator", "handoff")))
    await (await Chat.connect(zf, default_flow_id=flow["id"])).say("Help")

    def steps(page):
        open_console(page, zf, f"/console/{zf.scope.organization_id}.sandbox/overview")
        expect(page.get_by_text("The prompt was rejected.")).to_be_in_viewport()
        expect(page.get_by_role("link", name="Waiting handoffs")).to_contain_text("1")
        page.locator("#handoffs").get_by_role("link", name="Default").click()
        expect(page.get_by_role("heading", name="Inbox")).to_be_visible()

    await run_in_chromium(steps, viewport={"width": 1280, "height": 720})


async def test_every_agent_version_is_shown_in_full_with_a_diff(zf):
    common_text = "Be polite to every customer.\n" * 20
    agent = await zf.agent(instructions=f"{common_text}Refund up to 1.")
    for number in range(2, 14):
        changes = {"instructions": f"{common_text}Refund up to {number}.", "max_turns": number}
        await zf.org.patch(f"/agents/{agent['id']}", **changes)

    def steps(page):
        open_console(page, zf, f"/agents/{agent['id']}")
        page.get_by_role("link", name="All versions").click()
        expect(page.locator("tbody tr")).to_have_count(13)
        page.get_by_role("link", name="Version 2", exact=True).click()
        expect(page.locator("#instructions")).to_have_text(f"{common_text}Refund up to 2.")
        expect(page.locator("del")).to_have_text(["max_turns: 25", "Refund up to 1."])
        expect(page.locator("ins")).to_have_text(["max_turns: 2", "Refund up to 2."])
        page.get_by_role("link", name="Current", exact=True).click()
        expect(page.locator("del")).to_have_text(["max_turns: 13", "Refund up to 13."])
        page.get_by_role("button", name="Restore this version").click()
        expect(page.get_by_label("Instructions")).to_have_value(f"{common_text}Refund up to 2.")

    await run_in_chromium(steps)
    for number in ("0", "99", "x"):
        await (await ConsoleClient.sign_in(zf)).get(f"/agents/{agent['id']}/versions/{number}", 404)


async def test_get_started_tells_a_developer_which_steps_need_an_admin(zf):
    developer = ConsoleClient(zf, (await create_member(zf, "developer")).key)
    assert "Only an admin can connect a model provider" in (await developer.get("/start")).text
    await zf.org.post("/model-connections", provider="openai", api_key="key")
    page = await developer.submit("/start", "create_model", name="scripted")
    assert "Only an admin can add an app" in page.text
    [skip_link] = [link for link in page.links if "skip=" in link]
    assert "is ready" in (await developer.submit(skip_link, "create_agent", name="Support")).text


async def test_get_started_lets_a_wrong_provider_be_replaced(zf, console):
    page = await console.submit("/start", "create_model_connection", api_key=REFUSED_KEY)
    page = await console.submit(page, "create_model", 424, name="scripted")
    assert "refused the connection's key" in page.text
    page = await console.submit(page, "delete_model_connection")
    page = await console.submit(page, "create_model_connection", api_key=REFUSED_KEY)
    page = await console.submit(page, "create_model", name="scripted", unchecked="true")
    assert page.form("create_app")


async def test_get_started_explains_a_base_url_that_refuses_connections():
    base_url = f"http://127.0.0.1:{reserve_port()}/v1"
    parts = {"model": None, "catalog": None, "clock": SystemClock()}
    async with Harness.start({"outbound_allow": LOOPBACK_ALLOWLIST}, **parts) as zf:
        console = await ConsoleClient.sign_in(zf)
        provider = {"provider": "openai", "base_url": base_url, "api_key": "key"}
        page = await console.submit("/start", "create_model_connection", **provider)
        page = await console.submit(page, "create_model", 424, name="local")
        assert "No connection could be made to 127.0.0.1" in page.text
        assert base_url in page.text
        page = await console.submit(page, "delete_model_connection")
        assert page.form("create_model_connection")
        assert (await zf.org.get("/models"))["data"] == []


async def test_get_started_grants_tools_that_are_listed_after_the_agent_is_created(zf, monkeypatch):
    def refund():
        return "Refunded"

    connection = await zf.org.post("/model-connections", provider="openai", api_key="key")
    await zf.org.post("/models", connection_id=connection["id"], name="scripted")
    may_answer = block_tool_listing(monkeypatch)
    await zf.app(refund, shared=True)

    def steps(page):
        open_console(page, zf, "/start")
        page.get_by_label("Name").fill("Support")
        page.get_by_role("button", name="Create the agent").click()
        expect(page.get_by_text("Support has no tools yet.")).to_be_visible()
        page.get_by_role("link", name="Open the playground").hover()
        trio.from_thread.run_sync(may_answer.set)
        expect(page.get_by_label("refund")).to_be_checked()
        page.get_by_role("button", name="Grant these tools").click()
        expect(page.get_by_text("Support is ready.")).to_be_visible()

    await run_in_chromium(steps)
    [agent] = (await zf.org.get("/agents"))["data"]
    [grant] = (await zf.org.get(f"/agents/{agent['id']}/grants"))["data"]
    assert grant["tools"] == ["refund"]


async def test_webhook_paused_by_retry_after_shows_its_next_delivery_time(zf):
    url = "https://hooks.example/zupflow"
    zf.parts.outbound.answers[url] = WebhookResponse(429, {"retry-after": "1800"})
    webhook = await zf.org.post("/webhooks", url=url, events=["*"])
    await zf.org.post(f"/webhooks/{webhook['id']}/test")
    await zf.settle()

    def steps(page):
        open_console(page, zf, f"/webhooks/{webhook['id']}")
        expect(page.locator("#head .status")).to_have_text("Paused")
        page.get_by_role("link", name="Failed").click()
        expect(page.locator("#deliveries .status")).to_have_text("Awaiting retry")
        page.get_by_role("button", name="Send again").click()
        expect(page.locator(".notice.good")).to_contain_text("pause ends, in 30 min")
        expect(page.locator("#deliveries .status")).to_have_text("Awaiting retry")

    await run_in_chromium(steps)
    assert len(zf.parts.outbound.requests[url]) == 1


@pytest.mark.both_databases
async def test_failing_filter_lists_deliveries_that_await_a_retry(zf):
    url = "https://hooks.example/zupflow"
    path = f"/webhooks/{(await zf.org.post('/webhooks', url=url, events=['*']))['id']}"
    for status_code in (200, 500):
        zf.parts.outbound.answers[url] = status_code
        delivery = await zf.org.post(f"{path}/test")
        await zf.settle()
    failing = (await zf.org.get(f"{path}/deliveries", failing="true"))["data"]
    assert [(row["id"], row["status"]) for row in failing] == [(delivery["id"], "pending")]


@pytest.mark.both_databases
async def test_audit_shows_names_and_finds_each_of_them(zf, console):
    app = await zf.app(name="Order desk")
    await zf.agent(name="Billing helper")
    admin = await create_member(zf, "admin")
    await admin.patch(f"/apps/{app['id']}", timeout_seconds=5)
    await zf.services.stores.members.remove_member(Caller(zf.scope.shared), admin.id)
    path = f"{console.environment}/audit"
    page = await console.get(path)
    assert not re.search(r"[a-z]+_[0-9a-f]{26}", page.text)
    for name, action in [
        ("Billing helper", "agent.created"),
        ("Order desk", "app.created"),
        (admin.person.name, "app.updated"),
        ("Default", "installation.created"),
    ]:
        assert name in page.text
        results = await console.get(f"{path}?q={name}")
        assert action in results.text and "model.created" not in results.text


async def test_audit_is_searched_by_a_name_on_the_screen(zf):
    await zf.agent(await zf.app(lambda: None, name="Order desk"), name="Billing helper")

    def steps(page):
        open_console(page, zf, f"/console/{zf.scope.organization_id}.sandbox/audit")
        page.get_by_text("Show", exact=True).first.click()
        page.get_by_label("Search the log").fill("billing helper")
        page.keyboard.press("Enter")
        expect(page.locator("tbody tr")).to_have_count(1)
        expect(page.get_by_role("row", name="agent.created")).to_contain_text("Billing helper")

    await run_in_chromium(steps)


async def test_removed_member_can_sign_out(zf):
    developer = await create_member(zf, "developer")
    await zf.services.stores.members.remove_member(Caller(zf.scope.shared), developer.id)
    console = ConsoleClient(zf, developer.key)
    page = HtmlPage(await console.http.get("/console"))
    assert page.status >= 400 and "Sign out" in page.text
    response = await console.http.post("/console/logout", data=page.forms[0])
    assert response.url.path == "/console/login"
    assert (await ConsoleClient(zf, developer.key).get("/console")).path == "/console/login"


@pytest.mark.parametrize(
    ("error", "event_count"),
    [
        (ProviderError("provider_error", "It broke.", transient=True, generation_failed=True), 3),
        (ProviderError("rate_limited", "It broke.", transient=True), 1),
    ],
    ids=["retry", "wait"],
)
async def test_timeline_shows_failed_model_attempts(zf, error, event_count):
    replies = iter([error] * 3 + ["Done."])
    zf.model.script(lambda turn: next(replies))
    run = await zf.run(await zf.agent())

    def steps(page):
        open_console(page, zf, f"/runs/{run['id']}")
        expect(page.locator(".failed_attempt")).to_contain_text("It broke.")

    await run_in_chromium(steps)
    await zf.advance(300)
    assert (await zf.read(run))["output"] == "Done."
    events = [event["data"] for event in await zf.events(run) if event["type"] == "model.failed"]
    assert [(data["turn"], data["error"]["code"]) for data in events] == [
        (1, error.code)
    ] * event_count
