"""The widget's threads, opening, inputs, activity, client tools and citations, in Chromium."""

import trio
from playwright.sync_api import expect

from tests.support.flows import (
    build_input_node,
    build_linear_flow,
    build_message_node,
    publish_flow,
)
from tests.support.widget import get_bubbles, open_widget, save_screenshot, send_text
from zupflow.core.knowledge.citations import Citation, format_sources
from zupflow.testing import call


def test_visitor_uses_a_suggested_prompt_and_switches_conversations(site, page):
    site.connect(site.call(site.zf.agent), greeting="Hi, **Ada**", suggested_prompts=["Returns"])
    open_widget(site, page)
    expect(page.locator(".bubble")).to_have_text("Hi, Ada")
    save_screenshot(page, "greeting")
    page.get_by_role("button", name="Returns").click()
    expect(get_bubbles(page)).to_have_text(["Returns", "You said: Returns"])
    expect(page.get_by_role("button", name="Returns")).to_have_count(0)
    page.get_by_role("button", name="New conversation").click()
    send_text(page, "Invoices")
    expect(get_bubbles(page)).to_have_text(["Invoices", "You said: Invoices"])

    open_widget(site, page)
    expect(get_bubbles(page).first).to_have_text("Invoices")
    page.get_by_role("button", name="Conversations").click()
    threads = page.get_by_role("navigation").get_by_role("button")
    expect(threads).to_contain_text(["Invoices", "Returns"])
    save_screenshot(page, "threads")
    threads.last.click()
    expect(get_bubbles(page)).to_have_text(["Returns", "You said: Returns"])


def test_inline_chat_opens_with_a_flow_that_asks_for_an_email_and_a_date(site, page):
    steps = build_linear_flow(
        build_input_node("email", "Your email?", kind="email"),
        build_input_node("day", "Which day?", kind="date"),
        build_message_node("end", "{{ flow.email }} on {{ flow.day }}"),
    )
    flow = site.call(publish_flow, site.zf.ws, steps)
    attributes = 'data-token-url="/chat-token" data-container="main"'
    site.connect(attributes=attributes, opening_flow_id=flow["id"])
    page.goto(site.origin)
    chat = page.locator("main").get_by_role("region", name="Shop help")
    chat.locator("input[type=email]").fill("not an address")
    expect(page.get_by_role("button", name="Open chat")).to_be_hidden()
    page.keyboard.press("Enter")
    expect(get_bubbles(page)).to_have_count(3)
    page.reload()
    chat.locator("input[type=email]").fill("ada@shop.example")
    page.keyboard.press("Enter")
    chat.locator("input[type=date]").fill("2031-03-04")
    save_screenshot(page, "inline")
    chat.get_by_role("button", name="Submit").click()
    expect(get_bubbles(page).last).to_have_text("ada@shop.example on 2031-03-04")
    expect(get_bubbles(page)).to_have_count(7)
    expect(chat.locator(".question input")).to_have_count(0)


def test_tool_activity_is_shown_during_the_call(site, page):
    gate = trio.Event()

    async def find_order():
        await gate.wait()

    site.connect(site.call(site.zf.agent, site.call(site.zf.app, find_order)))
    site.zf.model.script(call("find_order"), "Found")
    open_widget(site, page)
    send_text(page, "Where is it?")
    expect(page.get_by_role("progressbar", name="Find order")).to_be_visible()
    save_screenshot(page, "activity")
    site.call_sync(gate.set)
    expect(get_bubbles(page).last).to_have_text("Found")
    expect(page.get_by_role("progressbar")).to_have_count(0)


def test_client_tool_is_not_repeated_after_a_reload(site, page):
    attributes = 'data-token-url="/chat-token" data-manual'
    site.connect(site.call(site.zf.agent), attributes=attributes, allow_client_tools=True)
    site.zf.model.script(call("add_to_cart"), lambda turn: turn.messages[-1].content)
    mount = """() => {
        const execute = () => new Promise(() => (document.title = "Executed"));
        ZupflowChat.mount({ tools: { add_to_cart: { description: "Adds it.", execute } } }).open();
    }"""
    page.goto(site.origin)
    page.evaluate(mount)
    send_text(page, "Buy it")
    expect(page).to_have_title("Executed")
    page.reload()
    page.evaluate(mount)
    expect(get_bubbles(page).last).to_contain_text("may have taken effect")
    assert page.title() == ""


def test_each_cited_source_is_on_its_own_line_with_its_link(site, page):
    fields = dict.fromkeys(Citation.__struct_fields__)
    url = "https://help.example/a_(1)"
    citations = [
        Citation(**fields | {"number": 1, "title": "Returns [EU]", "url": url, "page": 3}),
        Citation(**fields | {"number": 2, "title": "price_list.pdf"}),
    ]
    site.connect(site.call(site.zf.agent))
    site.zf.model.script("30 days [1][2]." + format_sources(citations))
    open_widget(site, page)
    send_text(page, "Returns?")
    answer = get_bubbles(page).nth(1)
    expect(answer.get_by_role("link")).to_have_text("Returns [EU]")
    assert answer.locator("p").all_inner_texts() == [
        "30 days [1][2].",
        "[1] Returns [EU], p. 3\n[2] price_list.pdf",
    ]
