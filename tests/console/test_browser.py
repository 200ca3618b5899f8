"""End-to-end Console scenarios in Chromium. Any browser error, including CSP, fails a test."""

import re
from functools import partial

import trio
from playwright.sync_api import expect

import zupflow
from tests.support.console import run_in_chromium
from tests.support.console_pages import block_tool_listing
from tests.support.loopback import LOOPBACK_ALLOWLIST
from zupflow import main
from zupflow.adapters.mcp.client import McpSession
from zupflow.services.tenancy import sign_in
from zupflow.testing import Chat, Harness, ScriptedModel, call
from zupflow.toolserver import ToolServer

INJECTION_TEXT = "<img src=x onerror=alert(1)>"
FLOW = """\
start: ask
nodes:
  - {id: ask, type: input, config: {prompt: "What is it about?", variable: topic}}
  - {id: person, type: handoff, config: {text: One moment., note: "About {{ flow.topic }}"}}
  - {id: bye, type: send_message, config: {text: Anything else?}}
edges:
  - {source: ask, target: person}
  - {source: person, target: bye}
"""


class BlockingModel(ScriptedModel):
    """Streams its last reply until the test releases it, so that a partial reply is visible."""

    def __init__(self, *lines):
        super().__init__(*lines)
        self.end = trio.Event()

    async def complete(self, access, turn, on_text):
        completion = await super().complete(access, turn, on_text)
        while not completion.calls and not self.end.is_set():
            on_text(f"{INJECTION_TEXT} still writing ")
            with trio.move_on_after(0.05):
                await self.end.wait()
        return completion


async def create_sign_in_url(zf):
    return f"{await zf.listen()}/console/login?token={await sign_in.create_link_token(zf.services)}"


def press_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow_link(page, name):
    page.get_by_role("link", name=name).first.click()


async def test_from_an_empty_database_to_an_approved_run(nursery, monkeypatch):
    refunds = []

    @zupflow.tool
    def refund(order: str) -> str:
        """Pay an order back."""
        refunds.append(order)
        return f"Refunded {INJECTION_TEXT}"

    mcp_url = await nursery.start((tools := ToolServer([refund])).serve)
    model = BlockingModel(call("refund", order="A-7"), "It is refunded.")
    may_list_tools = block_tool_listing(monkeypatch, McpSession)

    def steps(page):
        page.goto(link)
        expect(page.get_by_role("button", name="Sign in")).to_be_focused()
        page.keyboard.press("Enter")
        follow_link(page, "Get started")
        page.get_by_label("API key").fill("a-key")
        press_button(page, "Connect")
        page.get_by_label("Model", exact=True).fill("scripted")
        expect(page.locator("#available option")).to_have_text("scripted")
        press_button(page, "Use this model")
        for label, text in {"Name": "Shop", "Key": "shop", "MCP URL": mcp_url}.items():
            page.get_by_label(label, exact=True).fill(text)
        page.get_by_label("Authentication").select_option("token")
        page.locator("[name=token]").fill(tools.token)
        press_button(page, "Add the app")
        # The tools arrive while the form has input, the focus and the pointer.
        expect(page.locator("#tools")).to_contain_text("Asking Shop for its tools")
        name_field = page.get_by_label("Name")
        name_field.click()
        page.keyboard.type("Sup")
        trio.from_thread.run_sync(may_list_tools.set)
        expect(page.get_by_label("refund")).to_be_checked()
        page.keyboard.type("port")
        expect(name_field).to_have_value("Support")
        expect(page.locator("#deferred")).to_be_hidden()
        press_button(page, "Create the agent")
        follow_link(page, "Open the playground")
        page.get_by_label("Message").fill("Please refund A-7")
        page.keyboard.press("Enter")

        expect(page.locator("#chat")).to_contain_text('"order": "A-7"')
        expect(page.locator("#waiting")).to_have_text("1")
        follow_link(page, "Approvals")
        follow_link(page, "Please refund A-7")
        page.get_by_label("Reason").fill("It broke")
        page.keyboard.press("Enter")
        assert refunds == []
        press_button(page, "Approve")
        timeline = page.locator("#timeline")
        expect(timeline).to_contain_text(f"{INJECTION_TEXT} still writing")
        trio.from_thread.run_sync(model.end.set)
        expect(page.locator("#head .status")).to_have_text("Completed")
        for text in (
            "It is refunded.",
            f"Refunded {INJECTION_TEXT}",
            "Approved by Owner",
            "It broke",
        ):
            expect(timeline).to_contain_text(text)
        expect(timeline.locator("img")).to_have_count(0)
        follow_link(page, "Overview")
        expect(page.locator(".chart.runs strong")).to_have_text("1")

    settings = {"outbound_allow": LOOPBACK_ALLOWLIST}
    async with Harness.start(settings, clock=main.SystemClock(), tools=None, model=model) as zf:
        link = await create_sign_in_url(zf)
        await run_in_chromium(steps)
    assert refunds == ["A-7"]


