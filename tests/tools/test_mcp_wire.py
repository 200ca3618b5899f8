"""The MCP client's handling of responses that the official server does not readily produce."""

import json

import pytest
from quart import Response, request
from quart_trio import QuartTrio

from tests.support.mcp_sessions import create_mcp_session
from zupflow import loopback
from zupflow.core.files.records import InlineFile
from zupflow.core.tools.outcomes import NotExecuted, OutcomeLost, ToolResult
from zupflow.ports.tools import ToolRequest, ToolServerError

CALL = ToolRequest(name="refund", arguments={}, timeout=20)
TEXT_RESULT = {"content": [{"type": "text", "text": "done"}]}
ZONE_HEADER_SCHEMA = {
    "type": "object",
    "properties": {"zone": {"type": "string", "x-mcp-header": "Zone"}},
}


def build_rpc_response(status=200, **body):
    return lambda id: (json.dumps({"jsonrpc": "2.0", "id": id, **body}), status)


def build_error_response(code, status=200, **error_fields):
    return build_rpc_response(
        status, error={"code": code, "message": "Server-written text", **error_fields}
    )


def build_http_response(status, **headers):
    return lambda id: Response("Server-written text", status, headers)


def build_sse_response(text):
    return lambda id: Response(text.replace("ID", str(id)), content_type="text/event-stream")


class ScriptedMcpServer:
    """Responds to each method with its next scripted reply. The last reply repeats."""

    def __init__(self):
        self.script = {
            "server/discover": [build_rpc_response(result={"supportedVersions": ["2026-07-28"]})]
        }
        self.requests, self._last_id = [], None

    def enable_2025_handshake(self, probe=None):
        initialize_response = build_rpc_response(result={"protocolVersion": "2025-06-18"})
        self.script["server/discover"] = [probe or build_error_response(-32601)]
        self.script["initialize"] = [
            lambda id: (*initialize_response(id), {"mcp-session-id": "s1"})
        ]

    def list_requests(self, method):
        return [(body, headers) for name, body, headers in self.requests if name == method]

    async def handle_request(self):
        body = json.loads(await request.get_data() or "{}")
        method = body.get("method", request.method)
        self.requests.append((method, body, request.headers))
        if method not in self.script:
            return "", 202
        self._last_id = body.get("id", self._last_id)
        replies = self.script[method]
        return (replies.pop(0) if len(replies) > 1 else replies[0])(self._last_id)

    async def call_tool(self, *replies, call=CALL):
        self.script["tools/call"] = list(replies)
        return await self.session.call(call, None)


@pytest.fixture
async def server(nursery):
    app, scripted_server = QuartTrio(__name__), ScriptedMcpServer()
    app.route("/", methods=["GET", "POST", "DELETE"])(scripted_server.handle_request)
    scripted_server.session = create_mcp_session(
        nursery, await nursery.start(loopback.serve_app, app)
    )
    return scripted_server


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        *[
            (build_http_response(status), OutcomeLost)
            for status in (200, 202, 303, 408, 500, 502, 503, 504)
        ],
        (build_error_response(-32603, 500), OutcomeLost),
        (build_error_response(-32001), OutcomeLost),
        (build_rpc_response(id="another", result=TEXT_RESULT), OutcomeLost),
        (build_rpc_response(result={"content": "no list"}), OutcomeLost),
        (build_rpc_response(result={"resultType": "task"}), OutcomeLost),
        (build_sse_response('id: 1\ndata: {"method": "notifications/progress"}\n\n'), OutcomeLost),
        *[(build_http_response(status), NotExecuted) for status in (307, 400, 403, 404, 413, 429)],
        (build_error_response(-32602), ToolResult),
        (build_error_response(-32021, 400), ToolResult),
    ],
)
async def test_failed_call_is_classified_and_never_resent(server, reply, kind):
    outcome = await server.call_tool(reply)
    assert type(outcome) is kind and not getattr(outcome, "transient", False)
    assert ("Server-written text" in repr(outcome)) == (kind is ToolResult)
    assert len(server.list_requests("tools/call")) == 1


