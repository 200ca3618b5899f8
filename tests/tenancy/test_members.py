import json
import os
import pty
import subprocess
import sys

import httpx
import pytest
from click.testing import CliRunner

from tests.support.identity import create_key_secret, create_member
from tests.support.runs import expect_api_error
from zupflow import cli
from zupflow.api.framework.proxies import TrustedProxies
from zupflow.core.errors import Unauthenticated
from zupflow.services.tenancy import organizations, sign_in
from zupflow.testing import Api, Harness


async def get_me(zf, bearer):
    return await Api(zf.http, "/v1/me", bearer).get()


async def create_local_session(zf):
    return await sign_in.redeem_link_token(
        zf.services, await sign_in.create_link_token(zf.services)
    )


async def test_sign_in_link_is_single_use_and_expires(zf):
    await organizations.create_organization(zf.services, "Second", "sandbox")
    link, late = [await sign_in.create_link_token(zf.services) for _ in range(2)]
    with expect_api_error(401):
        await get_me(zf, link)
    session = await sign_in.redeem_link_token(zf.services, f" {link}\n")
    assert [o["role"] for o in (await get_me(zf, session.token))["organizations"]] == ["owner"] * 2
    with pytest.raises(Unauthenticated):
        await sign_in.redeem_link_token(zf.services, link)
    await zf.advance(601)
    with pytest.raises(Unauthenticated):
        await sign_in.redeem_link_token(zf.services, late)


@pytest.mark.both_databases
async def test_session_ends_on_sign_out_or_expiry(zf):
    first, second, third = [(await create_local_session(zf)).token for _ in range(3)]
    await sign_in.sign_out(zf.services, first)
    await zf.restart()
    with expect_api_error(401):
        await get_me(zf, first)
    await get_me(zf, second)
    await sign_in.sign_out(zf.services, third, everywhere=True)
    with expect_api_error(401):
        await get_me(zf, second)
    last = (await create_local_session(zf)).token
    await zf.advance(hours=12.01)
    with expect_api_error(401):
        await get_me(zf, last)


async def test_me_returns_the_scope_of_an_api_key(zf):
    second = zf.scope.workspace((await zf.org.post("/workspaces", name="Second"))["id"])
    for bearer, scope in (
        (zf.org.key, zf.scope),
        (await create_key_secret(zf, "viewer", second), second),
    ):
        identity = await get_me(zf, bearer)
        assert (
            identity["organization_id"],
            identity["environment"],
            identity["workspace_id"],
        ) == scope.row
        assert identity["confined"] == (scope == second)
    assert (await zf.http.get("/v1/me")).status_code == 401


async def test_only_a_member_can_select_the_environment(zf):
    owner, environment_header = (
        await create_member(zf, "owner"),
        {"Zupflow-Environment": "Production"},
    )
    response = await owner.request(
        "POST", "/workspaces", json={"name": "Live"}, headers=environment_header
    )
    assert (
        await Api(zf.http, f"/v1/workspaces/{response.json()['id']}", owner.key).get()
        == response.json()
    )
    assert response.json()["environment"] == "production"
    assert [w["name"] for w in (await owner.get("/workspaces"))["data"]] == ["Default"]
    assert (await zf.org.request("GET", headers=environment_header)).status_code == 400
    assert (await owner.request("GET", headers={"Zupflow-Environment": "prod"})).status_code == 400


async def test_role_above_the_callers_cannot_be_granted_or_removed(zf):
    owner, admin, viewer = [await create_member(zf, role) for role in ("owner", "admin", "viewer")]
    invitation = await owner.post("/invitations", email="o@example.com", role="owner")
    for attempt in (
        admin.patch(f"/members/{admin.id}", role="owner"),
        admin.patch(f"/members/{owner.id}", role="viewer"),
        admin.delete(f"/members/{owner.id}"),
        admin.post("/invitations", email="x@example.com", role="owner"),
        admin.post("/invitations", email="o@example.com", role="viewer"),
        admin.delete(f"/invitations/{invitation['id']}"),
        admin.post("/api-keys", name="Stronger", role="owner"),
        viewer.delete(f"/members/{admin.id}"),
        zf.org.post("/invitations", email="x@example.com", role="viewer"),
        zf.org.delete(f"/members/{viewer.id}"),
    ):
        with expect_api_error(403):
            await attempt
    with expect_api_error(409):
        await owner.delete(f"/members/{owner.id}")
    await viewer.delete(f"/members/{viewer.id}")
    with expect_api_error(404):
        await viewer.get()
    for environment in ("sandbox", "production"):
        log = await owner.request("GET", "/audit", headers={"Zupflow-Environment": environment})
        assert log.json()["data"][0]["action"] == "member.removed"


