"""Encodes the messages and tools of a chat completions request."""

from typing import Any

from zupflow.adapters.models import schemas
from zupflow.adapters.models.dialect import (
    encode_cached_instructions,
    format_tool_result,
)
from zupflow.core.agents.content import (
    Content,
    ContentPart,
    InlineMedia,
    has_media,
    join_text,
    prepend_text,
)
from zupflow.core.agents.turns import (
    AssistantMessage,
    ModelCall,
    ToolMessage,
    ToolSpec,
    Turn,
)
from zupflow.core.formats import json_codec
from zupflow.core.records import Json

_UNANSWERED_RUN_TEXT = "[No answer was given.]"
_RESULT_MEDIA_REQUEST = "[Opening the files that the tools returned.]"
_RESULT_MEDIA_TEXT = (
    "[These are the files of the tool results above, in order. The user did not send them.]"
)


def encode_tool(tool: ToolSpec, is_gemini: bool) -> Json:
    """Return `tool` as an element of the request's `tools`."""
    function: Json = {"name": tool.name, "description": tool.description}
    function["parameters"] = schemas.translate_parameters(tool, is_gemini=is_gemini)
    return {"type": "function", "function": function}


def encode_messages(turn: Turn, cache_control: Any) -> list[Json]:
    """Return the request's `messages`, with cache breakpoints if `cache_control` is set."""
    messages = _arrange_messages(turn)
    breakpoints = _find_cache_breakpoints(messages) if cache_control else ()
    for index, message in enumerate(messages):
        if cache_control and message["role"] == "system" and turn.instructions.strip():
            message["content"] = encode_cached_instructions(turn, cache_control)
        elif "content" in message:
            message["content"] = _encode_content(
                message["content"], cache_control if index in breakpoints else None
            )
    return messages


def _arrange_messages(turn: Turn) -> list[Json]:
    """Return the messages in a role order that servers accept, with `content` still as parts."""
    messages: list[Json] = []
    if turn.instructions:
        messages.append({"role": "system", "content": (turn.instructions,)})
    result_media: list[ContentPart] = []
    for message in turn.messages:
        if result_media and not isinstance(message, ToolMessage):
            _append_user_content(messages, (_RESULT_MEDIA_TEXT, *result_media))
            result_media = []
        if isinstance(message, ToolMessage):
            parts = format_tool_result(message)
            if has_media(parts):  # A tool message can have only text.
                result_media += [part for part in parts if isinstance(part, InlineMedia)]
                parts = (join_text(parts),)
            messages.append({"role": "tool", "tool_call_id": message.call_id, "content": parts})
        elif isinstance(message, AssistantMessage):
            messages.append(_build_assistant_message(message))
        else:
            _append_user_content(messages, message.parts, _UNANSWERED_RUN_TEXT)
    if result_media:
        _append_user_content(messages, (_RESULT_MEDIA_TEXT, *result_media))
    return messages


def _append_user_content(
    messages: list[Json], parts: Content, assistant_text: str = _RESULT_MEDIA_REQUEST
) -> None:
    """Add `parts` as the user's. After a tool message, `assistant_text` precedes them."""
    previous_role = messages[-1]["role"] if messages else None
    if previous_role == "user":  # Many chat templates require roles to alternate.
        messages[-1]["content"] += parts
        return
    if previous_role == "tool":  # Mistral rejects a user message after a tool message.
        messages.append({"role": "assistant", "content": (assistant_text,)})
    messages.append({"role": "user", "content": parts})


def _encode_content(parts: Content, cache_control: Any) -> str | list[Json]:
    """Return `parts` as a message's `content`, as a cache breakpoint if `cache_control` is set."""
    if has_media(parts):
        blocks = [_encode_part(part) for part in parts if part]
        blocks[-1] |= {"cache_control": cache_control} if cache_control else {}
        return blocks
    text = join_text(parts)
    if cache_control and text.strip():  # Anthropic rejects a blank text block.
        return [{"type": "text", "text": text, "cache_control": cache_control}]
    return text


def _encode_part(part: ContentPart) -> Json:
    if not isinstance(part, InlineMedia):
        return {"type": "text", "text": part}
    if part.is_pdf:
        return {"type": "file", "file": {"filename": part.name, "file_data": part.data_url}}
    return {"type": "image_url", "image_url": {"url": part.data_url}}


def _find_cache_breakpoints(messages: list[Json]) -> set[int]:
    """Return the indexes of the previous request's end and of the last message."""
    roles = [message["role"] for message in messages]
    assistant_indexes = [index for index, role in enumerate(roles) if role == "assistant"]
    return {len(messages) - 1, *(index - 1 for index in assistant_indexes[-1:] if index)}


def add_missing_reasoning(messages: list[Json]) -> bool:
    """Give each answer the `reasoning_content` that DeepSeek requires. Return if any lacked it."""
    incomplete_messages = [
        message
        for message in messages
        if message["role"] == "assistant" and not message.get("reasoning_content")
    ]
    for message in incomplete_messages:
        message["reasoning_content"] = "(not recorded)"
    return bool(incomplete_messages)


def _build_assistant_message(message: AssistantMessage) -> Json:
    encoded_message = {"role": "assistant", **(message.opaque or {})}
    inline_reasoning = encoded_message.get("content", "")
    if inline_reasoning or message.text:
        encoded_message["content"] = prepend_text(inline_reasoning, message.parts)
    if message.calls:
        encoded_message["tool_calls"] = [_encode_call(call) for call in message.calls]
    return encoded_message


def _encode_call(call: ModelCall) -> Json:
    function = {"name": call.name, "arguments": json_codec.encode(call.arguments)}
    signature_fields = {"extra_content": call.opaque} if call.opaque else {}
    return {"id": call.id, "type": "function", "function": function, **signature_fields}
