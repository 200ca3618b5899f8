"""Importing documents: versions, names, schemas, unsupported operations and size."""

import json

import pytest
import yaml
from jsonschema import Draft202012Validator

from tests.openapi.check_documents import check_document
from tests.support.openapi import build_document, call_tool, install_api, list_all
from tests.support.runs import expect_api_error
from zupflow.adapters.models.schemas import translate_parameters
from zupflow.core.agents.turns import ToolSpec
from zupflow.core.openapi.bundling import MAX_TOOL_SCHEMA_BYTES
from zupflow.core.openapi.importing import ImportOptions, import_document
from zupflow.core.preemption import PREEMPTION_HOOK

PETS_YAML = """\
openapi: 3.0.3
info: {title: Pets, version: 2024-01-01}
paths:
  /pets/{id}:
    parameters: [{$ref: "#/components/parameters/Id"}]
    put:
      operationId: savePet
      parameters:
        - {name: id, in: query, schema: {type: string, enum: [no, 2024-01-01]}}
        - {name: body, in: header, schema: {type: string}}
      requestBody:
        required: true
        content:
          application/xml: &media {schema: {$ref: "#/components/schemas/Cat"}}
          application/json: *media
      responses: {200: {description: Saved}}
components:
  parameters:
    Id: {name: id, in: path, required: true, schema: {type: integer}}
  schemas:
    Animal:
      type: object
      required: [id, name]
      properties:
        id: {type: integer, readOnly: true}
        name: {type: string}
        mother: {nullable: true, allOf: [{$ref: "#/components/schemas/Animal"}]}
    Cat:
      allOf:
        - $ref: "#/components/schemas/Animal"
        - properties:
            weight: {type: number, minimum: 0, exclusiveMinimum: true, nullable: true}
            color: {type: string, enum: [black], nullable: true}
"""


def refer_to(name):
    return {"$ref": f"#/components/schemas/{name}"}


def build_post(schema, media_type="application/json", **fields):
    return {"post": {"requestBody": {"content": {media_type: {"schema": schema}}}, **fields}}


def import_tools(document):
    imported = import_document(json.dumps(document).encode(), ImportOptions())
    return {tool.name: tool.input_schema for tool in imported.tools}


@pytest.mark.both_databases
async def test_yaml_with_references_all_of_and_nullable(zf, server):
    app = await install_api(zf, server.url, PETS_YAML)
    assert (await zf.org.get(f"/apps/{app['id']}/document"))["openapi"] == PETS_YAML
    schema = app["tools"]["savePet"]["input_schema"]
    assert [*schema["properties"]] == ["id", "id_query", "body_header", "body"]
    assert [*schema["properties"]["body"]["properties"]] == ["name", "mother", "weight", "color"]
    cat = {"name": "A", "weight": None, "color": None, "mother": {"name": "B", "mother": None}}
    await call_tool(zf, app, "savePet", {"id": 7, "id_query": "no", "body": cat})
    [request] = server.requests
    assert (request.path, request.query, json.loads(request.body)) == ("/pets/7", "id=no", cat)
    for invalid_fields in ({"weight": 0}, {"mother": {"name": "B", "mother": {}}}):
        event = await call_tool(zf, app, "savePet", {"id": 7, "body": cat | invalid_fields})
        assert event["rule"] == "invalid_arguments"


async def test_generated_calls_pass_an_independent_validator(tmp_path):
    form = {"properties": {"name": {"type": "string"}, "count": {"type": "integer"}}}
    parts = {"properties": {"file": {"type": "string", "format": "binary"}}}
    document = yaml.load(PETS_YAML.replace("no, 2024-01-01", "a"), yaml.CSafeLoader)
    document["paths"] |= {
        "/form": build_post(form | {"type": "object"}, "application/x-www-form-urlencoded"),
        "/parts": build_post(parts | {"type": "object"}, "multipart/form-data"),
    }
    (path := tmp_path / "pets.json").write_text(json.dumps(document, default=str))
    counts = await check_document(path)
    assert (counts["valid calls"], counts["invalid calls"]) == (6, 0)


