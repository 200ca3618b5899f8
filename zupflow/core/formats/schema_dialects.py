"""Normalization of draft-4, OpenAPI 3.0 and nonconforming JSON Schemas to JSON Schema 2020-12."""

import math
import re
from contextlib import suppress
from typing import Any

import jsonschema_rs

from zupflow.core.records import Json

_KNOWN_DIALECT = re.compile(
    r"(http://json-schema\.org/draft-0[467]|https://json-schema\.org/draft/20(19-09|20-12))/schema#?"
)
_TYPE_ALIASES = {
    "string": ("str", "text", "date", "datetime"),
    "integer": ("int", "long"),
    "number": ("float", "double", "decimal"),
    "boolean": ("bool",),
    "array": ("list", "tuple"),
    "object": ("dict", "map"),
    "null": ("none",),
}
_TYPES = {alias: name for name, aliases in _TYPE_ALIASES.items() for alias in (name, *aliases)}
_SCHEMA_KEYWORDS = {
    *("items", "additionalItems", "unevaluatedItems", "contains", "not", "if", "then", "else"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
}
_SCHEMA_LIST_KEYWORDS = {"allOf", "anyOf", "oneOf", "prefixItems"}
_SCHEMA_MAP_KEYWORDS = {"properties", "patternProperties", "$defs", "definitions"}
_EXCLUSIVE_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_COUNT_KEYWORDS = {
    f"{end}{of}" for end in ("min", "max") for of in ("Length", "Items", "Properties")
}
_NUMBER_KEYWORDS = {"multipleOf", *_EXCLUSIVE_BOUNDS, *_EXCLUSIVE_BOUNDS.values(), *_COUNT_KEYWORDS}
# Keywords that constrain nothing, and are removed when their value has another type.
_ANNOTATION_TYPES = {
    **dict.fromkeys(("title", "description", "format", "$comment"), str),
    **dict.fromkeys(("deprecated", "readOnly", "writeOnly"), bool),
    "examples": list,
}


def normalize_schema(schema: Json) -> Json:
    """Return `schema` with older and loose forms rewritten, without modifying it.

    A schema that is valid both as 2020-12 and in its declared dialect is returned as it is, so its
    tool keeps its pinned hash.
    A constraint with no valid equivalent is left in place, for the validator to report.
    """
    content = {keyword: value for keyword, value in schema.items() if keyword != "$schema"}
    has_known_dialect = _KNOWN_DIALECT.fullmatch(str(schema.get("$schema")))
    if not _is_valid_schema(content) or (has_known_dialect and not _is_valid_schema(schema)):
        return dict(_normalize_subschema(content))
    return schema if has_known_dialect else content


def _is_valid_schema(schema: Json) -> bool:
    try:
        return jsonschema_rs.meta.is_valid(schema)
    except ValueError:  # a value that the native validator cannot represent
        return False


def _normalize_subschema(source: Any) -> Any:
    if isinstance(source, str) and source.lower() in _TYPES:
        return {"type": _TYPES[source.lower()]}
    if source is None or source == []:  # Go and PHP serialize an empty object this way.
        return {}
    if not isinstance(source, dict):
        return source
    schema = {key: value for key, value in source.items() if not _is_unset(key, value)}
    _convert_exclusive_bounds(schema)
    _convert_tuple_items(schema)
    _collect_required(schema)
    _normalize_type(schema)
    return {key: _normalize_keyword(key, value) for key, value in schema.items()}


def _is_unset(keyword: str, value: Any) -> bool:
    if keyword in _ANNOTATION_TYPES:
        return not isinstance(value, _ANNOTATION_TYPES[keyword])
    if value == [] and (keyword in _SCHEMA_LIST_KEYWORDS or keyword in ("enum", "items")):
        return True
    return value is None and keyword not in ("const", "default")


def _normalize_keyword(keyword: str, value: Any) -> Any:
    if keyword in ("additionalProperties", "uniqueItems") and value in ("true", "false"):
        return bool(value == "true")
    if keyword in _SCHEMA_KEYWORDS:
        return _normalize_subschema(value)
    if keyword in _SCHEMA_LIST_KEYWORDS and isinstance(value, list):
        return [_normalize_subschema(item) for item in value]
    if keyword in _SCHEMA_MAP_KEYWORDS and (isinstance(value, dict) or value == []):
        return {name: _normalize_subschema(item) for name, item in dict(value).items()}
    if keyword in _NUMBER_KEYWORDS and isinstance(value, str):
        with suppress(ValueError):
            if math.isfinite(number := float(value)):
                return int(number) if number.is_integer() else number
    return value


def _convert_exclusive_bounds(schema: Json) -> None:
    for keyword, bound in _EXCLUSIVE_BOUNDS.items():
        if isinstance(schema.get(keyword), bool) and schema.pop(keyword) and bound in schema:
            schema[keyword] = schema.pop(bound)


def _convert_tuple_items(schema: Json) -> None:
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")


def _collect_required(schema: Json) -> None:
    """Move draft 3's `required: true` from each property to its parent's list."""
    declared, properties = schema.get("required"), schema.get("properties")
    if isinstance(declared, bool):
        del schema["required"]
    names = declared if isinstance(declared, list) else []
    if isinstance(declared, str):
        names = [declared]
    if isinstance(properties, dict):
        names = names + [
            name
            for name, child in properties.items()
            if isinstance(child, dict) and child.get("required") is True
        ]
    if names:
        schema["required"] = list(dict.fromkeys(map(str, names)))


def _normalize_type(schema: Json) -> None:
    if "type" not in schema:
        return
    declared = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    names = [_TYPES.get(str(name).lower(), str(name)) for name in declared]
    if schema.pop("nullable", None) is True:
        names.append("null")
    if not names or {"any", ""} & {name.lower() for name in names}:
        del schema["type"]
    elif names != declared or len(set(names)) < len(names):
        unique_names = list(dict.fromkeys(names))
        schema["type"] = unique_names[0] if len(unique_names) == 1 else unique_names
