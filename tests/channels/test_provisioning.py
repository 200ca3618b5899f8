"""Provisioning Slack apps, from a configuration token to a reply, on a mock clock."""

from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import pytest
import trio

from tests.support.chat_service import InProcessOutbound
from tests.support.slack import FakeSlackApi, create_rejection
from zupflow.core.errors import UnavailableError
from zupflow.testing import ApiError, Harness, TrioClock

PUBLIC = {"public_url": "http://zupflow.test"}
ROTATE = "tooling.tokens.rotate"


@asynccontextmanager
async def start_harness(**settings):
    clock = TrioClock()
    slack = FakeSlackApi(now=clock.now)
    settings = PUBLIC | slack.settings | {"channel_provisioner": "slack"} | settings
    parts = {"clock": clock, "channels": None, "outbound": InProcessOutbound(slack)}
    async with Harness.start(settings, **parts) as zf:
        zf.slack, slack.http = slack, zf.http
        yield zf
    assert not slack.faults


@pytest.fixture
async def zf(clock):
    async with start_harness() as harness:
        yield harness


async def get_error_status_and_code(request):
    with pytest.raises(ApiError) as raised:
        await request
    return raised.value.status, raised.value.error["code"]


async def link_team(zf):
    return await zf.ws.post(
        "/channel-teams", refresh_token=f" {zf.slack.issue_configuration_token()}\n"
    )


async def create_app(zf, **fields):
    team, agent = (
        await link_team(zf),
        await zf.agent(name="Señora Support, who has a very long name"),
    )
    return await zf.ws.post("/channel-apps", team_id=team["id"], agent_id=agent["id"], **fields)


async def request_consent_url(zf, app):
    return (await zf.ws.post(f"/channel-apps/{app['id']}/consent"))["url"]


async def get_app(zf, app):
    await zf.settle()
    return await zf.ws.get(f"/channel-apps/{app['id']}")


async def install_app(zf, app):
    page = await zf.http.get(zf.slack.consent(await request_consent_url(zf, app)))
    assert page.status_code == 200 and "is installed" in page.text
    return await get_app(zf, app)


async def is_app_replying(zf, app):
    slack, before = zf.slack, len(zf.slack.posts)
    reply = await slack.deliver(slack.message("Hello"), app=slack.apps[app["external_id"]])
    await zf.advance(5)
    return reply.status_code == 200 and len(slack.posts) == before + 1


@pytest.mark.both_databases
async def test_provisioned_app_replies_after_consent(zf):
    app = await create_app(zf, description="Helps.")
    slack_app = zf.slack.apps[app["external_id"]]
    assert slack_app.verified and (app["status"], app["connection_id"]) == ("needs_consent", None)
    assert slack_app.manifest["features"]["bot_user"]["display_name"].startswith(
        "senora-support-who"
    )
    assert not await is_app_replying(zf, app)
    app = await install_app(zf, app)
    connection = await zf.ws.get(f"/connections/{app['connection_id']}")
    assert (app["status"], connection["webhook_url"]) == ("installed", slack_app.url)
    assert connection["agent_ids"] == [app["agent_id"]] and await is_app_replying(zf, app)
    audit = (await zf.org.get("/audit"))["data"]
    assert {"channel_team.linked", "channel_app.installed"} <= {entry["action"] for entry in audit}
    response_text = str([app, connection, audit, await zf.ws.get("/channel-teams")])
    assert not any(
        s in response_text for s in (slack_app.client_secret, slack_app.signing_secret, "xox")
    )


async def test_approvers_of_a_provisioned_app_decide_shared_calls_only_after_opting_in(zf):
    app = await install_app(zf, await create_app(zf))
    path = f"/connections/{app['connection_id']}"
    assert not (await zf.ws.patch(path, approvers=["U1"]))["approvers_decide_shared"]
    await zf.ws.patch(path, approvers_decide_shared=True)
    await install_app(zf, app)
    assert (await zf.ws.get(path))["approvers_decide_shared"]


