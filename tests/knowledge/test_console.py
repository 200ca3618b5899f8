from tests.support.console import ConsoleClient, run_in_chromium
from tests.support.console_pages import open_console
from tests.support.knowledge import BaseClient, create_pdf
from zupflow.testing import call


async def test_forms_add_documents_and_attach_a_base_to_an_agent(zf, web):
    console = await ConsoleClient.sign_in(zf)
    page = await console.submit("/knowledge", "create_knowledge_base", name="Help")
    web.pages["https://site.example/"] = "Refunds take <b>five</b> days."
    await console.submit(page, "add_url", url="https://site.example/")
    await console.submit(page, "create_document", external_id="Shipping", text="It is free.")
    await zf.settle()
    assert "<b>five</b>" in (await console.get(f"{page.path}?query=refund")).text

    agent, base_id = await zf.agent(), page.path.rpartition("/")[2]
    await console.submit(f"/agents/{agent['id']}", "update_agent", knowledge_base_ids=base_id)
    zf.model.script(call("search_knowledge", query="free"), "Free [1].")
    run_page = await console.get(f"/runs/{(await zf.run(agent))['id']}")
    document_path = next(link for link in run_page.links if "/documents/" in link)
    assert "It is free." in (await console.get(document_path)).text
    assert "Shipping" not in (await console.submit(document_path, "delete_document")).text

    response = await console.http.post(
        f"{console.workspace_path}/files?name=a.txt", content=b"No token"
    )
    assert response.status_code == 403


async def test_browser_uploads_files_and_searches_them(zf):
    from playwright.sync_api import expect

    base = await BaseClient.create(zf, zf.org)
    files = [
        {"name": name, "mimeType": "application/pdf", "buffer": create_pdf(lines)}
        for name, lines in (("terms.pdf", [(11, "Refunds take five days.")]), ("scan.pdf", None))
    ]

    def upload_and_search(page):
        open_console(page, zf, f"/knowledge/{base.id}")
        page.get_by_label("Upload files").set_input_files(files)
        expect(page.get_by_role("row", name="terms.pdf")).to_contain_text("Ready")
        expect(page.get_by_role("row", name="scan.pdf")).to_contain_text("Apply OCR first")
        page.get_by_label("Query").fill("refund")
        page.keyboard.press("Enter")
        expect(page.get_by_role("article")).to_contain_text("page 1")

    await run_in_chromium(upload_and_search)


async def test_failed_upload_shows_its_cause(zf):
    base = await BaseClient.create(zf, zf.org)
    file = {"name": "a.txt", "mimeType": "text/plain", "buffer": b"Text"}
    responses = (
        ("**/files?*", "<h1>Too large</h1>", "a.txt: The upload failed with status 200."),
        (f"**/knowledge/{base.id}", '<p role="alert">It is full.</p>', "a.txt: It is full."),
    )

    def upload_files(page):
        from playwright.sync_api import expect

        open_console(page, zf, f"/knowledge/{base.id}")
        for url, body, expected in responses:
            page.route(url, lambda route, _, body=body: route.fulfill(body=body), times=1)
            page.get_by_label("Upload files").set_input_files(file)
            expect(page.locator("form .notice.bad")).to_have_text(expected)

    await run_in_chromium(upload_files)
