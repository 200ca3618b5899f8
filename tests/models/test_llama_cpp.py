"""Responses in the formats that llama-server b9222 sent, with fewer chunks and shorter ids."""

import json

import pytest

from tests.support.canned import JSON_HEADERS, SSE_HEADERS, CannedOutbound
from tests.support.provider_formats import format_sse
from zupflow.adapters.local.clock import SystemClock
from zupflow.adapters.models.catalog import HttpProviderCatalog
from zupflow.adapters.models.provider import HttpModelProvider
from zupflow.core.agents.models import AvailableModel
from zupflow.core.agents.turns import ModelCall, ToolSpec, Turn, Usage, UserMessage
from zupflow.ports.models import ProviderAccess

TOOL_NAME = "look_up_order"
TOOLS = [ToolSpec(TOOL_NAME, "", {"type": "object"})]


def build_access(kind):
    return ProviderAccess(provider=kind, base_url="http://127.0.0.1:11434/v1", api_key=None)


async def complete_turn(kind, events, limit=None):
    server = CannedOutbound(lambda _: (200, SSE_HEADERS, [format_sse(events).encode()]))
    turn = Turn(
        model="smol.gguf",
        instructions="",
        messages=[UserMessage("Where is order 1042?")],
        tools=TOOLS,
        max_output_tokens=limit,
    )
    return await HttpModelProvider(server, SystemClock()).complete(
        build_access(kind), turn, [].append
    )


def build_chat_call_events():
    def build_chunk(finish_reason=None, **delta):
        return {"choices": [{"finish_reason": finish_reason, "index": 0, "delta": delta}]}

    opening = {"id": "c1", "type": "function", "function": {"name": TOOL_NAME, "arguments": "{"}}
    usage = {"completion_tokens": 35, "prompt_tokens": 392}
    return [
        build_chunk(role="assistant", content=None),
        build_chunk(tool_calls=[{"index": 0, **opening}]),
        build_chunk(tool_calls=[{"index": 0, "function": {"arguments": '"order": 1042}'}}]),
        build_chunk("tool_calls"),
        {"choices": [], "usage": usage | {"prompt_tokens_details": {"cached_tokens": 391}}},
        "[DONE]",
    ]


def build_messages_call_events():
    usage = {"cache_read_input_tokens": 391, "input_tokens": 1, "output_tokens": 0}
    block = {"type": "tool_use", "id": "c1", "name": TOOL_NAME}  # with no `input`
    delta = {"type": "input_json_delta", "partial_json": '{"order": 1042}'}
    end = {"delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 35}}
    return [
        {"type": "message_start", "message": {"content": [], "stop_reason": None, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", **end},
        {"type": "message_stop"},
    ]


def build_response_events(output_tokens, *items):
    """Return events in which the response and its items are `completed`, even if truncated."""
    output = [item | {"status": "completed"} for item in items]
    usage = {"input_tokens": 392, "output_tokens": output_tokens}
    usage["input_tokens_details"] = {"cached_tokens": 391}
    response = {"status": "completed", "output": output, "usage": usage}
    item_events = [{"type": "response.output_item.done", "item": item} for item in output]
    return [*item_events, {"type": "response.completed", "response": response}]


def build_function_call(arguments):
    return {"type": "function_call", "arguments": arguments, "call_id": "c1", "name": TOOL_NAME}


CALL_EVENTS = {
    "openai_compatible": build_chat_call_events(),
    "anthropic": build_messages_call_events(),
    "openai": build_response_events(35, build_function_call('{"order": 1042}')),
}


@pytest.mark.parametrize("kind", CALL_EVENTS)
async def test_tool_call_parses_identically_in_each_api(kind):
    completion = await complete_turn(kind, CALL_EVENTS[kind], limit=36)
    assert completion.calls == [ModelCall("c1", TOOL_NAME, {"order": 1042})]
    assert (completion.usage, completion.stop) == (Usage(392, 35, 391), "end")


async def test_completed_response_at_token_limit_is_truncated():
    text = {"type": "message", "content": [{"type": "output_text", "text": "Tea is a beverage"}]}
    assert (await complete_turn("openai", build_response_events(5, text), limit=5)).stop == "length"
    assert (await complete_turn("openai", build_response_events(2), limit=2)).stop == "length"
    truncated = await complete_turn(
        "openai", build_response_events(22, build_function_call('{"order":')), limit=22
    )
    assert "cut off" in truncated.calls[0].fault


async def test_catalog_reports_loaded_context_size():
    entry = {"id": "smol.gguf", "meta": {"n_ctx": 2048, "n_ctx_train": 8192}}
    body = json.dumps({"models": [{"name": "smol.gguf"}], "data": [entry]}).encode()
    catalog = HttpProviderCatalog(
        CannedOutbound(lambda _: (200, JSON_HEADERS, [body])), SystemClock()
    )
    assert await catalog.models(build_access("openai_compatible")) == [
        AvailableModel("smol.gguf", 2048)
    ]
