import pytest
import trio

from tests.support.connect import (
    CustomerBrowser,
    create_connect_link,
    create_shop_app,
    list_installations,
)
from zupflow.core.errors import UnavailableError
from zupflow.core.tools.outcomes import NotExecuted
from zupflow.services.tools import credentials
from zupflow.testing import call

pytestmark = pytest.mark.both_databases

REFUSED = NotExecuted("401", unauthorized=True)


@pytest.fixture
async def agent(zf, provider):
    app = await create_shop_app(zf, "mcp_oauth")
    await CustomerBrowser(zf).consent(await create_connect_link(zf, app), provider)
    await zf.settle()
    return await zf.agent(app)


async def run_tool_call(zf, agent, seconds=10):
    zf.model.script(call("look_up"), "Done.")
    run = await zf.run(agent)
    await zf.advance(seconds)
    return run


async def get_installation(zf):
    return (await list_installations(zf))[0]


async def get_target(zf):
    return await zf.services.stores.installations.get_target(
        zf.scope, (await get_installation(zf))["id"]
    )


async def reconnect(zf, provider):
    link = await zf.ws.post("/connect-links", installation_id=(await get_installation(zf))["id"])
    await CustomerBrowser(zf).consent(link, provider)
    await zf.settle()


def set_tool_outcomes(zf, outcomes):
    def look_up():
        return next(outcomes, "found")

    zf.tools.add("shop", look_up)


async def test_one_refresh_serves_every_waiting_call(zf, provider, agent):
    await zf.advance(600)
    provider.seconds = 2
    zf.model.script([call("look_up") for _ in range(20)], "Done.")
    await zf.run(agent)
    await zf.advance(3)
    assert [use.token for use in zf.tools.calls] == [provider.access_tokens[1]] * 20
    assert [grant["resource"] for grant in provider.refreshes] == ["https://shop.example/mcp"]


@pytest.mark.parametrize("stop", ["cancel", "shutdown"])
async def test_rotated_token_is_stored_when_its_requester_is_cancelled(zf, provider, agent, stop):
    await zf.advance(600)
    provider.seconds = 5
    run = await run_tool_call(zf, agent, 1)
    await zf.ws.post(f"/runs/{run['id']}/cancel")
    async with trio.open_nursery() as nursery:
        if stop == "shutdown":
            nursery.start_soon(lambda: zf.restart(gracefully=True))
        await zf.advance(5)
    await zf.restart()
    await zf.advance(600)
    await run_tool_call(zf, agent)
    assert [use.token for use in zf.tools.calls] == [provider.access_tokens[2]]


async def test_token_is_stored_before_it_is_used(zf, provider, agent, monkeypatch):
    async def raise_unavailable(*_):
        raise UnavailableError("The database is away.")

    await zf.advance(600)
    with monkeypatch.context() as outage:
        outage.setattr(
            zf.services.stores.installations, "save_renewed_credential", raise_unavailable
        )
        await run_tool_call(zf, agent)
        assert zf.tools.calls == []
    await zf.advance(2)
    assert [use.token for use in zf.tools.calls] == provider.access_tokens[1:]


async def test_nodes_that_share_only_the_database_refresh_once(zf, provider, agent):
    current_target, tokens = await get_target(zf), []

    async def obtain():
        tokens.append((await credentials.get_bearer(zf.services, current_target, None)).token)

    await zf.advance(600)
    provider.seconds = 2
    async with trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(obtain)
        await zf.advance(4)
    assert len(provider.refreshes) == 1 and tokens == [provider.access_tokens[1]] * 3


async def test_reconnection_is_not_undone_by_a_slow_refresh(zf, provider, agent):
    await zf.advance(600)
    provider.seconds = 5
    await run_tool_call(zf, agent, 1)
    provider.seconds = 0
    await reconnect(zf, provider)
    await zf.advance(10)
    bearer = await credentials.get_bearer(zf.services, await get_target(zf), None)
    assert bearer.token == provider.access_tokens[2]


async def test_rejected_token_is_renewed_and_the_call_is_retried(zf, provider, agent):
    set_tool_outcomes(zf, iter([REFUSED, "found", REFUSED]))
    await run_tool_call(zf, agent)
    await run_tool_call(zf, agent)
    first, second, third = provider.access_tokens
    assert [use.token for use in zf.tools.calls] == [first, second, second, third]


async def test_rejected_fresh_token_requires_reconnection(zf, provider, agent):
    set_tool_outcomes(zf, iter([REFUSED] * 9))
    await run_tool_call(zf, agent)
    assert (await get_installation(zf))["status"] == "reconnect_required"
    assert len(provider.refreshes) == 1


async def test_revoked_grant_is_reconnected_with_the_same_id_and_grants(zf, provider, agent):
    before = await get_installation(zf)
    own = await zf.ws.post("/agents", name="Own", instructions="", model_id=agent["model_id"])
    await zf.ws.post(f"/agents/{own['id']}/grants", installation_id=before["id"], tools=["look_up"])
    provider.refresh_tokens.append("revoked by the customer")
    await zf.advance(600)
    await run_tool_call(zf, own)
    assert "Reconnect" in zf.model.turns[-1].messages[-1].content
    await zf.advance(days=1)
    assert (await get_installation(zf))["status"] == "reconnect_required"
    assert len(provider.refreshes) == 1

    await reconnect(zf, provider)

    await run_tool_call(zf, own)
    assert [(i["id"], i["status"]) for i in await list_installations(zf)] == [
        (before["id"], "active")
    ]
    assert [use.token for use in zf.tools.calls] == provider.access_tokens[1:]


async def test_provider_outage_does_not_invalidate_the_installation(zf, provider, agent):
    provider.failure = 503, {}
    await zf.advance(550)
    await run_tool_call(zf, agent, 60)
    await run_tool_call(zf, agent, 60)
    provider.failure = None
    await run_tool_call(zf, agent)
    assert [use.token for use in zf.tools.calls] == provider.access_tokens
    assert (await get_installation(zf))["status"] == "active"


async def test_unknown_client_is_registered_again(zf, provider, agent):
    provider.failure = 401, {"error": "invalid_client"}
    await zf.advance(600)
    await run_tool_call(zf, agent)
    provider.failure = None
    await reconnect(zf, provider)
    assert [
        authorization_request["client_id"]
        for authorization_request in provider.authorization_requests
    ] == [
        "client-1",
        "client-2",
    ]


async def test_additional_scopes_are_requested_once(zf, provider, agent):
    challenge = 'Bearer error="insufficient_scope", scope="write"'
    set_tool_outcomes(zf, iter([NotExecuted("403", unauthorized=True, challenge=challenge)] * 2))
    await run_tool_call(zf, agent)
    await zf.ws.post(f"/installations/{(await get_installation(zf))['id']}/discover")
    narrow = await get_installation(zf)
    assert (narrow["status"], narrow["missing_scopes"]) == ("reconnect_required", ["write"])
    await reconnect(zf, provider)
    await run_tool_call(zf, agent)
    assert provider.authorization_requests[1]["scope"] == "read write" and provider.refreshes == []
    assert (await get_installation(zf))["status"] == "active"
