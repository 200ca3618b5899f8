"""Files from URLs and MCP servers, and what retries and retention do to files."""

import base64
import ssl

import pytest
import trustme
from mcp.server.mcpserver import MCPServer
from mcp.types import (
    BlobResourceContents,
    CallToolResult,
    EmbeddedResource,
    ImageContent,
    ResourceLink,
    TextResourceContents,
)

from tests.support.files import (
    count_objects,
    create_image,
    create_pdf,
    list_file_names,
    list_images,
    upload,
)
from tests.support.loopback import LOOPBACK_ALLOWLIST, serve_raw
from tests.support.official_mcp import serve_official_mcp
from zupflow.adapters.outbound.client import SafeHttpClient
from zupflow.ports.models import ProviderError
from zupflow.testing import ApiError, Chat, Harness, call

PNG, PDF = create_image(), create_pdf("Total: 42 euros")


async def request_completion(zf, agent, url):
    messages = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
    return await zf.ws.post("/openai/v1/chat/completions", model=agent["id"], messages=messages)


async def test_https_image_url_is_downloaded_and_a_failure_names_its_status():
    async def serve_image(stream):
        while request := await stream.receive_some():
            status = b"404 Not Found" if b"/missing" in request else b"200 OK"
            await stream.send_all(
                b"HTTP/1.1 %s\r\nContent-Length: %d\r\n\r\n%s" % (status, len(PNG), PNG)
            )

    authority = trustme.CA()
    server_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(server_context)
    authority.configure_trust(client_context := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    outbound = SafeHttpClient(LOOPBACK_ALLOWLIST, tls=client_context)
    async with (
        serve_raw(serve_image, server_context) as url,
        Harness.start(outbound=outbound) as zf,
    ):
        agent, url = await zf.agent(), url.rstrip("/")
        await request_completion(zf, agent, f"{url}/a/Gr%C3%B6%C3%9Fe.png?signature=1")
        assert list_images(zf.model.turns[0]) == [PNG]
        assert await list_file_names(zf.ws) == ["Größe.png"]
        with pytest.raises(ApiError, match="status 404"):
            await request_completion(zf, agent, f"{url}/missing")


async def test_image_and_resources_of_an_official_mcp_server_reach_the_model_and_the_timeline():
    server = MCPServer("shop", log_level="CRITICAL")

    @server.tool()
    def report() -> CallToolResult:
        image, pdf = (base64.b64encode(content).decode() for content in (PNG, PDF))
        resources = [
            BlobResourceContents(uri="file:///Gr%C3%B6%C3%9Fe.pdf", blob=pdf),
            TextResourceContents(uri="file:///notes.txt", text="Paid in full."),
        ]
        content = [
            ImageContent(type="image", data=image, mime_type="image/png"),
            *(EmbeddedResource(type="resource", resource=resource) for resource in resources),
            ResourceLink(type="resource_link", name="archive", uri="file:///archive.zip"),
        ]
        return CallToolResult(content=content)

    async with (
        serve_official_mcp(server, "2026") as url,
        Harness.start({"outbound_allow": LOOPBACK_ALLOWLIST}, tools=None) as zf,
    ):
        app = await zf.org.post("/apps", key="shop", name="Shop", mcp_url=url, auth="none")
        await zf.org.patch(f"/apps/{app['id']}/tool-levels", levels={"report": "allow"})
        await zf.ws.post("/installations", app_id=app["id"])
        zf.model.script(call("report"), "Done.")
        agent = await zf.agent()
        await zf.org.post(f"/agents/{agent['id']}/grants", app_id=app["id"], tools=["report"])
        run = await zf.ws.post(f"/agents/{agent['id']}/runs?wait=30", input="Report")
        turn = zf.model.turns[-1]
        assert list_images(turn)[0] == PNG
        for expected in ("Total: 42 euros", "Paid in full.", "file:///archive.zip"):
            assert expected in str(turn.messages[-1])
        (files,) = [e["data"]["files"] for e in await zf.events(run) if "files" in e["data"]]
        assert [file["content_type"] for file in files] == ["image/png", "application/pdf"]
        assert files[1]["name"] == "Größe.pdf"


@pytest.mark.both_databases
async def test_retention_deletes_chat_and_request_files_and_keeps_uploads(clock):
    async with Harness.start({"retain_transcripts_days": 1}) as zf:
        chat = await Chat.connect(zf, agent := await zf.agent())
        await upload(zf.ws, "upload.txt", b"Upload")
        await chat.say("Read", attachments=(chat.fake.create_attachment("old.txt", b"Old"),))
        await request_completion(
            zf, agent, f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
        )
        await zf.advance(days=0.8)
        await chat.say("Read", attachments=(chat.fake.create_attachment("new.txt", b"New"),))
        await zf.advance(days=0.3)
        assert await list_file_names(zf.ws) == ["new.txt", "upload.txt"]
        await zf.advance(days=1)
        assert (await list_file_names(zf.ws), await count_objects(zf)) == (["upload.txt"], 1)
        assert (await zf.ws.get("/file-usage"))["used_bytes"] == len(b"Upload")


async def test_retry_receives_the_files_of_its_request_and_erasing_it_erases_them(zf):
    zf.model.script(ProviderError("invalid_turn", "Rejected."))
    with pytest.raises(ApiError):
        url = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
        await request_completion(zf, await zf.agent(), url)
    (failed,) = (await zf.ws.get("/runs"))["data"]
    zf.model.script("Red.")
    retry = await zf.ws.post(f"/runs/{failed['id']}/retry?wait=30")
    assert retry["output"] == "Red." and list_images(zf.model.turns[-1]) == [PNG]
    await zf.ws.delete(f"/runs/{retry['id']}")
    assert await count_objects(zf) == 0
