"""A scripted model, for tests and for local development without an API key."""

import inspect
import re
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import trio
from msgspec.structs import replace

from zupflow.core.agents.models import AvailableModel
from zupflow.core.agents.output_schemas import is_feedback
from zupflow.core.agents.turns import (
    AssistantMessage,
    Completion,
    Message,
    ModelCall,
    ToolMessage,
    Turn,
    Usage,
    UserMessage,
)
from zupflow.core.formats import json_codec
from zupflow.ports.models import ProviderAccess, ProviderError, check_turn

ScriptedReply = str | ModelCall | list[ModelCall] | Completion | Exception
ScriptStep = ScriptedReply | Callable[[Turn], ScriptedReply | Awaitable[ScriptedReply]]

REFUSED_KEY = "refused-key"
UNKNOWN_MODEL = "unknown-model"

_DEFAULT_USAGE = Usage(10, 5)
_WORD_PATTERN = re.compile(r"\s*\S+\s*|\s+")


def call(tool: str, /, **arguments: Any) -> ModelCall:
    """Return a script step that calls `tool`, named without its app's prefix, with `arguments`."""
    return ModelCall("", tool, arguments)


def echo_last_message(turn: Turn) -> ScriptedReply:
    """Return a reply that repeats the last message of `turn`. This is the default script."""
    last_message = turn.messages[-1]
    return (
        f"You said: {last_message.text}"
        if not isinstance(last_message, ToolMessage)
        else last_message.content
    )


class ScriptedModel:
    """Replies to turn N of each run with step N of the script. The last step repeats.

    The step index is derived from the messages, so runs can share the model, also across restarts.
    It accepts any key except `REFUSED_KEY` and any model except `UNKNOWN_MODEL`. `turns` holds the
    last `remember` requests.
    """

    name = "scripted"

    def __init__(self, *steps: ScriptStep, remember: int = 1000) -> None:
        self.turns: deque[Turn] = deque(maxlen=remember)
        self.script(*steps)

    def script(self, *steps: ScriptStep) -> None:
        """Replace the script with `steps`: replies, or functions from a `Turn` to a reply."""
        self._steps: Sequence[ScriptStep] = steps or [echo_last_message]

    async def complete(
        self, access: ProviderAccess, turn: Turn, on_text: Callable[[str], None]
    ) -> Completion:
        check_turn(turn)
        _validate_key(access)
        if turn.model == UNKNOWN_MODEL:
            raise ProviderError("unknown_model", f"There is no model named {turn.model}.")
        self.turns.append(turn)
        step = self._steps[min(_count_turns(turn.messages), len(self._steps) - 1)]
        reply = step(turn) if callable(step) else step
        if inspect.isawaitable(reply):
            reply = await reply
        await trio.lowlevel.checkpoint_if_cancelled()
        completion = _build_completion(reply, turn)
        for word in _WORD_PATTERN.findall(completion.text):
            on_text(word)
        return completion


class ScriptedProviderCatalog:
    """Lists one model, `scripted`, for any key except `REFUSED_KEY`."""

    name = "scripted"

    async def models(self, access: ProviderAccess) -> list[AvailableModel]:
        _validate_key(access)
        return [AvailableModel("scripted")]


def _validate_key(access: ProviderAccess) -> None:
    if access.api_key == REFUSED_KEY:
        raise ProviderError("key_refused", "The provider refused the connection's key.")


def _count_turns(messages: Sequence[Message]) -> int:
    turn_count = 0
    for message in reversed(messages):
        if isinstance(message, UserMessage) and not is_feedback(message):
            break
        turn_count += isinstance(message, AssistantMessage)
    return turn_count


def _build_completion(reply: ScriptedReply, turn: Turn) -> Completion:
    if isinstance(reply, Exception):
        raise reply
    if isinstance(reply, str):
        return Completion(json_codec.sanitize_text(reply), usage=_DEFAULT_USAGE)
    if not isinstance(reply, Completion):
        reply = Completion(
            calls=reply if isinstance(reply, list) else [reply], usage=_DEFAULT_USAGE
        )
    return replace(
        reply, calls=[_resolve_tool_name(requested_call, turn) for requested_call in reply.calls]
    )


def _resolve_tool_name(requested_call: ModelCall, turn: Turn) -> ModelCall:
    matching_names = (
        tool.name for tool in turn.tools if tool.name.endswith(f"__{requested_call.name}")
    )
    return replace(requested_call, name=next(matching_names, requested_call.name))
