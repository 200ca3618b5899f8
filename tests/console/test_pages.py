"""Crawls every linked page, with a stored record of every type."""

import json
from urllib.parse import urlsplit

import pytest

from tests.support.console import ConsoleClient
from tests.support.files import upload
from tests.support.flows import build_input_node, build_linear_flow, build_node, publish_flow
from tests.support.identity import create_member
from zupflow.console.app import list_screens
from zupflow.core.chat.channels import Author
from zupflow.ports.models import ProviderError
from zupflow.testing import Chat, call

INJECTION_TEXT = "\"'></textarea></title><marquee onstart=alert(1)>{{ 7 * 191 }}"
DOWNLOAD_SUFFIXES = "/download", ".csv"


async def create_sample_records(zf, text):
    """Create a record of every type, with `text` in each field that holds untrusted text."""

    def look_up(**arguments):
        return text

    def refund(**arguments):
        return {text: text}

    look_up.__doc__ = text
    app = await zf.app(look_up, refund, name=text)
    rules = [{"tool": "refund", "when": "amount > 50", "reason": text}]
    await zf.org.patch(f"/apps/{app['id']}/tool-levels", rules=rules)
    await zf.org.post("/apps", key="crm", name=text, mcp_url="https://crm.example", auth="oauth2")
    agent = await zf.agent(app, name=text, instructions=text)
    await zf.ws.patch(name=text, external_id=text)
    await zf.org.patch(name=text)
    await zf.ws.post("/memories", user=text, text=text)
    await zf.org.post(
        "/webhooks",
        url="https://hooks.example/zupflow",
        events=["webhook.disabled"],
        description=text,
    )
    await zf.ws.put("/budget", tokens=10**6)
    zf.model.script(ProviderError("invalid_request", text))
    await zf.run(agent, text)
    zf.model.script(call("look_up", **{text: text}), call("refund", amount=99, why=text), text)
    run = await zf.decide(await zf.run(agent, text, user=text, context={text: text}), reason=text)
    await zf.ws.post(f"/runs/{run['id']}/replays", instructions=text)
    checks = [{"type": "text", "not_contains": text}]
    dataset = await zf.ws.post("/datasets", name=text, description=text, checks=checks)
    await zf.ws.post(f"/datasets/{dataset['id']}/cases", run_id=run["id"])
    await zf.ws.post("/evaluations", dataset_id=dataset["id"], agent_id=agent["id"])
    await zf.settle()
    file = await upload(zf.ws, text.replace("/", ""), b"Content", user=text)
    await zf.run(agent, text, session_id=text, file_ids=[file["id"]])
    zf.tools.add("shop", look_up, schema={"type": "object", "title": text})
    await zf.ws.post(f"/installations/{app['installation_id']}/discover")
    script = build_linear_flow(
        build_input_node("name"), build_node("person", "handoff", note="{{ flow.name }}")
    )
    await publish_flow(zf.org, script, "shared")
    flow = await publish_flow(zf.ws, script)
    await zf.ws.post(
        "/flows", key="draft", name=text, definition=build_linear_flow(build_node(text, text))
    )
    chat = await Chat.connect(zf, agent, default_flow_id=flow["id"], name=text)
    for _ in range(2):
        await chat.say(text, Author("U1", text, team_id="T1"))
    await zf.ws.post(f"/conversations/{chat.conversation_id()}/notes", text=text)
    await zf.ws.patch(f"/contacts/{chat.contact_id()}", tags=[text], attributes={"email": text})
    await zf.ws.post("/broadcasts", connection_id=chat.id, name=text, text={"en": text})
    whatsapp_chat = await Chat.connect(zf, agent, provider="whatsapp", name=text)
    await whatsapp_chat.say(text, Author("U1", text))
    await zf.ws.post("/segments", name=text, condition=f"contact.name == {json.dumps(text)}")
    await zf.ws.post("/queues", name=text, description=text)
    await zf.ws.post("/saved-replies", name=text, text=text)
    await zf.ws.post("/connections", provider="web", name=text)
    await zf.ws.post("/schedules", cron="0 9 * * *", agent_id=agent["id"], input=text)
    base = await zf.ws.post("/knowledge-bases", name=text)
    documents_path = f"/knowledge-bases/{base['id']}/documents"
    await zf.ws.post(documents_path, external_id=text, title=text, text=f"# {text}\n\n{text}")
    paths = {"/orders": {"get": {"summary": text}, "trace": {"operationId": text}}}
    document = {"openapi": "3.1.0", "info": {"title": text, "version": "1"}, "paths": paths}
    await zf.org.post("/apps", key="api", name=text, openapi=document, base_url="https://a.example")
    await zf.ws.post("/exports")
    await zf.org.post(f"/apps/{app['id']}/pause")
    await zf.settle()