async def test_from_a_published_flow_to_a_handoff_on_a_phone():
    def steps(page):
        def open_menu_item(name):
            press_button(page, "Menu")
            follow_link(page, name)
            page.wait_for_url(re.compile(name.lower()))

        def assert_no_horizontal_overflow():
            assert page.evaluate("document.documentElement.scrollWidth") <= 390

        page.goto(link)
        press_button(page, "Sign in")
        assert_no_horizontal_overflow()
        open_menu_item("Flows")
        press_button(page, "New flow")
        page.get_by_label("Key").fill("help")
        press_button(page, "Create")
        press_button(page, "YAML")
        page.get_by_label("Definition").fill(FLOW.replace("handoff", "handof"))
        expect(page.locator(".gutter [data-severity=error]")).to_have_text("4")
        page.get_by_label("Definition").fill(FLOW)
        press_button(page, "Canvas")
        expect(page.get_by_role("button", name="1 warning")).to_be_visible()
        press_button(page, "Publish")
        expect(page.get_by_text("Version 1 is live")).to_be_visible()
        assert_no_horizontal_overflow()
        press_button(page, "Preview")
        expect(page.locator(".step[aria-current] strong")).to_have_text("ask")

        open_menu_item("Connections")
        follow_link(page, "Support chat")
        page.get_by_label("Default flow").select_option(label="help")
        press_button(page, "Save")
        expect(page.get_by_text("The connection is saved.")).to_be_visible()
        for text in ("Hello", INJECTION_TEXT):
            trio.from_thread.run(partial(chat.say, text))
        open_menu_item("Inbox")
        expect(page.locator("#entries")).to_contain_text("Waiting")
        page.locator("#entries a").click()
        expect(page.locator("#head")).to_contain_text(f"About {INJECTION_TEXT}")
        page.get_by_label("Reply").fill("A person here.")
        press_button(page, "Send")
        expect(page.locator("#chat")).to_contain_text("A person here.")
        page.get_by_label("Reply").fill("Half a thought")
        trio.from_thread.run(partial(chat.say, "Thank you"))
        expect(page.locator("#chat")).to_contain_text("Thank you")
        expect(page.get_by_label("Reply")).to_have_value("Half a thought")
        assert_no_horizontal_overflow()
        press_button(page, "Hand back")
        expect(page.locator("#chat")).to_contain_text("Anything else?")

        press_button(page, "Account and theme")
        press_button(page, "Dark")
        page.reload()
        expect(page.locator("html")).to_have_css("color-scheme", "dark")
        trio.from_thread.run(zf.workspace, "Second customer")
        press_button(page, "Switch organization or workspace")
        page.get_by_label("Find a workspace").fill("second")
        follow_link(page, "Second customer")
        expect(page.get_by_text("No conversations yet")).to_be_visible()

    async with Harness.start(clock=main.SystemClock()) as zf:
        chat, link = await Chat.connect(zf, name="Support chat"), await create_sign_in_url(zf)
        await run_in_chromium(steps, viewport={"width": 390, "height": 800})
    assert chat.fake.texts() == [
        "What is it about?",
        "One moment.",
        "A person here.",
        "Anything else?",
    ]
