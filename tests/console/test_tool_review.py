"""The App page shows the current definitions, their changes, and rules that cannot work."""

import re

import pytest
import trio
from playwright.sync_api import expect

from tests.support.console import run_in_chromium
from tests.support.console_pages import block_tool_listing, open_console, run_async
from zupflow.ports.tools import ToolServerError


def refund(**arguments):
    return "Refunded"


def cancel(**arguments):
    return "Cancelled"


def define_refund(zf, **amount_schema):
    """Define `refund` with `amount` after enough other arguments to overflow a scroll box."""
    properties = {f"field_{index}": {"type": "string"} for index in range(30)}
    properties["amount"] = {"type": "number", **amount_schema}
    zf.tools.add("shop", refund, schema={"type": "object", "properties": properties})


async def discover_tools(zf, app):
    await zf.ws.post(f"/installations/{app['installation_id']}/discover")
    await zf.settle()


def get_changed_lines(page):
    pattern = r"<(?:ins|del)>input_schema\.properties\.amount\.([^<]*)<"
    return re.findall(pattern, page.response.text)


@pytest.mark.both_databases
async def test_each_change_is_compared_with_the_last_accepted_definition(zf, console):
    define_refund(zf, maximum=100)
    app = await zf.app()
    path = f"/apps/{app['id']}"
    for maximum in range(101, 107):
        define_refund(zf, maximum=maximum)
        await discover_tools(zf, app)
        page = await console.get(path)
        assert get_changed_lines(page) == [f"maximum: {maximum - 1}", f"maximum: {maximum}"]
        page = await console.submit(page, "review_tool")
        assert "The new definition of refund is accepted." in page.text
        assert f'"maximum": {maximum}' in page.text and not page.form("review_tool")

    # After a revert to an accepted definition, that one is the baseline.
    for schema in ({"maximum": 103}, {}):
        define_refund(zf, **schema)
        await discover_tools(zf, app)
    assert get_changed_lines(await console.get(path)) == ["maximum: 103"]


@pytest.mark.both_databases
async def test_superseded_and_reverted_changes_and_removed_tools_disappear(zf, console):
    define_refund(zf, maximum=100)
    app = await zf.app(cancel)
    agent, path = await zf.agent(), f"/apps/{app['id']}"
    for maximum in (200, 300):
        define_refund(zf, maximum=maximum)
        await discover_tools(zf, app)
    assert get_changed_lines(await console.get(path)) == ["maximum: 100", "maximum: 300"]
    assert "Changed tools wait for review in shop" in (await console.get("/overview")).text

    define_refund(zf, maximum=100)
    del zf.tools.apps["shop"]["cancel"]
    await discover_tools(zf, app)
    page = await console.get(path)
    assert not page.form("review_tool")
    assert [name for name in page.form("set_levels") if name.startswith("levels.")] == [
        "levels.refund"
    ]
    assert "Changed tools" not in (await console.get("/overview")).text
    grant_page = await console.get(f"/agents/{agent['id']}?app={app['id']}")
    values = {attributes.get("value") for _, attributes in grant_page.elements}
    assert values & {"refund", "cancel"} == {"refund"}


async def test_listing_again_updates_the_page_and_shows_the_change_beside_accept(zf, monkeypatch):
    define_refund(zf, maximum=100)
    app = await zf.app()
    define_refund(zf)
    may_answer = block_tool_listing(monkeypatch)

    def steps(page):
        open_console(page, zf, f"/apps/{app['id']}")
        page.get_by_role("button", name="List tools again").click()
        expect(page.locator("#installations")).to_contain_text("Listing")
        page.mouse.move(0, 0)
        trio.from_thread.run_sync(may_answer.set)
        page.get_by_role("button", name="Accept the change").scroll_into_view_if_needed()
        expect(page.locator("del")).to_have_text("input_schema.properties.amount.maximum: 100")
        expect(page.locator("del")).to_be_in_viewport(ratio=1)
        expect(page.locator("#installations")).not_to_contain_text("Listing")

        zf.tools.failure = ToolServerError("The connection was refused.")
        run_async(discover_tools, zf, app)
        page.get_by_role("link", name="Overview").click()
        expect(page.locator("#attention")).to_contain_text("shop is unreachable")
        expect(page.locator("#attention")).to_contain_text("Changed tools wait for review in shop")

    await run_in_chromium(steps)


@pytest.mark.parametrize(
    ("level", "fields", "marked_field", "message"),
    [
        ("approve", {"when": "amount > 9"}, "level", "already needs approval"),
        ("deny", {"when": "amount > 9", "allow_others": "true"}, "level", "is already denied"),
        ("allow", {"when": "amuont > 9"}, "when", "Did you mean"),
        ("allow", {"when": "{{ amount>50 }}"}, "when", "already has a rule"),
    ],
)
async def test_ineffective_rule_is_rejected(zf, console, level, fields, marked_field, message):
    define_refund(zf)
    path = f"/apps/{(await zf.app(level=level))['id']}"
    rules = [{"tool": "refund", "when": "amount > 50"}]
    policy = await zf.org.patch(f"{path}/tool-levels", rules=rules)
    page = await console.submit(path, "add_rule", 400, **fields)
    assert page.marked == [marked_field] and message in page.text
    assert await zf.org.get(f"{path}/tool-levels") == policy


async def test_rule_can_allow_the_other_calls_and_is_marked_when_it_stops_working(zf):
    define_refund(zf)
    path = f"/apps/{(await zf.app(level='approve'))['id']}"

    def steps(page):
        open_console(page, zf, path)
        page.get_by_role("button", name="Add a rule").click()
        page.get_by_label("When").fill("amount > 50")
        page.get_by_label("Allow the tool's other calls").check()
        page.get_by_role("button", name="Add", exact=True).click()
        expect(page.get_by_text("The rule is added. Other calls are allowed.")).to_be_visible()
        expect(page.get_by_label("Level of refund")).to_have_value("allow")
        expect(page.locator("td .error-text")).to_have_count(0)
        run_async(zf.org.patch, f"{path}/tool-levels", levels={"refund": "approve"})
        page.reload()
        expect(page.locator("td .error-text")).to_contain_text("this rule changes nothing")

    await run_in_chromium(steps)


async def test_removing_a_duplicate_rule_keeps_the_original(zf, console):
    define_refund(zf)
    path = f"/apps/{(await zf.app())['id']}"
    rules = [{"tool": "refund", "when": "amount > 50"}] * 2
    policy = await zf.org.patch(f"{path}/tool-levels", rules=rules)
    page = await console.submit(path, "remove_rule")
    assert "already has a rule" not in page.text
    assert (await zf.org.get(f"{path}/tool-levels"))["rules"] == policy["rules"][:1]


async def test_rule_may_name_any_argument_of_a_tool_that_takes_only_kwargs(zf, console):
    def ping():
        return "pong"

    zf.tools.add("shop", cancel)
    zf.tools.add("shop", ping)
    path = f"/apps/{(await zf.app(level='allow'))['id']}"
    await console.submit(path, "add_rule", tool="cancel", when="amount > 50")
    policy = await zf.org.get(f"{path}/tool-levels")
    assert (len(policy["rules"]), policy["warnings"]) == (1, [])
    page = await console.submit(path, "add_rule", 400, tool="ping", when="amount > 50")
    assert "ping has no argument `amount`" in page.text