@pytest.mark.parametrize(
    ("status", "challenge"), [(401, 'Bearer realm="a"'), (403, 'Bearer error="insufficient_scope"')]
)
async def test_authentication_challenge_is_propagated(server, status, challenge):
    rejection = build_http_response(status, **{"WWW-Authenticate": challenge})
    server.script["server/discover"].insert(0, rejection)
    with pytest.raises(ToolServerError) as caught:
        await server.session.open(None)
    for failure in (caught.value, await server.call_tool(rejection)):
        assert (failure.unauthorized, failure.challenge) == (True, challenge)
    assert not server.list_requests("initialize")


@pytest.mark.parametrize(
    "probe",
    [
        build_http_response(400),
        build_http_response(200),
        build_error_response(-32601),
        build_rpc_response(result={"supportedVersions": ["2025-11-25"]}),
        build_error_response(-32022, 400, data={"supported": ["2025-06-18", "2099-01-01"]}),
    ],
)
async def test_older_server_falls_back_to_initialize_handshake(server, probe):
    server.enable_2025_handshake(probe)
    assert await server.call_tool(build_rpc_response(result=TEXT_RESULT)) == ToolResult("done")
    await server.session.close(None)
    methods = [method for method, _, _ in server.requests]
    assert methods[1:] == ["initialize", "notifications/initialized", "tools/call", "DELETE"]
    for _, _, headers in server.requests[2:]:
        assert (headers["mcp-session-id"], headers["mcp-protocol-version"]) == ("s1", "2025-06-18")


async def test_server_with_unsupported_revision_is_not_called(server):
    server.script["server/discover"] = [
        build_error_response(-32022, 400, data={"supported": ["2099-01-01"]})
    ]
    outcome = await server.call_tool(build_rpc_response(result=TEXT_RESULT))
    assert isinstance(outcome, NotExecuted) and "no MCP revision" in outcome.reason
    assert len(server.requests) == 1


async def test_downgraded_server_is_probed_again(server):
    await server.session.open(None)
    server.enable_2025_handshake()
    rejection = build_rpc_response(400, id=None, error={"code": -32000, "message": "No session"})
    assert await server.call_tool(rejection, build_rpc_response(result=TEXT_RESULT)) == ToolResult(
        "done"
    )
    assert server.list_requests("tools/call")[1][1]["mcp-session-id"] == "s1"


async def test_stream_is_resumed_and_server_requests_get_responses(server):
    server.enable_2025_handshake()
    server.script["GET"] = [
        build_sse_response(f'data: {{"id": ID, "result": {json.dumps(TEXT_RESULT)}}}\n\n')
    ]
    initial_stream = build_sse_response(
        'id: e1\nretry: 1\ndata:\n\ndata: {"id": ID, "method": "ping"}\n\n'
        'data: {"id": "x", "method": "sampling/createMessage"}\n\n'
    )
    assert await server.call_tool(initial_stream) == ToolResult("done")
    assert server.list_requests("GET")[0][1]["last-event-id"] == "e1"
    pong, rejection = (body for body, _ in server.list_requests("POST"))
    assert (pong["result"], rejection["id"], rejection["error"]["code"]) == ({}, "x", -32601)


@pytest.mark.parametrize("status", [401, 404])
async def test_rejected_resume_is_lost_outcome(server, status):
    server.enable_2025_handshake()
    server.script["GET"] = [build_http_response(status)]
    assert isinstance(
        await server.call_tool(build_sse_response("id: e1\nretry: 1\n\n")), OutcomeLost
    )
    ((call, _),), ((notification, _),) = map(
        server.list_requests, ["tools/call", "notifications/cancelled"]
    )
    assert notification["params"]["requestId"] == call["id"]


