from tests.runs.test_client_tools import OPEN_PAGE
from tests.support.runs import expect_api_error
from tests.support.web_chat import VisitorClient, create_visitor, create_web_connection
from zupflow.testing import Harness, call


async def test_visitor_cannot_declare_tools_by_default(zf):
    visitor = await create_visitor(zf, await zf.agent())
    with expect_api_error(403):
        await visitor.post("/messages", key="k", text="Hi", client_tools=[OPEN_PAGE])
    assert await visitor.texts() == []


async def test_only_the_visitor_of_a_conversation_answers_its_calls():
    async with Harness.start() as zf:
        zf.model.script(call("open_page", path="/billing"), "Opened.")
        connection = await create_web_connection(zf, await zf.agent(), allow_client_tools=True)
        ada = await VisitorClient.create_authenticated(zf, connection)
        bob = await VisitorClient.create_authenticated(zf, connection, "bob")
        async with ada.stream(await zf.listen()) as events:
            await ada.post("/messages", key="k", text="Hi", client_tools=[OPEN_PAGE])
            while not (state := await events.until("state"))["tool_calls"]:
                pass
            [pending] = state["tool_calls"]
            assert (pending["tool"], pending["arguments"]) == ("open_page", {"path": "/billing"})
            with expect_api_error(404):
                await bob.post("/tool-results", call_id=pending["call_id"], result="no")
            await ada.post("/tool-results", call_id=pending["call_id"], result="yes")
            assert await events.until("message", text="Opened.")
        assert zf.model.turns[-1].messages[-1].content == "yes"
