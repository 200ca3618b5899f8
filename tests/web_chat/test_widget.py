import pytest
import trio
from playwright.sync_api import expect

from tests.support.flows import (
    build_input_node,
    build_linear_flow,
    build_message_node,
    publish_flow,
)
from tests.support.web_chat import (
    VisitorClient,
    create_confirming_agent,
    mint_visitor_token,
    pause_model_midstream,
)
from tests.support.widget import get_bubbles, open_widget, save_screenshot, send_text
from zupflow.testing import call

ANSWER = """### Your order
It ships **today**, by *air*. See [the tracker](https://track.example/a_(1)) or https://help.example.

1. Keep `A-17` at hand
2. Sign for it
   - at the door

| Item | Price |
|---|---|
| Kettle | €39 |

```
a <b> **c**
```
> snake_case_name costs 2 * 3 \\*net\\*"""
MARKUP = [
    "<img src=x onerror=alert(1)><script>alert(1)</script>",
    "[a](javascript:alert(1)) [b](data:text/html,x) [c](/relative) <javascript:alert(1)>",
    '![d](https://img.example/x) [e](https://a.example/"onclick="x)',
    "> " * 3000 + "deep",
    "**a *[`_~~" * 2000,
]


def test_conversation_is_streamed_by_keyboard_and_survives_a_reload(site, page, monkeypatch):
    site.connect(site.call(site.zf.agent))
    gate = trio.Event()
    pause_model_midstream(site.zf, monkeypatch, gate, "Let me **look**")
    site.zf.model.script(ANSWER)
    with page.expect_response("**/events*"):
        open_widget(site, page)
    expect(page.get_by_role("textbox")).to_be_focused()
    save_screenshot(page, "empty")
    send_text(page, "Where is my *order*?")
    expect(page.locator(".draft")).to_have_text("Let me look")
    expect(page.get_by_role("img", name="Working on an answer")).to_be_visible()
    save_screenshot(page, "draft")
    site.call_sync(gate.set)
    expect(page.locator("[aria-live=polite]")).to_contain_text("It ships today")
    expect(page.locator(".draft, .working:visible")).to_have_count(0)
    save_screenshot(page, "answer")
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Open chat")).to_be_focused()
    save_screenshot(page, "closed")

    open_widget(site, page)
    expect(get_bubbles(page).first).to_have_text("Where is my *order*?")
    answer = get_bubbles(page).nth(1)
    for selector, texts in {
        "strong, em": ["today", "air"],
        "ol ul li": ["at the door"],
        "td": ["Kettle", "€39"],
        "pre": ["a <b> **c**"],
        "blockquote": ["snake_case_name costs 2 * 3 *net*"],
        "[href='https://track.example/a_(1)']": ["the tracker"],
        "[href='https://help.example']": ["https://help.example"],
    }.items():
        expect(answer.locator(selector)).to_have_text(texts)


def test_emphasis_beside_cjk_punctuation_is_rendered(site, page):
    site.connect(site.call(site.zf.agent))
    site.zf.model.script("**发货时间：**周五，请看**「重要」**的内容")
    open_widget(site, page)
    send_text(page, "Hi")
    answer = get_bubbles(page).nth(1)
    expect(answer).to_have_text("发货时间：周五，请看「重要」的内容")
    expect(answer.locator("strong")).to_have_text(["发货时间：", "「重要」"])


def test_markup_in_a_message_stays_text(site, page):
    site.connect(site.call(site.zf.agent))
    site.zf.model.script("\n\n".join(MARKUP))
    open_widget(site, page)
    send_text(page, MARKUP[0])
    expect(get_bubbles(page)).to_contain_text([MARKUP[0], MARKUP[0]])
    expect(get_bubbles(page).locator("img, script, [onclick]")).to_have_count(0)
    targets = [link.get_attribute("href") for link in get_bubbles(page).locator("a").all()]
    assert targets == ["https://img.example/x", 'https://a.example/"onclick="x']


def test_approval_is_confirmed_on_a_mobile_viewport_in_dark_mode(site, page):
    site.connect(site.call(create_confirming_agent, site.zf))
    site.zf.model.script(call("refund", order=7), "Refunded.")
    page.set_viewport_size({"width": 340, "height": 640})
    page.emulate_media(color_scheme="dark")
    open_widget(site, page)
    send_text(page, "Refund me")
    expect(page.get_by_role("button", name="Approve")).to_be_enabled()
    assert page.get_by_role("dialog").bounding_box() == {
        "x": 0,
        "y": 0,
        "width": 340,
        "height": 640,
    }
    expect(page.get_by_role("dialog")).to_have_css("background-color", "rgb(23, 25, 31)")
    save_screenshot(page, "phone")
    page.get_by_role("button", name="Approve").click()
    expect(get_bubbles(page).last).to_have_text("Refunded.")
    expect(page.get_by_role("button", name="Deny")).to_be_disabled()


