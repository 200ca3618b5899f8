"""Connect links in Chromium, through a third-party provider and back to a product's page."""

from functools import partial
from urllib.parse import urlencode

import pytest
from oidc_provider_mock import run_server_in_thread
from playwright.sync_api import expect

from tests.support.chromium import run_with_browser
from tests.support.connect import (
    create_connect_link,
    create_shop_app,
    list_installations,
    parse_query,
)
from tests.support.console import run_in_chromium
from tests.support.console_pages import run_async
from zupflow.adapters.local.clock import SystemClock
from zupflow.ports.tools import ToolServerError
from zupflow.services.tools import credentials
from zupflow.testing import Api, Harness


def open_mobile_page(browser):
    page = browser.new_page(viewport={"width": 320, "height": 640})
    # The provider's page names a stylesheet on the internet.
    page.route("https://**", lambda route: route.abort())
    return page


def complete_links(pasting, consenting, back, browser):
    with open_mobile_page(browser) as page:
        backgrounds = set()
        page.goto(pasting["url"])
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        # This shows that the content security policy allows the styles.
        assert len(backgrounds) == 2
        assert page.evaluate("document.documentElement.scrollWidth") == 320
        page.get_by_label("Access token").fill("shop-token-1")
        page.keyboard.press("Enter")
        page.get_by_role("heading", name="is connected").wait_for()

        page.goto(consenting["url"])
        page.get_by_role("button", name="Continue to").click()
        page.locator("input[name=sub]").fill("customer")
        page.keyboard.press("Enter")
        page.wait_for_url(f"{back}?*")
        return parse_query(page.url)


@pytest.mark.filterwarnings("ignore")
async def test_customer_pastes_a_token_and_gives_consent(monkeypatch):
    monkeypatch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")
    with run_server_in_thread() as server:
        async with Harness.start({"outbound_allow": ("localhost",)}, clock=SystemClock()) as zf:
            base, issuer = await zf.listen(), f"http://localhost:{server.server_port}"
            zf.ws = Api(zf.http, base + zf.ws.path, zf.ws.key)
            await zf.org.put("/connect", return_urls=[back := f"{issuer}/"])
            long_named = await create_shop_app(zf, "token", name="W" * 200)
            app = await zf.org.post(
                "/apps", key="crm", name="CRM", mcp_url="https://crm.example/mcp", auth="oauth2"
            )
            client = {"client_id": "zupflow", "client_secret": "our-secret-1", "issuer": issuer}
            await zf.org.put(f"/apps/{app['id']}/oauth-client", scopes=["profile"], **client)
            links = (
                await create_connect_link(zf, long_named),
                await create_connect_link(zf, app, return_url=back),
            )

            return_query = await run_with_browser(partial(complete_links, *links, back))

            assert return_query["status"] == "completed" and len(await list_installations(zf)) == 2
            target = await zf.services.stores.installations.get_target(
                zf.scope, return_query["installation_id"]
            )
            first = await credentials.get_bearer(zf.services, target, None)
            renewed = await credentials.get_bearer(zf.services, target, first)
            assert renewed.token not in (None, first.token)


async def test_double_tap_and_reloads_report_the_connection(provider):
    def submit_twice(route):
        """The first request completes, and its response is discarded, as after a second tap."""
        if route.request.method == "POST":
            route.fetch()
        route.continue_()

    def grant_consent(route):
        callback_query = urlencode(provider.grant_consent(route.request.url))
        route.fulfill(
            headers={"Refresh": f"0; url={base}/connect/callback?{callback_query}"}, body=""
        )

    def steps(page):
        page.route(token_link["url"], submit_twice)
        page.route(return_url + "*", lambda route: route.fulfill(body="Product"))
        page.goto(token_link["url"])
        page.get_by_label("Access token").fill("shop-token-1")
        page.get_by_role("button", name="Connect").click()
        page.wait_for_url(f"{return_url}?status=completed*")

        page.route("https://login.example/**", grant_consent)
        page.goto(oauth_link["url"])
        page.get_by_role("button", name="Continue to").click()
        expect(page.get_by_role("heading")).to_have_text("CRM is connected")
        page.reload()
        expect(page.get_by_role("heading")).to_have_text("CRM is connected")

        page.goto(run_async(create_connect_link, zf, app)["url"])
        expect(page.get_by_role("heading")).to_have_text("Reconnect Shop")
        expect(page.get_by_text("The account connected as Shop")).to_be_visible()

    async with Harness.start(outbound=provider, clock=SystemClock()) as zf:
        base = await zf.listen()
        zf.ws = Api(zf.http, base + zf.ws.path, zf.ws.key)
        await zf.org.put("/connect", return_urls=[return_url := f"{base}/product"])
        app = await create_shop_app(zf, "token")
        token_link = await create_connect_link(zf, app, return_url=return_url)
        oauth_link = await create_connect_link(
            zf, await create_shop_app(zf, "mcp_oauth", key="crm", name="CRM")
        )
        await run_in_chromium(steps)
        assert len(await list_installations(zf)) == 2


async def test_token_is_rejected_until_the_app_responds():
    def submit_token(page):
        page.get_by_label("Access token").fill("shop-token-1")
        page.get_by_role("button", name="Connect").click()

    def steps(browser):
        with open_mobile_page(browser) as page:
            page.goto(link["url"])
            zf.tools.failure = ToolServerError("Connection refused")
            submit_token(page)
            expect(page.get_by_role("alert")).to_contain_text("Shop is not responding")
            assert run_async(list_installations, zf) == []
            zf.tools.failure = None
            submit_token(page)
            expect(page.get_by_role("heading")).to_have_text("Shop is connected")

    async with Harness.start(clock=SystemClock()) as zf:
        zf.ws = Api(zf.http, await zf.listen() + zf.ws.path, zf.ws.key)
        link = await create_connect_link(zf, await create_shop_app(zf, "token"))
        await run_with_browser(steps)
        assert len(await list_installations(zf)) == 1
