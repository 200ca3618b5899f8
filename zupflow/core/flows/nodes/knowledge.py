"""The `search_knowledge` node."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, ClassVar

from msgspec import Meta

from zupflow.core.errors import ValidationError
from zupflow.core.flows.definition import DEFAULT, EMPTY
from zupflow.core.flows.fields import Config, Hint, Text, Value, Variable
from zupflow.core.flows.handlers import (
    Context,
    Event,
    Finished,
    NodeHandler,
    Problem,
    Reference,
    Result,
    SearchKnowledge,
    Wait,
)
from zupflow.core.flows.nodes.calls import JOB_TIMEOUT_SECONDS
from zupflow.core.formats import json_codec
from zupflow.core.knowledge.records import MAX_QUERY_CHARACTERS, Metadata, validate_metadata
from zupflow.core.records import Name


class SearchKnowledgeConfig(Config, frozen=True):
    knowledge_base: Annotated[Name, Hint(picker="knowledge_base")]  # its id or its name
    variable: Annotated[
        Variable, Hint("Save the passages in", "Each has text, title, heading, page and url.")
    ]
    query: Text = Text("{{ message.text }}")
    limit: Annotated[int, Meta(ge=1, le=10), Hint("Number of passages")] = 3
    filter: Annotated[dict[str, Value], Hint("Metadata filter", advanced=True)] = {}
    include_workspace: Annotated[
        bool, Hint("Also search the workspace's own knowledge bases", advanced=True)
    ] = False


class SearchKnowledgeNode(NodeHandler[SearchKnowledgeConfig]):
    """Finds passages in a knowledge base. It exits by `empty` if there are none."""

    name, config = "search_knowledge", SearchKnowledgeConfig
    title, category = "Search knowledge", "Integrations"
    initial_config = {"variable": "passages"}
    handle_labels: ClassVar[Mapping[str, str]] = {DEFAULT: "Next", EMPTY: "Nothing found"}

    def handles(self, config: SearchKnowledgeConfig) -> Sequence[str]:
        return DEFAULT, EMPTY

    def references(self, config: SearchKnowledgeConfig) -> Iterable[Reference]:
        return [Reference("knowledge base", config.knowledge_base, "knowledge_base")]

    def enter(self, config: SearchKnowledgeConfig, context: Context) -> Result:
        if not (query := context.text(config.query).strip()[:MAX_QUERY_CHARACTERS]):
            return Result(EMPTY, {config.variable: []})
        try:
            filter = json_codec.convert(context.values(config.filter), Metadata)
            validate_metadata("filter", filter)
        except ValidationError as error:
            return Result.failed(Problem("invalid_filter", error.message))
        effect = SearchKnowledge(
            config.knowledge_base, query, config.limit, filter, config.include_workspace
        )
        return Result(
            Wait("search", JOB_TIMEOUT_SECONDS), effects=[effect], note=config.knowledge_base
        )

    def resume(
        self, config: SearchKnowledgeConfig, context: Context, event: Event, memo: Any
    ) -> Result:
        if not isinstance(event, Finished):
            return Result.failed(Problem("timeout", "The search did not finish within an hour."))
        if event.problem:
            return Result.failed(event.problem)
        return Result(DEFAULT if event.output else EMPTY, {config.variable: event.output})