@pytest.mark.parametrize(
    ("peer", "forwarded", "client"),
    [
        ("10.0.0.1", "1.1.1.1, 203.0.113.9:443, 10.0.0.2", "203.0.113.9"),
        ("::ffff:10.0.0.1", "[2001:db8::1]:80", "2001:db8::1"),
        ("10.0.0.1", "1.1.1.1, unknown", "10.0.0.1"),
        ("203.0.113.9", "10.0.0.2", "203.0.113.9"),
    ],
)
async def test_client_address_is_the_nearest_untrusted_hop(peer, forwarded, client):
    seen = []

    async def app(scope, receive, send):
        seen.append(scope["client"][0])

    headers = [(b"x-forwarded-for", forwarded.encode())]
    scope = {"type": "http", "client": (peer, 1), "headers": headers}
    await TrustedProxies(app, ["10.0.0.0/8"])(scope, None, None)
    assert seen == [client]


async def test_forwarded_host_is_accepted_only_from_a_trusted_proxy(clock):
    async with Harness.start({"trusted_proxies": ("10.0.0.1",)}) as zf:
        body = {"app_id": (await zf.app())["id"]}
        headers = {"X-Forwarded-Host": "outside.example", "X-Forwarded-Proto": "https"}
        for peer, base in (("10.0.0.1", "https://outside.example"), ("10.0.0.2", "http://inside")):
            transport = httpx.ASGITransport(zf.node.app, client=(peer, 1))
            http = httpx.AsyncClient(transport=transport, base_url="http://inside")
            ws = Api(http, zf.ws.path, zf.ws.key)
            link = await ws.request("POST", "/connect-links", json=body, headers=headers)
            assert link.json()["url"].startswith(f"{base}/connect/")


def test_login_invite_and_organization_commands(tmp_path):
    local = {"ZUPFLOW_DATABASE": str(tmp_path / "z.db"), "ZUPFLOW_LISTEN": "0.0.0.0:9000"}
    oidc = {"IDENTITY": "oidc", "OIDC_ISSUER": "https://id.example", "OIDC_AUDIENCE": "z"}
    oidc = local | {f"ZUPFLOW_{name}": value for name, value in oidc.items()}

    def run(command, env=local):
        return CliRunner().invoke(cli.main, command, env=env).output

    assert "zupflow init" in run("login")
    run("init")
    assert run("login").startswith("http://127.0.0.1:9000/console/login?token=")
    assert "zupflow invite" in run("login", oidc)
    assert "ZUPFLOW_IDENTITY" in run("invite a@example.com --role owner")
    assert "can now sign in" in run("invite a@example.com --role owner", oidc)
    assert "email" in run("invite nobody --role owner", oidc)
    second = json.loads(run("organization create Second"))["organization_id"]
    assert f"{second}  Second" in run("organization list")
    assert "--organization" in run("invite a@example.com --role owner", oidc)


@pytest.mark.parametrize("at_terminal", [True, False])
def test_serve_prints_a_link_only_at_a_terminal(tmp_path, at_terminal):
    env = {"ZUPFLOW_DATABASE": str(tmp_path / "z.db"), "ZUPFLOW_LISTEN": "127.0.0.1:0"}
    CliRunner().invoke(cli.main, "init", env=env)
    reading, writing = pty.openpty() if at_terminal else os.pipe()
    command, printed = [sys.executable, "-m", "zupflow", "serve"], []
    with subprocess.Popen(command, env=os.environ | env, stdout=writing, stderr=writing) as server:
        os.close(writing)
        with open(reading) as output:
            for line in output:
                printed.append(line)
                if "server.started" in line:
                    server.terminate()
                if "server.stopping" in line:
                    server.wait()
                    break
    assert ("/console/login?token=" in "".join(printed)) == at_terminal
