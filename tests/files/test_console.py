"""Attaching, viewing and deleting files in the Console, in a browser."""

from playwright.sync_api import expect

from tests.support.console import run_in_chromium
from tests.support.console_pages import open_console
from tests.support.files import create_image, list_file_names, list_images
from zupflow.testing import Harness

PNG = create_image((120, 80))


async def test_playground_attachment_reaches_the_model_and_is_listed_in_storage():
    def run_steps(page):
        open_console(page, zf, "/playground")
        photo = {"name": "photo.png", "mimeType": "image/png", "buffer": PNG}
        page.get_by_label("Attach").set_input_files(photo)
        expect(page.get_by_role("button", name="Remove photo.png")).to_be_visible()
        page.get_by_role("button", name="Send").click()
        expect(page.get_by_role("img", name="photo.png")).to_have_js_property("naturalWidth", 120)
        expect(page.get_by_role("link", name="Completed in")).to_be_visible()
        page.get_by_role("link", name="Storage").click()
        notes = {"name": "notes.txt", "mimeType": "text/plain", "buffer": b"Notes"}
        page.get_by_label("Upload files").set_input_files(notes)
        expect(page.get_by_role("row")).to_have_count(3)
        page.on("dialog", lambda dialog: dialog.accept())
        page.get_by_role("row", name="photo.png").get_by_role("button", name="Delete").click()
        expect(page.get_by_role("row")).to_have_count(2)

    async with Harness.start() as zf:
        await zf.agent()
        await run_in_chromium(run_steps)
        assert list_images(zf.model.turns[0]) == [PNG]
        assert await list_file_names(zf.ws) == ["notes.txt"]
