"""Mutated responses of models and MCP servers, through the real adapters and into a run."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.canned import JSON_HEADERS, SSE_HEADERS, CannedOutbound
from tests.support.fuzzing import (
    EDGE_CASE_STRINGS,
    build_mutation_strategy,
    configure_hypothesis,
    draw_examples,
)
from tests.support.provider_formats import ModelOutput, build_events, format_sse
from zupflow.adapters.models.schemas import translate_parameters
from zupflow.core.agents.turns import ToolSpec
from zupflow.core.formats import json_codec
from zupflow.core.formats.schemas import Schema
from zupflow.core.formats.sse import SseParser
from zupflow.ports.models import ProviderError
from zupflow.testing import Harness, call

ROUTES = {"openai": "responses", "anthropic": "messages", "openai_compatible": "completions"}
CALL = {"id": "c", "type": "function", "function": {"name": "shop__look", "arguments": "{}"}}
COMPLETE_RESPONSE = {
    "choices": [{"message": {"content": "Hi", "tool_calls": [CALL]}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 1, "completion_tokens": 1},
}
ERROR_RESPONSE = {
    "error": {"code": 400, "type": "t", "message": "tools[0]", "metadata": {"raw": "x"}}
}
SCHEMA = {
    "type": "object",
    "required": ["a"],
    "$defs": {"b": {"type": ["array", "null"], "items": {"enum": ["x"]}}},
    "allOf": [{"properties": {"b": {"$ref": "#/$defs/b"}}}],
    "properties": {"a": {"type": "string", "pattern": "a", "x-mcp-header": "A"}},
}
MCP_RESULTS = {
    "server/discover": {"supportedVersions": ["2026-07-28"]},
    "initialize": {"protocolVersion": "2025-11-25"},
    "tools/list": {
        "tools": [{"name": "look", "description": "d", "inputSchema": SCHEMA, "annotations": {}}]
    },
    "tools/call": {
        "resultType": "complete",
        "content": [{"type": "text", "text": "t"}, {"type": "resource", "resource": {"uri": "u"}}],
        "structuredContent": {"a": 1},
        "isError": False,
    },
}


def look(a=None):
    return "Seen."


@given(
    st.lists(
        st.sampled_from([b"data:", b"id:", b"retry:", b"\r", b"\n", b"7", b"\xef\xbb\xbf"])
        | st.binary()
    ),
    st.integers(1, 9),
)
@configure_hypothesis(200)
def test_sse_events_do_not_depend_on_chunk_boundaries(chunks, size):
    data, whole_parser, chunked_parser = b"".join(chunks), SseParser(), SseParser()
    events = [
        event
        for offset in range(0, len(data), size)
        for event in chunked_parser.feed(data[offset : offset + size])
    ]
    assert (events, chunked_parser.last_id) == (whole_parser.feed(data), whole_parser.last_id)


def _build_stream_response(payload):
    text = format_sse(payload if isinstance(payload, list) else [payload])
    return 200, SSE_HEADERS, [text.encode(errors="surrogatepass")]


@pytest.mark.parametrize("provider", ROUTES)
async def test_run_ends_after_any_model_response(clock, provider):
    route, queue = ROUTES[provider], []
    valid_events = build_events(
        route, ModelOutput("Hello", thought="sig"), [("c", "shop__look", '{"a": 1}')]
    )
    final_response = _build_stream_response(build_events(route, ModelOutput("Done."), []))
    retry_after_values = st.sampled_from([text for text in EDGE_CASE_STRINGS if text != "\ud800"])
    replies = draw_examples(
        build_mutation_strategy(valid_events).map(_build_stream_response), 30
    ) + draw_examples(
        st.tuples(
            st.sampled_from([200, 302, 400, 429, 500]),
            st.dictionaries(st.sampled_from(["retry-after", "retry-after-ms"]), retry_after_values),
            (
                build_mutation_strategy(COMPLETE_RESPONSE) | build_mutation_strategy(ERROR_RESPONSE)
            ).map(lambda body: [json.dumps(body).encode()]),
        ),
        10,
    )
    replies.append(_build_stream_response(["\ud800", *valid_events]))  # invalid UTF-8
    outbound = CannedOutbound(lambda request: queue.pop() if queue else final_response)
    async with Harness.start(model=None, outbound=outbound) as zf:
        address = {"base_url": "https://m.invalid"} if provider == "openai_compatible" else {}
        connection = await zf.org.post(
            "/model-connections", provider=provider, api_key="k", **address
        )
        model = await zf.org.post("/models", connection_id=connection["id"], name="m")
        agent = await zf.agent(await zf.app(look), model_id=model["id"])
        for reply in replies:
            queue.append(reply)
            run = await zf.run(agent)
            if run["status"] == "running":
                await zf.advance(700)
                run = await zf.read(run)
            assert run["status"] in ("completed", "failed"), reply
            assert (run["error"] or {}).get("code") != "internal", reply
        assert zf.tools.calls


@pytest.mark.parametrize("method", MCP_RESULTS)
async def test_run_settles_after_any_mcp_response(clock, method):
    replies = {
        name: {"jsonrpc": "2.0", "id": "ID", "result": result}
        for name, result in MCP_RESULTS.items()
    }
    if method == "initialize":
        replies["server/discover"] = {}
    error_response = {
        "id": "ID",
        "error": {"code": -32022, "message": "m", "data": {"supported": ["x"]}},
    }
    variants = draw_examples(build_mutation_strategy(replies[method]), 10) + draw_examples(
        build_mutation_strategy(error_response), 3
    )
    requested_methods = []

    def handle_request(request):
        sent = json.loads(request.body or "{}")
        requested_methods.append(sent.get("method"))
        text = json.dumps(replies.get(requested_methods[-1])).replace(
            '"ID"', json.dumps(sent.get("id"))
        )
        if len(requested_methods) % 2:
            return 200, SSE_HEADERS, [f"data: {text}\n\n".encode()]
        return 200, JSON_HEADERS, [text.encode()]

    async with Harness.start(tools=None, outbound=CannedOutbound(handle_request)) as zf:
        for index, replies[method] in enumerate(variants):
            app = await zf.app(look, key=f"shop{index}")
            zf.model.script(call(f"shop{index}__look", a="a"), "Done.")
            run = await zf.run(await zf.agent(app))
            await zf.advance(40)
            run = await zf.read(run)
            assert run["status"] in ("completed", "waiting_for_approval"), replies[method]
            await zf.ws.get(f"/installations/{app['installation_id']}/tools")
            await zf.ws.delete(f"/installations/{app['installation_id']}")
    assert method in requested_methods


@given(build_mutation_strategy(SCHEMA), st.booleans())
@configure_hypothesis(200)
def test_mutated_schema_is_translated_or_rejected_with_the_tool_name(schema, is_gemini):
    if isinstance(schema, dict):
        schema = json_codec.decode(json.dumps(schema).encode(), dict)
        assert Schema(schema).find_error({"a": "a", "b": ["x"]}) != ""
        try:
            assert json.loads(
                bytes(translate_parameters(ToolSpec("look", "", schema), is_gemini=is_gemini))
            )
        except ProviderError as error:
            assert "look" in error.message
