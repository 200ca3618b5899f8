"""OpenAI's Responses API, used statelessly with `store` set to false."""

from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct

from zupflow.adapters.models import failures, output_formats, schemas
from zupflow.adapters.models.dialect import (
    ModelExchange,
    build_usage,
    format_tool_result,
    parse_tool_call,
)
from zupflow.adapters.models.inline_reasoning import ModelTraits
from zupflow.adapters.models.tool_cache import encode_tools
from zupflow.core.agents.content import Content, ContentPart, InlineMedia, has_media, join_text
from zupflow.core.agents.turns import (
    AssistantMessage,
    Completion,
    Message,
    ModelCall,
    Stop,
    ToolMessage,
    ToolSpec,
    Turn,
)
from zupflow.core.formats import json_codec
from zupflow.core.records import Json
from zupflow.ports.models import ProviderAccess

_TEXT_EVENTS = ("response.output_text.delta", "response.refusal.delta")
_TERMINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_CALL_PLACEHOLDER = {"type": "function_call"}  # marks a call's position among the replayed items


class _ResponsesContentPart(Struct):
    text: str = ""
    refusal: str = ""


class _ResponsesOutputItem(Struct):
    type: str
    status: str | None = None
    content: list[_ResponsesContentPart] | None = None
    call_id: str = ""
    name: str = ""
    arguments: str = ""


class _InputTokenDetails(Struct):
    cached_tokens: int = 0
    cache_write_tokens: int | None = None


class _ResponsesUsage(Struct):
    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int | None = None
    input_tokens_details: _InputTokenDetails | None = None


class _ResponsesBody(Struct):
    status: str | None = None
    output: list[Json] | None = None
    usage: _ResponsesUsage | None = None
    incomplete_details: Json | None = None
    error: Any = None


class _ResponsesEvent(Struct):
    type: str = ""
    delta: Any = None
    item: Json | None = None
    response: _ResponsesBody | None = None
    error: Any = None


class ResponsesExchange(ModelExchange):
    """One turn over the Responses API."""

    route = "/responses"

    def __init__(
        self,
        access: ProviderAccess,
        turn: Turn,
        on_text: Callable[[str], None],
        traits: ModelTraits,
    ) -> None:
        super().__init__(access, turn, on_text, traits)
        self._items: list[Json] = []
        self._response = _ResponsesBody()

    def build_request_body(self, access: ProviderAccess, turn: Turn) -> Json:
        body = {**turn.options, "model": turn.model, "stream": True, "store": False}
        if turn.max_output_tokens:
            body["max_output_tokens"] = turn.max_output_tokens
        if turn.output_schema is not None:
            output_format = output_formats.build_openai_format(turn.output_schema)
            if output_format["schema"].get("type") == "object":  # OpenAI accepts no other.
                self.add_output_format(
                    body, "text.format", {"type": "json_schema", **output_format}
                )
        if turn.tools:
            body["tools"] = encode_tools(turn.tools, _encode_tool)
            if turn.requires_tool_call:
                body["tool_choice"] = "required"
        if turn.instructions:
            body["instructions"] = turn.instructions
        return body | {
            "input": [item for message in turn.messages for item in _encode_message(message)]
        }

    def read_event(self, data: bytes) -> None:
        if data.strip() == b"[DONE]":
            return
        event = json_codec.decode(data, _ResponsesEvent)
        if event.type in _TEXT_EVENTS:
            self.emit_text(json_codec.convert(event.delta, str))
        elif event.type == "response.output_item.added" and event.item:
            self.has_hidden_output = event.item.get("type") == "reasoning"
        elif event.type == "response.output_item.done" and event.item:
            self._items.append(event.item)
        elif event.type in _TERMINAL_EVENTS and event.response:
            event.response.status = event.type.removeprefix("response.")
            self._finish_response(event.response)
        elif event.type == "error" or event.error:
            raise failures.classify_error_payload(event.error or json_codec.decode(data, dict))

    def read_response_body(self, data: bytes) -> None:
        self._finish_response(json_codec.decode(data, _ResponsesBody))

    def _finish_response(self, response: _ResponsesBody) -> None:
        if response.error or response.status not in ("completed", "incomplete"):
            raise failures.classify_error_payload(response.error)
        self._response, self.is_complete = response, True

    def build_completion(self) -> Completion:
        output = self._items or self._response.output or []
        items = json_codec.convert(output, list[_ResponsesOutputItem])
        parts = [part for item in items if item.type == "message" for part in item.content or ()]
        if not self.text:
            self.emit_text("".join(part.text + part.refusal for part in parts))
        token_counts = self._response.usage or _ResponsesUsage()
        stop = self._get_stop_reason(token_counts, has_refusal=any(part.refusal for part in parts))
        calls = [_parse_call_item(item, stop) for item in items if item.type == "function_call"]
        details = token_counts.input_tokens_details or _InputTokenDetails()
        usage = build_usage(
            token_counts.input_tokens,
            token_counts.output_tokens,
            token_counts.total_tokens,
            details.cached_tokens,
            details.cache_write_tokens,
        )
        return Completion(self.text, calls, usage, stop, _get_replay_items(output))

    def _get_stop_reason(self, token_counts: _ResponsesUsage, has_refusal: bool) -> Stop:
        if self._response.status == "incomplete":
            reason = (self._response.incomplete_details or {}).get("reason")
            return "refusal" if reason == "content_filter" else "length"
        if has_refusal:
            return "refusal"
        # llama.cpp reports a truncated response as completed.
        limit = self.body.get("max_output_tokens")
        return "length" if limit and token_counts.output_tokens >= limit else "end"