def test_anonymous_visitor_goes_through_a_flow_until_the_limit(site, page):
    options = [{"label": "Small"}, {"label": "Large"}, {"label": "Sizes", "url": site.origin}]
    media = {"kind": "image", "url": f"{site.origin}/cup.svg"}
    steps = build_linear_flow(
        build_input_node("size", "Which cup?", options=options, media=media),
        build_message_node("end", "Noted"),
    )
    flow = site.call(publish_flow, site.zf.ws, steps)
    rules = {"allow_anonymous": True, "anonymous_messages_per_day": 2}
    site.connect(attributes="", default_flow_id=flow["id"], **rules)
    open_widget(site, page)
    send_text(page, "Hi")
    expect(page.locator(".media img")).to_have_js_property("naturalWidth", 240)
    open_widget(site, page)
    page.get_by_role("button", name="Large").click()
    expect(get_bubbles(page)).to_have_text(["Hi", "Which cup?", "Large", "Noted"])
    expect(page.get_by_role("button", name="Small")).to_be_disabled()
    send_text(page, "One more")
    expect(page.locator(".failed")).to_contain_text("for today")
    save_screenshot(page, "flow")
    page.get_by_role("button", name="Edit and resend").click()
    expect(page.get_by_role("textbox")).to_have_value("One more")


def test_restart_lost_response_and_expired_token_cause_no_loss_or_duplicate(site, page):
    site.connect(site.call(site.zf.agent))
    open_widget(site, page)
    send_text(page, "one")
    expect(get_bubbles(page)).to_have_count(2)

    site.call(site.restart)
    site.ahead += 1000
    send_text(page, "two")
    expect(get_bubbles(page)).to_have_count(4)
    assert site.minted >= 2

    # The message arrives, but the response is lost and the page is reloaded.
    page.route("**/events*", lambda route: route.abort())
    page.route("**/messages", lambda route: (route.fetch(), route.abort()))
    open_widget(site, page)
    with page.expect_event("requestfailed", lambda request: request.method == "POST"):
        send_text(page, "three")
    expect(page.get_by_role("status")).to_have_text("Reconnecting…")
    page.unroute_all(behavior="wait")
    with page.expect_response(lambda r: r.request.method == "POST" and "/messages" in r.url):
        open_widget(site, page)
    expect(get_bubbles(page)).to_have_count(6)
    send_text(page, "four")
    expected_texts = [
        f"{start}{n}" for n in ("one", "two", "three", "four") for start in ("", "You said: ")
    ]
    expect(page.locator(".bubble")).to_have_text(expected_texts)


def test_user_change_clears_the_previous_transcript(site, page):
    site.connect(site.call(site.zf.agent))
    open_widget(site, page)
    send_text(page, "From Ada")
    expect(get_bubbles(page)).to_have_count(2)
    site.user, site.ahead = "bob", 1000
    send_text(page, "Also from Ada")
    expect(page.locator(".bubble")).to_have_count(0)
    send_text(page, "From Bob")
    expect(page.locator(".bubble")).to_have_text(["From Bob", "You said: From Bob"])


def test_earlier_messages_are_fetched_on_request(site, page):
    site.connect()
    ada = site.call(VisitorClient.create_authenticated, site.zf, site.connection)
    for number in range(55):
        site.call(ada.post, "/messages", key=str(number), text=f"m{number}")
    site.call(site.zf.settle)
    open_widget(site, page)
    expect(get_bubbles(page).last).to_have_text("m54")
    expect(get_bubbles(page).last).to_be_in_viewport()
    page.get_by_role("button", name="Show earlier messages").click()
    expect(get_bubbles(page)).to_have_text([f"m{number}" for number in range(55)])
    expect(get_bubbles(page).nth(5)).to_be_in_viewport()


def test_mounted_widget_uses_custom_labels_and_closes_its_streams(site, page, monkeypatch):
    monkeypatch.setattr("zupflow.api.chat.web_chat.MAX_STREAMS_PER_USER", 2)
    site.connect(attributes="data-manual")
    token = site.call(mint_visitor_token, site.zf, site.connection)["token"]
    page.goto(site.origin)
    mount = """(token) => {
        window.chat?.destroy();
        window.chat = ZupflowChat.mount({ token: () => token, labels: { send: "Senden" } });
        chat.open();
    }"""
    for _ in range(4):
        with page.expect_response("**/events*") as stream:
            page.evaluate(mount, token)
        assert stream.value.ok
    expect(page.get_by_role("button", name="Senden")).to_have_count(1)


