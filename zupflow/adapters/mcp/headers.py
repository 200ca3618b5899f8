"""The routing headers in which MCP revision 2026-07-28 mirrors parts of a request."""

import base64
import re
from collections.abc import Iterator
from typing import Any

from zupflow.core.formats import json_codec
from zupflow.core.records import Json

PropertyPath = tuple[str, ...]

_ANNOTATION = "x-mcp-header"
_HEADER_NAME_PATTERN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_SAFE_HEADER_VALUE_PATTERN = re.compile(r"(?!=\?base64\?.*\?=$)(?! )[ -~]*(?<! )")
_INSTANCE_KEYWORDS = {"const", "default", "enum", "examples"}
_SCHEMA_MAP_KEYWORDS = {"$defs", "definitions", "dependentSchemas", "patternProperties"}


def encode_header_value(text: str) -> str:
    """Return `text` unchanged if it is a safe header value, or else in MCP's base64 form."""
    if _SAFE_HEADER_VALUE_PATTERN.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def find_mirrored_properties(schema: Json) -> dict[str, PropertyPath] | None:
    """Return the annotated property paths of `schema` by header name, or None if one is invalid."""
    paths_by_header: dict[str, PropertyPath] = {}
    for path, node in _find_annotated_schemas(schema, ()):
        name = node[_ANNOTATION]
        is_supported = path and node.get("type") in ("string", "integer", "boolean")
        if (
            not (is_supported and isinstance(name, str) and _HEADER_NAME_PATTERN.fullmatch(name))
            or name.lower() in paths_by_header
        ):
            return None
        paths_by_header[name.lower()] = path or ()
    return paths_by_header


def build_parameter_headers(schema: Json, arguments: Json) -> dict[str, str]:
    """Return the `mcp-param-*` headers for the `arguments` that `schema` annotates."""
    headers: dict[str, str] = {}
    if _ANNOTATION not in json_codec.encode(schema):  # much faster than traversing `schema`
        return headers
    for name, path in (find_mirrored_properties(schema) or {}).items():
        value: Any = arguments
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, float) and value.is_integer():
            value = int(value)  # JSON Schema takes 2.0 for an integer.
        if isinstance(value, str | int):
            text = str(value).lower() if isinstance(value, bool) else str(value)
            headers[f"mcp-param-{name}"] = encode_header_value(text)
    return headers


def strip_annotations(node: Any) -> Any:
    """Return the schema `node` without its `x-mcp-header` annotations."""
    if not isinstance(node, dict):
        return node
    return {key: strip_annotations(child) for key, child in node.items() if key != _ANNOTATION}


def _find_annotated_schemas(
    node: Any, path: PropertyPath | None
) -> Iterator[tuple[PropertyPath | None, Json]]:
    """Yield each annotated schema with its path, or None if not reached by `properties` alone."""
    if isinstance(node, list):
        for child in node:
            yield from _find_annotated_schemas(child, None)
    if not isinstance(node, dict):
        return
    if _ANNOTATION in node:
        yield path, node
    for keyword, value in node.items():
        if keyword == "properties" and isinstance(value, dict):
            for name, child in value.items():
                yield from _find_annotated_schemas(child, None if path is None else (*path, name))
        elif keyword in _SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
            yield from _find_annotated_schemas(list(value.values()), None)
        elif keyword not in _INSTANCE_KEYWORDS:
            yield from _find_annotated_schemas(value, None)
