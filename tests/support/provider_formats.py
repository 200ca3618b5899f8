"""Completions in each provider's wire format, validated with the official packages' types."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib import import_module

from pydantic import TypeAdapter

_TYPES = {
    "responses": (
        "openai.types.responses.response_create_params:ResponseCreateParamsStreaming",
        "openai.types.responses:ResponseStreamEvent",
    ),
    "completions": (
        "openai.types.chat.completion_create_params:CompletionCreateParamsStreaming",
        "openai.types.chat:ChatCompletionChunk",
    ),
    "messages": (
        "anthropic.types.message_create_params:MessageCreateParamsStreaming",
        "anthropic.types:RawMessageStreamEvent",
    ),
}
# Fields that OpenRouter and Gemini add to OpenAI's chat completions.
_EXTENSIONS = {"reasoning_details", "extra_content", "provider"}


@dataclass
class ModelOutput:
    text: str = ""
    calls: tuple = ()  # each a tool's own name, and its arguments as a dict or as raw text
    thought: str = ""  # the signature of its reasoning
    cut: bool = False


@cache
def _get_type_adapter(name):
    module, _, attribute = name.partition(":")
    return TypeAdapter(getattr(import_module(module), attribute))


def check_request(route, body):
    _consume_iterables(
        _get_type_adapter(_TYPES[route][0]).validate_python(
            _remove_extensions(body), extra="forbid"
        )
    )


def _remove_extensions(value):
    if isinstance(value, dict):
        return {
            key: _remove_extensions(item) for key, item in value.items() if key not in _EXTENSIONS
        }
    return [_remove_extensions(item) for item in value] if isinstance(value, list) else value


def _consume_iterables(value):
    """Pydantic checks an `Iterable` only as it is read."""
    if isinstance(value, dict | list | Iterator):
        for item in value.values() if isinstance(value, dict) else value:
            _consume_iterables(item)


def build_events(route, model_output, calls):
    """`calls` holds an id, a name and arguments in text for each."""
    stream_events = list(_WRITERS[route](model_output, calls))
    for event in stream_events:
        _get_type_adapter(_TYPES[route][1]).validate_python(event)
    return stream_events


def _split_in_half(text):
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def build_chunk(finish=None, **delta):
    head = {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def _generate_chat_events(model_output, calls):
    yield build_chunk(role="assistant", content="")
    if model_output.thought:
        for detail in (
            {"text": "Let me "},
            {"text": "think."},
            {"signature": model_output.thought},
        ):
            yield build_chunk(reasoning_details=[{"type": "reasoning.text", "index": 0, **detail}])
    for half in _split_in_half(model_output.text):
        yield build_chunk(content=half)
    for index, (call_id, name, _) in enumerate(calls):
        function = {"name": name, "arguments": ""}
        yield build_chunk(
            tool_calls=[{"index": index, "id": call_id, "type": "function", "function": function}]
        )
    for index, (*_, arguments) in enumerate(calls):
        for half in _split_in_half(arguments):
            yield build_chunk(tool_calls=[{"index": index, "function": {"arguments": half}}])
    yield build_chunk("length" if model_output.cut else "tool_calls" if calls else "stop")
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
    usage["prompt_tokens_details"] = {"cached_tokens": 60}
    yield build_chunk() | {"choices": [], "usage": usage}


def _generate_responses_events(model_output, calls):
    output, position = [], {"output_index": 0, "sequence_number": 0}
    if model_output.thought:
        reasoning = {"type": "reasoning", "id": f"rs_{model_output.thought}", "summary": []}
        output.append(reasoning | {"encrypted_content": model_output.thought})
    if model_output.text:
        message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
        content = [{"type": "output_text", "text": model_output.text, "annotations": []}]
        output.append(message | {"content": content})
    for call_id, name, arguments in calls:
        call = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": name}
        output.append(call | {"arguments": arguments})
    for half in _split_in_half(model_output.text):
        location = {"item_id": "msg_1", "content_index": 0, "logprobs": [], **position}
        yield {"type": "response.output_text.delta", "delta": half, **location}
    for item in output:
        yield {"type": "response.output_item.done", "item": item, **position}
    status = "incomplete" if model_output.cut else "completed"
    response = {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": "m",
        "status": status,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "incomplete_details": {"reason": "max_output_tokens"} if model_output.cut else None,
        "usage": {
            "input_tokens": 100,
            "output_tokens": 20,
            "total_tokens": 120,
            "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 10},
            "output_tokens_details": {"reasoning_tokens": 5},
        },
    }
    yield {"type": f"response.{status}", "response": response, "sequence_number": 0}


def _generate_messages_events(model_output, calls):
    usage = {"input_tokens": 30, "output_tokens": 1}
    usage |= {"cache_read_input_tokens": 60, "cache_creation_input_tokens": 10}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": []}
    yield {"type": "message_start", "message": message | {"usage": usage}}
    blocks = []
    if model_output.thought:
        deltas = [{"type": "thinking_delta", "thinking": half} for half in ("Let me ", "think.")]
        deltas.append({"type": "signature_delta", "signature": model_output.thought})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
        blocks.append(({"type": "redacted_thinking", "data": "sealed"}, []))
    if model_output.text:
        deltas = [
            {"type": "text_delta", "text": half} for half in _split_in_half(model_output.text)
        ]
        blocks.append(({"type": "text", "text": ""}, deltas))
    for call_id, name, arguments in calls:
        deltas = [
            {"type": "input_json_delta", "partial_json": h} for h in _split_in_half(arguments)
        ]
        blocks.append(({"type": "tool_use", "id": call_id, "name": name, "input": {}}, deltas))
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    reason = "max_tokens" if model_output.cut else "tool_use" if calls else "end_turn"
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": reason},
        "usage": {"output_tokens": 20},
    }
    yield {"type": "message_stop"}


def format_sse(stream_events):
    """Format the events as SSE. A string, such as `[DONE]`, is sent without JSON encoding."""
    lines = (event if isinstance(event, str) else json.dumps(event) for event in stream_events)
    return ": keep-alive\n\n" + "".join(f"data: {line}\n\n" for line in lines)


_WRITERS = {
    "completions": _generate_chat_events,
    "responses": _generate_responses_events,
    "messages": _generate_messages_events,
}