async def test_input_required_call_is_resent_with_new_id(server):
    state_result = {"resultType": "input_required", "requestState": "opaque"}
    elicitation_result = {
        "resultType": "input_required",
        "inputRequests": {"q": {"method": "elicitation/create"}},
    }
    outcome = await server.call_tool(
        build_rpc_response(result=state_result),
        build_rpc_response(result=elicitation_result),
        build_rpc_response(result=TEXT_RESULT),
    )
    first, second, third = (body for body, _ in server.list_requests("tools/call"))
    assert outcome == ToolResult("done") and len({first["id"], second["id"], third["id"]}) == 3
    assert second["params"] == first["params"] | {"requestState": "opaque"}
    assert third["params"] == first["params"] | {"inputResponses": {"q": {"action": "decline"}}}


async def test_input_required_rounds_are_limited(server, monkeypatch):
    monkeypatch.setattr("zupflow.adapters.mcp.client._INPUT_ROUND_DELAY_SECONDS", 0)
    outcome = await server.call_tool(
        build_rpc_response(result={"resultType": "input_required", "requestState": "s"})
    )
    assert isinstance(outcome, NotExecuted) and not outcome.transient


@pytest.mark.parametrize(("kind", "outcome"), [("string", ToolResult), ("integer", NotExecuted)])
async def test_header_mismatch_refreshes_only_annotations(server, kind, outcome):
    server.script["tools/list"] = [
        build_rpc_response(result={"tools": [{"name": "t", "inputSchema": ZONE_HEADER_SCHEMA}]})
    ]
    pinned = {"type": "object", "properties": {"zone": {"type": kind}}}
    call = ToolRequest(name="t", arguments={"zone": "eu"}, input_schema=pinned)
    assert (
        type(
            await server.call_tool(
                build_error_response(-32020, 400), build_rpc_response(result=TEXT_RESULT), call=call
            )
        )
        is outcome
    )
    zones = [headers.get("mcp-param-zone") for _, headers in server.list_requests("tools/call")]
    assert zones == ([None, "eu"] if outcome is ToolResult else [None])


async def test_listing_follows_cursors_and_skips_invalid_tools(server):
    zone = ZONE_HEADER_SCHEMA["properties"]["zone"]
    invalid = [
        {"properties": {"a": zone | {"x-mcp-header": "two words"}}},
        {"properties": {"a": zone | {"type": "number"}}},
        {"properties": {"a": zone, "b": zone | {"x-mcp-header": "ZONE"}}},
        {"properties": {"a": {"items": zone}}},
        {"anyOf": [ZONE_HEADER_SCHEMA]},
        {"$defs": {"default": ZONE_HEADER_SCHEMA}},
    ]
    unusable = [
        {},
        7,
        {"name": ""},
        *({"name": "bad", "inputSchema": schema} for schema in invalid),
    ]
    server.script["tools/list"] = [
        build_rpc_response(
            result={"tools": [{"name": "a.b", "description": None}], "nextCursor": ""}
        ),
        build_rpc_response(
            result={
                "tools": [
                    *unusable,
                    {"name": "c", "inputSchema": ZONE_HEADER_SCHEMA | {"default": zone}},
                ]
            }
        ),
    ]
    assert [tool.name for tool in await server.session.list_tools(None)] == ["a.b", "c"]
    assert server.list_requests("tools/list")[1][0]["params"]["cursor"] == ""


async def test_listing_over_tool_limit_is_rejected(server):
    server.script["tools/list"] = [
        build_rpc_response(result={"tools": [{"name": "a"}] * 900, "nextCursor": "x"})
    ]
    with pytest.raises(ToolServerError, match="more than 2000 tools"):
        await server.session.list_tools(None)


