"""Validation of a flow before publishing. All errors are reported together."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from zupflow.core.flows import fields, variables
from zupflow.core.flows.definition import (
    ERROR,
    MAX_EDGES,
    MAX_NODES,
    EdgeDefinition,
    Fault,
    FlowHeader,
    NodeDefinition,
    extract_header_fields,
)
from zupflow.core.flows.fields import Config
from zupflow.core.flows.handlers import Reference
from zupflow.core.flows.programs import find_reachable_nodes
from zupflow.core.flows.registry import NodeRegistry
from zupflow.core.flows.scripts import InlineTests
from zupflow.core.formats import json_codec
from zupflow.core.formats.template_meter import format_value
from zupflow.core.spelling import suggest_spelling

C = TypeVar("C", bound=Config)

MAX_EXPRESSIONS = 20_000
MAX_SUBFLOW_DEPTH = 8
MAX_SUBFLOWS = 50
_MAX_SUGGESTIONS = 50  # Each suggestion compares a name with every node ID.


@dataclass
class FlowCheckReport:
    """The errors, warnings and external references of a flow definition."""

    errors: list[Fault] = field(default_factory=list)
    references: list[tuple[Reference, Fault]] = field(default_factory=list)
    """Each reference, with the location at which to report an error in it."""
    warnings: list[Fault] = field(default_factory=list)
    """These do not prevent publishing."""
    handles: dict[str, list[str]] = field(default_factory=dict)
    """By node ID, for the nodes with a valid config."""

    def list_referenced_names(self, kind: str) -> list[str]:
        """Return the distinct names of the references of `kind`, in order."""
        return list(
            dict.fromkeys(
                reference.name for reference, _ in self.references if reference.kind == kind
            )
        )

    def add_reference_error(self, kind: str, name: str, message: str) -> None:
        """Add an error with `message` at each location that references `name` of `kind`."""
        self.errors += [
            Fault(location.path, message, location.node)
            for reference, location in self.references
            if (reference.kind, reference.name) == (kind, name)
        ]


def check_definition(definition: Any, registry: NodeRegistry) -> FlowCheckReport:
    """Validate `definition` against `registry`, without resolving its external references."""
    if not isinstance(definition, dict):
        return FlowCheckReport([Fault("", "Write an object with start, nodes and edges.")])
    if json_codec.encode(definition).count("{{") > MAX_EXPRESSIONS:
        return FlowCheckReport(
            [Fault("nodes", f"Use at most {MAX_EXPRESSIONS} {{{{ expressions }}}}.")]
        )
    return _DefinitionChecker(definition, registry).run()


def check_subflows(
    key: str, report: FlowCheckReport, get_subflow_keys: Callable[[str], Iterable[str] | None]
) -> list[str]:
    """Add the subflow errors of the flow `key` to `report`, and return all reachable flow keys.

    `get_subflow_keys` returns the keys that a flow calls, or None if the flow does not exist.
    """
    heights: dict[str, int] = {}

    def find_subflow_error(call_path: tuple[str, ...]) -> str | None:
        name = call_path[-1]
        if name in call_path[:-1]:
            return f"Subflows form a cycle: {' → '.join(call_path)}. Use an edge to loop."
        if len(call_path) + heights.get(name, 0) > MAX_SUBFLOW_DEPTH or len(heights) > MAX_SUBFLOWS:
            return f"Use at most {MAX_SUBFLOWS} subflows, nested at most {MAX_SUBFLOW_DEPTH} deep."
        if name in heights:
            return None
        if (subflow_keys := get_subflow_keys(name)) is None:
            return f"No published flow has the key `{name}`. Publish it first."
        for subflow_key in (subflow_keys := list(subflow_keys)):
            if error_message := find_subflow_error((*call_path, subflow_key)):
                return error_message
        heights[name] = max((heights[subflow_key] + 1 for subflow_key in subflow_keys), default=0)
        return None

    for name in report.list_referenced_names("flow"):
        if error_message := find_subflow_error((key, name)):
            report.add_reference_error("flow", name, error_message)
    return list(heights)


class _DefinitionChecker:
    def __init__(self, definition: dict[str, Any], registry: NodeRegistry) -> None:
        self._definition = definition
        self._registry = registry
        self._report = FlowCheckReport()
        self._node_paths: dict[str, str] = {}  # by node id, as are the next two
        self._handles = self._report.handles
        self._targets: dict[str, list[str]] = {}
        self._edge_paths: dict[tuple[str, str], str] = {}
        self._expected_edges: list[tuple[str, str]] = []  # each as a node id and a handle
        self._loop_handles: dict[str, str] = {}  # by node id
        self._edge_targets: dict[tuple[str, str], str] = {}
        self._written_variables: set[str] = set()
        self._variable_reads: list[tuple[str, str, str | None]] = []  # path, variable, node id

    def run(self) -> FlowCheckReport:
        if header := self._parse_config(extract_header_fields(self._definition), FlowHeader, ""):
            self._record_variables(header, "", None)
        self._parse_config({"tests": self._definition.get("tests")}, InlineTests, "")
        for path, raw in self._list_items("nodes", MAX_NODES):
            self._check_node(path, raw)
        for path, raw in self._list_items("edges", MAX_EDGES):
            if edge := self._parse_config(raw, EdgeDefinition, path):
                self._check_edge(path, edge)
        start = format_value(self._definition.get("start"))
        if start in self._node_paths:
            self._check_reachability(start)
        elif start:
            self._report_unknown_node("start", start, None)
        self._warn_of_missing_edges()
        self._warn_of_open_loops()
        # The variables of a node with an invalid config are unknown.
        if header and len(self._handles) == len(self._node_paths):
            self._warn_of_unset_variables()
        return self._report

    def _record_variables(self, config: Config, path: str, node_id: str | None) -> None:
        self._written_variables.update(variables.list_written_variables(config))
        self._variable_reads += [
            (*read, node_id) for read in variables.list_read_variables(config, path)
        ]

    def _warn_of_unset_variables(self) -> None:
        for path, variable, node_id in self._variable_reads:
            if variable.startswith("flow.") and variable not in self._written_variables:
                can_suggest = len(self._report.warnings) < _MAX_SUGGESTIONS
                hint = suggest_spelling(
                    variable,
                    self._written_variables if can_suggest else (),
                    "If the flow's caller supplies it, add it to the flow's `inputs`.",
                )
                message = f"No node sets `{variable}`. {hint}"
                self._report.warnings.append(Fault(path, message, node_id))

    def _warn_of_open_loops(self) -> None:
        for node_id, handle in self._loop_handles.items():
            target = self._edge_targets.get((node_id, handle))
            if not target or node_id not in find_reachable_nodes(self._targets, target):
                message = (
                    f"No path leads from `{handle}` back to this node, so only the first item is "
                    "used. Connect the loop's last node to this one."
                )
                self._report.warnings.append(Fault(self._node_paths[node_id], message, node_id))

    def _warn_of_missing_edges(self) -> None:
        for node_id, handle in self._expected_edges:
            if (node_id, handle) not in self._edge_paths:
                message = (
                    f"The handle `{handle}` has no edge, so it ends the flow with "
                    f"`{handle}_text`. Add an edge to handle it."
                )
                self._report.warnings.append(Fault(self._node_paths[node_id], message, node_id))

    def _add_error(self, path: str, message: str, node_id: str | None = None) -> None:
        self._report.errors.append(Fault(path, message, node_id))

    def _parse_config(
        self, raw: Any, model_type: type[C], path: str, node_id: str | None = None
    ) -> C | None:
        config, errors = fields.parse_config(raw, model_type, path)
        for error_path, error_message in errors:
            self._add_error(error_path, error_message, node_id)
        return config

    def _list_items(self, name: str, limit: int) -> list[tuple[str, Any]]:
        items = self._definition.get(name) or []
        if not isinstance(items, list) or len(items) > limit or (name == "nodes" and not items):
            self._add_error(name, f"Write a list of {name}, at most {limit} long.")
            return []
        return [(f"{name}[{index}]", item) for index, item in enumerate(items)]

    def _check_node(self, path: str, raw: Any) -> None:
        node_id = format_value(raw.get("id")) if isinstance(raw, dict) else ""
        if node_id and self._node_paths.setdefault(node_id, path) != path:
            self._add_error(f"{path}.id", f"{self._node_paths[node_id]} has this id too.", node_id)
        node = self._parse_config(raw, NodeDefinition, path, node_id or None)
        if not node:
            return
        handler = self._registry.find_handler(node.type, node.version)
        if not handler:
            name, error_message = self._registry.explain_missing_handler(node.type)
            self._add_error(f"{path}.{name}", error_message, node.id)
            return
        config = self._parse_config(node.config or {}, handler.config, f"{path}.config", node.id)
        if config is not None:
            self._handles.setdefault(node.id, [*dict.fromkeys((*handler.handles(config), ERROR))])
            self._record_variables(config, f"{path}.config", node.id)
            if handler.loop_handle:
                self._loop_handles[node.id] = handler.loop_handle
            self._expected_edges += [
                (node_id, handle) for handle in handler.list_expected_edges(config)
            ]
            self._report.references += [
                (reference, Fault(f"{path}.config.{reference.field}", "", node.id))
                for reference in handler.references(config)
            ]

    def _check_edge(self, path: str, edge: EdgeDefinition) -> None:
        if edge.source not in self._node_paths:
            self._report_unknown_node(f"{path}.source", edge.source, None)
        if edge.target not in self._node_paths:
            self._report_unknown_node(f"{path}.target", edge.target, edge.source)
        self._targets.setdefault(edge.source, []).append(edge.target)
        self._edge_targets[edge.source, edge.handle] = edge.target
        handles = self._handles.get(edge.source)
        first_edge_path = self._edge_paths.setdefault((edge.source, edge.handle), path)
        if handles and edge.handle not in handles:
            error_message = f"The node has no handle `{edge.handle}`. It has {', '.join(handles)}."
            self._add_error(f"{path}.sourceHandle", error_message, edge.source)
        elif first_edge_path != path:
            error_message = f"{first_edge_path} leaves by `{edge.handle}` too. Keep one."
            self._add_error(f"{path}.sourceHandle", error_message, edge.source)

    def _report_unknown_node(self, path: str, unknown_id: str, node_id: str | None) -> None:
        candidate_ids = self._node_paths if len(self._report.errors) < _MAX_SUGGESTIONS else ()
        self._add_error(
            path,
            f"No node has the id `{unknown_id}`. "
            f"{suggest_spelling(unknown_id, candidate_ids, 'Add it.')}",
            node_id,
        )

    def _check_reachability(self, start: str) -> None:
        reached = find_reachable_nodes(self._targets, start)
        for node_id, path in self._node_paths.items():
            if node_id not in reached:
                self._add_error(path, "No path leads here from the start. Add an edge.", node_id)
