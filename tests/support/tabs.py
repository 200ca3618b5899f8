"""Several tabs of one signed-in Chromium, for tests in which the server rejects forms."""

from tests.support.chromium import TIMEOUT_MS
from tests.support.console import run_in_chromium
from zupflow.services.tenancy import sign_in


async def run_in_tabs(zf, steps, url=None, **context_options):
    """Sign in at `url`, then run `steps(open_tab)` in a thread. Any script error fails the test.

    `open_tab(path)` returns a new tab. A path without /console is in the harness's workspace.
    """
    url, token = url or await zf.listen(), await sign_in.create_link_token(zf.services)

    def run_browser(page):
        errors = []
        context = page.context.browser.new_context(base_url=url, **context_options)
        context.set_default_timeout(TIMEOUT_MS)
        context.on("weberror", lambda error: errors.append(str(error.error)))

        def open_tab(path):
            tab = context.new_page()
            root = "" if path.startswith("/console") else f"/console/{zf.scope.workspace_id}"
            tab.goto(root + path)
            return tab

        login_tab = open_tab(f"/console/login?token={token}")
        click_submit_button(login_tab, "Sign in")
        login_tab.close()
        steps(open_tab)
        assert not errors, errors

    await run_in_chromium(run_browser)


def click_submit_button(tab, button_name):
    """Press a submit button, and return the response of the page that follows."""
    with tab.expect_navigation() as navigation:
        tab.get_by_role("button", name=button_name, exact=True).click()
    return navigation.value