async def test_content_blocks_become_text_and_files(server):
    content = [
        {"type": "text", "text": "a\0b\ud800"},
        {"type": "image", "data": "AAAA" * 1000, "mimeType": "image/png"},
        {"type": "resource", "resource": {"uri": "shop://1", "text": "inline"}},
        {"type": "resource_link", "uri": "shop://2", "name": "Invoice"},
    ]
    result = await server.call_tool(build_rpc_response(result={"content": content}))
    assert result.content == "a\ufffdb\ufffd\ninline\n[Link: Invoice, shop://2]"
    assert result.inline_files == (InlineFile("", "image/png", "AAAA" * 1000),)
    bare = await server.call_tool(
        build_rpc_response(result={"content": [], "structuredContent": [1, 2]})
    )
    assert bare == ToolResult("[1,2]", structured=[1, 2])


@pytest.mark.parametrize(
    ("texts", "structured", "expected"),
    [
        (["4 items"], {"items": [1, 2, 3, 4]}, '4 items\n{"items":[1,2,3,4]}'),
        (["Done"], {"result": "Order 7"}, 'Done\n{"result":"Order 7"}'),
        (['{"b": 2, "a": 1}'], {"a": 1, "b": 2}, '{"b": 2, "a": 1}'),
        (["42"], {"result": "42"}, "42"),
        (["1", "2"], {"result": [1, 2]}, "1\n2"),
    ],
)
async def test_structured_content_is_appended_unless_text_repeats_it(
    server, texts, structured, expected
):
    content = [{"type": "text", "text": text} for text in texts]
    result = await server.call_tool(
        build_rpc_response(result={"content": content, "structuredContent": structured})
    )
    assert result.content == expected


@pytest.mark.parametrize(
    "reply",
    [
        lambda id: build_rpc_response(result=TEXT_RESULT)(str(id)),
        lambda id: f"[{build_rpc_response(result=TEXT_RESULT)(id)[0]}]",
        build_sse_response(
            f'data: [{{"method": "x"}}, {{"id": ID, "result": {json.dumps(TEXT_RESULT)}}}]\n\n'
        ),
        build_sse_response(f'data: {{"id": ID, "result": {json.dumps(TEXT_RESULT)}}}'),
        build_rpc_response(result=TEXT_RESULT | {"resultType": None, "isError": None}, error=None),
    ],
)
async def test_nonconforming_result_is_accepted(server, reply):
    assert await server.call_tool(reply) == ToolResult("done")


async def test_nonstandard_result_and_error_fields_are_preserved(server):
    bare = await server.call_tool(build_rpc_response(result={"total": 3, "_meta": {"a": 1}}))
    assert bare == ToolResult('{"total":3}')
    failed = await server.call_tool(build_rpc_response(error={"message": "No such order"}))
    assert failed.is_error and "No such order" in failed.content


@pytest.mark.parametrize("pages", [[None], [["a"]], [["a"], ["b"]]])
async def test_empty_cursor_can_end_listing(server, pages):
    cursors = [*["more"] * (len(pages) - 1), ""]
    server.script["tools/list"] = 2 * [
        build_rpc_response(
            result={"tools": page and [{"name": name} for name in page], "nextCursor": cursor}
        )
        for page, cursor in zip(pages, cursors, strict=True)
    ]
    names = [tool.name for tool in await server.session.list_tools(None)]
    assert names == [name for page in pages for name in page or ()]
    assert len(server.list_requests("tools/list")) == len(pages) + 1


@pytest.mark.parametrize("empty", [None, []])
async def test_go_and_php_empty_schemas_are_repaired(server, empty):
    schema = {"type": "object", "properties": empty, "required": None}
    listed = {"name": "t", "inputSchema": schema, "annotations": empty, "outputSchema": empty}
    server.script["tools/list"] = [build_rpc_response(result={"tools": [listed]})]
    (tool,) = await server.session.list_tools(None)
    assert tool.input_schema == {"type": "object", "properties": {}}


async def test_broken_discover_response_falls_back_to_handshake(server):
    server.enable_2025_handshake(
        lambda id: Response("not gzip", headers={"content-encoding": "gzip"})
    )
    assert await server.call_tool(build_rpc_response(result=TEXT_RESULT)) == ToolResult("done")
