"""Files in the widget, in Chromium."""

import base64
import re

from playwright.sync_api import expect

from tests.support.files import create_image
from tests.support.flows import (
    build_input_node,
    build_linear_flow,
    build_message_node,
    publish_flow,
)
from tests.support.widget import get_bubbles, open_widget, save_screenshot, send_text
from zupflow.core.files.records import InlineFile
from zupflow.core.tools.outcomes import ToolResult
from zupflow.testing import call

PNG = create_image(size=(160, 90))
DISPATCH_FILE_EVENT = """(target, [type, name, content]) => {
    const data = new DataTransfer();
    data.items.add(new File([content], name, { type: "text/plain" }));
    const options = { bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data };
    target.dispatchEvent(new (type === "paste" ? ClipboardEvent : DragEvent)(type, options));
}"""


def pick_image(page, button_name):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name=button_name).click()
    chooser.value.set_files({"name": "cup.png", "mimeType": "image/png", "buffer": PNG})


def test_files_are_picked_pasted_dropped_and_received(site, page):
    def draw_chart():
        image = InlineFile("chart.png", "image/png", base64.b64encode(PNG).decode())
        return ToolResult("Drawn.", inline_files=(image,))

    def answer_with_image(turn):
        return "Here. " + re.search(r"!\[\]\(\w+\)", turn.messages[-1].text)[0]

    site.connect(site.call(site.zf.agent, site.call(site.zf.app, draw_chart)))
    site.zf.model.script(call("draw_chart"), answer_with_image)
    open_widget(site, page)
    pick_image(page, "Attach files")
    for event in (["paste", "a.txt", "Pasted"], ["drop", "b.txt", "Dropped"], ["drop", "c", "C"]):
        page.get_by_role("textbox").evaluate(DISPATCH_FILE_EVENT, event)
    page.get_by_role("button", name="Remove c", exact=True).click()
    save_screenshot(page, "uploads")
    send_text(page, "Compare")
    log = page.get_by_role("log")
    expect(log.locator(".file")).to_contain_text(["cup.png", "a.txt", "b.txt", "chart.png"])
    expect(log.locator(".file")).to_have_count(4)
    for name in ("cup.png", "chart.png"):
        log.get_by_role("button", name=name).scroll_into_view_if_needed()
        expect(log.get_by_role("img", name=name)).to_have_js_property("width", 160)
    save_screenshot(page, "files")
    with page.expect_download() as download:
        log.get_by_role("button", name="b.txt").click()
    assert download.value.suggested_filename == "b.txt"
    assert download.value.path().read_text() == "Dropped"


def test_rejected_upload_shows_its_reason(site, page, monkeypatch):
    monkeypatch.setattr("zupflow.services.chat.web_files.MAX_UPLOADS_PER_USER", 0)
    site.connect(site.call(site.zf.agent))
    open_widget(site, page)
    pick_image(page, "Attach files")
    expect(page.locator(".upload .failed")).to_contain_text("daily limit of files")


def test_flow_asks_for_an_image_and_a_location(site, page):
    steps = build_linear_flow(
        build_input_node("photo", "A photo?", kind="image"),
        build_input_node("place", "Where?", kind="location"),
        build_message_node("end", "{{ flow.photo.name }} at {{ flow.place.latitude }}"),
    )
    site.connect(opening_flow_id=site.call(publish_flow, site.zf.ws, steps)["id"])
    page.context.grant_permissions(["geolocation"])
    page.context.set_geolocation({"latitude": 48.5, "longitude": 9.25})
    open_widget(site, page)
    pick_image(page, "Choose an image")
    page.get_by_role("button", name="Send").click()
    page.get_by_role("button", name="Share my location").click()
    expect(get_bubbles(page).last).to_have_text("cup.png at 48.5")
    save_screenshot(page, "location")


def test_flow_asks_for_a_file_and_a_phone_number(site, page):
    steps = build_linear_flow(
        build_input_node("receipt", "The receipt?", kind="file"),
        build_input_node("phone", "Your number?", kind="phone"),
        build_message_node("end", "{{ flow.receipt.name }} from {{ flow.phone }}"),
    )
    site.connect(opening_flow_id=site.call(publish_flow, site.zf.ws, steps)["id"])
    open_widget(site, page)
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose a file").click()
    chooser.value.set_files({"name": "receipt.txt", "mimeType": "text/plain", "buffer": b"Paid"})
    page.get_by_role("button", name="Send").click()
    page.locator("input[type=tel]").fill("+44 20 7946 0958")
    save_screenshot(page, "phone")
    page.keyboard.press("Enter")
    expect(get_bubbles(page).last).to_have_text("receipt.txt from +442079460958")
