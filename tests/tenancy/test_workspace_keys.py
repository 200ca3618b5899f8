"""A workspace-confined key may be a customer's, so it must not control or read shared records."""

import pytest

from tests.support.flows import (
    build_input_node,
    build_linear_flow,
    build_message_node,
    build_node,
    connect_flow_chat,
    publish_flow,
)
from tests.support.rows import export_workspace
from zupflow.core.chat.connections import DEFAULT_NOTICES
from zupflow.testing import Chat, call
from zupflow.testing.harness import Api, ApiError

RECIPE = "Our secret recipe"


def refund(order):
    return "refunded"


@pytest.fixture
async def customer(zf):
    created = await zf.org.post(
        "/api-keys", name="Theirs", role="admin", workspace_id=zf.scope.workspace_id
    )
    return Api(zf.http, zf.ws.path, created["secret"])


async def create_refund_agent(zf, *, shared=True, **grant):
    app, agent = await zf.app(refund, level="approve", shared=shared), await zf.agent()
    await zf.ws.post(f"/agents/{agent['id']}/grants", app_id=app["id"], tools=["refund"], **grant)
    zf.model.script(call("refund", order=7), lambda turn: turn.messages[-1].content)
    return agent


async def decide_approval(api, run, decision="approved"):
    call_id = run["pending_approvals"][0]["call_id"]
    await api.post(f"/runs/{run['id']}/approvals", call_id=call_id, decision=decision)


async def test_only_the_organization_approves_a_call_to_a_shared_app(zf, customer):
    run = await zf.run(await create_refund_agent(zf))
    with pytest.raises(ApiError, match=r"403.*shared app"):
        await decide_approval(customer, run)
    assert ((await zf.read(run))["status"], zf.tools.calls) == ("waiting_for_approval", [])
    assert (await zf.decide(run))["output"] == "refunded"


async def test_workspace_key_can_deny_a_call_to_a_shared_app(zf, customer):
    run = await zf.run(await create_refund_agent(zf))
    await decide_approval(customer, run, "denied")
    assert "denied" in (await zf.read(run))["output"]


@pytest.mark.parametrize("setup", [{"shared": False}, {"requester_confirms": ["refund"]}])
async def test_workspace_key_approves_own_app_and_requester_confirmed_calls(zf, customer, setup):
    run = await zf.run(await create_refund_agent(zf, **setup))
    await decide_approval(customer, run)
    assert (await zf.read(run))["output"] == "refunded"


async def test_workspace_key_cannot_delete_a_shared_app_grant(zf, customer):
    grants = f"/agents/{(await create_refund_agent(zf, approval_required=['refund']))['id']}/grants"
    [grant] = (await customer.get(grants))["data"]
    with pytest.raises(ApiError, match="403"):
        await customer.delete(f"{grants}/{grant['id']}")
    await zf.ws.delete(f"{grants}/{grant['id']}")


@pytest.mark.parametrize(
    "change", [{"approvers": ["U1", "U2"]}, {"credentials": {"signing_secret": "their-own"}}]
)
async def test_approvers_controlled_by_a_workspace_key_cannot_approve_a_shared_app(
    zf, customer, change
):
    chat = await Chat.connect(zf, await create_refund_agent(zf), approvers=["U2"])
    path = f"/connections/{chat.id}"
    await chat.say("Refund me")
    await customer.patch(path, **change)
    assert (await chat.press("Approve", "U2"), zf.tools.calls) == ([], [])
    with pytest.raises(ApiError, match="403"):
        await customer.patch(path, approvers_decide_shared=True)

    await zf.ws.patch(path, approvers_decide_shared=True)
    await customer.patch(path, name="Renamed", approvers_decide_shared=True)
    assert await chat.press("Approve", "U2") == ["refunded"]


@pytest.mark.parametrize("shared", [True, False])
async def test_workspace_key_connection_requests_approval_only_for_own_apps(zf, customer, shared):
    agent = await create_refund_agent(zf, shared=shared)
    created = await customer.post(
        "/connections",
        provider="slack",
        credentials={"bot_token": "token", "signing_secret": "secret"},
        agent_ids=[agent["id"]],
        approvers=["U1"],
    )
    chat = Chat(zf, created, "token")
    replies = await chat.say("Refund me")
    if shared:
        assert replies == [DEFAULT_NOTICES["needs_approval"]]
    else:
        assert await chat.press("Approve") == ["refunded"]


