"""The inbox and contacts pages, as operators use them."""

from playwright.sync_api import expect

from tests.support.console import ConsoleClient, run_in_chromium
from tests.support.console_pages import open_console, run_async
from tests.support.identity import create_member
from tests.support.inbox import create_operator
from tests.support.knowledge import BaseClient
from zupflow import main
from zupflow.console.app import list_screens
from zupflow.core.chat.channels import Author
from zupflow.testing import Chat, Harness, call

RECORD_NOTIFICATIONS = """
    window.notifications = [];
    window.Notification = class extends EventTarget {
      static permission = "granted";
      constructor(title) { super(); notifications.push(title); }
    };"""


async def test_two_operators_work_one_queue_in_browsers():
    def click_button(page, name):
        with page.expect_navigation():
            page.get_by_role("button", name=name, exact=True).click()

    def steps(first):
        second = first.context.browser.new_page()  # Its expected 409 is logged as an error.
        first.add_init_script(RECORD_NOTIFICATIONS)
        for page, operator in zip((first, second), operators, strict=True):
            open_console(page, zf, "/overview", operator.key)
            expect(page.get_by_role("heading", name="Inbox")).to_be_visible()
        for index in (1, 2, 3):
            run_async(chat.say, "Help", Author(f"U{index}", f"Visitor {index}", team_id="T1"))
        expect(first.locator("#entries strong")).to_have_text([f"Visitor {n}" for n in (1, 2, 3)])
        first.evaluate("refreshInboxStatus().then(refreshInboxStatus)")
        expect(first.locator("#inbox-badge")).to_have_text("3")
        assert first.evaluate("notifications").count("Visitor 3 is waiting") == 1

        for page, name in ((first, "Visitor 1"), (second, "Visitor 2")):
            click_button(page, "Take next")
            expect(page.locator("h1")).to_have_text(name)
        for page in (first, second):
            page.goto(f"{page.url.rpartition('/')[0]}/{chat.conversation_id('DU3')}")
        second.get_by_role("textbox", name="Reply").fill("Too late")
        first.get_by_label("Saved replies").select_option(label="Greeting")
        click_button(first, "Send")
        click_button(second, "Send")
        expect(second.get_by_role("alert")).to_contain_text("is assigned to Person")
        expect(second.get_by_role("textbox", name="Reply")).to_have_value("Too late")
        expect(second.locator(".from-person .text-block")).to_have_text(["How can I help?"])
        first.get_by_label("Internal note").fill("A regular")
        click_button(first, "Add note")
        expect(first.locator("#notes")).to_contain_text("A regular")

    async with Harness.start(clock=main.SystemClock()) as zf:
        chat, operators = await Chat.connect(zf), [await create_operator(zf) for _ in range(2)]
        await zf.ws.post("/saved-replies", name="Greeting", text="How can I help?")
        await run_in_chromium(steps)
        assert chat.fake.texts() == ["How can I help?"]


async def test_operator_opens_only_the_inbox_contacts_and_workspaces(zf):
    chat = await Chat.connect(zf, await zf.agent(instructions="Hidden instructions"))
    await chat.say("Hello")
    console = ConsoleClient(zf, (await create_member(zf, "operator")).key)
    for screen in list_screens():
        is_open = screen.section in ("inbox", "contacts", "workspaces", "switch", "overview")
        is_open &= screen.path != "/contacts/export.csv"  # A bulk export needs the viewer role.
        if "<" not in screen.path:
            page = await console.get(screen.path, 200 if is_open else 403)
            assert "Hidden instructions" not in page.text
    assert (await zf.ws.get("/inbox"))["data"][0]["unread_count"] == 1
    page = await console.get(f"/conversations/{chat.conversation_id()}")
    assert not page.form("delete_contact")
    assert (await zf.ws.get("/inbox"))["data"][0]["unread_count"] == 0


async def test_operator_downloads_only_a_file_of_the_transcript(zf):
    chat, operator = await Chat.connect(zf), await create_operator(zf)
    await chat.say("Hello")
    attached, other = [
        (await zf.ws.request("POST", "/files", params={"name": name}, content=name)).json()["id"]
        for name in ("attached.txt", "other.txt")
    ]
    path = f"/conversations/{chat.conversation_id()}"
    await operator.post(f"{path}/messages", text="Here", file_ids=[attached])
    await zf.settle()
    console = ConsoleClient(zf, operator.key)
    (link,) = [link for link in (await console.get(path)).links if link.endswith("/download")]
    assert (await console.http.get(link)).text == "attached.txt"
    await console.get(link.replace(attached, other), 404)


async def test_contact_without_a_conversation_is_found_edited_and_erased(zf):
    chat, console = await Chat.connect(zf), await ConsoleClient.sign_in(zf)
    await chat.say("Hello")
    await zf.ws.delete(f"/conversations/{chat.conversation_id()}")
    path = f"/contacts/{chat.contact_id()}"
    await zf.ws.patch(path, attributes={"plan": "pro"})
    changes = {"attributes.email": "buyer@example.com", "tags": "vip, late"}
    await console.submit(path, "update_contact", **changes)
    contact = await zf.ws.get(path)
    assert contact["attributes"] == {"plan": "pro", "email": "buyer@example.com"}
    assert contact["tags"] == ["vip", "late"]
    assert console.workspace_path + path in (await console.get("/contacts?q=BUYER@")).links
    assert "No contacts yet" in (await console.submit(path, "delete_contact")).text


async def test_transcript_renders_citations_and_keeps_contact_text_literal(zf):
    base = await BaseClient.create(zf, zf.org)
    await base.put("refunds", "Refunds take five days.", title="<b>Policy</b> *2030*")
    chat = await Chat.connect(zf, await zf.agent(knowledge_base_ids=[base.id]))
    zf.model.script(call("search_knowledge", query="refund"), "**Five** days [1].")
    await chat.say("**How** <i>long</i>?")
    console = ConsoleClient(zf, (await create_operator(zf)).key)
    url = f"{console.workspace_path}/conversations/{chat.conversation_id()}"
    html = (await console.http.get(url)).text
    assert "**How** &lt;i&gt;long&lt;/i&gt;?" in html
    assert "<strong>Five</strong> days [1]." in html
    assert "[1] &lt;b&gt;Policy&lt;/b&gt; *2030*" in html
