"""Differences between two flow definitions, node by node."""

from zupflow.console.diffs import DiffLine, diff_text
from zupflow.core.formats.template_meter import format_value
from zupflow.core.formats.yaml_text import to_yaml
from zupflow.core.preemption import allow_preemption
from zupflow.core.records import Json


def diff_definitions(before: Json, after: Json) -> list[tuple[str, list[DiffLine]]]:
    """Return a title and the changed YAML lines for each part that differs in `after`."""
    old_parts, new_parts = _split_definition(before), _split_definition(after)
    changes = []
    for title in new_parts | old_parts:
        allow_preemption()
        old, new = old_parts.get(title), new_parts.get(title)
        if old != new:
            old_text, new_text = (to_yaml(part).rstrip() if part else "" for part in (old, new))
            changes.append((title, diff_text(old_text, new_text)))
    return changes


def _split_definition(definition: Json) -> dict[str, Json]:
    """Return the settings, and each node with its exits but without its position, by title."""
    nodes, edges = (_list_objects(definition.get(name)) for name in ("nodes", "edges"))
    settings = {key: value for key, value in definition.items() if key not in ("nodes", "edges")}
    parts = {"Flow settings": settings}
    for node in nodes:
        fields = {key: value for key, value in node.items() if key not in ("id", "position")}
        parts[f"Step {format_value(node.get('id'))}"] = fields
    for edge in edges:
        part = parts.setdefault(f"Step {format_value(edge.get('source'))}", {})
        handle = format_value(edge.get("sourceHandle")) or "default"
        part[f"exit {handle}"] = edge.get("target")
    return parts


def _list_objects(value: object) -> list[Json]:
    """Return the objects in `value`, which in a draft may not be a list."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
