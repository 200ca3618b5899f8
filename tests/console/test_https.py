"""Signing in with Chromium over HTTPS, behind nginx with deploy/nginx.conf."""

from playwright.sync_api import expect

from tests.postgres.test_deployment import nginx
from tests.support.tabs import click_submit_button, run_in_tabs
from zupflow import main
from zupflow.testing import Harness


async def test_sign_in_a_form_and_sign_out_behind_nginx(tmp_path):
    def steps(open_tab):
        tab = open_tab("/workspaces")
        page_url = tab.url
        assert page_url.startswith(f"{url}/console/ws_")
        tab.get_by_role("button", name="New workspace").click()
        tab.get_by_role("dialog").get_by_label("Name").fill("Behind a proxy")
        click_submit_button(tab, "Create")
        expect(tab.get_by_role("link", name="Behind a proxy")).to_be_visible()
        assert tab.url == page_url

        cookies = {cookie["name"]: cookie for cookie in tab.context.cookies()}
        assert all(cookie["secure"] for cookie in cookies.values()), cookies
        session = cookies["zupflow_session"]
        assert (session["httpOnly"], session["sameSite"]) == (True, "Lax")

        tab.get_by_role("button", name="Account and theme").click()
        click_submit_button(tab, "Sign out")
        tab.goto(page_url)
        assert tab.url == f"{url}/console/login"

    settings = {"trusted_proxies": ("127.0.0.1",)}
    async with (
        Harness.start(settings, clock=main.SystemClock()) as zf,
        nginx(tmp_path, await zf.listen()) as http,
    ):
        url = str(http.base_url).rstrip("/")
        # The certificate's authority exists only for this test, and Chromium does not know it.
        await run_in_tabs(zf, steps, url, ignore_https_errors=True)