async def test_workspace_key_cannot_create_a_web_chat_token_for_an_approver(zf, customer):
    created = await zf.ws.post("/connections", provider="web", approvers=[7])
    path = f"/connections/{created['id']}/tokens"
    with pytest.raises(ApiError, match="403"):
        await customer.post(path, user=7)
    assert (await customer.post(path, user=8))["token"] and (await zf.ws.post(path, user=7))[
        "token"
    ]


async def test_workspace_key_cannot_read_shared_agent_instructions(zf, customer):
    agent = await zf.agent(instructions=RECIPE)
    own = await customer.post(
        "/agents", name="Own", instructions="Ours", model_id=agent["model_id"]
    )
    for path in ("/agents", f"/agents/{agent['id']}", f"/agents/{agent['id']}/versions"):
        assert RECIPE in str(await zf.ws.get(path))
        response_text = str(await customer.get(path))
        assert RECIPE not in response_text and agent["id"] in response_text
    assert (await customer.get(f"/agents/{own['id']}"))["instructions"] == "Ours"


async def test_workspace_key_cannot_read_shared_flow_definitions(zf, customer):
    shared = await publish_flow(
        zf.org, build_linear_flow(build_message_node("tell", RECIPE)), "recipe"
    )
    own = await publish_flow(
        customer, build_linear_flow(build_node("inner", "subflow", flow="recipe"))
    )
    assert (await customer.get(f"/flows/{own['id']}"))["definition"]["start"] == "inner"
    for path in (f"/flows/{shared['id']}", f"/flows/{own['id']}/versions/1"):
        assert RECIPE in str(await zf.ws.get(path)) and RECIPE not in str(await customer.get(path))
    own = await publish_flow(
        customer, build_linear_flow(build_message_node("tell", "Ours")), "alone"
    )
    for method, tail in (("GET", "versions/1"), ("POST", "preview"), ("POST", "check")):
        for api, flow, status in (
            (customer, shared, 403),
            (customer, own, 200),
            (zf.ws, shared, 200),
        ):
            assert (await api.request(method, f"/flows/{flow['id']}/{tail}")).status_code == status


async def test_workspace_key_cannot_preview_a_shared_flow_as_a_subflow(zf, customer):
    await publish_flow(zf.org, build_linear_flow(build_message_node("tell", RECIPE)), "recipe")
    await publish_flow(
        customer, build_linear_flow(build_node("inner", "subflow", flow="recipe")), "middle"
    )
    outer = await publish_flow(
        customer, build_linear_flow(build_node("inner", "subflow", flow="middle"))
    )
    path, turns = f"/flows/{outer['id']}/preview", [{"say": "Hi"}]
    assert RECIPE in str(await zf.ws.post(path, turns=turns))
    with pytest.raises(ApiError, match=r"403.*shared flow"):
        await customer.post(path, turns=turns)
    assert (await customer.post(f"/flows/{outer['id']}/check"))["faults"] == []


async def test_workspace_key_cannot_read_shared_draft_errors_by_publishing(zf, customer):
    draft = await zf.org.post(
        "/flows", key="draft", definition=build_linear_flow(build_node("secret", "unknown"))
    )
    with pytest.raises(ApiError, match="403"):
        await customer.post(f"/flows/{draft['id']}/publish")


async def test_workspace_key_export_omits_shared_agent_and_flow_definitions(zf, customer):
    await zf.run(await zf.agent(instructions=RECIPE))
    await publish_flow(
        zf.org,
        build_linear_flow(build_input_node("name", "Who?"), build_message_node("tell", RECIPE)),
        "recipe",
    )
    chat, _ = await connect_flow_chat(
        zf, build_linear_flow(build_node("inner", "subflow", flow="recipe"))
    )
    assert await chat.say("Hi") == ["Who?"]
    records = await export_workspace(zf, customer)
    assert records["runs"] and "inner" in str(records["flow_versions"])
    assert RECIPE not in str(records)
