"""What `GET /connections/{id}/warnings` reports."""

import pytest

from tests.support.flows import build_linear_flow, build_message_node, publish_flow
from tests.support.web_chat import VisitorClient, create_web_connection


async def list_warning_codes(zf, connection):
    warnings = await zf.ws.get(f"/connections/{connection['id']}/warnings")
    return [warning["code"] for warning in warnings["data"]]


async def test_setup_problems_are_reported(zf):
    unconfigured = await create_web_connection(zf, allowed_origins=[])
    assert await list_warning_codes(zf, unconfigured) == ["no_origin", "no_responder"]

    agent, flow = (
        await zf.agent(),
        await publish_flow(zf.ws, build_linear_flow(build_message_node("greet", "Hello"))),
    )
    connection = await create_web_connection(zf, agent, flow_ids=[flow["id"]])
    assert await list_warning_codes(zf, connection) == []
    await zf.ws.patch(f"/flows/{flow['id']}", enabled=False)
    await zf.org.delete(f"/agents/{agent['id']}")
    assert await list_warning_codes(zf, connection) == ["agent_deleted", "flow_disabled"]


@pytest.mark.both_databases
async def test_anonymous_limits_are_reported_until_they_reset(zf):
    limits = {"anonymous_messages_per_day": 2, "anonymous_messages_per_address": 1}
    connection = await create_web_connection(zf, await zf.agent(), allow_anonymous=True, **limits)
    await (await VisitorClient.create_authenticated(zf, connection)).say("Hi")
    assert await list_warning_codes(zf, connection) == []
    await (await VisitorClient.anonymous(zf, connection, "192.0.2.1")).say("Hi")
    assert await list_warning_codes(zf, connection) == ["address_limit_reached"]
    await (await VisitorClient.anonymous(zf, connection, "192.0.2.2")).say("Hi")
    assert "anonymous_limit_reached" in await list_warning_codes(zf, connection)
    await zf.advance(24 * 3600 + 1)
    assert await list_warning_codes(zf, connection) == []
