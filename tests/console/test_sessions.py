"""Sign-in by link and by OIDC, CSRF protection, roles and tenant isolation."""

import httpx
import pytest
from oidc_provider_mock import run_server_in_thread

from tests.support.console import ConsoleClient, HtmlPage
from tests.support.flows import build_input_node, build_linear_flow, publish_flow
from tests.support.identity import create_member
from tests.support.oidc import SETTINGS
from tests.support.runs import refund
from zupflow import main
from zupflow.console.app import list_screens
from zupflow.services.tenancy import organizations, sign_in
from zupflow.testing import Api, Chat, Harness, call


async def test_a_link_signs_in_once_and_only_when_its_button_is_pressed(zf):
    browser, token = ConsoleClient(zf), await sign_in.create_link_token(zf.services)
    assert "zupflow login" in (await browser.get("/runs?status=failed")).text
    for _ in range(2):
        login_page = await browser.get(f"/console/login?token={token}")
    login_response = await browser.http.post("/console/login", data=login_page.forms[0])
    assert HtmlPage(login_response).path == f"{browser.workspace_path}/runs?status=failed"
    cookie = login_response.history[0].headers.get_list("set-cookie")[0]
    assert "HttpOnly" in cookie and "SameSite=Lax" in cookie and "Path=/console" in cookie

    again = await ConsoleClient(zf).http.post("/console/login", data=login_page.forms[0])
    assert again.status_code == 401 and "zupflow login" in again.text


async def test_signing_in_returns_only_to_the_console(zf):
    browser = ConsoleClient(zf)
    browser.http.cookies.set("zupflow_return", "//elsewhere.example/console/")
    token = await sign_in.create_link_token(zf.services)
    login_response = await browser.http.post("/console/login", data={"token": token})
    assert HtmlPage(login_response).path == f"{browser.workspace_path}/overview"


async def test_session_cookie_is_secure_behind_https(clock):
    async with Harness.start({"public_url": "https://zupflow.example"}) as zf:
        form = {"token": await sign_in.create_link_token(zf.services)}
        assert "Secure" in (await zf.http.post("/console/login", data=form)).headers["set-cookie"]


async def test_sign_out_and_expiry_end_a_session(zf, console):
    copied = ConsoleClient(zf, console.http.cookies["zupflow_session"])
    form = next(f for f in (await copied.get("/runs")).forms if set(f) == {"_token"})
    await console.http.post("/console/logout", data=form)
    assert (await copied.get("/runs")).path == "/console/login"

    later = await ConsoleClient.sign_in(zf)
    await zf.advance(hours=13)
    assert (await later.get("/runs")).path == "/console/login"


async def test_oidc_admits_invited_users_and_shows_others_an_error():
    with run_server_in_thread(require_nonce=True) as server:
        issuer = f"http://localhost:{server.server_port}"
        settings = SETTINGS | {"oidc_issuer": issuer, "outbound_allow": ("localhost",)}
        settings["oidc_client_secret"] = "a-secret-of-the-client"
        async with (
            httpx.AsyncClient(base_url=issuer, trust_env=False, timeout=60) as provider,
            Harness.start(settings, clock=main.SystemClock()) as zf,
        ):
            await provider.put("/users/u1", json={"email": "a@example.com", "email_verified": True})
            await organizations.invite_member(zf.services, None, "a@example.com", "developer")

            async def get_callback_url(browser, subject):
                assert "/console/authorize" in (await browser.get("/agents")).links
                authorize_response = await browser.http.get(
                    "/console/authorize", follow_redirects=False
                )
                provider_response = await provider.post(
                    authorize_response.headers["location"], data={"sub": subject}
                )
                return httpx.URL(provider_response.headers["location"]).raw_path.decode()

            invited, uninvited_client = ConsoleClient(zf), ConsoleClient(zf)
            path = await get_callback_url(invited, "u1")
            assert "another browser" in (await uninvited_client.get(path, 401)).text
            page = await invited.get(path)
            assert page.path == f"{invited.workspace_path}/agents" and "a@example.com" in page.text
            error_page = await uninvited_client.get(
                await get_callback_url(uninvited_client, "u2"), 401
            )
            assert "not a member of any organization" in error_page.text


async def test_form_requires_the_csrf_token_and_the_same_origin(zf, console):
    page = await console.get("/workspaces")
    form = page.form("create_workspace") | {"name": "Forged"}
    another = (await (await ConsoleClient.sign_in(zf)).get("/workspaces")).form("create_workspace")
    for token in ("", "é", another["_token"]):
        assert (
            await console.http.post(page.path, data=form | {"_token": token})
        ).status_code == 403
    link = {"token": await sign_in.create_link_token(zf.services)}
    for site in ("cross-site", "same-site"):
        for path, data in ((page.path, form), ("/console/login", link)):
            sent = await console.http.post(path, data=data, headers={"Sec-Fetch-Site": site})
            assert sent.status_code == 403
    assert (await console.http.post("/console/logout")).status_code == 403
    await console.http.get(page.path, params=form)
    assert len((await zf.org.get("/workspaces"))["data"]) == 1
    cookie = {"Cookie": f"zupflow_session={console.http.cookies['zupflow_session']}"}
    assert (await zf.http.get(zf.org.path, headers=cookie)).status_code == 401


