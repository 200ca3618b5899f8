"""Segments and contact files in the Python client and the Console."""

from pathlib import Path

import httpx
from playwright.sync_api import expect

from tests.support.console import run_in_chromium
from tests.support.console_pages import open_console
from zupflow import main
from zupflow.client import AsyncZupflow
from zupflow.testing import Chat, Harness

CONTACTS = b"external_id,name,tags,seats\nU1,Ada,vip,12\nU2,Bo,,3\nU3,Cy,vip,\n"


async def test_client_imports_segments_and_exports(zf):
    chat, http = (
        await Chat.connect(zf),
        httpx.AsyncClient(transport=httpx.ASGITransport(zf.node.app)),
    )
    organization = AsyncZupflow(zf.org.key, "http://zupflow.test", http=http)
    client = organization.in_workspace(zf.scope.workspace_id)
    result = await client.contacts.import_csv(CONTACTS, connection_id=chat.id, skip_invalid=True)
    assert result.created == 3
    assert (await client.segments.preview(condition="contact.seats > 5")).unevaluated == 1

    segment = await client.segments.create("Large", "contact.seats > 5")
    segment = await client.segments.update(segment.id, condition="contact.seats > 2")
    assert [item async for item in client.segments.list()] == [
        await client.segments.get(segment.id)
    ]
    assert (await client.segments.count(segment.id)).count == 2
    assert [item.name async for item in client.contacts.list(segment_id=segment.id)] == [
        "Bo",
        "Ada",
    ]
    chunks = [chunk async for chunk in client.contacts.export_csv(segment_id=segment.id)]
    assert len(b"".join(chunks).splitlines()) == 3
    await client.segments.delete(segment.id)
    assert [item async for item in client.segments.list()] == []


async def test_user_imports_contacts_and_builds_a_segment_in_a_browser():
    def steps(page):
        import_page = page.context.browser.new_page()  # Its expected 400 is logged as an error.
        open_console(import_page, zf, "/contacts")
        import_page.get_by_role("button", name="Import CSV").click()
        file = {"name": "a.csv", "mimeType": "text/csv", "buffer": CONTACTS + b"4.9E+11,Di,,\n"}
        import_page.get_by_label("CSV file").set_input_files(file)
        report = import_page.locator("dialog [role=status]")
        import_page.get_by_role("button", name="Import", exact=True).click()
        expect(report).to_contain_text("Row 5: external_id: A spreadsheet has rounded")
        import_page.get_by_label("Skip invalid rows").check()
        import_page.get_by_role("button", name="Import", exact=True).click()
        expect(report).to_contain_text("3 created, 0 updated, 0 unchanged, 1 invalid")
        import_page.get_by_role("button", name="Close").click()
        expect(import_page.locator("td.main")).to_have_text(["Cy", "Bo", "Ada"])

        open_console(page, zf, "/segments")
        page.get_by_role("button", name="New segment").click()
        page.get_by_label("Name").fill("Large")
        for condition, expected_text in (
            ("seats > 5", "Unknown name `seats`"),
            ("contact.seats > 5", "Matches 1 of 3 contacts. It cannot be evaluated for 1"),
        ):
            page.get_by_label("Condition").fill(condition)
            expect(page.locator("[data-live-count]")).to_contain_text(expected_text)
        page.get_by_role("button", name="Save").click()
        expect(page.locator("td.number")).to_have_text("1")

        page.get_by_role("link", name="Contacts", exact=True).click()
        with page.expect_navigation(url="**/contacts?segment_id=*"):
            page.wait_for_url("**/contacts")
            page.get_by_label("Segment", exact=True).select_option(label="Large")
        expect(page.locator("td.main")).to_have_text(["Ada"])
        with page.expect_download() as download:
            page.get_by_role("link", name="Export CSV").click()
        _, row = Path(download.value.path()).read_text().splitlines()
        assert row.startswith('"U1","Ada"')

    async with Harness.start(clock=main.SystemClock()) as zf:
        await Chat.connect(zf)
        await run_in_chromium(steps)