async def test_swagger_parameters_bodies_and_security(zf, server):
    def build_array(name, location, **fields):
        return {"name": name, "in": location, "type": "array", "items": {"type": "string"}} | fields

    parameters = [
        build_array("csv", "query"),
        build_array("multi", "query", collectionFormat="multi"),
        build_array("pipes", "formData", collectionFormat="pipes"),
    ]
    body = {"name": "pet", "in": "body", "schema": {"$ref": "#/definitions/Pet"}}
    document = {
        "swagger": "2.0",
        "host": "elsewhere.example",
        "securityDefinitions": {"key": {"type": "apiKey", "in": "header", "name": "X-Key"}},
        "definitions": {"Pet": {"properties": {"name": {"type": "string", "x-nullable": True}}}},
        "paths": {
            "/form": {"post": {"parameters": parameters}},
            "/json": {"post": {"parameters": [body]}},
            "/file": {"post": {"parameters": [{"name": "f", "in": "formData", "type": "file"}]}},
        },
    }
    app = await install_api(zf, server.url, document, token="token-0123456789")
    values = ["a", "b"]
    await call_tool(
        zf, app, "post_form", {"csv": values, "multi": values, "body": {"pipes": values}}
    )
    await call_tool(zf, app, "post_json", {"body": {"name": None}})
    await call_tool(zf, app, "post_file", {"body": {"f": "text"}})
    form, pet, file = server.requests
    assert (form.query, form.body) == ("csv=a,b&multi=a&multi=b", b"pipes=a%7Cb")
    assert (pet.body, pet.headers["x-key"]) == (b'{"name":null}', "token-0123456789")
    assert b'name="f"; filename="f"' in file.body


@pytest.mark.both_databases
async def test_every_operation_is_named_and_listed_with_any_reason(zf, server):
    cookie = {"name": "session", "in": "cookie", "required": True}
    paths = {
        "/a/{id}": {"get": {}, "put": {"operationId": "save"}},
        "/b": {"get": {"operationId": "get_a_id"}, "put": {"operationId": "save"}},
        "/xml": build_post({"type": "object"}, "application/xml"),
        "/remote": build_post({"$ref": "https://elsewhere.example/pet.json"}),
        "/dangling": build_post(refer_to("Missing")),
        "/malformed": build_post({"type": "object", "minProperties": {}}),
        "/cookie": {"get": {"parameters": [cookie]}},
        "@elsewhere.example/": {"get": {}},
        "/../admin": {"get": {}},
    }
    app = await install_api(zf, server.url, build_document(paths))
    assert sorted(app["tools"]) == ["get_a_id", "get_a_id_1", "save", "save_put_b"]
    unsupported = await list_all(zf.org, f"/apps/{app['id']}/operations", status="unsupported")
    reasons = ["application/xml", "outside the document", "does not resolve", "cannot be used"]
    reasons += ["cookie parameter session", "must start with /", "must start with /"]
    for operation, reason in zip(unsupported, reasons, strict=True):
        assert reason in operation["reason"]


async def test_include_operations_selects_by_id_tag_and_path(zf, server):
    paths = {f"/{name}": {"get": {"operationId": name, "tags": [name * 2]}} for name in "abcd"}
    selection = ["a", "tag:bb", "GET /c*"]
    app = await install_api(zf, server.url, build_document(paths), include_operations=selection)
    assert [*app["tools"]] == ["a", "b", "c"]
    await zf.org.patch(f"/apps/{app['id']}", include_operations=["d"])
    excluded = await list_all(zf.org, f"/apps/{app['id']}/operations", status="excluded", q="/B")
    assert [operation["name"] for operation in excluded] == ["b"]


