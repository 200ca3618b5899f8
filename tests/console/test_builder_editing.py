"""The builder's canvas, forms, autosaving, YAML view and preview, in Chromium."""

from functools import partial
from typing import Annotated, Literal

import pytest
import trio
from playwright.sync_api import expect

from tests.support.builder import get_center, run_in_builder
from tests.support.flows import (
    build_edge,
    build_input_node,
    build_linear_flow,
    build_message_node,
    build_node,
    publish_flow,
)
from zupflow import main
from zupflow.console.pages.flows import TEMPLATE_TITLES
from zupflow.core.flows.fields import Config, Hint, Text, Variable
from zupflow.core.flows.handlers import NodeHandler, Result
from zupflow.core.flows.registry import NodeRegistry
from zupflow.testing import Harness

GREETING_FLOW = build_linear_flow(
    build_input_node("name", "Your name?"), build_message_node("greet", "Hello {{ flow.name }}")
)


class ShoutConfig(Config, frozen=True):
    text: Text
    variable: Variable
    ending: Annotated[Literal["!", "?"], Hint("Last character")] = "!"


class ShoutNode(NodeHandler[ShoutConfig]):
    name, config = "shout", ShoutConfig

    def enter(self, config, context):
        return Result(changes={config.variable: context.text(config.text).upper() + config.ending})


@pytest.fixture
async def zf():
    async with Harness.start(
        clock=main.SystemClock(), nodes=NodeRegistry([ShoutNode()])
    ) as harness:
        yield harness


async def edit_flow(zf, definition, steps):
    """Run `steps(builder, get_draft)` on a new flow with `definition`."""
    flow = await zf.ws.post("/flows", key="main", definition=definition)

    def run_steps(builder):
        def get_draft():
            builder.wait_until_saved()
            return trio.from_thread.run(zf.ws.get, f"/flows/{flow['id']}")["definition"]

        builder.open_flow(flow["id"])
        steps(builder, get_draft)

    await run_in_builder(zf, run_steps)
    return flow


def list_edges(definition):
    return {
        (e["source"], e.get("sourceHandle", "default"), e["target"]) for e in definition["edges"]
    }


async def test_canvas_is_edited_with_the_mouse_and_the_keyboard(zf):
    def steps(builder, get_draft):
        keyboard = builder.page.keyboard
        x, y = get_center(builder.get_step("greet").locator("header"))
        builder.drag_mouse((x, y), (x + 40, y + 200))
        dragged = get_draft()["nodes"][1]["position"]
        assert dragged["y"] > get_draft()["nodes"][0]["position"]["y"] + 100
        keyboard.press("ArrowRight")
        assert get_draft()["nodes"][1]["position"]["x"] > dragged["x"]

        keyboard.press("Control+c")
        keyboard.press("Control+v")
        expect(builder.get_step("greet_2").locator(".step-badge")).to_have_text("1")
        builder.press_button("Arrange")
        builder.wait_until_saved()
        exit_handle = builder.get_step("name").locator('[data-handleid="timeout"]')
        builder.drag_mouse(get_center(exit_handle), get_center(builder.get_step("greet_2")))
        connected = {("name", "default", "greet"), ("name", "timeout", "greet_2")}
        assert list_edges(get_draft()) == connected

        builder.select_step("greet")
        keyboard.press("Delete")
        assert list_edges(get_draft()) == {("name", "timeout", "greet_2")}
        keyboard.press("Control+z")
        assert list_edges(get_draft()) == connected
        keyboard.press("Control+Shift+z")
        assert [node["id"] for node in get_draft()["nodes"]] == ["name", "greet_2"]

        builder.page.locator(".react-flow__edge").dispatch_event("click")
        keyboard.press("Delete")
        assert get_draft()["edges"] == []

    await edit_flow(zf, GREETING_FLOW, steps)


