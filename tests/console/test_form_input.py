"""Entering values in Chromium: defaults, date pickers, and input that has not been saved yet."""

import pytest
import trio
from playwright.sync_api import expect

from tests.support.flows import build_linear_flow, build_message_node, publish_flow
from tests.support.receiver import FakeWebhookReceiver
from tests.support.runs import refund
from tests.support.tabs import click_submit_button, run_in_tabs
from zupflow import main
from zupflow.services.tenancy import sign_in
from zupflow.testing import Harness


@pytest.fixture
async def zf():
    async with Harness.start(clock=main.SystemClock(), outbound=FakeWebhookReceiver()) as harness:
        yield harness


async def test_unsaved_input_survives_other_buttons_and_keeps_its_base(zf):
    app = await zf.app(refund)
    path = f"/apps/{app['id']}"

    def steps(open_tab):
        tab = open_tab(path)
        name = tab.locator("#update_app").get_by_label("Name")
        name.fill("Typed")
        tab.get_by_label("Level of refund").select_option("deny")
        trio.from_thread.run(lambda: zf.org.patch(path, name="Concurrent"))
        click_submit_button(tab, "Save the levels")
        expect(name).to_have_value("Typed")
        expect(
            tab.get_by_text("Your unsaved input is restored").filter(visible=True)
        ).to_have_count(1)
        assert click_submit_button(tab, "Save").status == 409
        expect(tab.locator(".conflict pre")).to_have_text(["Concurrent", "Typed"])
        click_submit_button(tab, "Save the levels")
        expect(name).to_have_value("Typed")
        assert click_submit_button(tab, "Save").status == 200

        name.fill("Discarded")
        tab.reload()
        click_submit_button(tab, "Discard it")
        expect(name).to_have_value("Typed")

    await run_in_tabs(zf, steps)
    assert (await zf.org.get(path))["name"] == "Typed"
    assert (await zf.org.get(f"{path}/tool-levels"))["levels"] == {"refund": "deny"}


async def test_unsaved_input_survives_a_failed_request_and_an_expired_sign_in(zf):
    path = f"/agents/{(await zf.agent())['id']}"
    save = "Save as a new version"

    def sign_in_again(tab):
        token = trio.from_thread.run(sign_in.create_link_token, zf.services)
        tab.goto(f"/console/login?token={token}")
        click_submit_button(tab, "Sign in")

    def steps(open_tab):
        tab = open_tab(path)
        page_url, instructions = tab.url, tab.get_by_label("Instructions")
        instructions.fill("Line one\nLine two")
        tab.route(page_url, lambda route: route.fulfill(status=502, body="Bad gateway"), times=1)
        assert click_submit_button(tab, save).status == 502
        tab.go_back()
        expect(instructions).to_have_value("Line one\nLine two")

        tab.context.clear_cookies()
        click_submit_button(tab, save)
        expect(tab.get_by_text("Your unsaved input is kept")).to_be_visible()
        sign_in_again(tab)
        expect(instructions).to_have_value("Line one\nLine two")

        sign_in_again(open_tab("/keys"))  # This invalidates the first tab's form token.
        assert click_submit_button(tab, save).status == 403
        with tab.expect_navigation():
            tab.get_by_role("link", name="Return to the form").click()
        assert click_submit_button(tab, save).status == 200
        assert tab.evaluate("JSON.stringify(sessionStorage)").count("Line one") == 0

    await run_in_tabs(zf, steps)
    assert (await zf.org.get(path))["instructions"] == "Line one\nLine two"