async def test_unsigned_challenge_is_accepted_only_for_an_uninstalled_app_url(zf):
    app = await create_app(zf)
    url, challenge = (
        zf.slack.apps[app["external_id"]].url,
        {"type": "url_verification", "challenge": "c"},
    )
    other = f"/webhook/slack/{zf.services.connection_cache.generate_public_hash()}"
    replies = [await zf.http.post(path, json=challenge) for path in (url, url + "0", other)]
    assert [reply.status_code for reply in replies] == [200, 404, 404]
    await install_app(zf, app)
    assert (await zf.http.post(url, json=challenge)).status_code == 401


async def test_consent_link_is_single_use_team_bound_and_expires_after_a_day(zf):
    app = await create_app(zf)
    url = await request_consent_url(zf, app)
    landing = zf.slack.consent(url)
    for wrong, words in (
        (zf.slack.consent(url, team="T9"), "is for the team"),
        (landing + "0", "expired or has been used"),
        (landing.replace("code=", "code=0"), "invalid_code"),
        (landing.replace("code=", "error=access_denied&x="), "Nothing was installed"),
        (landing.partition("&state")[0] + "&state=%00", "expired or has been used"),
    ):
        page = await zf.http.get(wrong)
        assert page.status_code == 400 and words in page.text
    assert (await zf.ws.get("/connections"))["data"] == []
    assert (await zf.http.get(landing)).status_code == 200
    assert "is installed" in (await zf.http.get(landing)).text
    assert (await zf.http.get(zf.slack.consent(url))).status_code == 400
    url = await request_consent_url(zf, app)
    await zf.advance(hours=24, seconds=1)
    assert (await zf.http.get(zf.slack.consent(url))).status_code == 400


async def test_reinstall_reactivates_the_same_connection(zf):
    app = await install_app(zf, await create_app(zf))
    slack_app, path = zf.slack.apps[app["external_id"]], f"/connections/{app['connection_id']}"
    zf.slack.revoked.update(slack_app.tokens)
    await zf.slack.deliver(zf.slack.event({"type": "app_uninstalled"}), app=slack_app)
    assert (await zf.ws.get(path))["status"] == "revoked"
    assert (await install_app(zf, app))["connection_id"] == app["connection_id"]
    assert await is_app_replying(zf, app)


@pytest.mark.both_databases
async def test_manifest_is_synced_after_an_update_or_webhook_rotation(zf):
    app = await install_app(zf, await create_app(zf))
    slack_app = zf.slack.apps[app["external_id"]]
    zf.slack.rate_limit(60, "apps.manifest.update")
    await zf.ws.patch(f"/channel-apps/{app['id']}", name="Sales")
    waiting = await get_app(zf, app)
    assert not waiting["synced"] and waiting["error"]
    await zf.advance(61)
    app = await get_app(zf, app)
    assert (app["synced"], app["error"], app["status"]) == (True, None, "installed")
    assert slack_app.manifest["display_information"]["name"] == "Sales"
    rotated = await zf.ws.post(f"/connections/{app['connection_id']}/rotate")
    await zf.settle()
    assert (
        slack_app.url == rotated["webhook_url"]
        and slack_app.verified
        and await is_app_replying(zf, app)
    )


@pytest.mark.both_databases
async def test_deleting_an_app_keeps_conversations_and_allows_unlinking_its_team(zf):
    app = await install_app(zf, await create_app(zf))
    assert await is_app_replying(zf, app)
    team = f"/channel-teams/{app['team_id']}"
    assert await get_error_status_and_code(zf.ws.delete(team)) == (409, "conflict")
    await zf.ws.delete(f"/channel-apps/{app['id']}")
    await zf.ws.delete(team)
    assert not zf.slack.apps and len((await zf.ws.get("/conversations"))["data"]) == 1
    assert (await zf.ws.get(f"/connections/{app['connection_id']}"))["status"] == "revoked"
    await zf.advance(days=1)
    assert len(zf.slack.called(ROTATE)) == 1


