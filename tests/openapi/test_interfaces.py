"""OpenAPI apps in manifests, the Console and Connect."""

import json

import pytest

from tests.support.commands import CommandRunner
from tests.support.connect import CustomerBrowser, FakeOAuthProvider, create_connect_link
from tests.support.console import ConsoleClient, HtmlPage
from tests.support.openapi import build_document, call_tool, install_api
from zupflow.ports.outbound import Response
from zupflow.testing import Harness

DOCUMENT = """\
openapi: 3.1.0
paths:
  /orders:
    get:
      operationId: listOrders
      parameters: [{name: customer_id, in: query}]
    post:
      requestBody: {content: {application/xml: {schema: {type: object}}}}
"""
MANIFEST = """\
apps:
  shop:
    openapi: shop.yaml
    base_url: https://shop.example/api
    shared: true
    bound_arguments: {customer_id: user}
"""


async def test_manifest_uploads_a_document_only_when_it_has_changed(tmp_path):
    (manifest := tmp_path / "zupflow.yaml").write_text(MANIFEST)
    async with CommandRunner.start() as cli:
        [error] = (await cli.json("apply", manifest, status=2))["faults"]
        assert error["path"] == "apps.shop.openapi"
        actions = []
        for text in (DOCUMENT, DOCUMENT, DOCUMENT.replace("listOrders", "findOrders")):
            (tmp_path / "shop.yaml").write_text(text, "utf-16")
            changes = (await cli.json("apply", manifest))["changes"]
            actions.append([change["action"] for change in changes if change["kind"] == "app"])
        assert actions == [["create"], [], ["update"]]
        [app] = (await cli.zf.org.get("/apps"))["data"]
        operations = (await cli.zf.org.get(f"/apps/{app['id']}/operations"))["data"]
        assert (operations[0]["name"], app["bound_arguments"]) == (
            "findOrders",
            {"customer_id": "user"},
        )


async def test_console_imports_a_pasted_document_and_shows_reasons(zf, server):
    console = await ConsoleClient.sign_in(zf)
    form = next(form for form in (await console.get("/apps")).forms if "openapi" in form)
    fields = {"name": "Shop", "key": "shop", "base_url": server.url, "openapi": DOCUMENT}
    page = HtmlPage(await console.http.post(f"{console.workspace_path}/apps", data=form | fields))
    assert "1 of the document's operations could not be imported" in page.text
    reasons = await console.get(next(link for link in page.links if "unsupported" in link))
    assert "application/xml" in reasons.text and "listOrders" not in reasons.text
    await console.submit(page, "update_app", bound_arguments='{"customer_id": "user"}')
    [app] = (await zf.org.get("/apps"))["data"]
    assert app["bound_arguments"] == {"customer_id": "user"} and app["openapi_hash"]


async def test_console_saves_levels_of_searched_tools_and_keeps_the_others(zf, server):
    document = build_document({f"/{n}": {"get": {"operationId": f"op{n}"}} for n in range(120)})
    app = await install_api(zf, server.url, document)
    await zf.org.patch(f"/apps/{app['id']}/tool-levels", repeatable=["op1"])
    console = await ConsoleClient.sign_in(zf)
    assert "100 of 120 tools" in (await console.get(f"/apps/{app['id']}")).text
    await console.submit(f"/apps/{app['id']}?q=op99", "set_levels", **{"levels.op99": "deny"})
    policy = await zf.org.get(f"/apps/{app['id']}/tool-levels")
    assert (policy["levels"]["op99"], policy["repeatable"]) == ("deny", ["op1"])

    path = f"/agents/{(agent := await zf.agent(name='Other'))['id']}?app={app['id']}"
    await console.submit(f"{path}&q=op98", "create_grant", tools="op98")
    page = await console.get(f"{path}&q=op97")
    assert "op97" in page.text and "op96" not in page.text
    await console.submit(page, "update_grant", tools=[*page.form("update_grant")["tools"], "op97"])
    [grant] = (await zf.org.get(f"/agents/{agent['id']}/grants"))["data"]
    assert sorted(grant["tools"]) == ["op97", "op98"]


class OAuthProtectedApi(FakeOAuthProvider):
    """Answers requests to the API with the index of their access token, if it is the latest."""

    async def send(self, request):
        if not request.url.startswith("https://shop.example/api/"):
            return await super().send(request)
        is_current = request.credential.secret == self.access_tokens[-1]
        body = json.dumps(len(self.access_tokens)).encode()
        return Response(200 if is_current else 401, {}, body)


@pytest.mark.parametrize("is_shared", [False, True])
async def test_oauth_token_from_connect_is_sent_and_renewed(clock, is_shared):
    provider = OAuthProtectedApi()
    async with Harness.start({"public_url": "https://zupflow.example"}, outbound=provider) as zf:
        fields = {"openapi": DOCUMENT, "base_url": "https://shop.example/api", "shared": is_shared}
        app = await zf.org.post("/apps", key="shop", name="Shop", auth="oauth2", **fields)
        await zf.org.put(f"/apps/{app['id']}/oauth-client", client_id="c", issuer=provider.issuer)
        page = await CustomerBrowser(zf).consent(await create_connect_link(zf, app), provider)
        assert "is connected" in page.text
        await zf.settle()  # A run would wait for the tool listing, on a clock that is stopped.
        await zf.org.patch(f"/apps/{app['id']}/tool-levels", levels={"listOrders": "allow"})
        app["agent"] = await zf.agent()
        grants_path = f"/agents/{app['agent']['id']}/grants"
        await zf.org.post(grants_path, app_id=app["id"], tools=["listOrders"])
        assert (await call_tool(zf, app, "listOrders", {}))["result"] == "1"
        await zf.advance(601)
        assert (await call_tool(zf, app, "listOrders", {}))["result"] == "2"


async def test_app_page_limits_its_schemas_and_links_to_the_others(zf, server):
    def build_path_item(index):
        schema = {"enum": [f"value-{index}-{number}" for number in range(1500)]}
        parameters = [{"name": "kind", "in": "query", "schema": schema}]
        return {"get": {"operationId": f"op{index}", "parameters": parameters}}

    document = build_document({f"/{index}": build_path_item(index) for index in range(5)})
    app = await install_api(zf, server.url, document)
    console = await ConsoleClient.sign_in(zf)
    page = await console.get(f"/apps/{app['id']}")
    assert "value-0-1" in page.text and "value-4-1" not in page.text
    [link] = [link for link in page.links if "q=op4" in link]
    assert "value-4-1" in (await console.get(link)).text
