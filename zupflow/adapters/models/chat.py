"""The chat completions API, as OpenRouter, Ollama, vLLM, llama.cpp and Gemini implement it."""

import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from zupflow.adapters.models import chat_encoding, failures, foreign_calls, output_formats
from zupflow.adapters.models.dialect import (
    ModelExchange,
    append_text_field,
    build_usage,
    finalize_text_fields,
    fit_thinking_budget,
    parse_tool_call,
)
from zupflow.adapters.models.inline_reasoning import (
    InlineReasoningFilter,
    ModelTraits,
    is_vendor_api,
)
from zupflow.adapters.models.tool_cache import encode_tools
from zupflow.core.agents.output_schemas import is_feedback
from zupflow.core.agents.turns import (
    Completion,
    Stop,
    Turn,
    Usage,
)
from zupflow.core.formats import json_codec
from zupflow.core.records import Json
from zupflow.ports.models import ProviderAccess

# Any other finish reason counts as truncation, so that an incomplete answer is never `end`.
_STOP_REASONS: dict[str, Stop] = {
    **dict.fromkeys(("stop", "eos", "eos_token", "end_turn", "stop_sequence"), "end"),
    **dict.fromkeys(("tool_calls", "tool_call", "tool_use", "function_call"), "end"),
    **dict.fromkeys(("content_filter", "refusal", "safety", "sensitive", "recitation"), "refusal"),
}
_RETRYABLE_FINISH_REASON = re.compile(
    "abort|insufficient_system_resource|network_error|malformed_function_call"
)
_MAX_CALLS = 1000
_MAX_PARSE_ATTEMPTS = 20  # per call, to avoid quadratic cost on a long stream
_DETAIL_TEXT_FIELDS = {"reasoning.text": "text", "reasoning.summary": "summary"}


class _FunctionDelta(Struct):
    name: str | None = None
    arguments: str | Json | None = None


class _ToolCallDelta(Struct):
    index: int | None = None
    id: str | None = None
    function: _FunctionDelta | None = None
    extra_content: Json | None = None


class _ChatContentPart(Struct):
    text: str = ""


class _MessageDelta(Struct):
    content: str | list[_ChatContentPart] | None = None
    refusal: str | None = None
    tool_calls: list[_ToolCallDelta] | None = None
    function_call: _FunctionDelta | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[Json] | None = None
    extra_content: Json | None = None


class _ChunkChoice(Struct):
    delta: _MessageDelta | None = None
    message: _MessageDelta | None = None
    finish_reason: str | None = None
    error: Any = None