async def test_app_whose_connection_was_deleted_can_be_installed_again(zf):
    app = await install_app(zf, await create_app(zf, token_rotation=True))
    await zf.ws.delete(f"/connections/{app['connection_id']}")
    await zf.advance(hours=7)
    assert (await get_app(zf, app))["status"] == "needs_consent"
    assert (await install_app(zf, app))["connection_id"] != app["connection_id"]
    assert await is_app_replying(zf, app)


async def test_concurrent_requests_create_one_app_per_agent_and_team(zf):
    team, agent, statuses = await link_team(zf), await zf.agent(), []

    async def create_once():
        body = {"team_id": team["id"], "agent_id": agent["id"]}
        statuses.append((await zf.ws.request("POST", "/channel-apps", json=body)).status_code)

    async with trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(create_once)
    assert sorted(statuses) == [201, 409, 409]
    assert list(zf.slack.apps) == [
        a["external_id"] for a in (await zf.ws.get("/channel-apps"))["data"]
    ]


async def test_idempotent_replay_consumes_no_token_and_creates_no_app(zf):
    async def post_twice(path, **body):
        options = {"json": body, "headers": {"Idempotency-Key": path}}
        first, second = [(await zf.ws.request("POST", path, **options)).json() for _ in range(2)]
        assert first == second
        return first

    team = await post_twice("/channel-teams", refresh_token=zf.slack.issue_configuration_token())
    await post_twice("/channel-apps", team_id=team["id"], agent_id=(await zf.agent())["id"])
    assert [method for method, _ in zf.slack.calls] == [ROTATE, "apps.manifest.create"]


async def test_provisioning_errors_name_their_cause(zf):
    assert await get_error_status_and_code(
        zf.ws.post("/channel-teams", refresh_token="xoxe-1-old")
    ) == (
        400,
        "invalid",
    )
    fields = {"team_id": (await link_team(zf))["id"], "agent_id": (await zf.agent())["id"]}
    zf.slack.rate_limit(60, "apps.manifest.create")
    zf.slack.refuse(
        create_rejection("invalid_manifest", errors=[{"message": "bad"}]), "apps.manifest.create"
    )
    zf.slack.lose_response("apps.manifest.create", done=False)
    assert [
        await get_error_status_and_code(zf.ws.post("/channel-apps", **fields)) for _ in range(3)
    ] == [
        (429, "rate_limited"),
        (400, "provider_refused"),
        (502, "provider_unavailable"),
    ]
    assert (await zf.ws.get("/channel-apps"))["data"] == []


@pytest.mark.both_databases
async def test_another_workspace_sees_no_team_or_app(zf):
    app, other = await create_app(zf), await zf.workspace()
    team, path = f"/channel-teams/{app['team_id']}", f"/channel-apps/{app['id']}"
    for request in (
        *(verb(where) for verb in (other.get, other.patch, other.delete) for where in (team, path)),
        other.post(f"{path}/consent"),
        other.post("/channel-apps", team_id=app["team_id"], agent_id=app["agent_id"]),
    ):
        assert await get_error_status_and_code(request) == (404, "not_found")
    assert [(await other.get(p))["data"] for p in ("/channel-teams", "/channel-apps")] == [[], []]
    assert (await zf.ws.patch(team, name="Ours"))["name"] == "Ours" and zf.slack.apps


@pytest.mark.both_databases
async def test_tokens_are_renewed_before_they_expire_and_across_restarts(zf):
    app = await install_app(zf, await create_app(zf, token_rotation=True))
    for _ in range(4):
        await zf.advance(hours=7)
        await zf.restart()
        assert await is_app_replying(zf, app)
    assert len(zf.slack.called(ROTATE)) == len(zf.slack.called("oauth.v2.access")) == 5
    await zf.ws.delete(f"/channel-apps/{app['id']}")
    assert not zf.slack.apps