async def test_forms_show_problems_and_keep_the_edges_of_renamed_exits(zf):
    def steps(builder, get_draft):
        builder.select_step("menu")
        expect(builder.panel).to_contain_text("The handle invalid has no edge")
        builder.fill_form({"Message": "Hello {{ flow.nobody }}", "Buttons 1 Label": "Green tea"})
        expect(builder.panel.locator('[data-path="text"]')).to_contain_text("No node sets")
        expect(builder.get_step("menu").locator(".step-badge")).to_have_text("2")
        assert ("menu", "Green tea", "check") in list_edges(get_draft())
        builder.fill_form({"Remove Buttons 2": None})
        assert list_edges(get_draft()) == {("menu", "Green tea", "check")}

        builder.select_step("check")
        expect(builder.get_field("Value").first).to_have_value("a and b")
        builder.get_field("Comparison").last.select_option("is")
        (case,) = get_draft()["nodes"][1]["config"]["cases"]
        assert case["when"] == 'message.text == "a and b" or contact.age in [18, "18"]'

        builder.add_step("Shout")
        expect(builder.panel.locator('[data-path="variable"]')).to_contain_text("required")
        builder.press_button("Publish")
        expect(builder.page.get_by_role("alert")).to_contain_text("saved, but not published")
        builder.panel.get_by_role("button", name="shout").first.click()
        builder.fill_form({"Text": "hey", "Variable": "loud", "Last character": "?"})
        assert get_draft()["nodes"][2]["config"] == {
            "text": "hey",
            "variable": "loud",
            "ending": "?",
        }
        builder.publish_draft()

    case = {"when": "message.text == 'a and b' or contact.age > 18", "handle": "adult"}
    definition = build_linear_flow(
        build_message_node("menu", "Hello", buttons=["Tea", "Milk"]),
        branches=[("menu", "Tea", build_node("check", "branch", cases=[case]))],
        edges=[build_edge("menu", "Milk", "check")],
    )
    await edit_flow(zf, definition, steps)


async def test_stale_builder_neither_saves_nor_publishes(zf):
    def steps(builder, get_draft):
        def replace_draft(text):
            path = f"/flows/{builder.page.url.rpartition('/')[2]}"
            definition = build_linear_flow(build_message_node("hi", text))
            return trio.from_thread.run(partial(zf.ws.patch, path, definition=definition))

        replace_draft("Theirs")
        builder.press_button("Publish")
        builder.press_button("Load the other draft")
        expect(builder.get_step("hi")).to_contain_text("Theirs")
        builder.wait_until_saved()

        assert replace_draft("Theirs again")["version"] is None
        builder.select_step("hi")
        builder.fill_form({"Message": "Mine"})
        builder.press_button("Replace it with mine")
        assert get_draft()["nodes"][0]["config"]["text"] == "Mine"
        builder.press_button("Undo")
        assert get_draft()["nodes"][0]["config"]["text"] == "Theirs again"

    await edit_flow(zf, GREETING_FLOW, steps)


async def test_yaml_round_trips_values_and_comments_through_the_canvas(zf):
    values = {
        "texts": [
            "007",
            "yes",
            "null",
            "1e3",
            "12:30",
            "a: b",
            "x #1",
            "~",
            "",
            " pad ",
            "=",
            "<<",
        ],
        "lines": ["one\ntwo", "end\n", " a\n\n\tb ", "\u2028\x85\x7f\ufeff", 'é😀\\"', "a\n# b"],
        "numbers": [2**63 - 1, -0.5, 1e21, 1e-7, True, None, {}, [], {"": 1, "1": 2, "a b": 3}],
    }
    definition = build_linear_flow(
        build_node("set", "assign", values=values), build_node("z", "end")
    )

    def steps(builder, get_draft):
        builder.press_button("YAML")
        editor = builder.page.get_by_label("Definition")
        source = editor.input_value().replace("type: end", "type: end # last")
        editor.fill("# About\n" + source.replace("  - id: z", "  # Ends it\n  - id: z"))
        builder.press_button("Canvas")
        builder.select_step("set")
        builder.add_step("Wait")
        assert get_draft()["nodes"][0]["config"]["values"] == values
        assert list_edges(get_draft()) == {("set", "default", "wait"), ("wait", "default", "z")}
        builder.page.reload()
        builder.press_button("YAML")
        source = editor.input_value()
        assert source.startswith("# About\n") and "type: end # last" in source
        assert "# Ends it\n  - id: z" in source
        editor.fill("start: a\nnodes: [\n")
        expect(builder.page.get_by_role("button", name="Line 3")).to_be_visible()
        builder.press_button("Go back to the saved draft")
        expect(editor).to_have_value(source)

    await edit_flow(zf, definition, steps)


