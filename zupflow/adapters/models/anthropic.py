"""Anthropic's Messages API."""

import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from zupflow.adapters.models import failures, output_formats, schemas
from zupflow.adapters.models.dialect import (
    ModelExchange,
    append_text_field,
    encode_cached_instructions,
    finalize_text_fields,
    fit_thinking_budget,
    parse_tool_call,
    sanitize_name,
)
from zupflow.adapters.models.inline_reasoning import ModelTraits
from zupflow.adapters.models.tool_cache import encode_tools
from zupflow.core.agents.content import Content, InlineMedia
from zupflow.core.agents.models import get_thinking_budget
from zupflow.core.agents.turns import (
    AssistantMessage,
    Completion,
    Message,
    ModelCall,
    Stop,
    ToolMessage,
    ToolSpec,
    Turn,
    Usage,
)
from zupflow.core.formats import json_codec
from zupflow.core.records import Json
from zupflow.ports.models import ProviderAccess

DEFAULT_OUTPUT_TOKENS = 16_384

_CACHE_LOOKBACK_BLOCKS = 20  # blocks that the cache searches back from a breakpoint
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_MISSING_THINKING = re.compile("Expected `thinking`|must start with a thinking block")
_CALL_PLACEHOLDER = {"type": "tool_use"}  # marks a call's position among the replayed blocks
_THINKING_BLOCK_TYPES = ("thinking", "redacted_thinking")
_DELTA_FIELDS = ("text", "thinking", "signature", "partial_json")
_RETRYABLE_STOP_REASONS = ("schema_enforcement_failed", "pause_turn")
# Any other reason, such as max_tokens or an unknown one, means that the response is truncated.
_STOP_REASONS: dict[str | None, Stop] = {
    "end_turn": "end",
    "tool_use": "end",
    "stop_sequence": "end",
    "refusal": "refusal",
}


