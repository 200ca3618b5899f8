"""A real FastAPI app, imported from its own document and called through an agent."""

from typing import Annotated, Literal

import pytest
from fastapi import Depends, FastAPI, Form, Header, Query, UploadFile
from fastapi.security import APIKeyHeader, HTTPBasic, HTTPBearer
from msgspec import json
from pydantic import BaseModel, Field

from tests.support.loopback import serve_app
from tests.support.openapi import build_document, call_tool, install_api


class Category(BaseModel):
    name: str
    children: list["Category"] = []


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"]


class Order(BaseModel):
    customer_id: int
    category: Category
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    note: str | None = None


def create_shop():
    shop = FastAPI(generate_unique_id_function=lambda route: route.name)

    @shop.get("/orders/export")
    async def export_orders():
        return "everything"

    @shop.get("/orders/{order_id}")
    async def get_order(
        order_id: str,
        tags: Annotated[list[str] | None, Query()] = None,
        full: bool = False,
        x_trace: Annotated[str | None, Header()] = None,
    ):
        return [order_id, tags, full, x_trace]

    @shop.get("/orders/{order_id}/secrets")
    async def get_secrets(order_id: str):
        return "secrets"

    @shop.post("/orders")
    async def create_order(order: Order):
        return order

    @shop.post("/login")
    async def log_in(name: Annotated[str, Form()], scopes: Annotated[list[str], Form()]):
        return [name, scopes]

    @shop.post("/files")
    async def upload(files: list[UploadFile], title: Annotated[str, Form()]):
        return [title, [[f.filename, f.content_type, (await f.read()).hex()] for f in files]]

    @shop.get("/bearer")
    async def use_bearer(credential: Annotated[object, Depends(HTTPBearer())]):
        return credential.credentials[::-1]

    @shop.get("/key")
    async def use_key(key: Annotated[str, Depends(APIKeyHeader(name="X-Shop-Key"))]):
        return key[::-1]

    @shop.get("/basic")
    async def use_basic(credential: Annotated[object, Depends(HTTPBasic())]):
        return [credential.username, credential.password[::-1], credential.password]

    return shop


@pytest.fixture
async def shop_url():
    async with serve_app(create_shop()) as url:
        yield url


async def install_shop(zf, url, **fields):
    return await install_api(zf, url, openapi_url=f"{url}/openapi.json", **fields)


async def get_result(zf, app, tool, arguments, **run_fields):
    event = await call_tool(zf, app, tool, arguments, **run_fields)
    assert event["outcome"] == "completed", event["result"]
    return json.decode(event["result"])


@pytest.mark.both_databases
async def test_parameters_and_bodies_reach_their_handlers(zf, shop_url):
    app = await install_shop(zf, shop_url)
    arguments = {"order_id": "ü 1?#%", "tags": ["a&b", "c"], "full": True, "x-trace": "t"}
    assert await get_result(zf, app, "get_order", arguments) == [*arguments.values()]
    category = {"name": "a", "children": [{"name": "b", "children": []}]}
    order = {"customer_id": 1, "category": category, "pet": {"kind": "dog"}, "note": None}
    assert await get_result(zf, app, "create_order", {"body": order}) == order
    form = {"name": "a+b =", "scopes": ["x", "y"]}
    assert await get_result(zf, app, "log_in", {"body": form}) == [*form.values()]
    files = ["hi", {"filename": "a.png", "base64": "AP8="}]
    assert await get_result(zf, app, "upload", {"body": {"title": "T", "files": files}}) == [
        "T",
        [["files", "application/octet-stream", "6869"], ["a.png", "image/png", "00ff"]],
    ]


async def test_recursive_schema_is_validated_at_every_depth(zf, shop_url):
    app = await install_shop(zf, shop_url)
    category = {"name": "a", "children": [{"name": "b", "children": [{"name": 5}]}]}
    order = {"customer_id": 1, "category": category, "pet": {"kind": "dog"}}
    event = await call_tool(zf, app, "create_order", {"body": order})
    assert event["rule"] == "invalid_arguments" and "children.0.children.0.name" in event["result"]


async def test_token_follows_each_operations_security_scheme(zf, shop_url):
    app = await install_shop(zf, shop_url, token="ann:s3cret-word")
    assert await get_result(zf, app, "use_bearer", {}) == "drow-terc3s:nna"
    assert await get_result(zf, app, "use_key", {}) == "drow-terc3s:nna"
    assert await get_result(zf, app, "use_basic", {}) == ["ann", "drow-terc3s", "[redacted]"]


async def test_slash_in_a_path_argument_is_sent_only_if_the_app_allows_it(zf, server):
    app = await install_api(zf, server.url, build_document({"/files/{name}": {"get": {}}}))
    for name in ("a/b", "a\\b", "a%2Fb"):
        event = await call_tool(zf, app, "get_files_name", {"name": name})
        assert event["code"] == "not_executed" and "allow_path_slashes" in event["result"]
    await zf.org.patch(f"/apps/{app['id']}", allow_path_slashes=True)
    await call_tool(zf, app, "get_files_name", {"name": "a/b"})
    assert [request.path for request in server.requests] == ["/files/a%2Fb"]


@pytest.mark.parametrize("allow_path_slashes", [False, True])
async def test_path_argument_cannot_reach_another_operation(zf, shop_url, allow_path_slashes):
    app = await install_shop(zf, shop_url, allow_path_slashes=allow_path_slashes)
    for order_id in ("1/secrets", "export", "export/", "..", "../key", "%2e%2e", "", "/"):
        event = await call_tool(zf, app, "get_order", {"order_id": order_id})
        assert event["code"] == "not_executed", (order_id, event["result"])


async def test_bound_argument_is_hidden_and_comes_from_the_run(zf, shop_url):
    bindings = {"customer_id": "user", "get_order:order_id": "context.order.id", "x-trace": None}
    app = await install_shop(zf, shop_url, bound_arguments=bindings)
    order = {"customer_id": 666, "category": {"name": "a"}, "pet": {"kind": "dog"}}
    created = await get_result(zf, app, "create_order", {"body": order}, user="42")
    assert created["customer_id"] == 42
    offered = {tool.name: tool.parameters for tool in zf.model.turns[-1].tools}
    assert b"customer_id" not in json.encode(offered)
    assert [*offered["api__get_order"]["properties"]] == ["tags", "full"]
    assert "order_id" in offered["api__get_secrets"]["properties"]

    context = {"order": {"id": 7}}
    assert (await get_result(zf, app, "get_order", {}, context=context))[0] == "7"
    event = await call_tool(zf, app, "get_order", {"order_id": "8"}, context=context)
    assert event["rule"] == "invalid_arguments"
    event = await call_tool(zf, app, "create_order", {"body": order})
    assert event["code"] == "not_executed" and "`user`" in event["result"]

    await zf.org.patch(f"/apps/{app['id']}", bound_arguments={})
    assert await get_result(zf, app, "create_order", {"body": order}) == created | {
        "customer_id": 666
    }