async def test_tokens_that_expired_while_the_server_was_down_are_renewed(zf):
    app = await install_app(zf, await create_app(zf, token_rotation=True))
    await zf.kill()
    await zf.advance(days=3)
    zf.slack.rate_limit(30, ROTATE)
    await zf.boot()
    await zf.settle()
    assert await is_app_replying(zf, app)
    assert await get_error_status_and_code(zf.ws.delete(f"/channel-apps/{app['id']}")) == (
        503,
        "unavailable",
    )
    await zf.advance(30)
    await zf.ws.delete(f"/channel-apps/{app['id']}")


async def test_renewed_tokens_survive_a_database_outage_longer_than_the_lease(zf, monkeypatch):
    team, store = await link_team(zf), zf.services.stores.channel_teams
    renew, back = store.save_renewed_tokens, zf.services.clock.now() + 6 * 3600 + 35

    async def raise_unavailable(*arguments):
        if zf.services.clock.now() < back:
            raise UnavailableError("The database is away.")
        await renew(*arguments)

    monkeypatch.setattr(store, "save_renewed_tokens", raise_unavailable)
    await zf.advance(hours=13)
    assert (await zf.ws.get(f"/channel-teams/{team['id']}"))["status"] == "active"
    assert len(zf.slack.called(ROTATE)) == 3


@pytest.mark.both_databases
async def test_lost_renewal_response_revokes_the_team_until_relinked(zf):
    app = await install_app(zf, await create_app(zf))
    zf.slack.lose_response(ROTATE)
    await zf.advance(hours=13)
    path = f"/channel-apps/{app['id']}"
    assert (await zf.ws.get(f"/channel-teams/{app['team_id']}"))["status"] == "revoked"
    assert await get_error_status_and_code(zf.ws.delete(path)) == (
        409,
        "team_revoked",
    ) and await is_app_replying(zf, app)
    await zf.ws.patch(path, name="Sales")
    assert "Link the team again" in (await get_app(zf, app))["error"]
    team = await link_team(zf)
    assert (team["id"], team["status"]) == (app["team_id"], "active")
    assert (await get_app(zf, app))["synced"]
    await zf.ws.delete(f"{path}?keep_at_provider=true")
    assert await is_app_replying(zf, app)


@pytest.mark.both_databases
async def test_enabling_rotation_or_losing_the_refresh_token_requires_consent(zf):
    app = await install_app(zf, await create_app(zf))
    path = f"/channel-apps/{app['id']}"
    await zf.ws.patch(path, token_rotation=True)
    assert (await get_app(zf, app))["status"] == "needs_consent" and await is_app_replying(zf, app)
    assert await get_error_status_and_code(zf.ws.patch(path, token_rotation=False)) == (
        400,
        "invalid",
    )
    assert (await install_app(zf, app))["renew_at"]
    zf.slack.revoked.add(zf.slack.apps[app["external_id"]].refresh_token)
    await zf.advance(hours=7)
    app = await get_app(zf, app)
    assert (app["status"], app["renew_at"]) == ("needs_consent", None) and app["error"]


async def test_missing_provisioner_or_public_url_error_names_the_setting(clock):
    async with start_harness(channel_provisioner="none") as zf:
        with pytest.raises(ApiError, match="ZUPFLOW_CHANNEL_PROVISIONER"):
            await link_team(zf)
    async with start_harness(public_url=None) as zf:
        with pytest.raises(ApiError, match="ZUPFLOW_PUBLIC_URL"):
            await create_app(zf)


async def test_scripted_provisioner_installs_an_app_with_no_provider(clock):
    async with start_harness(channel_provisioner="scripted") as zf:
        app = await create_app(zf)
        link = urlsplit(await request_consent_url(zf, app))
        assert (await zf.http.get(f"{link.path}?{link.query}")).status_code == 200
        assert (await get_app(zf, app))["status"] == "installed" and zf.slack.calls == []
