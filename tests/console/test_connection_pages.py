"""Setting up a web chat, a Slack app and a Connect link in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support.connect import create_connect_link, create_shop_app, list_installations
from tests.support.console import ConsoleClient, run_in_chromium
from tests.support.console_pages import open_console, run_async
from tests.support.flows import build_linear_flow, build_message_node
from tests.support.tabs import click_submit_button
from tests.support.web_chat import ORIGIN, VisitorClient
from zupflow import main
from zupflow.testing import Harness

RETURN_URL = "https://product.example/done?tabs=apps,billing"


@pytest.fixture
async def zf():
    settings = {"public_url": "http://zupflow.test"}
    async with Harness.start(settings, clock=main.SystemClock()) as harness:
        yield harness


async def test_web_chat_shows_why_it_does_not_answer(zf):
    flow = await zf.ws.post(
        "/flows", key="welcome", definition=build_linear_flow(build_message_node("greet", "Hello"))
    )

    async def send_anonymous_message():
        [connection] = (await zf.ws.get("/connections"))["data"]
        await (await VisitorClient.anonymous(zf, connection)).say("Hi")

    def steps(page):
        status, warnings = page.locator(".page-head .status"), page.locator(".notice.warn")
        open_console(page, zf, "/connections")
        page.get_by_role("button", name="New connection").click()
        page.get_by_label("Bot token").fill("typed for another channel")
        expect(page.get_by_label("Allowed origins")).to_be_hidden()
        page.get_by_label("Channel").select_option("web")
        expect(page.get_by_label("Bot token")).to_be_hidden()
        page.get_by_label("Anonymous visitors may write").check()
        page.get_by_label("Default flow").select_option(flow["id"])
        click_submit_button(page, "Connect")
        expect(status).to_have_text("Needs setup")
        expect(warnings).to_contain_text(["No origin", "is a draft"])

        run_async(zf.ws.post, f"/flows/{flow['id']}/publish")
        page.get_by_label("Allowed origins").fill(ORIGIN)
        page.get_by_label("Anonymous messages a day, in total").fill("1")
        click_submit_button(page, "Save")
        expect(status).to_have_text("Active")

        run_async(send_anonymous_message)
        page.reload()
        expect(status).to_have_text("Limit reached")
        expect(warnings).to_contain_text(["daily limit of 1"])

        run_async(zf.ws.delete, f"/flows/{flow['id']}")
        page.reload()
        expect(warnings.first).to_contain_text("flows was deleted")
        page.locator(".back").click()
        expect(page.locator("tbody")).to_contain_text("Needs setup")

    await run_in_chromium(steps)


async def test_slack_app_is_created_installed_and_deleted(zf):
    await zf.agent(name="Helper")

    def steps(page):
        open_console(page, zf, "/connections")
        page.get_by_role("link", name="Slack apps").click()
        page.get_by_role("button", name="Link a team").click()
        page.get_by_label("Refresh token").fill("xoxe-refresh-token")
        click_submit_button(page, "Link")
        page.get_by_role("button", name="New Slack app").click()
        click_submit_button(page, "Create")
        expect(page.locator("#apps .status")).to_have_text("Not installed")
        click_submit_button(page, "Install")
        install_url = page.get_by_role("link", name="Install it in Slack").get_attribute("href")
        run_async(zf.http.get, install_url).raise_for_status()
        page.goto(page.url)
        expect(page.locator("#apps .status")).to_have_text("Installed")
        expect(page.locator("#apps").get_by_role("link", name="Helper")).to_be_visible()
        page.get_by_role("button", name="Delete").click()
        page.get_by_role("dialog").get_by_role("button", name="Delete").click()
        expect(page.get_by_text("The app is deleted")).to_be_visible()

    await run_in_chromium(steps)
    assert (await zf.ws.get("/channel-apps"))["data"] == []
    assert len((await zf.ws.get("/connections"))["data"]) == 1


async def test_connect_link_is_created_for_a_token_app(zf):
    app = await create_shop_app(zf, "token")
    installation = await zf.ws.post("/installations", app_id=app["id"], token="shop-token-1")

    def steps(page):
        open_console(page, zf, f"/apps/{app['id']}")
        page.get_by_role("link", name="Connect links").click()
        page.get_by_role("button", name="Add a return URL").click()
        page.get_by_label("URL", exact=True).fill(RETURN_URL)
        click_submit_button(page, "Add")
        for account in ("Reconnect Shop", "Add another account"):
            page.get_by_role("button", name="New link").click()
            page.get_by_label("Account", exact=True).select_option(label=account)
            page.get_by_label("Then return to").select_option(RETURN_URL)
            click_submit_button(page, "Create the link")
            expect(page.locator(".secret code")).to_contain_text("/connect/")

    await run_in_chromium(steps)
    links = (await zf.ws.get("/connect-links"))["data"]
    assert [(link["installation_id"], link["new_installation"]) for link in links] == [
        (None, True),
        (installation["id"], False),
    ]
    assert {link["return_url"] for link in links} == {RETURN_URL}
    assert len(await list_installations(zf)) == 1


@pytest.mark.parametrize("shared", [False, True])
async def test_links_are_revoked_and_return_urls_removed(zf, shared):
    app = await create_shop_app(zf, "mcp_oauth", shared=shared)
    await create_connect_link(zf, app)
    console, path = await ConsoleClient.sign_in(zf), f"/apps/{app['id']}/connect"
    assert "Revoked" in (await console.submit(path, "revoke_connect_link")).text
    assert "/connect/" in (await console.submit(path, "create_link")).text
    assert (await console.submit(path, "add_return_url", 400, url="example.com")).marked == ["url"]
    await console.submit(path, "add_return_url", url=RETURN_URL)
    await console.submit(path, "remove_return_url")
    assert (await zf.org.get("/connect"))["return_urls"] == []
