"""Request encoding and response parsing for each provider's wire format."""

import json

import pytest
import trio
from msgspec.structs import replace

from tests.support import provider_formats as formats
from tests.support.loopback import read_request, serve_raw
from tests.support.provider_formats import ModelOutput, build_chunk
from tests.support.providers import KEY, MODEL, PROVIDERS, RawResponse
from zupflow.adapters.models import endpoints
from zupflow.core.agents.turns import (
    AssistantMessage,
    ToolMessage,
    ToolSpec,
    Turn,
    Usage,
    UserMessage,
)
from zupflow.core.runs.drafts import RETRACT_DRAFT
from zupflow.ports.models import ProviderAccess, ProviderError

TOOLS = [ToolSpec(name, "", {"type": "object"}) for name in ("look_up", "refund")]
TURN = Turn(model=MODEL, instructions="Be brief.", messages=[UserMessage("Hi")], tools=TOOLS)
CHAT = "openai_compatible"
ROUTES = {"openai": "responses", "anthropic": "messages", CHAT: "completions"}


async def complete_turn(provider, kind, *responses, turn=TURN):
    provider.script(*responses)
    chunks = []
    completion = await provider.model.complete(provider.access(kind), turn, chunks.append)
    retractions = [index for index, chunk in enumerate(chunks) if chunk is RETRACT_DRAFT]
    assert "".join(chunks[max(retractions, default=0) :]) == completion.text
    return completion


async def get_provider_error(provider, kind, response):
    with pytest.raises(ProviderError) as caught:
        await complete_turn(provider, kind, response)
    return caught.value


def build_next_turn(completion):
    results = [ToolMessage(call.id, call.name, "Done.") for call in completion.calls]
    assistant_message = AssistantMessage(completion.text, completion.calls, completion.opaque)
    return replace(
        TURN, messages=[*TURN.messages, assistant_message, *(results or [UserMessage("And?")])]
    )