def _parse_call_item(item: _ResponsesOutputItem, stop: Stop) -> ModelCall:
    is_truncated = item.status == "incomplete"
    return parse_tool_call(
        item.call_id, item.name, item.arguments, "length" if is_truncated else stop
    )


def _get_replay_items(output: list[Json]) -> list[Json] | None:
    items = [_CALL_PLACEHOLDER if item["type"] == "function_call" else item for item in output]
    while items and items[-1]["type"] == "reasoning":  # rejected without a following item
        items.pop()
    reasoning = [item for item in items if item["type"] == "reasoning"]
    if not all(item.get("encrypted_content") for item in reasoning):
        return None  # OpenAI would look the item up in its storage.
    return items if reasoning or any(item.get("phase") for item in items) else None


def _encode_tool(tool: ToolSpec) -> Json:
    # `strict` defaults to true, which makes every optional parameter required.
    definition = {"type": "function", "name": tool.name, "description": tool.description}
    return {**definition, "parameters": schemas.translate_parameters(tool), "strict": False}


def _encode_message(message: Message) -> Iterator[Json]:
    if isinstance(message, ToolMessage):
        output = _encode_content(format_tool_result(message))
        yield {"type": "function_call_output", "call_id": message.call_id, "output": output}
    elif isinstance(message, AssistantMessage):
        calls = map(_encode_call, message.calls)
        if message.opaque:
            yield from (
                next(calls) if item == _CALL_PLACEHOLDER else item for item in message.opaque
            )
        elif message.text:
            # The type is optional for OpenAI, and required by llama.cpp.
            yield {
                "type": "message",
                "role": "assistant",
                "content": _encode_content(message.parts),
            }
        yield from calls
    else:
        yield {"role": "user", "content": _encode_content(message.parts)}


def _encode_content(parts: Content) -> str | list[Json]:
    """Return `parts` as the `content` of a message or the `output` of a function call."""
    if not has_media(parts):
        return join_text(parts)
    return [_encode_part(part) for part in parts if part]


def _encode_part(part: ContentPart) -> Json:
    if not isinstance(part, InlineMedia):
        return {"type": "input_text", "text": part}
    if part.is_pdf:
        return {"type": "input_file", "filename": part.name, "file_data": part.data_url}
    return {"type": "input_image", "image_url": part.data_url, "detail": "auto"}


def _encode_call(call: ModelCall) -> Json:
    return _CALL_PLACEHOLDER | {
        "call_id": call.id,
        "name": call.name,
        "arguments": json_codec.encode(call.arguments),
    }