async def test_previewed_conversation_is_saved_as_a_test(zf):
    def steps(builder, get_draft):
        builder.press_button("Preview")
        expect(builder.transcript.locator("strong")).to_have_text("Hello")
        builder.transcript.get_by_role("button", name="Track").click()
        expect(builder.page.locator(".step[aria-current] strong")).to_have_text("find")
        builder.send_preview_text('{"state": "1. *sent*"}', "Write the tool's result")
        builder.press_button("Skip the wait")
        expect(builder.transcript).to_contain_text("It is 1. *sent*")
        builder.press_button("Save as a test")
        builder.fill_form({"Test name": "Tracks an order"})
        builder.press_button("Save test")
        builder.press_button("Tests")
        expect(builder.panel).to_contain_text("Passed")
        builder.select_step("tell")
        builder.fill_form({"Message": "Unknown"})
        builder.press_button("Tests")
        expect(builder.panel).to_contain_text('Expected "It is 1. *sent*"')

    definition = build_linear_flow(
        build_message_node("menu", "**Hello**", buttons=["Track"]),
        build_node("find", "tool", app="shop", tool="look_up", variable="found"),
        build_node("wait", "delay", duration="2h"),
        build_message_node("tell", "It is {{ flow.found.state }}"),
    )
    await edit_flow(zf, definition, steps)


async def test_preview_has_a_control_for_each_input_and_call(zf):
    def steps(builder, get_draft):
        transcript = builder.transcript
        builder.select_step("check")
        builder.fill_form({"Comparison": "is at least"})
        expect(builder.get_step("check")).to_contain_text("flow.age is at least 18")
        builder.press_button("Preview")
        transcript.get_by_label("Email address").fill("ada@example.com")
        transcript.get_by_role("button").click()
        with builder.page.expect_file_chooser() as chooser:
            builder.press_button("Choose an image")
        chooser.value.set_files({"name": "cat.png", "mimeType": "image/png", "buffer": b"x"})
        builder.press_button("Find nothing")
        expect(transcript).to_contain_text("Your age?")
        assert get_draft()["nodes"][4]["config"]["cases"][0]["when"] == "flow.age | number >= 18"
        builder.send_preview_text("18")
        expect(transcript).to_contain_text("Adult: ada@example.com, cat.png, 0 passages")

        builder.select_step("check")
        builder.page.keyboard.press("Control+a")
        builder.page.keyboard.press("Delete")
        builder.press_button("Preview")
        expect(builder.panel.locator(".problem")).to_have_text(
            "Flow Add a first step from the palette."
        )

    await zf.ws.post("/knowledge-bases", name="Help")
    summary = "Adult: {{ flow.email }}, {{ flow.photo.name }}, {{ flow.found | length }} passages"
    definition = build_linear_flow(
        build_input_node("email", "Your address?", kind="email"),
        build_input_node("photo", "Your photo?", kind="image"),
        build_node("find", "search_knowledge", knowledge_base="Help", query="a", variable="found"),
        build_input_node("age", "Your age?"),
        build_node("check", "branch", cases=[{"when": "flow.age > 18", "handle": "adult"}]),
        branches=[("check", "adult", build_message_node("summary", summary))],
    )
    await edit_flow(zf, definition, steps)


async def test_templates_have_no_problems(zf, console):
    for name in TEMPLATE_TITLES.keys() - {"blank"}:
        page = await console.submit("/flows", "create_flow", key=name, template=name)
        result = await zf.ws.post(f"/flows/{page.path.rpartition('/')[2]}/check")
        assert (result["faults"], result["warnings"]) == ([], [])


async def test_versions_are_compared_without_their_positions(zf, console):
    flow = await publish_flow(zf.org, build_linear_flow(build_message_node("hi", "One")))
    path = f"/flows/{flow['id']}"
    node = build_message_node("hi", "Two") | {"position": {"x": 123, "y": 0}}
    await zf.org.patch(path, definition=build_linear_flow(node))
    text = (await console.get(f"{path}/versions")).response.text
    assert "<del>  text: One</del><ins>  text: Two</ins>" in text and "x: 123" not in text
    await zf.org.post(f"{path}/publish")
    page = await console.submit(f"{path}/versions", "roll_back_flow")
    assert (
        "<del>  text: Two</del><ins>  text: One</ins>"
        in (await console.get(f"{path}/versions?version=3")).response.text
    )
    assert "That version is published again." in page.text
    await console.get(f"{path}/versions?version=9", 404)
