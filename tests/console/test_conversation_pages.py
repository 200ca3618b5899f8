"""Handoffs, replies and erasure on the Console's conversation pages, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support.console import run_in_chromium
from tests.support.console_pages import open_console, run_async
from tests.support.flows import (
    build_input_node,
    build_linear_flow,
    build_message_node,
    build_node,
    connect_flow_chat,
    publish_flow,
)
from zupflow import main
from zupflow.testing import Harness

HANDOFF = build_linear_flow(
    build_node("operator", "handoff", note="{{ message.text }}"),
    build_message_node("end", "Goodbye"),
)
MENU = build_linear_flow(
    build_input_node("topic", "Which topic?", options=[{"label": "Billing"}]),
    build_message_node("end", "Noted"),
)
REMINDER = build_linear_flow(
    build_node("sleep", "delay", duration="10m"), build_message_node("remind", "Reminder")
)


@pytest.fixture
async def zf():
    async with Harness.start(clock=main.SystemClock()) as harness:
        yield harness


async def test_every_waiting_handoff_is_listed_oldest_first(zf):
    chat, _ = await connect_flow_chat(zf, HANDOFF)
    notes = [f"Request {index}" for index in range(53)]
    for index, note in enumerate(notes):
        await chat.say(note, f"U{index}")

    def steps(page):
        open_console(page, zf, "/inbox")
        expect(page.locator("#inbox-badge")).to_have_text("53")
        expect(page.locator("#entries .preview")).to_have_text(notes[:50])
        page.get_by_role("link", name="Next page").click()
        expect(page.locator("#entries .preview")).to_have_text(notes[50:])

    await run_in_chromium(steps)


async def test_hand_back_is_offered_after_newer_sessions(zf):
    chat, _ = await connect_flow_chat(zf, HANDOFF)
    await chat.say("Help")
    flow = await publish_flow(zf.ws, build_linear_flow(build_node("skip", "end")), key="other")
    for _ in range(6):
        await zf.ws.post(f"/flows/{flow['id']}/sessions", contact_id=chat.contact_id())
    await zf.settle()

    def steps(page):
        open_console(page, zf, f"/conversations/{chat.conversation_id()}")
        page.get_by_role("button", name="Hand back").click()
        expect(page.locator("#chat")).to_contain_text("Goodbye")

    await run_in_chromium(steps)


async def test_reply_takes_over_and_a_press_shows_its_label(zf):
    chat, _ = await connect_flow_chat(zf, MENU)
    await chat.say("Hi")

    def steps(page):
        open_console(page, zf, f"/conversations/{chat.conversation_id()}")
        page.get_by_role("textbox", name="Reply").fill("Is it 2*3*4 in __init__.py?")
        page.get_by_role("button", name="Send").click()
        expect(page.get_by_text("new messages are left to people")).to_be_visible()
        run_async(chat.press, "Billing")
        run_async(chat.say, "An invoice")
        expect(page.locator(".from-contact .text-block")).to_have_text(
            ["Hi", "Billing", "An invoice"]
        )
        page.get_by_role("button", name="Take over").click()
        expect(page.get_by_text("reminders wait")).to_be_visible()

    await run_in_chromium(steps)
    assert chat.fake.texts() == ["Which topic?", "Is it 2*3*4 in __init__.py?"]
    replies = [message for message in await chat.transcript() if message["role"] == "person"]
    assert [reply["format"] for reply in replies] == ["plain"]


async def test_reply_with_take_over_unchecked_leaves_the_question_open(zf):
    chat, _ = await connect_flow_chat(zf, MENU)
    await chat.say("Hi")

    def steps(page):
        open_console(page, zf, f"/conversations/{chat.conversation_id()}")
        page.get_by_label("Leave their next messages to me").uncheck()
        page.get_by_role("textbox", name="Reply").fill("Choose Billing.")
        page.get_by_role("button", name="Send").click()
        expect(page.locator(".from-person .text-block")).to_have_text("Choose Billing.")
        run_async(chat.press, "Billing")
        expect(page.locator(".from-flow .text-block")).to_have_text(["Which topic?", "Noted"])
        run_async(chat.press, "Billing")
        expect(page.locator("#chat .error-text")).to_have_text("Ignored: Stale button")

    await run_in_chromium(steps)


async def test_reminder_due_during_a_take_over_is_sent_on_release(zf, monkeypatch):
    chat, _ = await connect_flow_chat(zf, REMINDER)
    await chat.say("Hi")

    def steps(page):
        open_console(page, zf, f"/conversations/{chat.conversation_id()}")
        page.get_by_role("button", name="Take over").click()
        expect(page.get_by_text("reminders wait")).to_be_visible()
        get_time = zf.services.clock.now
        monkeypatch.setattr(zf.services.clock, "now", lambda: get_time() + 601)
        assert run_async(chat.say, "Are you there?") == []
        expect(page.locator(".text-block")).to_have_text(["Hi", "Are you there?"])
        page.get_by_role("button", name="Let the bot answer again").click()
        expect(page.locator(".from-flow .text-block")).to_have_text(["Reminder"])

    await run_in_chromium(steps)


async def test_open_tab_removes_an_erased_transcript(zf):
    chat, _ = await connect_flow_chat(zf, MENU)
    await chat.say("My address is 1 Example Street")

    def steps(page):
        tab = page.context.browser.new_page()  # Its expected 404 is logged as an error.
        open_console(tab, zf, f"/conversations/{chat.conversation_id()}")
        expect(tab.get_by_text("Example Street")).to_be_visible()
        run_async(zf.ws.delete, f"/contacts/{chat.contact_id()}")
        expect(tab.get_by_role("heading", name="There is nothing here")).to_be_visible()
        assert "Example Street" not in tab.content()

    await run_in_chromium(steps)