async def test_a_viewer_changes_nothing_with_any_form(zf):
    zf.model.script(call("refund", order=1))
    app = await zf.app(refund, level="approve")
    run = await zf.run(agent := await zf.agent(app))
    flow = await publish_flow(zf.org, build_linear_flow(build_input_node("name")))
    viewer = ConsoleClient(zf, (await create_member(zf, "viewer")).key)
    token = (await viewer.get("/members")).form("remove_member")["_token"]
    ids = {"run_id": run["id"], "agent_id": agent["id"], "app_id": app["id"], "flow_id": flow["id"]}
    before, refused = await zf.org.get("/audit"), 0
    for screen in list_screens():
        path = screen.path
        for name, value in ids.items():
            path = path.replace(f"<{name}>", value)
        # A viewer may remove their own membership, and a preview only reads.
        for action in screen.actions.keys() - {"remove_member", "preview_condition"}:
            form = {"_token": token, "_action": action, "definition": "{}", **ids}
            sent = await viewer.http.post(viewer.workspace_path + path, data=form)
            # A path that names a missing record gets 404 instead of the page with the error.
            assert sent.status_code in ((403, 404) if "<" in path else (403,)), (path, action)
            refused += sent.status_code == 403
    assert refused > 60
    assert await zf.org.get("/audit") == before


async def test_a_role_is_read_again_for_each_request(zf, console):
    colleague = await create_member(zf, "admin")
    colleague_client = ConsoleClient(zf, colleague.key)
    page = await colleague_client.get("/budgets")
    await console.submit("/members", "update_member", member_id=colleague.id, role="developer")
    assert (
        "needs the admin role"
        in (await colleague_client.submit(page, "set_budget", 403, tokens=1)).text
    )
    await console.submit("/members", "remove_member", member_id=colleague.id)
    await colleague_client.get("/runs", 404)


async def test_other_organizations_and_environments_are_inaccessible(zf):
    other = await organizations.create_organization(zf.services, "Another", "sandbox")
    run = await zf.run(await zf.agent(), "Ours alone")
    owner_client = ConsoleClient(zf, (await create_member(zf, "owner")).key)
    await owner_client.get(f"/console/{other['workspace_id']}/runs", 404)
    await owner_client.get(f"/console/{other['organization_id']}.sandbox/runs", 404)
    await owner_client.submit(
        "/workspaces", "delete_workspace", 404, _workspace=other["workspace_id"]
    )
    production = owner_client.environment.replace("sandbox", "production")
    assert "Ours alone" not in (await owner_client.get(f"{production}/runs")).text
    neighbour = (await zf.workspace()).path.rpartition("/")[2]
    await owner_client.get(f"/console/{neighbour}/runs/{run['id']}", 404)


async def test_export_and_conversation_are_accessible_only_in_their_workspace(zf, console):
    chat = await Chat.connect(zf)
    await chat.say("Hi")
    export = (await zf.ws.post("/exports"))["id"]
    await zf.settle()
    exports, conversation_path = "/exports", f"/conversations/{chat.conversation_id()}"
    forms = {
        exports: (await console.get(exports)).form("delete_export"),
        conversation_path: (await console.get(conversation_path)).form("delete_conversation"),
    }
    production = {"Zupflow-Environment": "production"}
    owner = Api(zf.http, zf.org.path, console.http.cookies["zupflow_session"])
    live = await owner.request("POST", "/workspaces", json={"name": "Live"}, headers=production)
    assert live.json()["environment"] == "production"
    for other in (live.json()["id"], (await zf.workspace()).path.rpartition("/")[2]):
        scope_path = f"/console/{other}"
        assert export not in (await console.get(scope_path + exports)).text
        await console.get(f"{scope_path}/exports/{export}/download", 404)
        for path, form in forms.items():
            assert (await console.http.post(scope_path + path, data=form)).status_code == 404
    assert export not in (await console.http.get(console.environment + exports)).text
    assert (await zf.ws.get(f"/exports/{export}")) and (await zf.ws.get(conversation_path))


@pytest.mark.parametrize(("role", "status"), [("api", 200), ("gateway", 404), ("worker", 404)])
async def test_console_is_served_only_by_nodes_with_the_api(zf, role, status):
    await zf.kill()
    async with main.open_node(zf.settings, zf.parts, role) as node:
        assert (await node.app.test_client().get("/console/login")).status_code == status
