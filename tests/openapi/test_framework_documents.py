"""Documents in the styles of common web frameworks, with the flaws that their authors leave in."""

import json

from tests.support.openapi import build_document, call_tool, install_api

TOKEN = "token+0123/456789"
EXPRESS_YAML = """\
openapi: 3.0.0
info: {title: Shop, version: 1.0}
x-id: &id {name: id, in: path, type: integer}
paths:
  /users/:id:
    GET:
      operationId: getUser
      parameters: [*id, {name: since, in: query, type: string, example: 2024-01-01}]
      responses: {200: {description: OK}}
    put:
      operationId: saveUser
      parameters:
        - <<: *id
          required: true
        - name: user
          in: body
          schema:
            type: object
            properties:
              name: {type: String, required: true}
              age: {type: int, minimum: "0"}
              born: {type: date}
"""
DJANGO_YAML = """\
openapi: 3.0.3
paths:
  /api/notes/<int:pk>/:
    get:
      operationId: notes_retrieve
      security: [{cookieAuth: []}, {basicAuth: []}, {tokenAuth: []}, {}]
components:
  securitySchemes:
    basicAuth: {type: http, scheme: basic}
    cookieAuth: {type: apiKey, in: cookie, name: sessionid}
    tokenAuth:
      type: apiKey
      in: header
      name: Authorization
      description: Token-based authentication with required prefix "Token"
"""
SPRING_YAML = """\
openapi: 3.0.1
paths:
  "/pets/{id:[0-9]{1,9}}:search":
    post:
      operationId: search_1
      parameters:
        - {name: id, in: path, required: true, schema: {type: integer, format: int64}}
        - name: pageable
          in: query
          schema: {properties: {page: {type: integer}, sort: {type: array, items: {}}}}
      requestBody: {content: {"*/*": {schema: {type: object}}}}
      responses: {200: {content: {"*/*": {}}}}
"""


async def test_hand_written_express_document(zf, server):
    app = await install_api(zf, server.url, EXPRESS_YAML)
    user = {"name": "Ann", "age": 3, "born": "2024-01-01"}
    await call_tool(zf, app, "getUser", {"id": 7, "since": "2024-01-01"})
    await call_tool(zf, app, "saveUser", {"id": 7, "body": user})
    for arguments in ({"id": "x"}, {"id": 7, "body": {"age": 3}}, {"id": 7, "body": {"name": 3}}):
        assert (await call_tool(zf, app, "saveUser", arguments))["rule"] == "invalid_arguments"
    read, write = server.requests
    assert (read.path, read.query) == ("/users/7", "since=2024-01-01")
    assert (write.path, json.loads(write.body)) == ("/users/7", user)


async def test_django_document_sends_its_token_scheme(zf, server):
    app = await install_api(zf, server.url, DJANGO_YAML, token=TOKEN)
    await call_tool(zf, app, "notes_retrieve", {"pk": "3"})
    [request] = server.requests
    assert (request.path, request.headers["authorization"]) == ("/api/notes/3/", f"Token {TOKEN}")


async def test_spring_document(zf, server):
    app = await install_api(zf, server.url, SPRING_YAML)
    arguments = {"id": 3, "pageable": {"page": 1, "sort": ["a", "b"]}, "body": {}}
    await call_tool(zf, app, "search_1", arguments)
    [request] = server.requests
    assert (request.path, request.query) == ("/pets/3:search", "page=1&sort=a&sort=b")


async def test_api_key_in_the_query_is_hidden_from_the_model(zf, server):
    parameters = [{"name": name, "in": "query", "schema": {}} for name in ("api_key", "q")]
    document = build_document(
        {"/find": {"get": {"operationId": "find", "parameters": parameters}}},
        security=[{"key": []}],
        components={
            "securitySchemes": {"key": {"type": "apiKey", "in": "query", "name": "api_key"}}
        },
    )

    async def echo_query(request):
        return 200, {"link": f'</find?{request.query}>; rel="next"'}, request.query.encode()

    server.responses["/find"] = echo_query
    app = await install_api(zf, server.url, document, token=TOKEN)
    assert [*app["tools"]["find"]["input_schema"]["properties"]] == ["q"]
    event = await call_tool(zf, app, "find", {"q": "{credential}"})
    assert event["result"].count("api_key=[redacted]") == 2
    assert (await call_tool(zf, app, "find", {"q": {"api_key": "x"}}))["code"] == "not_executed"
    [request] = server.requests
    assert request.query == "q=%7Bcredential%7D&api_key=token%2B0123%2F456789"
    assert "authorization" not in request.headers
