"""Live updates in Chromium never change what a click or a key press acts on."""

import pytest
from playwright.sync_api import expect

from tests.support.console import run_in_chromium
from tests.support.console_pages import open_console, refresh_page, run_async
from zupflow.testing import call


@pytest.fixture
async def request_refund(zf):
    """Return a function that starts a run whose call to `refund` waits for approval."""

    def refund(**arguments):
        return "Refunded"

    agent = await zf.agent(await zf.app(refund, level="approve"))

    async def request(**arguments):
        zf.model.script(call("refund", **arguments), "Done.")
        run = await zf.run(agent, "Refund it")
        assert run["status"] == "waiting_for_approval"
        return run

    return request


def get_card(page, amount):
    return page.locator("[data-decision]", has_text=f'"amount": {amount}')


def hover_over(locator):
    locator.hover()
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


async def test_new_approval_does_not_take_the_position_under_the_pointer(zf, request_refund):
    await request_refund(amount=120)

    def steps(page):
        open_console(page, zf, "/approvals")
        position = hover_over(page.get_by_role("button", name="Approve"))
        run_async(request_refund, amount=99999)
        expect(get_card(page, 99999)).to_be_visible()
        page.mouse.click(*position)
        expect(page.locator(".notice.good")).to_have_text(
            'Approved shop/refund with "amount": 120.'
        )
        expect(page.locator("[data-decision]")).to_have_count(1)
        expect(get_card(page, 99999)).to_be_focused()

    await run_in_chromium(steps)


async def test_approval_decided_elsewhere_keeps_its_position_disabled(zf, request_refund):
    await request_refund(amount=99999)
    newest_run = await request_refund(amount=120)

    def steps(page):
        open_console(page, zf, "/approvals")
        box = get_card(page, 99999).bounding_box()
        run_async(zf.decide, newest_run, "denied")
        refresh_page(page)
        expect(get_card(page, 120).get_by_role("button", name="Approve")).to_be_disabled()
        assert get_card(page, 99999).bounding_box() == box
        page.get_by_role("button", name="Show updates").click()
        expect(get_card(page, 120)).to_have_count(0)
        expect(page.locator("#deferred")).to_be_hidden()

    await run_in_chromium(steps)


@pytest.mark.parametrize("interaction", ["hover", "focus", "input"])
async def test_update_is_deferred_while_a_control_is_in_use(zf, request_refund, interaction):
    run = await request_refund(amount=120)

    def steps(page):
        open_console(page, zf, f"/runs/{run['id']}")
        approve = page.get_by_role("button", name="Approve")
        if interaction == "input":
            page.get_by_label("Reason").fill("Checked the order")
            page.get_by_label("Reason").blur()
        else:
            getattr(approve, interaction)()
        run_async(zf.decide, run, "denied")
        expect(page.locator("#deferred")).to_be_visible()
        expect(approve).to_be_visible()
        if interaction == "hover":
            page.mouse.move(0, 0)
        else:
            page.get_by_role("button", name="Show updates").click()
        expect(page.locator("#timeline")).to_contain_text("Denied by")
        expect(approve).to_have_count(0)

    await run_in_chromium(steps)


async def test_focus_moves_to_the_next_approval_after_a_decision(zf, request_refund):
    for amount in range(101, 107):
        await request_refund(amount=amount)

    def steps(page):
        open_console(page, zf, "/approvals")
        get_card(page, 103).get_by_role("button", name="Deny").press("Enter")
        expect(get_card(page, 102)).to_be_focused()
        expect(page.get_by_text('Denied shop/refund with "amount": 103.')).to_be_in_viewport()
        page.keyboard.press("Enter")
        page.keyboard.press("Tab")
        expect(get_card(page, 102).get_by_role("link")).to_be_focused()
        expect(page.locator("[data-decision]")).to_have_count(5)

    await run_in_chromium(steps)


async def test_scalar_arguments_are_visible_beside_approve(zf, request_refund):
    await request_refund(items=list(range(200)), note="word " * 2000, amount=99999)

    def steps(page):
        open_console(page, zf, "/approvals")
        page.get_by_role("button", name="Approve").scroll_into_view_if_needed()
        summary = page.locator("[data-decision] pre").first
        expect(summary).to_be_in_viewport(ratio=1)
        assert summary.inner_text().startswith('"amount": 99999\n"note": "word ')
        assert summary.evaluate("element => element.scrollHeight <= element.clientHeight")

    await run_in_chromium(steps, viewport={"width": 1280, "height": 720})


async def test_playground_sends_to_the_agent_in_its_picker(zf):
    first_agent = await zf.agent(name="First")
    second_agent = await zf.agent(name="Second")

    def steps(page):
        open_console(page, zf, f"/playground?agent={first_agent['id']}")
        page.get_by_label("Agent").select_option(label="Second")
        expect(page.get_by_text("Say something to Second")).to_be_visible()
        page.get_by_label("Message").fill("Hello")
        page.get_by_role("button", name="Send").click()
        expect(page.locator("#chat .outgoing")).to_have_text("Hello")
        expect(page.get_by_label("Agent")).to_have_value(second_agent["id"])

    await run_in_chromium(steps)
    assert [run["agent_id"] for run in (await zf.ws.get("/runs"))["data"]] == [second_agent["id"]]


async def test_content_arriving_above_does_not_move_the_hovered_button(zf):
    def refund():
        return "Refunded"

    app = await zf.app(refund)

    async def change_tool():
        zf.tools.add("shop", refund, schema={"type": "object", "title": "Changed"})
        await zf.ws.post(f"/installations/{app['installation_id']}/discover")
        await zf.settle()

    def steps(page):
        open_console(page, zf, f"/apps/{app['id']}")
        button = page.get_by_role("button", name="Save the levels")
        position = hover_over(button)
        run_async(change_tool)
        refresh_page(page)
        expect(page.get_by_text("refund has changed")).to_be_attached()
        assert hover_over(button) == pytest.approx(position, abs=1)

    await run_in_chromium(steps)


async def test_rejected_form_survives_an_update(zf):
    def refund():
        return "Refunded"

    path = f"/apps/{(await zf.app(refund))['id']}"

    def steps(page):
        open_console(page, zf, path)
        page.get_by_label("Level of refund").select_option("approve")
        run_async(zf.org.patch, f"{path}/tool-levels", levels={"refund": "deny"})
        # Fulfilled as 200, because Chromium logs the 409 as an error.
        page.route("**/apps/*", lambda route: route.fulfill(response=route.fetch(), status=200))
        page.get_by_role("button", name="Save the levels").click()
        expect(page.locator(".conflict")).to_be_visible()
        page.mouse.move(0, 0)
        page.evaluate("document.activeElement.blur()")
        refresh_page(page)
        expect(page.locator(".conflict")).to_be_visible()
        expect(page.get_by_label("Level of refund")).to_have_value("approve")

    await run_in_chromium(steps)