async def test_a_restored_dialog_has_its_text_but_no_secret(zf):
    def steps(open_tab):
        tab = open_tab("/apps")
        tab.get_by_role("button", name="Add an app").click()
        tab.get_by_role("dialog").get_by_label("Name", exact=True).fill("Shop")
        tab.get_by_role("dialog").locator("[name=token]").fill("s3cret")
        assert "s3cret" not in tab.evaluate("JSON.stringify(sessionStorage)")
        tab.reload()
        expect(tab.get_by_role("textbox", name="Name")).to_have_value("Shop")
        tab.get_by_role("button", name="Cancel").click()
        while "Shop" in tab.evaluate("JSON.stringify(sessionStorage)"):
            tab.evaluate("new Promise(requestAnimationFrame)")  # `close` fires in a later task.
        tab.reload()
        expect(tab.get_by_role("dialog")).to_have_count(0)

    await run_in_tabs(zf, steps)


async def test_keys_webhooks_and_schedules_have_safe_defaults_and_local_times(zf):
    await zf.agent()

    def steps(open_tab):
        tab = open_tab("/keys")
        tab.get_by_role("button", name="New key").click()
        tab.get_by_label("Name").fill("Backend")
        tab.get_by_label("Expires").fill("2090-07-01T09:30")
        expect(tab.get_by_role("dialog")).to_contain_text("America/New_York")
        click_submit_button(tab, "Create")
        expect(tab.get_by_role("row", name="Backend")).to_contain_text("Jul 1, 2090, 9:30")

        tab = open_tab("/webhooks")
        tab.get_by_role("button", name="New webhook").click()
        tab.get_by_label("URL").fill("https://hooks.example/z")
        tab.get_by_label("run.failed").check()
        tab.get_by_label("Every event").check()
        expect(tab.get_by_label("run.failed")).not_to_be_checked()
        tab.get_by_label("run.completed").check()
        click_submit_button(tab, "Create")

        tab = open_tab("/schedules")
        dialog = tab.get_by_role("dialog")
        tab.get_by_role("button", name="New schedule").click()
        expect(dialog.get_by_label("Time zone")).to_have_value("America/New_York")
        dialog.get_by_label("Runs").select_option(label="Once")
        expect(dialog.get_by_label("Cron expression")).to_be_hidden()
        dialog.get_by_label("Date and time").fill("2090-01-15T08:00")
        dialog.get_by_label("Input").fill("Report")
        tab.reload()
        click_submit_button(tab, "Create")
        tab.get_by_role("button", name="Edit").click()
        expect(dialog.get_by_label("Date and time")).to_have_value("2090-01-15T08:00")

    await run_in_tabs(zf, steps, timezone_id="America/New_York", locale="en-US")
    (key,) = (await zf.org.get("/api-keys", q="Backend"))["data"]
    assert (key["workspace_id"], key["expires_at"]) == (
        zf.scope.workspace_id,
        "2090-07-01T13:30:00Z",
    )
    assert (await zf.org.get("/webhooks"))["data"][0]["events"] == ["run.completed"]
    (schedule,) = (await zf.ws.get("/schedules"))["data"]
    assert (schedule["cron"], schedule["next_tick_at"]) == (None, "2090-01-15T13:00:00Z")


async def test_the_flow_editor_reports_text_that_yaml_would_drop(zf):
    flow = await publish_flow(zf.ws, build_linear_flow(build_message_node("hi", "Hello")))
    path = f"/flows/{flow['id']}"

    def steps(open_tab):
        tab = open_tab(path)
        tab.get_by_role("button", name="YAML").click()
        editor = tab.get_by_label("Definition")
        source = editor.input_value()
        editor.fill(source.replace("Hello", "Thanks for order #1042."))
        tab.get_by_role("button", name="Publish").click()
        expect(tab.locator(".yaml-view footer")).to_contain_text("YAML would drop #1042.")
        editor.fill(source.replace("Hello", '"Thanks for order #1042."'))
        tab.get_by_role("button", name="Publish").click()
        expect(tab.get_by_text("Version 2 is live")).to_be_visible()

    await run_in_tabs(zf, steps)
    (node,) = (await zf.ws.get(path))["definition"]["nodes"]
    assert node["config"]["text"] == "Thanks for order #1042."
