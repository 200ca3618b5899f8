"""Steps that the Console's browser tests share. They run in the thread of `run_in_chromium`."""

from functools import partial

import trio

from zupflow.services.tenancy import sign_in
from zupflow.testing import tools


def run_async(function, *args, **kwargs):
    """Call an async function of the harness from the browser's thread."""
    return trio.from_thread.run(partial(function, *args, **kwargs))


def open_console(page, zf, path, session=None):
    """Sign in, as the owner unless `session` is given, and open `path` in the workspace."""
    base_url = run_async(zf.listen)
    if session is None:
        token = run_async(sign_in.create_link_token, zf.services)
        session = run_async(sign_in.redeem_link_token, zf.services, token).token
    page.context.add_cookies([{"name": "zupflow_session", "value": session, "url": base_url}])
    prefix = "" if path.startswith("/console") else f"/console/{zf.scope.workspace_id}"
    page.goto(base_url + prefix + path)


def refresh_page(page):
    """Fetch and apply a live update without waiting for the polling interval."""
    page.evaluate("refresh()")


def block_tool_listing(monkeypatch, session_class=tools._FakeToolSession):
    """Make `session_class` list tools only after the returned event is set."""
    may_answer, list_tools = trio.Event(), session_class.list_tools

    async def list_tools_after_event(session, token):
        await may_answer.wait()
        return await list_tools(session, token)

    monkeypatch.setattr(session_class, "list_tools", list_tools_after_event)
    return may_answer
