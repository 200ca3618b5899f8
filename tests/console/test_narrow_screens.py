"""The Console in Chromium with the viewport of a phone."""

from playwright.sync_api import expect

from tests.support.console import run_in_chromium
from tests.support.console_pages import open_console


async def test_row_action_is_visible_in_a_table_wider_than_the_viewport(zf):
    await zf.org.post("/api-keys", name="Backend", role="developer")

    def steps(page):
        open_console(page, zf, "/keys")
        assert page.locator(".table").evaluate("table => table.scrollWidth > table.clientWidth")
        button = page.get_by_role("row", name="Backend").get_by_role("button", name="Revoke")
        expect(button).to_be_in_viewport(ratio=1)

    await run_in_chromium(steps, viewport={"width": 390, "height": 800})