class _PromptTokenDetails(Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None  # OpenRouter's


class _ChatCompletionsUsage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_cache_hit_tokens: int | None = None  # DeepSeek's
    prompt_tokens_details: _PromptTokenDetails | None = None


class _ProviderChunk(Struct):
    choices: list[_ChunkChoice] | None = None
    usage: _ChatCompletionsUsage | None = None
    error: Any = None


class _PartialToolCall(Struct):
    index: int | None
    id: str = ""
    name: str = ""
    arguments: list[str] = []
    extra: Json = {}
    parse_count: int = 0  # attempts to parse `arguments`, to detect their end


class ChatExchange(ModelExchange):
    """One turn over the chat completions API."""

    route = "/chat/completions"

    def __init__(
        self,
        access: ProviderAccess,
        turn: Turn,
        on_text: Callable[[str], None],
        traits: ModelTraits,
    ) -> None:
        super().__init__(access, turn, on_text, traits)
        self._calls: list[_PartialToolCall] = []
        self._reasoning: Json = {}  # message fields to send back unchanged
        self._reasoning_details: list[Json] = []
        self._content_filter = InlineReasoningFilter(traits, self.emit_text)
        self._is_vendor_api = is_vendor_api(access, turn.model)
        self._usage = Usage()
        self._stop_reason: Stop = "end"

    def build_request_body(self, access: ProviderAccess, turn: Turn) -> Json:
        options = turn.options
        is_anthropic = access.provider == "openrouter" and "anthropic/" in turn.model
        if is_anthropic and turn.max_output_tokens:
            options = fit_thinking_budget(options, turn.max_output_tokens)
        body = {**options, "model": turn.model, "stream": True}
        body["stream_options"] = {"include_usage": True}
        if turn.max_output_tokens:
            body["max_tokens"] = turn.max_output_tokens  # the only name that Ollama reads
        if turn.tools:
            is_gemini = "gemini" in turn.model.lower() or "googleapis.com" in (
                access.base_url or ""
            )
            body["tools"] = encode_tools(turn.tools, chat_encoding.encode_tool, is_gemini)
            if turn.requires_tool_call:
                body["tool_choice"] = "required"
            if access.provider == "openrouter":  # or it may pick a host that ignores tools
                body.setdefault("provider", {"require_parameters": True})
        if turn.output_schema is not None:
            self._request_output_format(body, access, turn, turn.output_schema)
        cache_control = body.pop("cache_control", {"type": "ephemeral"}) if is_anthropic else None
        return body | {"messages": chat_encoding.encode_messages(turn, cache_control)}

    def _request_output_format(
        self, body: Json, access: ProviderAccess, turn: Turn, schema: Json
    ) -> None:
        if turn.tools and not is_vendor_api(access, turn.model):
            # These servers apply the schema to all output, so the model could never call a tool.
            if not is_feedback(turn.messages[-1]):
                return
            body["tool_choice"] = "none"
        json_schema = output_formats.build_openai_format(schema)
        self.add_output_format(
            body, "response_format", {"type": "json_schema", "json_schema": json_schema}
        )

    def repair_request(self, error_message: str) -> bool:
        body = self.body
        if "max_completion_tokens" in error_message and "max_tokens" in body:
            self.body = {"max_completion_tokens": body.pop("max_tokens"), **body}
            return True
        if "reasoning_content" in error_message and re.search(
            "missing|passed back", error_message, re.I
        ):
            return chat_encoding.add_missing_reasoning(body["messages"])
        if foreign_calls.repair_calls(body["messages"], error_message):
            return True
        optional_fields = "stream_options", "tool_choice"
        return any(name in error_message and body.pop(name, None) for name in optional_fields)

    def read_event(self, data: bytes) -> None:
        if data.strip() == b"[DONE]":
            self.is_complete = True
        else:
            self._read_chunk(json_codec.decode(data, _ProviderChunk))

    def read_response_body(self, data: bytes) -> None:
        self._read_chunk(json_codec.decode(data, _ProviderChunk))
        self.is_complete = True

    def build_completion(self) -> Completion:
        self._content_filter.finish(is_complete=self._stop_reason == "end")
        if self._content_filter.reasoning:
            self._reasoning["content"] = self._content_filter.reasoning
        calls = [
            parse_tool_call(
                call.id, call.name, "".join(call.arguments), self._stop_reason, call.extra or None
            )
            for call in self._calls
        ]
        if not (self.text or calls or self._usage.output_tokens) and self._stop_reason == "end":
            raise failures.build_invalid_response_error(
                "It contains no text, tool calls or output tokens."
            )
        reasoning = finalize_text_fields(self._reasoning)
        if self._reasoning_details:
            reasoning["reasoning_details"] = [
                finalize_text_fields(detail) for detail in self._reasoning_details
            ]
            reasoning.pop("reasoning", None)  # the same text again
        return Completion(self.text, calls, self._usage, self._stop_reason, reasoning or None)

    def _read_chunk(self, chunk: _ProviderChunk) -> None:
        if chunk.error:
            raise failures.classify_error_payload(chunk.error)
        if usage := chunk.usage:
            details = usage.prompt_tokens_details or _PromptTokenDetails()
            self._usage = build_usage(
                usage.prompt_tokens,
                usage.completion_tokens,
                usage.total_tokens,
                details.cached_tokens or usage.prompt_cache_hit_tokens,
                details.cache_write_tokens,
            )
        for choice in (chunk.choices or ())[:1]:
            if choice.error or choice.finish_reason == "error":
                raise failures.classify_error_payload(choice.error)
            if delta := choice.delta or choice.message:
                self._read_delta(delta, is_complete_message=not choice.delta)
            if choice.finish_reason:
                self._read_finish_reason(choice.finish_reason.lower())

    def _read_finish_reason(self, reason: str) -> None:
        if match := _RETRYABLE_FINISH_REASON.search(reason):
            raise failures.build_invalid_response_error(f"Its finish_reason is {match[0]}.")
        if self._stop_reason == "end":
            self._stop_reason = _STOP_REASONS.get(reason, "length")
        self.is_complete = True

    def _read_delta(self, delta: _MessageDelta, is_complete_message: bool) -> None:
        if (
            delta.reasoning
            or delta.reasoning_content
            or delta.reasoning_details
            or delta.extra_content
        ):
            self._read_reasoning(delta, is_complete_message)
        if content := delta.content:
            text = content if isinstance(content, str) else "".join(part.text for part in content)
            separates_reasoning = bool(
                self._is_vendor_api or self._reasoning or self._reasoning_details
            )
            self._content_filter.feed(text, separates_reasoning=separates_reasoning)
        if delta.refusal:
            self._stop_reason = "refusal"
            self.emit_text(delta.refusal)
        if delta.tool_calls:
            self._read_calls(delta.tool_calls, is_complete_message)
        elif delta.function_call:
            self._read_calls([_ToolCallDelta(function=delta.function_call)], is_complete_message)

    def _read_calls(self, call_deltas: list[_ToolCallDelta], is_complete_message: bool) -> None:
        for call_delta in call_deltas:
            if is_complete_message or not (call := self._find_continued_call(call_delta)):
                self._calls.append(call := _PartialToolCall(call_delta.index))
            if len(self._calls) > _MAX_CALLS:
                raise failures.build_invalid_response_error(
                    f"It exceeds the limit of {_MAX_CALLS} tool calls.", transient=False
                )
            function = call_delta.function or _FunctionDelta()
            call.id, call.name = call.id or call_delta.id or "", call.name or function.name or ""
            arguments = function.arguments or ""
            call.arguments.append(
                arguments if isinstance(arguments, str) else json_codec.encode(arguments)
            )
            call.extra |= call_delta.extra_content or {}

    def _find_continued_call(self, call_delta: _ToolCallDelta) -> _PartialToolCall | None:
        """Return the call that `call_delta` continues. Some servers send no index, or always 0."""
        for call in reversed(self._calls):
            has_index = call_delta.index is not None
            if has_index and call.index != call_delta.index:
                continue
            if call_delta.id and call.id:
                if call_delta.id == call.id:
                    return call
                continue
            repeats_name = call.name and call_delta.function and call_delta.function.name
            return (
                None if repeats_name and (not has_index or _has_complete_arguments(call)) else call
            )
        return None

    def _read_reasoning(self, delta: _MessageDelta, is_complete_message: bool) -> None:
        for field in ("reasoning", "reasoning_content"):
            if text := getattr(delta, field):
                append_text_field(self._reasoning, field, text)
        if delta.extra_content:
            self._reasoning.setdefault("extra_content", {}).update(delta.extra_content)
        for detail in delta.reasoning_details or ():
            if is_complete_message or not (
                self._reasoning_details
                and _merge_reasoning_detail(self._reasoning_details[-1], detail)
            ):
                self._reasoning_details.append(detail)


def _has_complete_arguments(call: _PartialToolCall) -> bool:
    if not call.arguments[-1].rstrip().endswith("}") or call.parse_count == _MAX_PARSE_ATTEMPTS:
        return False
    call.parse_count += 1
    return not parse_tool_call("", "call", "".join(call.arguments), "end").fault


def _merge_reasoning_detail(last_detail: Json, delta: Json) -> bool:
    """Merge `delta` into `last_detail` if it continues that block, and return whether it did.

    A stream splits a reasoning block into chunks, but the signature covers the complete block.
    """
    field = _DETAIL_TEXT_FIELDS.get(str(delta.get("type")))
    is_same_block = all(last_detail.get(key) == delta.get(key) for key in ("type", "index"))
    if not field or not is_same_block or last_detail.get("signature"):
        return False
    append_text_field(last_detail, field, str(delta.get(field) or ""))
    last_detail |= {key: value for key, value in delta.items() if value and key != field}
    return True
