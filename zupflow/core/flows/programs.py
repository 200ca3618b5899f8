"""Validated definitions compiled for execution. A step's cost is independent of node count."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from zupflow.core.flows import answers, fields, variables
from zupflow.core.flows.definition import DEFAULT, FAILURE_HANDLES, parse_header
from zupflow.core.flows.handlers import NodeHandler
from zupflow.core.flows.registry import NodeRegistry
from zupflow.core.formats.template_meter import format_value
from zupflow.core.preemption import allow_preemption
from zupflow.core.records import Json


class Source(Struct, frozen=True):
    """One flow's definition, with its references as resolved at publication."""

    flow_id: str
    key: str
    version: int
    definition: Json
    agents: dict[str, str] = {}  # agent IDs by the name in the definition
    subflows: list[str] = []  # the keys that it calls
    models: dict[str, str] = {}  # model IDs by the name in the definition
    knowledge_bases: dict[str, str] = {}  # likewise


class NodeUnavailableError(Exception):
    """A published node cannot run on this server, for example because its package was removed."""


@dataclass(frozen=True, slots=True)
class CompiledNode:
    """A node's handler and parsed config."""

    handler: NodeHandler[Any]
    config: Any


def find_reachable_nodes(
    targets: Mapping[str, Iterable[str]], start: str, excluded: str | None = None
) -> set[str]:
    """Return the nodes on the paths from `start` that avoid `excluded`, following `targets`."""
    reached: set[str] = set()
    frontier = [start]
    while frontier:
        allow_preemption()
        if (node_id := frontier.pop()) != excluded and node_id not in reached:
            reached.add(node_id)
            frontier += targets.get(node_id, ())
    return reached


class FlowGraph:
    """The nodes and edges of one flow, indexed by node ID."""

    def __init__(self, source: Source, registry: NodeRegistry) -> None:
        definition = source.definition
        header = parse_header(definition)
        self.source = source
        self.header = header
        self.keywords = {answers.normalize_text(word) for word in header.triggers.keywords}
        self._registry = registry
        self._nodes = {format_value(node["id"]): node for node in definition["nodes"]}
        self._compiled_nodes: dict[str, CompiledNode] = {}
        self._nodes_outside_loop: dict[str, set[str]] = {}
        self._edges = {
            (
                format_value(edge["source"]),
                format_value(edge.get("sourceHandle")) or DEFAULT,
            ): format_value(edge["target"])
            for edge in definition.get("edges") or ()
        }

    def get_node_type(self, node_id: str) -> str:
        """Return the type name of the node `node_id`."""
        return format_value(self._nodes[node_id]["type"])

    def get_node(self, node_id: str) -> CompiledNode:
        """Return the node `node_id`, compiling it on first use so that large flows load quickly.

        Raises:
            NodeUnavailableError: The node's type is not installed, or rejects its config.
        """
        if node_id not in self._compiled_nodes:
            node = self._nodes[node_id]
            handler = self._registry.find_handler(
                node["type"], int(float(node.get("version") or 1))
            )
            config = handler and fields.parse_config(node.get("config") or {}, handler.config)[0]
            if not handler or config is None:
                raise NodeUnavailableError(
                    f"This server cannot run `{node['type']}`. Install its package."
                )
            self._compiled_nodes[node_id] = CompiledNode(handler, config)
        return self._compiled_nodes[node_id]

    def get_next_node_id(self, node_id: str, handle: str) -> str | None:
        """Return the target of `handle`, or None. Non-failure handles fall back to `default`."""
        target = self._edges.get((node_id, handle))
        return (
            target if target or handle in FAILURE_HANDLES else self._edges.get((node_id, DEFAULT))
        )

    def is_back_edge(self, source: str, target: str) -> bool:
        """Return whether every path from the start to `source` passes through `target`."""
        if target not in self._nodes_outside_loop:
            targets: dict[str, list[str]] = {}
            for (node_id, _), next_id in self._edges.items():
                targets.setdefault(node_id, []).append(next_id)
            self._nodes_outside_loop[target] = find_reachable_nodes(
                targets, self.header.start, target
            )
        return source not in self._nodes_outside_loop[target]

    def list_chat_nodes(self) -> list[str]:
        """Return the IDs of the nodes that write to, wait for or change the contact."""
        node_ids = []
        for node_id in self._nodes:
            with suppress(NodeUnavailableError):  # It fails when a session enters it.
                node = self.get_node(node_id)
                written_variables = variables.list_written_variables(node.config)
                if node.handler.requires_contact(node.config) or any(
                    name.startswith("contact.") for name in written_variables
                ):
                    node_ids.append(node_id)
        return node_ids


class FlowProgram:
    """A flow version, the first of `sources`, and the subflows published with it."""

    def __init__(self, sources: list[Source], registry: NodeRegistry) -> None:
        self.graphs: Mapping[str, FlowGraph] = {
            source.key: FlowGraph(source, registry) for source in sources
        }
        self.root = self.graphs[sources[0].key]
        self._missing_contact_reason: str | None = None

    def explain_contact_requirement(self) -> str:
        """Return why the flow cannot run without a contact, or an empty string if it can."""
        if self._missing_contact_reason is None:
            reasons = (
                f"The node `{node_id}` of the flow `{key}` needs a contact."
                for key, graph in self.graphs.items()
                for node_id in graph.list_chat_nodes()
            )
            self._missing_contact_reason = next(reasons, "")
        return self._missing_contact_reason