def build_call_delta(name=None, arguments=None, **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


async def test_reasoning_is_replayed_complete_and_in_order(provider):
    async def send_follow_up(kind):
        first = await complete_turn(provider, kind, ModelOutput("Hm", [("refund", {})], "sig"))
        await complete_turn(provider, kind, turn=build_next_turn(first))
        return provider.requests[-1]

    items = (await send_follow_up("openai"))["input"]
    assert items[1] == {"type": "reasoning", "id": "rs_sig", "summary": []} | {
        "encrypted_content": "sig"
    }
    kinds = [item["type"] for item in items[2:]]
    assert kinds == ["message", "function_call", "function_call_output"]

    assert (await send_follow_up("anthropic"))["messages"][1]["content"][:3] == [
        {"type": "thinking", "thinking": "Let me think.", "signature": "sig"},
        {"type": "redacted_thinking", "data": "sealed"},
        {"type": "text", "text": "Hm"},
    ]
    assert (await send_follow_up("openrouter"))["messages"][2]["reasoning_details"] == [
        {"type": "reasoning.text", "index": 0, "text": "Let me think.", "signature": "sig"}
    ]


@pytest.mark.parametrize("first", PROVIDERS)
async def test_reasoning_is_replayed_only_to_same_provider_and_model(provider, first):
    turn = build_next_turn(
        await complete_turn(provider, first, ModelOutput("Hm", [("refund", {})], "sig-1"))
    )
    for second in PROVIDERS:
        await complete_turn(provider, second, turn=turn)
        assert (b"sig-1" in provider.sent[-1]) == (first == second)
    await complete_turn(provider, first, turn=replace(turn, model="another"))
    assert b"sig-1" not in provider.sent[-1]


@pytest.mark.parametrize("kind", ROUTES)
async def test_text_is_sanitized_and_api_key_is_redacted(provider, kind):
    events = formats.build_events(
        ROUTES[kind], ModelOutput(f"N{'.' * 40}S\u2028{KEY}"), [("c", "refund", "{}")]
    )
    encoded_events = [
        json.dumps(event).replace("N..", r"\u0000").replace("..S", r"\ud800") for event in events
    ]
    completion = await complete_turn(provider, kind, RawResponse(events=encoded_events))
    assert completion.text.startswith(f"\ufffd{'.' * 36}\ufffd\u2028")
    assert KEY not in completion.text

    completion = await complete_turn(
        provider, kind, ModelOutput(calls=[("refund", r'{"a": "\u0000\udc00"}')])
    )
    assert completion.calls[0].arguments == {"a": "\ufffd\ufffd"}


@pytest.mark.parametrize("kind", ROUTES)
async def test_incomplete_stream_is_transient_error(provider, kind):
    events = formats.build_events(ROUTES[kind], ModelOutput("Hm"), [("c", "refund", "{}")])
    assert (await get_provider_error(provider, kind, RawResponse(events=events[:-2]))).transient


async def test_options_are_forwarded_except_reserved_fields(provider):
    turn = replace(TURN, options={"temperature": 0, "stream": False, "store": True, "n": 2})
    await complete_turn(provider, "openrouter", turn=replace(turn, max_output_tokens=9))
    sent = provider.requests[-1]
    assert {name: sent[name] for name in sent.keys() - {"messages", "tools", "model"}} == {
        "temperature": 0,
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_tokens": 9,
        "provider": {"require_parameters": True},
    }


async def test_gemini_calls_without_index_and_separate_signature_are_parsed(provider):
    signed = {"google": {"thought_signature": "sig"}}
    events = [
        build_chunk(tool_calls=[build_call_delta("look_up", '{"order": 1}', id="a")]),
        build_chunk(tool_calls=[{"extra_content": signed}]),
        build_chunk("stop", tool_calls=[build_call_delta("look_up", '{"order": 2}', id="b")]),
    ]
    completion = await complete_turn(provider, CHAT, RawResponse(events=events))
    assert [call.arguments for call in completion.calls] == [{"order": 1}, {"order": 2}]

    await complete_turn(provider, CHAT, turn=build_next_turn(completion))
    calls = provider.requests[-1]["messages"][2]["tool_calls"]
    assert [call.get("extra_content") for call in calls] == [signed, None]


@pytest.mark.parametrize(
    "call_deltas",
    [
        [
            build_call_delta("look_up", '{"a":1}'),
            build_call_delta("refund", "{"),
            build_call_delta(None, "}"),
        ],
        [
            build_call_delta("look_up", '{"a":1}', index=0),
            build_call_delta("refund", "{}", index=0),
        ],
        [
            build_call_delta("look_up", '{"a":1}', index=0, id="x"),
            build_call_delta("refund", "", index=0, id="y"),
        ],
        [
            build_call_delta("look_up", {"a": 1}, index=0, id="x"),
            build_call_delta("refund", {}, index=1, id="x"),
        ],
        [
            *(
                build_call_delta("look_up", '{"a"', index=0),
                build_call_delta("refund", "{}", index=1),
            ),
            build_call_delta("look_up", ":1}", index=0),
        ],
    ],
)
async def test_call_deltas_are_grouped_with_any_index_scheme(provider, call_deltas):
    events = [*(build_chunk(tool_calls=[item]) for item in call_deltas), "[DONE]"]
    completion = await complete_turn(provider, CHAT, RawResponse(events=events))
    calls = [(call.name, call.arguments, call.fault) for call in completion.calls]
    assert calls == [("look_up", {"a": 1}, None), ("refund", {}, None)]
    assert completion.usage == Usage()


@pytest.mark.parametrize("size", [1, 3, 100])
@pytest.mark.parametrize(
    ("content", "text"),
    [("<think>Hm.</think>\n\nNo <think>", "No <think>"), ("<thin", "<thin"), ("<b>Hi", "<b>Hi")],
)
async def test_inline_reasoning_is_excluded_from_text(provider, size, content, text):
    events = [
        build_chunk(content=content[offset : offset + size])
        for offset in range(0, len(content), size)
    ]
    assert (
        await complete_turn(provider, CHAT, RawResponse(events=[*events, build_chunk("stop")]))
    ).text == text


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
async def test_reasoning_is_replayed_in_its_original_field(provider, field):
    events = [
        build_chunk(**{field: "Let me "}),
        build_chunk(**{field: "think."}),
        build_chunk("stop", content="Hi"),
    ]
    await complete_turn(
        provider,
        CHAT,
        turn=build_next_turn(await complete_turn(provider, CHAT, RawResponse(events=events))),
    )
    replayed = {"role": "assistant", field: "Let me think.", "content": "Hi"}
    assert provider.requests[-1]["messages"][2] == replayed


@pytest.mark.parametrize("kind", ROUTES)
async def test_non_streaming_response_is_parsed(provider, kind):
    call = {"id": "c", "name": "refund"}
    message = {"content": "Hm", "tool_calls": [build_call_delta("refund", '{"a":1}', id="c")]}
    blocks = [{"type": "text", "text": "Hm"}, {"type": "tool_use", "input": {"a": 1}, **call}]
    streamed = formats.build_events("responses", ModelOutput("Hm"), [("c", "refund", '{"a":1}')])
    body = {
        "openai": streamed[-1]["response"],
        "anthropic": {"content": blocks, "stop_reason": "tool_use"},
        CHAT: {"choices": [{"message": message, "finish_reason": "stop"}]},
    }[kind]
    completion = await complete_turn(provider, kind, RawResponse(body))
    calls = [(item.id, item.arguments, item.fault) for item in completion.calls]
    assert (completion.text, calls) == ("Hm", [("c", {"a": 1}, None)])


async def test_inline_reasoning_is_replayed_verbatim(provider):
    events = [build_chunk(content=letter) for letter in "<think>Let me\r\nthink.</think>Hi"]
    first = await complete_turn(provider, CHAT, RawResponse(events=[*events, build_chunk("stop")]))
    await complete_turn(provider, CHAT, turn=build_next_turn(first))
    assert provider.requests[-1]["messages"][2]["content"] == "<think>Let me\r\nthink.</think>Hi"


async def test_refusal_is_returned_as_completion(provider):
    completion = await complete_turn(
        provider, CHAT, RawResponse(events=[build_chunk(refusal="No."), build_chunk("stop")])
    )
    assert (completion.text, completion.stop) == ("No.", "refusal")


async def test_completion_returns_when_server_keeps_stream_open(provider, monkeypatch):
    async def respond_without_closing(stream):
        await read_request(stream)
        body = formats.format_sse([build_chunk("stop", content="Hi"), "[DONE]"])
        await stream.send_all(
            f"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n{body}".encode()
        )
        await trio.sleep_forever()

    monkeypatch.setattr("zupflow.adapters.models.provider._DRAIN_TIMEOUT_SECONDS", 0)
    async with serve_raw(respond_without_closing) as provider.url:
        assert (await complete_turn(provider, CHAT)).text == "Hi"


async def test_request_is_repaired_after_unsupported_field_error(provider):
    error_messages = ["Use 'max_completion_tokens' instead.", "Unknown field stream_options"]
    responses = [RawResponse({"error": {"message": text}}, 400) for text in error_messages]
    await complete_turn(provider, CHAT, *responses, "Hi", turn=replace(TURN, max_output_tokens=9))
    sent = provider.requests[-1]
    assert sent["max_completion_tokens"] == 9
    assert not sent.keys() & {"max_tokens", "stream_options"}


@pytest.mark.parametrize(("calls", "breakpoint_count"), [(2, 3), (12, 4)])
async def test_anthropic_cache_breakpoints_respect_limit_and_lookback(
    provider, calls, breakpoint_count
):
    first = await complete_turn(provider, "anthropic", ModelOutput(" ", [("refund", {})] * calls))
    await complete_turn(provider, "anthropic", turn=build_next_turn(first))
    sent = provider.requests[-1]
    assert provider.sent[-1].count(b'"cache_control"') == breakpoint_count
    assert all("cache_control" in part for part in (sent, sent["tools"][-1], sent["system"][0]))
    assert [len(message["content"]) for message in sent["messages"]] == [1, calls, calls]
    assert provider.headers[-1]["anthropic-version"] == "2026-10-21"
    provider.check_requests("anthropic")


async def test_anthropic_prefix_mismatch_is_retried_with_drop_block(provider):
    error = {"type": "invalid_request_error", "message": "It is from a different conversation."}
    await complete_turn(provider, "anthropic", RawResponse({"error": error}, 400), "Hi")
    binding = provider.requests[-1]["thinking"]["block_binding"]
    assert binding == {"prefix_mismatch_behavior": "drop_block"}
    assert provider.headers[-1]["anthropic-beta"] == "thinking-binding-controls-2026-08-01"


async def test_abnormal_anthropic_stop_reasons_execute_no_tool(provider):
    def build_response(reason):
        events = formats.build_events("messages", ModelOutput(), [("c", "refund", "{}")])
        events[-2]["delta"]["stop_reason"] = reason
        return RawResponse(events=[{"type": "ping"}, {"type": "yet_to_come"}, *events])

    for reason in ("refusal", "model_context_window_exceeded", "yet_to_come"):
        assert (await complete_turn(provider, "anthropic", build_response(reason))).calls[0].fault
    for reason in ("schema_enforcement_failed", "pause_turn"):
        assert (await get_provider_error(provider, "anthropic", build_response(reason))).transient


@pytest.mark.parametrize(
    ("kind", "event", "code", "transient"),
    [
        (
            "anthropic",
            {"type": "error", "error": {"type": "overloaded_error"}},
            "provider_error",
            1,
        ),
        ("openai", {"type": "error", "code": "rate_limit_exceeded"}, "rate_limited", 1),
        ("openai", {"type": "error", "error": {"code": "insufficient_quota"}}, "billing", 0),
        (
            "openai",
            {"type": "response.failed", "response": {"error": {"code": "context_length_exceeded"}}},
            "context_too_long",
            0,
        ),
        ("openrouter", {"error": {"code": 402, "message": "No credits"}}, "billing", 0),
        ("openrouter", {"choices": [{"error": {"code": 502}}]}, "provider_error", 1),
        ("openrouter", build_chunk("error"), "provider_error", 1),
        ("openrouter", build_chunk("stop"), "provider_error", 1),
        (CHAT, {"choices": "none"}, "provider_error", 0),
        (
            CHAT,
            build_chunk("stop", content="Hi") | {"usage": {"prompt_tokens": -1}},
            "provider_error",
            0,
        ),
    ],
)
async def test_error_in_200_response_is_classified(provider, kind, event, code, transient):
    error = await get_provider_error(provider, kind, RawResponse(events=[event]))
    assert (error.code, error.transient) == (code, transient)


@pytest.mark.parametrize(
    "error",
    [
        {"message": "Invalid schema.", "param": "tools[1].parameters"},
        {"message": "tools.1.custom.input_schema: JSON schema is invalid."},
        {"message": "Unknown name at 'tools[0].function_declarations[1].parameters'"},
    ],
)
async def test_schema_rejection_names_the_tool(provider, error):
    provider_error = await get_provider_error(provider, CHAT, RawResponse({"error": error}, 400))
    assert provider_error.message.startswith("The definition of the tool refund was rejected.")


@pytest.mark.parametrize(
    ("kind", "base_url", "root"),
    [
        ("openrouter", None, "https://openrouter.ai/api/v1/x"),
        (CHAT, "http://h.example:11434", "http://h.example:11434/v1/x"),
        (CHAT, "https://h.example/v1beta/openai/", "https://h.example/v1beta/openai/x"),
        (CHAT, "https://h.example/v1/chat/completions?v=2", "https://h.example/v1/x?v=2"),
        ("anthropic", "https://h.example/anthropic", "https://h.example/anthropic/v1/x"),
    ],
)
def test_base_url_variants_are_normalized(kind, base_url, root):
    assert endpoints.build_url(ProviderAccess(kind, None, base_url), "/x") == root