def test_flow_preserves_an_indented_list(site, page):
    typed = "1. Tea (green)\n    - loose\n\t- or *bags* &#32;"
    flow = site.call(
        publish_flow,
        site.zf.ws,
        build_linear_flow(build_message_node("echo", "{{ message.text }}")),
    )
    site.connect(default_flow_id=flow["id"])
    open_widget(site, page)
    send_text(page, typed)
    expect(get_bubbles(page)).to_have_count(2)
    assert get_bubbles(page).last.text_content() == typed


def get_conversation(site):
    site.call(site.zf.settle)
    [conversation] = site.call(site.zf.ws.get, "/conversations")["data"]
    return conversation


def send_operator_reply(site, text):
    path = f"/conversations/{get_conversation(site)['id']}/messages"
    site.call(site.zf.ws.post, path, text=text, format="plain", take_over=True)
    site.call(site.zf.settle)


def test_operator_text_and_contact_links_are_preserved(site, page):
    site.connect(site.call(site.zf.agent))
    site.zf.model.script("[Write](mailto:a@shop.example), [call](tel:+15550100) or [read](/faq)")
    open_widget(site, page)
    send_text(page, "Help")
    expect(get_bubbles(page).last).to_have_text("Write, call or read (/faq)")
    for label, target in {"Write": "mailto:a@shop.example", "call": "tel:+15550100"}.items():
        expect(page.get_by_role("link", name=label)).to_have_attribute("href", target)

    typed = "2*3*4 and __init__.py\n# 1. `C:\\*` https://shop.example/a_b_c."
    send_operator_reply(site, typed)
    expect(get_bubbles(page)).to_have_count(3)
    assert get_bubbles(page).last.text_content() == typed
    expect(get_bubbles(page).last.get_by_role("link")).to_have_text("https://shop.example/a_b_c")
    save_screenshot(page, "operator")


def test_unread_reply_is_marked_after_a_page_change(site, page):
    site.connect(site.call(site.zf.agent))
    page.goto(site.origin)
    launcher = page.get_by_role("button", name="Open chat")
    expect(launcher).to_be_visible()
    assert site.minted == page.evaluate("localStorage.length") == 0
    launcher.click()
    send_text(page, "Help")
    expect(get_bubbles(page)).to_have_count(2)

    with page.expect_response("**/events*"):
        page.goto(site.origin)
    expect(launcher).to_have_accessible_name("Open chat")
    send_operator_reply(site, "I am here.")
    expect(launcher).to_have_accessible_name("Open chat. New messages")
    page.goto(site.origin)
    expect(launcher).to_have_accessible_name("Open chat. New messages")
    save_screenshot(page, "unread")

    launcher.click()
    expect(get_bubbles(page).last).to_have_text("I am here.")
    with page.expect_response("**/events*"):
        page.goto(site.origin)
    expect(launcher).to_have_accessible_name("Open chat")


def test_closed_widget_in_a_hidden_tab_closes_its_stream(site, page):
    set_hidden = """(value) => {
        Object.defineProperty(document, "hidden", { value, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    site.connect(site.call(site.zf.agent))
    open_widget(site, page)
    send_text(page, "Help")
    expect(get_bubbles(page)).to_have_count(2)
    page.keyboard.press("Escape")
    with page.expect_event("requestfailed", lambda request: "/events" in request.url):
        page.evaluate(set_hidden, True)
    send_operator_reply(site, "I am here.")
    page.evaluate(set_hidden, False)
    expect(page.get_by_role("button", name="New messages")).to_be_visible()


@pytest.mark.parametrize("resource", ["contacts", "conversations"])
def test_open_page_removes_an_erased_transcript(site, page, resource):
    site.connect(site.call(site.zf.agent))
    open_widget(site, page)
    send_text(page, "My address is 1 Example Street")
    expect(get_bubbles(page)).to_have_count(2)
    record_id = get_conversation(site)["contact_id" if resource == "contacts" else "id"]
    site.call(site.zf.ws.delete, f"/{resource}/{record_id}")
    expect(page.get_by_text("Example Street")).to_have_count(0)
    site.call(site.zf.settle)
    send_text(page, "Hello")
    expect(page.locator(".bubble")).to_have_text(["Hello", "You said: Hello"])