async def crawl_pages(console):
    """Fetch every linked page, except filters, downloads and the empty production environment."""
    pages, pending_links = (
        {},
        [f"{console.workspace_path}/overview", f"{console.workspace_path}/start"],
    )
    while pending_links:
        link = pending_links.pop()
        path = urlsplit(link).path
        is_download = path.endswith(DOWNLOAD_SUFFIXES)
        if path not in pages and ".production" not in path and not is_download:
            pages[path] = await console.get(link)
            pending_links += [link for link in pages[path].links if link.startswith("/console/")]
    return pages


@pytest.mark.both_databases
async def test_injected_markup_is_escaped_on_every_page(zf):
    await create_sample_records(zf, INJECTION_TEXT)
    console = await ConsoleClient.sign_in(zf)
    pages = await crawl_pages(console)
    pages["switch"] = await console.get("/switch")

    rules = zf.node.app.url_map.bind("zupflow.test")
    reached = {rules.match(path, return_rule=True)[0].rule for path in pages if "/" in path}
    non_page_paths = {"/switch", "/inbox/status", "/models/available", "/runs/<run_id>/events"}
    non_page_paths |= {s.path for s in list_screens() if s.path.endswith(DOWNLOAD_SUFFIXES)}
    assert {
        f"/console/<scope_segment>{s.path}" for s in list_screens() if s.path not in non_page_paths
    } <= reached
    for path, page in pages.items():
        for tag, attributes in page.elements:
            assert tag not in ("marquee", "style"), path
            assert not any(name == "style" or name.startswith("on") for name in attributes), path
            assert tag != "script" or attributes["src"].startswith("/console/static/"), path
        assert "191 }}" in page.text or "All workspaces" in page.text, path
        policy = page.response.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        assert page.response.headers["cache-control"] == "no-store"
    # The input, the arguments, the result, the reasons and the output are all displayed.
    assert max(page.text.count("<marquee") for p, page in pages.items() if "/runs/" in p) >= 12


async def test_empty_installation_renders_every_page_with_guidance(zf):
    pages = await crawl_pages(console := await ConsoleClient.sign_in(zf))
    assert "Get your first agent answering" in pages[f"{console.workspace_path}/overview"].text
    assert "No runs yet" in pages[f"{console.workspace_path}/runs"].text
    assert "Choose a workspace" in pages[f"{console.environment}/inbox"].text
    production = console.environment.replace("sandbox", "production")
    assert "No workspaces in production" in (await console.get(f"{production}/workspaces")).text


async def test_viewer_gets_links_only_to_authorized_pages(zf):
    await create_sample_records(zf, "Plain")
    console = ConsoleClient(zf, (await create_member(zf, "viewer")).key)
    pages = await crawl_pages(console)
    assert not pages.keys() & {
        f"{console.workspace_path}/keys",
        f"{console.workspace_path}/exports",
    }
    [export] = (await zf.ws.get("/exports"))["data"]
    await console.get(f"/exports/{export['id']}/download", 403)
    assert not pages[f"{console.workspace_path}/approvals"].form("decide_approval")
    assert "needs the admin role" in (await console.get("/keys", 403)).text


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/nowhere", 404),
        ("/runs/run_0", 404),
        ("/runs/%00", 404),
        ("/runs?status=asleep", 400),
        ("/budgets?cursor=x", 400),
        ("/console/ws_0/runs", 404),
        ("/console/org_0.staging/runs", 404),
        ("/console/static/missing.js", 404),
    ],
)
async def test_invalid_url_gets_an_error_page_with_a_link(zf, path, status):
    page = await (await ConsoleClient.sign_in(zf)).get(path, status)
    assert "Go to the overview" in page.text


async def test_root_path_redirects_to_the_overview(zf):
    console = await ConsoleClient.sign_in(zf)
    for path in ("/", f"{console.workspace_path}/"):
        assert (await console.http.get(path)).url.path == f"{console.workspace_path}/overview"