class _AnthropicUsage(Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None


class _AnthropicMessage(Struct):
    content: list[Json] = []
    stop_reason: str | None = None
    usage: _AnthropicUsage | None = None
    error: Any = None


class _AnthropicDelta(Struct):
    text: str = ""
    thinking: str = ""
    signature: str = ""
    partial_json: str = ""
    stop_reason: str | None = None


class _AnthropicEvent(Struct):
    type: str
    index: int = 0
    message: _AnthropicMessage | None = None
    content_block: Json | None = None
    delta: _AnthropicDelta | None = None
    usage: _AnthropicUsage | None = None
    error: Any = None


class _AnthropicBlock(Struct):
    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    input: Any = {}
    partial_json: str = ""


class AnthropicExchange(ModelExchange):
    """One turn over the Messages API."""

    route = "/messages"

    def __init__(
        self,
        access: ProviderAccess,
        turn: Turn,
        on_text: Callable[[str], None],
        traits: ModelTraits,
    ) -> None:
        super().__init__(access, turn, on_text, traits)
        self._blocks: dict[int, Json] = {}
        self._token_counts = dict.fromkeys(_AnthropicUsage.__struct_fields__, 0)
        self._stop_reason: str | None = None

    def build_request_body(self, access: ProviderAccess, turn: Turn) -> Json:
        default_max_tokens = DEFAULT_OUTPUT_TOKENS + get_thinking_budget(turn.options)
        max_tokens = turn.max_output_tokens or default_max_tokens
        options = fit_thinking_budget(turn.options, max_tokens)
        body = {**options, "model": turn.model, "stream": True, "max_tokens": max_tokens}
        schema = turn.output_schema
        if output_format := schema and output_formats.build_anthropic_format(schema):
            self.add_output_format(body, "output_config.format", output_format)
        # The top-level breakpoint tracks the end of the conversation. The other two let every
        # run of an agent share its tools and instructions.
        cache_breakpoint = {
            "cache_control": body.setdefault("cache_control", {"type": "ephemeral"})
        }
        if turn.tools:
            body["tools"] = encode_tools(turn.tools, _encode_tool)
            body["tools"][-1] = _encode_tool(turn.tools[-1]) | cache_breakpoint
            if turn.requires_tool_call:
                body["tool_choice"] = {"type": "any"}
        if turn.instructions.strip():
            body["system"] = encode_cached_instructions(turn, body["cache_control"])
        messages = _encode_messages(turn)
        if (
            messages[2:]
            and sum(len(message["content"]) for message in messages[-2:]) >= _CACHE_LOOKBACK_BLOCKS
        ):
            messages[-3]["content"][-1] |= cache_breakpoint  # where the last request ended
        return body | {"messages": messages}

    def repair_request(self, error_message: str) -> bool:
        """Let the API drop thinking blocks whose prefix changed, as with new options.

        Thinking is turned off if it is required of a call that another model made.
        """
        if "tool_choice" in error_message:  # A model that thinks cannot be forced to call a tool.
            return bool(self.body.pop("tool_choice", None))
        if _MISSING_THINKING.search(error_message):
            return bool(self.body.pop("thinking", None))
        if "different conversation" not in error_message:
            return False
        thinking = self.body.get("thinking")
        thinking = thinking if isinstance(thinking, dict) else {"type": "adaptive"}
        binding = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
        self.body["thinking"], self.headers["anthropic-beta"] = thinking | binding, _BINDING_BETA
        return True

    def read_event(self, data: bytes) -> None:
        event = json_codec.decode(data, _AnthropicEvent)
        if event.type == "content_block_delta" and event.delta:
            self._apply_delta(event.index, event.delta)
        elif event.type == "content_block_start" and event.content_block:
            self._start_block(event.index, event.content_block)
        elif event.type == "message_start" and event.message:
            self._update_usage(event.message.usage)
        elif event.type == "message_delta" and event.delta:
            self._stop_reason = event.delta.stop_reason or self._stop_reason
            self._update_usage(event.usage)
        elif event.type == "message_stop":
            self.is_complete = True
        elif event.type == "error":
            raise failures.classify_error_payload(event.error)

    def read_response_body(self, data: bytes) -> None:
        message = json_codec.decode(data, _AnthropicMessage)
        if message.error:
            raise failures.classify_error_payload(message.error)
        for index, block in enumerate(message.content):
            self._start_block(index, block)
        self._update_usage(message.usage)
        self._stop_reason, self.is_complete = message.stop_reason, message.stop_reason is not None

    def build_completion(self) -> Completion:
        if self._stop_reason in _RETRYABLE_STOP_REASONS:
            raise failures.build_invalid_response_error(f"It ended with {self._stop_reason}.")
        stop = _STOP_REASONS.get(self._stop_reason, "length")
        blocks = [finalize_text_fields(block) for block in self._blocks.values()]
        calls = [
            parse_tool_call(
                block.id, block.name, block.partial_json or json_codec.encode(block.input), stop
            )
            for block in json_codec.convert(blocks, list[_AnthropicBlock])
            if block.type == "tool_use"
        ]
        uncached_tokens, output_tokens, cache_write_tokens, cache_read_tokens = (
            self._token_counts.values()
        )
        usage = Usage(
            uncached_tokens + cache_write_tokens + cache_read_tokens,
            output_tokens,
            cache_read_tokens,
            cache_write_tokens,
        )
        return Completion(self.text, calls, usage, stop, _get_replay_blocks(blocks))

    def _start_block(self, index: int, block: Json) -> None:
        self._blocks[index] = block
        self.has_hidden_output = block.get("type") != "text"
        self.emit_text(json_codec.convert(block, _AnthropicBlock).text)

    def _apply_delta(self, index: int, delta: _AnthropicDelta) -> None:
        if (block := self._blocks.get(index)) is None:
            raise failures.build_invalid_response_error(
                "A delta refers to an unknown content block."
            )
        for field in _DELTA_FIELDS:
            if chunk := getattr(delta, field):
                append_text_field(block, field, chunk)
        self.emit_text(delta.text)

    def _update_usage(self, usage: _AnthropicUsage | None) -> None:
        """Store the counts in `usage`, which are cumulative."""
        for name in self._token_counts:
            self._token_counts[name] = getattr(usage, name, None) or self._token_counts[name]


def _get_replay_blocks(blocks: list[Json]) -> list[Json] | None:
    if not any(block["type"] in _THINKING_BLOCK_TYPES for block in blocks):
        return None
    replay_blocks: list[Json] = []
    for block in blocks:
        if block["type"] == "tool_use":
            replay_blocks.append(_CALL_PLACEHOLDER)
        elif block["type"] == "text":
            replay_blocks += _encode_content((block.get("text", ""),))
        elif block["type"] != "thinking" or block.get("signature"):  # unsigned if it was cut off
            replay_blocks.append(block)
    return replay_blocks


def _encode_tool(tool: ToolSpec) -> Json:
    schema = schemas.translate_parameters(tool)
    return {"name": tool.name, "description": tool.description, "input_schema": schema}


def _encode_messages(turn: Turn) -> list[Json]:
    """Merge consecutive messages of one role, which puts a turn's results in one message."""
    encoded_messages: list[Json] = []
    for message in turn.messages:
        role = "assistant" if isinstance(message, AssistantMessage) else "user"
        blocks = _encode_blocks(message)
        if encoded_messages and encoded_messages[-1]["role"] == role:
            encoded_messages[-1]["content"] += blocks
        elif blocks:
            encoded_messages.append({"role": role, "content": blocks})
    return encoded_messages


def _encode_blocks(message: Message) -> list[Json]:
    if isinstance(message, ToolMessage):
        result = {"type": "tool_result", "tool_use_id": sanitize_name(message.call_id)}
        blocks = _encode_content(message.parts) or _encode_content(("(no output)",))
        is_plain_text = len(blocks) == 1 and blocks[0]["type"] == "text"
        content = blocks[0]["text"] if is_plain_text else blocks
        return [{**result, "content": content, "is_error": message.is_error}]
    if not isinstance(message, AssistantMessage):
        return _encode_content(message.parts)
    calls = map(_encode_call, message.calls)
    blocks = message.opaque or _encode_content(message.parts)
    return [*(next(calls) if block == _CALL_PLACEHOLDER else block for block in blocks), *calls]


def _encode_content(parts: Content) -> list[Json]:
    """Return one content block for each of `parts`, except blank text, which the API rejects."""
    return [
        _encode_media(part) if isinstance(part, InlineMedia) else {"type": "text", "text": part}
        for part in parts
        if not isinstance(part, str) or part.strip()
    ]


def _encode_media(media: InlineMedia) -> Json:
    source = {"type": "base64", "media_type": media.media_type, "data": media.base64_data}
    return {"type": "document" if media.is_pdf else "image", "source": source}


def _encode_call(call: ModelCall) -> Json:
    return {
        **_CALL_PLACEHOLDER,
        "id": sanitize_name(call.id),
        "name": call.name,
        "input": call.arguments,
    }
