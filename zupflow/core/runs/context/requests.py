"""The model request of a turn, as a pure function of stored events and the agent version.

The run actor sends what `build_request` returns, and the inspector shows it.
"""

from collections.abc import Iterable, Sequence
from operator import attrgetter

import msgspec
from msgspec import Struct

from zupflow.core.agents.content import count_characters
from zupflow.core.agents.models import Model
from zupflow.core.agents.output_schemas import build_output_instructions
from zupflow.core.agents.records import Agent
from zupflow.core.agents.turns import AssistantMessage, Message, ToolSpec, Turn
from zupflow.core.records import Json
from zupflow.core.runs.context.stored_results import READ_TOOL, SEARCH_TOOL
from zupflow.core.runs.records import Run, StoredEvent
from zupflow.core.runs.setup import OfferedTool, Toolset
from zupflow.core.runs.transcript import RequestItem, Transcript
from zupflow.core.tools.unavailable_tools import build_instructions

_RESULT_TOOLS = {
    spec.name: OfferedTool(spec, "", "", spec.name, "builtin") for spec in (READ_TOOL, SEARCH_TOOL)
}
_is_partial = attrgetter("is_partial")


class RequestContent(Struct, frozen=True):
    """The part of a request that is the same for every model, and its size in characters."""

    instructions: str
    shared_characters: int  # the agent's own part of `instructions`
    items: list[RequestItem]
    messages: list[Message]  # of `items`, oldest first
    toolset: Toolset
    fixed_size: int  # of the instructions and the tools
    message_size: int
    output_schema: Json | None = None
    requires_tool_call: bool = False

    @property
    def tools(self) -> list[ToolSpec]:
        """The definitions of the offered tools."""
        return self.toolset.specs

    @property
    def size(self) -> int:
        """The characters of the whole request."""
        return self.fixed_size + self.message_size

    def build_turn(self, model: Model) -> Turn:
        """Return this request for `model`."""
        return Turn(
            model=model.name,
            instructions=self.instructions,
            shared_characters=self.shared_characters,
            messages=self.messages,
            tools=self.toolset.specs,
            max_output_tokens=model.max_output_tokens,
            options=model.options,
            output_schema=self.output_schema,
            requires_tool_call=self.requires_tool_call,
        )


def build_request(
    agent: Agent, run: Run, toolset: Toolset, transcript: Transcript
) -> RequestContent:
    """Return the content of the next request of `run`, whose frozen tools are `toolset`."""
    sections = build_instructions(agent.instructions, run.warnings), *transcript.context
    schema = transcript.output_schema
    if schema is None:
        schema = transcript.inherited_schema if agent.output_schema is None else agent.output_schema
    instructions = "\n\n".join(filter(None, (*sections, build_output_instructions(schema))))
    items = transcript.build_items(transcript.compaction)
    # A summary may cite the ids of results.
    if any(map(_is_partial, items)) or (transcript.summary and toolset.offers):
        offers = toolset.offers | {
            name: offer for name, offer in _RESULT_TOOLS.items() if name not in toolset.offers
        }
        toolset = Toolset(toolset.hash, offers)
    return RequestContent(
        instructions,
        len(agent.instructions),
        items,
        [item.message for item in items],
        toolset,
        len(instructions) + toolset.size,
        measure_items(items),
        schema,
    )


def measure_items(items: Iterable[RequestItem]) -> int:
    """Return the characters of the messages of `items`, with their tool calls."""
    size = 0
    for item in items:
        message = item.message
        size += count_characters(message.parts)
        if isinstance(message, AssistantMessage):
            for call in message.calls:
                size += len(call.name) + len(msgspec.json.encode(call.arguments))
    return size


def read_request_size(entry: StoredEvent) -> int:
    """Return the `size` of the request that a `message.assistant` answered, or 0 if unrecorded."""
    private: Sequence[int] = entry.private
    return private[2] if len(private) > 2 else 0