async def test_invalid_app_is_rejected_with_its_field(zf, server):
    valid = {"openapi": build_document({"/a": {"get": {}}}), "base_url": server.url}
    aliases = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
    cases = [
        ({"base_url": None}, "base_url"),
        ({"base_url": f"{server.url}?key=1"}, "base_url"),
        ({"mcp_url": server.url}, "mcp_url"),
        ({"openapi": None}, "openapi_url"),
        ({"openapi": "<!doctype html>"}, "openapi"),
        ({"openapi": "openapi: [3"}, "openapi"),
        ({"openapi": {"asyncapi": "3.0.0"}}, "openapi"),
        ({"openapi": f"openapi: 3.0.0\npaths: {{}}\na0: &a0 x\n{aliases}"}, "openapi"),
        ({"auth": "mcp_oauth"}, "auth"),
        ({"auth": "token", "token_header": "Host"}, "token_header"),
        ({"include_operations": ["typo"]}, "include_operations"),
        ({"bound_arguments": {"typo": "user"}}, "bound_arguments"),
    ]
    for fields, field in cases:
        with expect_api_error(400, field):
            await zf.org.post("/apps", key="api", name="API", **valid | fields)


def test_subtype_that_refers_back_to_its_base_is_validated():
    schemas = {
        "Pet": {"oneOf": [refer_to("Cat")], "properties": {"name": {"type": "string"}}},
        "Cat": {"allOf": [refer_to("Pet"), {"required": ["lives"]}]},
    }
    document = build_document({"/": build_post(refer_to("Pet"))}, components={"schemas": schemas})
    validator = Draft202012Validator(import_tools(document)["post"])
    bodies = [{"name": "A", "lives": 9}, {"name": "A"}, {"name": 1, "lives": 9}]
    assert [validator.is_valid({"body": body}) for body in bodies] == [True, False, False]


def test_densely_recursive_schema_fits_every_model_api():
    properties = {f"p{n}": refer_to(f"T{n}") | {"nullable": True} for n in range(30)}
    schemas = {
        f"T{n}": {"type": "object", "nullable": True, "properties": properties} for n in range(30)
    }
    document = build_document({"/": build_post(refer_to("T0"))}, components={"schemas": schemas})
    schema = import_tools(document)["post"]
    Draft202012Validator.check_schema(schema)
    assert len(schema["properties"]["body"]["properties"]) == 30
    for is_gemini in (False, True):
        translated = translate_parameters(ToolSpec("post", "", schema), is_gemini=is_gemini)
        assert len(translated) < 2 * MAX_TOOL_SCHEMA_BYTES


def build_large_document(operation_count):
    schema = {"properties": {f"p{n}": {"description": "x" * 400} for n in range(4)}}
    paths = {f"/{n}": build_post(schema, operationId=f"op{n}") for n in range(operation_count)}
    return build_document(paths)


@pytest.mark.parametrize("encode", [json.dumps, yaml.safe_dump])
def test_import_can_be_preempted_within_each_operation(encode):
    preemption_points = []
    token = PREEMPTION_HOOK.set(lambda: preemption_points.append(None))
    imported = import_document(encode(build_large_document(200)).encode(), ImportOptions())
    PREEMPTION_HOOK.reset(token)
    assert len(imported.tools) == 200 and len(preemption_points) > 200 * 10


@pytest.mark.both_databases
async def test_large_listing_is_stored_in_batches_and_an_agent_gets_a_subset(zf, server):
    app = await install_api(zf, server.url, build_large_document(400))
    assert len(app["tools"]) == 400
    app["agent"] = await zf.agent(name="Subset")
    await zf.org.post(f"/agents/{app['agent']['id']}/grants", app_id=app["id"], tools=["op3"])
    assert (await call_tool(zf, app, "op3", {}))["outcome"] == "completed"
    assert [tool.name for tool in zf.model.turns[0].tools] == ["api__op3"]
