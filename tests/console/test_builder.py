"""Builds, publishes and runs flows in Chromium, using every node type and typing no YAML."""

import trio
from playwright.sync_api import expect

from tests.flows.test_http import ScriptedHttpPeer
from tests.support.builder import run_in_builder
from tests.support.flows import list_flow_sessions
from tests.support.knowledge import BaseClient
from tests.support.nodes import wait_until
from zupflow import main
from zupflow.testing import Chat, Harness

PASSAGE = "Delivery takes two days."


def list_orders(limit: int):
    """List the latest orders."""
    return [{"name": f"Order {number}", "total": number * 30} for number in range(1, limit + 1)]


def build_notifier(builder):
    """Build a flow with no chat nodes, which posts each item of a list."""
    flow_id = builder.create_flow("notifier")
    builder.add_step("For each")
    builder.fill_form(
        {
            "Type of List": "List",
            "Add to List": None,
            "List 1": "sales",
        }
    )
    builder.fill_form({"Add to List": None, "List 2": "billing"})
    builder.add_step("HTTP request")
    builder.fill_form(
        {
            "URL": "https://shop.example/teams/",
            "Insert a variable in URL": "flow.item",
            "Type of JSON body": "Fields",
            "Add to JSON body": None,
            "JSON body 1 name": "count",
            "Type of JSON body 1 value": "Number",
            "JSON body 1 value": "2",
            "Exit Next": "for_each",
        }
    )
    builder.select_step("for_each")
    builder.add_step("Emit event")
    builder.fill_form({"Event name": "notified"})
    builder.publish_draft()
    return flow_id


def build_assistant(builder):
    flow_id = builder.create_flow("assistant")
    page = builder.page
    page.get_by_role("button", name="Question", exact=True).drag_to(page.locator(".canvas"))
    builder.fill_form(
        {
            "Question": "Your name?",
            "Translate Question": "Spanish",
            "Question in Spanish": "¿Su nombre?",
            "Save the answer in": "name",
        }
    )
    builder.add_step("Route by meaning")
    builder.fill_form({"Model": "scripted", "Routes 1 When it applies": "About an order"})
    builder.add_step("Tool")
    builder.fill_form({"App": "shop", "Tool": "list_orders", "limit": "2"})
    builder.fill_form({"Save the result in": "orders"})
    builder.press_button("Allow it")
    expect(page.get_by_text("may not call this tool")).to_have_count(0)
    builder.add_step("Buttons from a list")
    builder.fill_form({"List": "flow.orders", "Save the answer in": "order"})
    builder.add_step("Condition")
    builder.fill_form(
        {"Variable": "flow.order.total", "Comparison": "is greater than", "Value": "50"}
    )
    builder.add_step("Set variables")
    builder.fill_form(
        {"Add to Variables": None, "Variables 1 name": "size", "Variables 1 value": "large"}
    )
    builder.add_step("Tag contact")
    builder.fill_form({"Add to Tags to add": None, "Tags to add 1": "buyer"})
    builder.add_step("WhatsApp template")
    builder.fill_form({"Template name": "order_update"})
    builder.add_step("A/B split")
    builder.fill_form({"Variants 2 Weight": "0"})
    builder.add_step("Wait")
    builder.fill_form({"Duration": "0.1s"})
    builder.add_step("Subflow")
    builder.fill_form({"Flow": "notifier"})
    builder.add_step("Search knowledge")
    builder.fill_form({"Knowledge base": "Help", "Query": "delivery"})
    builder.add_step("Agent")
    builder.fill_form({"Agent": "Assistant", "Insert a variable in Task": "flow.passages"})
    builder.add_step("Message")
    builder.fill_form({"Message": "Your order is ", "Insert a variable in Message": "flow.size"})
    builder.add_step("Hand off")
    builder.add_step("End")
    builder.fill_form(
        {"Closing message": "Bye, ", "Insert a variable in Closing message": "flow.name"}
    )
    builder.publish_draft()
    return flow_id


async def wait_for_session(zf, flow_id, status):
    return (await wait_until(lambda: list_flow_sessions(zf, flow_id=flow_id, status=status)))[0]


async def list_completed_types(zf, flow_ids):
    """Return the types of the nodes in `flow_ids` that a session has completed."""
    completed_types = set()
    for flow_id in flow_ids:
        nodes = (await zf.ws.get(f"/flows/{flow_id}"))["definition"]["nodes"]
        counts = (await zf.ws.get(f"/flows/{flow_id}/analytics"))["nodes"]
        completed_types |= {
            node["type"] for node in nodes if counts.get(node["id"], {}).get("completions")
        }
    return completed_types


async def test_flows_with_every_node_type_are_built_published_and_run():
    shop, flow_ids = ScriptedHttpPeer(), []
    shop.script = [200] * 4

    def steps(builder):
        flow_ids.extend((build_notifier(builder), build_assistant(builder)))
        trio.from_thread.run(run_flows)
        builder.open_flow(flow_ids[1], "/analytics")
        counts = builder.get_step("question").locator(".step-counts dd")
        expect(counts).to_have_text(["2", "1", "1 · 50%"])
        builder.page.get_by_role("link", name="Answers").click()
        expect(builder.page.get_by_role("cell", name="Ada", exact=True)).to_be_visible()
        with builder.page.expect_download() as download:
            builder.page.get_by_role("link", name="Download CSV").click()
        assert '"Ada"' in download.value.path().read_text()

    async def run_flows():
        notifier_id, assistant_id = flow_ids
        await zf.ws.post(f"/flows/{notifier_id}/sessions")
        await wait_for_session(zf, notifier_id, "completed")
        chat = await Chat.connect(zf, default_flow_id=assistant_id)
        assert await chat.say("Hi") == ["Your name?"]
        assert await chat.say("Ada") == ["Please choose one."]
        await chat.press("Order 2")
        session = await wait_for_session(zf, assistant_id, "handed_off")
        await zf.ws.post(f"/flow-sessions/{session['id']}/hand-back")
        await wait_for_session(zf, assistant_id, "completed")
        await zf.settle()
        assert chat.fake.texts()[-3:] == ["Thank you", "Your order is large", "Bye, Ada"]
        assert (await zf.ws.get(f"/contacts/{chat.contact_id()}"))["tags"] == ["buyer"]
        await zf.ws.patch(f"/contacts/{chat.contact_id()}", language="es")
        assert await chat.say("Hola") == ["¿Su nombre?"]
        await chat.say("/cancel")

    async with Harness.start(clock=main.SystemClock(), outbound=shop) as zf:
        await zf.app(list_orders)
        await zf.agent()
        await (await BaseClient.create(zf, zf.org, "Help")).put("delivery", PASSAGE)
        replies = iter(['{"route": "sales"}', "Thank you"])
        zf.model.script(lambda turn: next(replies))
        await run_in_builder(zf, steps)
        assert PASSAGE in zf.model.turns[-1].messages[-1].text
        registered_types = {item["type"] for item in (await zf.ws.get("/flow-node-types"))["data"]}
        assert await list_completed_types(zf, flow_ids) == registered_types
    assert [(request.url, request.body) for request in shop.sent] == 2 * [
        ("https://shop.example/teams/sales", b'{"count":2}'),
        ("https://shop.example/teams/billing", b'{"count":2}'),
    ]
