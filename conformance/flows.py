"""The suite for the `FlowStore` and `FlowSessionStore` of the `zf` fixture."""

import pytest
import trio
from msgspec.structs import replace

from zupflow.core.chat.conversations import NewChatMessage
from zupflow.core.errors import Conflict, NotFound
from zupflow.core.flows.programs import Source
from zupflow.core.flows.records import (
    FlowChange,
    FlowEvent,
    FlowSessionQuery,
    HandBack,
    NewFlow,
    NewFlowSession,
)
from zupflow.core.records import PageQuery
from zupflow.core.tenancy.access import Caller, Idempotency
from zupflow.testing import Chat


def build_handoff_flow(text):
    return {"start": "a", "nodes": [{"id": "a", "type": "handoff", "config": {"text": text}}]}


async def publish_flow(zf, flow, text):
    source = Source(flow.id, flow.key, 0, build_handoff_flow(text))
    return await zf.services.stores.flows.publish_flow(Caller(zf.scope), flow.id, [source])


async def start_flow_chat(zf):
    flow = await zf.services.stores.flows.create_flow(Caller(zf.scope), NewFlow("a", {}))
    await publish_flow(zf, flow, "One")
    chat = await Chat.connect(zf, default_flow_id=flow.id)
    await chat.say("Hi")
    return flow, chat


class FlowStoresSuite:
    async def test_flow_records_are_not_found_in_another_workspace(self, zf):
        flows, sessions = zf.services.stores.flows, zf.services.stores.flow_sessions
        flow, chat = await start_flow_chat(zf)
        (session,) = (await sessions.list_sessions(zf.scope, FlowSessionQuery())).data
        scope = zf.scope.workspace((await (await zf.workspace()).get())["id"])
        other, contact_id = Caller(scope), chat.contact_id()
        for method, *arguments in (
            (flows.get_flow, scope, flow.id),
            (flows.get_version, scope, flow.id, 1),
            (flows.list_versions, scope, flow.id, PageQuery()),
            (flows.update_flow, other, flow.id, FlowChange(name="Mine")),
            (flows.roll_back_flow, other, flow.id, 1),
            (flows.delete_flow, other, flow.id),
            (sessions.start_session, other, flow.id, NewFlowSession(contact_id=contact_id)),
            (sessions.start_by_event, other, FlowEvent(name="e", contact_id=contact_id)),
            (sessions.get_session, scope, session.id),
            (sessions.list_steps, scope, session.id, 0, 10),
            (sessions.cancel_session, other, session.id),
            (sessions.send_reply, other, session.id, NewChatMessage("Hi")),
            (sessions.hand_back_session, other, session.id, HandBack()),
        ):
            with pytest.raises(NotFound):
                await method(*arguments)
        assert await flows.get_live_versions(scope, [flow.id]) == {}
        assert await flows.find_by_key(scope, "a") is None
        assert (await flows.list_flows(scope, PageQuery())).data == []
        assert (await sessions.list_sessions(scope, FlowSessionQuery())).data == []

    async def test_versions_are_sequential_immutable_and_outlive_their_flow(self, zf):
        flows = zf.services.stores.flows
        flow = await flows.create_flow(Caller(zf.scope), NewFlow("a", {}))
        with pytest.raises(Conflict):
            await flows.create_flow(Caller(zf.scope), NewFlow("a", {}))
        async with trio.open_nursery() as nursery:
            for text in "xyz":
                nursery.start_soon(publish_flow, zf, flow, text)
        await flows.delete_flow(Caller(zf.scope), flow.id)
        definitions = [
            (await flows.get_sources(zf.scope, flow.id, n))[0].definition for n in (1, 2, 3)
        ]
        assert sorted(definitions, key=str) == [build_handoff_flow(text) for text in "xyz"]
        assert await flows.get_live_versions(zf.scope, [flow.id]) == {}

    async def test_repeated_start_with_idempotency_key_creates_one_session(self, zf):
        sessions, (flow, chat) = zf.services.stores.flow_sessions, await start_flow_chat(zf)
        caller = replace(Caller(zf.scope), idempotency=Idempotency("key", "request"))
        new = NewFlowSession(contact_id=chat.contact_id())
        assert len({(await sessions.start_session(caller, flow.id, new)).id for _ in range(2)}) == 1
        await zf.settle()
        assert chat.fake.texts() == ["One", "One"]
