"""Bound arguments: a tool's arguments that the run supplies, and that the model does not see.

Bindings are applied when a definition is read, and are not part of its hash. A change to them
therefore takes effect in the same commit, without a listing or a review.
"""

import re
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from zupflow.core.errors import ValidationError
from zupflow.core.openapi.operations import BODY_ARGUMENT
from zupflow.core.records import Json
from zupflow.core.tools.apps import ToolDefinition

_ANNOTATION = "bound_arguments"
_MAX_BRANCH_DEPTH = 8
_INTEGER = re.compile(r"-?(?:0|[1-9][0-9]{0,30})")


def bind_arguments(tool: ToolDefinition, bindings: Mapping[str, str | None]) -> ToolDefinition:
    """Return `tool` without the arguments in `bindings`, or `tool` itself if it has none of them.

    Args:
        tool: A definition, whose annotations will list its bound arguments.
        bindings: An app's `bound_arguments`. A key with the prefix `TOOL:` takes precedence.
    """
    prefix = f"{tool.name}:"
    own = {key.removeprefix(prefix): bindings[key] for key in bindings if key.startswith(prefix)}
    schema, bound = tool.input_schema, []
    for key, source in (own | {k: v for k, v in bindings.items() if k not in own}).items():
        for path in _list_paths(key, tool):
            removed: list[Json] = []
            schema = _remove_property(schema, path, schema.get("$defs", {}), removed, 0)
            if removed:
                bound.append({"path": path, "source": source, "type": removed[0].get("type")})
    if not bound:
        return tool
    return replace(tool, input_schema=schema, annotations=tool.annotations | {_ANNOTATION: bound})


def _list_paths(key: str, tool: ToolDefinition) -> list[list[str]]:
    """A plain name stands for each parameter and top-level body field of that name."""
    if key.startswith(f"{BODY_ARGUMENT}."):
        return [key.split(".")]
    parameters = tool.annotations.get("http", {}).get("parameters", ())
    aliases = [
        [parameter.get("argument", parameter["name"])]
        for parameter in parameters
        if parameter["name"] == key
        or (parameter["location"] == "header" and parameter["name"].lower() == key.lower())
    ]
    return [[key], *aliases, [BODY_ARGUMENT, key]]


def _remove_property(
    schema: Json, path: list[str], definitions: Json, removed: list[Json], depth: int
) -> Json:
    """Return `schema` without the property at `path`, and append its schemas to `removed`."""
    if depth > _MAX_BRANCH_DEPTH:
        return schema
    copy, removed_count = dict(schema), len(removed)
    if reference := copy.pop("$ref", None):
        target = definitions[reference.rpartition("/")[2]] | copy
        copy = _remove_property(target, path, definitions, removed, depth + 1)
        return copy if len(removed) > removed_count else schema
    for keyword in copy.keys() & {"anyOf", "allOf"}:
        copy[keyword] = [
            _remove_property(branch, path, definitions, removed, depth + 1)
            for branch in copy[keyword]
        ]
    if copy.get("items"):
        copy["items"] = _remove_property(copy["items"], path, definitions, removed, depth + 1)
    name, properties = path[0], dict(copy.get("properties", {}))
    if name in properties and path[1:]:
        properties[name] = _remove_property(properties[name], path[1:], definitions, removed, depth)
    elif name in properties:
        removed.append(properties.pop(name))
    if not path[1:] and name in copy.get("required", ()):
        copy["required"] = [required for required in copy["required"] if required != name]
        removed.append({})
    copy |= {"properties": properties} if "properties" in copy else {}
    return copy if len(removed) > removed_count else schema


def add_bound_values(arguments: Json, annotations: Json, run_values: Json) -> Json:
    """Return `arguments` with the bound arguments of the tool that has `annotations`.

    Args:
        arguments: The model's arguments. A value that it gave for a bound one is replaced.
        annotations: Those of a tool that `bind_arguments` returned.
        run_values: The run's `user`, `context` and ids.

    Raises:
        ValidationError: The run has no value for a bound argument.
    """
    for binding in annotations.get(_ANNOTATION, ()):
        value: Any = None
        if source := binding["source"]:
            value = run_values
            for name in source.split("."):
                value = value.get(name) if isinstance(value, dict) else None
            if value in (None, ""):
                raise ValidationError(f"The tool needs `{source}`, which this run does not have.")
        arguments = _set_value(arguments, binding["path"], _convert_value(value, binding["type"]))
    return arguments


def _convert_value(value: Any, schema_type: Any) -> Any:
    """Convert between text and integers, since `user` is always text and an id may be either."""
    types = schema_type if isinstance(schema_type, list) else [schema_type]
    if "string" in types:
        return str(value) if type(value) is int else value
    is_integer = isinstance(value, str) and _INTEGER.fullmatch(value)
    return int(value) if is_integer and {"integer", "number"} & {*types} else value


def _set_value(container: Any, path: list[str], value: Any) -> Any:
    """Return a copy of `container` with `value` at `path`, or without that key if it is None."""
    if isinstance(container, list):
        return [_set_value(item, path, value) for item in container]
    members = dict(container) if isinstance(container, dict) else {}
    if value is None and path[0] not in members:
        return container
    if path[1:]:
        members[path[0]] = _set_value(members.get(path[0]), path[1:], value)
    elif value is None:
        del members[path[0]]
    else:
        members[path[0]] = value
    return members
