"""Conversion of a document's schema objects to JSON Schema 2020-12.

A converted schema still has references into the document, which `bundling` removes. Keywords that
are dropped or relaxed here are left to the API's own validation.
"""

import re
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from zupflow.core import limits
from zupflow.core.formats import json_codec
from zupflow.core.formats.json_codec import as_list, as_object
from zupflow.core.formats.truncation import truncate_text
from zupflow.core.openapi.documents import resolve_pointer
from zupflow.core.preemption import allow_preemption
from zupflow.core.records import Json

_MAX_DESCRIPTION_CHARACTERS = 500
_MAX_NESTED_DEFINITIONS = 24  # that are being converted at once, to merge an `allOf`
_MAX_MERGED_PARTS = 100
SUBSCHEMA_KEYWORDS = ("items", "additionalProperties")
SCHEMA_LIST_KEYWORDS = ("allOf", "anyOf", "prefixItems")
_COPIED_KEYWORDS = frozenset(
    {"type", "enum", "const", "default", "format", "required", "readOnly", "uniqueItems"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
    | {f"{end}{of}" for end in ("min", "max") for of in ("Length", "Items", "Properties")}
)
_NUMERIC_KEYWORD = re.compile(r"(?:min|max)[a-zA-Z]+")
_TYPE_ALIASES = {
    **dict.fromkeys(("int", "int32", "int64", "long"), "integer"),
    **dict.fromkeys(("float", "double", "decimal"), "number"),
    **dict.fromkeys(("str", "text", "date", "datetime", "date-time", "uuid"), "string"),
    "bool": "boolean",
}
_OVERRIDABLE_KEYWORDS = ("description", "default", "format", "readOnly", "additionalProperties")


class Definition(NamedTuple):
    """A converted schema, with its `size` in bytes and each reference that occurs in it."""

    schema: Json
    size: int
    references: list[str]


class SchemaConverter:
    """Converts the schemas of `document`, and each referenced one only once."""

    def __init__(self, document: Json) -> None:
        self._document = document
        self._definitions: dict[str, Definition] = {}
        self._converting: list[str] = []

    def get_definition(self, reference: str) -> Definition:
        """Return the converted target of `reference`. Raises `UnsupportedOperationError`."""
        if reference not in self._definitions:
            self._converting.append(reference)
            try:
                schema = self.convert_schema(resolve_pointer(self._document, reference))
            finally:
                self._converting.pop()
            size, references = json_codec.measure_size(schema), list(iterate_references(schema))
            self._definitions[reference] = Definition(schema, size, references)
        return self._definitions[reference]

    def dereference_schema(self, schema: Json) -> Json:
        """Return the converted `schema` with its own reference replaced, unless it is circular."""
        for _ in range(_MAX_NESTED_DEFINITIONS):
            reference = schema.get("$ref")
            is_too_deep = len(self._converting) >= _MAX_NESTED_DEFINITIONS
            if not reference or reference in self._converting or is_too_deep:
                break
            siblings = {key: value for key, value in schema.items() if key != "$ref"}
            schema = self.get_definition(reference).schema | siblings
        return schema

    def convert_schema(self, source: Any) -> Json:
        """Return the schema object `source` as JSON Schema. Raises `UnsupportedOperationError`."""
        allow_preemption()
        source = as_object(source)
        schema = _copy_constraints(source) | self._convert_children(source)
        parts = [self.convert_schema(part) for part in as_list(source.get("allOf"))]
        if isinstance(reference := source.get("$ref"), str):
            parts.insert(0, {"$ref": reference})
        # Branches often overlap, so that a strict `oneOf` would reject every call.
        parts += [
            {"anyOf": [self.convert_schema(branch) for branch in branches]}
            for keyword in ("oneOf", "anyOf")
            if (branches := as_list(source.get(keyword)))
        ]
        if "enum" in schema and "type" in schema:
            parts = []  # A larger enum that this one narrows would only lengthen the prompt.
        if len(parts) == 1 and not schema.keys() & {"properties", "required"}:
            schema = parts[0] | schema
        elif parts:
            schema = self._merge_parts([*parts, schema])
        is_nullable = source.get("nullable") is True or source.get("x-nullable") is True
        return _allow_null(schema) if is_nullable else schema

    def _convert_children(self, source: Json) -> Json:
        children: Json = {}
        if properties := as_object(source.get("properties")):
            children["properties"] = {
                name: self.convert_schema(child) for name, child in properties.items()
            }
        if items := as_list(source.get("prefixItems") or source.get("items")):
            children["prefixItems"] = [self.convert_schema(item) for item in items]
        if isinstance(source.get("items"), dict):
            children["items"] = self.convert_schema(source["items"])
        additional = None if "patternProperties" in source else source.get("additionalProperties")
        if additional is False or isinstance(additional, dict):
            children["additionalProperties"] = additional is not False and self.convert_schema(
                additional
            )
        return children

    def _merge_parts(self, parts: list[Json]) -> Json:
        """Return one schema for all of `parts`. What cannot be merged stays in `allOf`."""
        if len(parts) > _MAX_MERGED_PARTS:
            return {"allOf": parts}
        merged: Json = {}
        for part in parts:
            merged = _merge_schemas(merged, self.dereference_schema(self._drop_subtypes(part)))
        return merged

    def _drop_subtypes(self, part: Json) -> Json:
        """Return a base type without its list of subtypes, each of which refers back to it."""
        target = as_object("$ref" in part and resolve_pointer(self._document, part["$ref"]))
        subtypes = as_list(target.get("oneOf") or target.get("anyOf"))
        if not any(as_object(subtype).get("$ref") in self._converting for subtype in subtypes):
            return part
        return self.convert_schema(target | {"oneOf": None, "anyOf": None})


def _copy_constraints(source: Json) -> Json:
    schema = {key: value for key, value in source.items() if key in _COPIED_KEYWORDS}
    _repair_keywords(schema, as_object(source.get("properties")))
    if schema.get("default", 0) is None:
        del schema["default"]
    if schema.get("enum") == []:  # Some generators write it for an enum that is defined elsewhere.
        del schema["enum"]
    encoding = source.get("contentEncoding", "binary" if "contentMediaType" in source else None)
    is_json_text = "json" in str(source.get("contentMediaType"))
    if schema.get("type") == "file" or (encoding == "binary" and not is_json_text):
        schema = {"type": "string"} | schema | {"format": "binary"}
        schema["type"] = "string" if schema["type"] == "file" else schema["type"]
    description = source.get("description") or ("const" in source and source.get("title"))
    if description := read_text_field(description, _MAX_DESCRIPTION_CHARACTERS):
        schema["description"] = description
    if _is_portable_pattern(source.get("pattern")):
        schema["pattern"] = source["pattern"]
    return schema


def _repair_keywords(schema: Json, properties: Json) -> None:
    """Correct the unambiguous mistakes of hand-written documents in `schema`."""
    if isinstance(type_name := schema.get("type"), str):
        schema["type"] = _TYPE_ALIASES.get(type_name.lower(), type_name.lower())
    for keyword, value in schema.items():
        is_quoted = isinstance(value, str) and _NUMERIC_KEYWORD.fullmatch(keyword)
        if is_quoted and re.fullmatch(r"-?[0-9]{1,18}", value):
            schema[keyword] = int(value)
    if isinstance(schema.get("required"), bool):  # The parent's `required` receives it.
        del schema["required"]
    names = [name for name, child in properties.items() if as_object(child).get("required") is True]
    if names:
        schema["required"] = list(dict.fromkeys(as_list(schema.get("required")) + names))


def _is_portable_pattern(pattern: Any) -> bool:
    """A provider rejects the whole request if it cannot compile a pattern, such as `\\p{L}`."""
    if not isinstance(pattern, str) or len(pattern) > limits.MAX_PATTERN_CHARACTERS:
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            return bool(re.compile(pattern))
    except (re.error, OverflowError, RecursionError):
        return False


def _merge_schemas(first: Json, second: Json) -> Json:
    allow_preemption()
    merged, remainder = dict(first), {}
    for keyword, value in second.items():
        if keyword == "$ref":
            remainder[keyword] = value
        elif merged.setdefault(keyword, value) == value or keyword in _OVERRIDABLE_KEYWORDS:
            merged[keyword] = value
        elif keyword == "properties":
            merged[keyword] = first[keyword] | {
                name: _merge_property(first[keyword].get(name), child)
                for name, child in value.items()
            }
        elif keyword == "required":
            merged[keyword] = list(dict.fromkeys(as_list(first[keyword]) + as_list(value)))
        elif keyword == "allOf":
            merged[keyword] = first[keyword] + value
        else:
            remainder[keyword] = value
    return merged | {"allOf": [*merged.get("allOf", ()), remainder]} if remainder else merged


def _merge_property(first: Json | None, second: Json) -> Json:
    if not first or first == second:
        return second
    return _merge_schemas(_merge_schemas({}, first), second)


def _allow_null(schema: Json) -> Json:
    if schema.keys() & {"$ref", "allOf", "anyOf", "const"}:
        outer = {key: schema[key] for key in ("description", "readOnly") if key in schema}
        inner = {key: value for key, value in schema.items() if key not in outer}
        branches = inner["anyOf"] if len(inner) == 1 and "anyOf" in inner else [inner]
        return {"anyOf": [*branches, {"type": "null"}]} | outer
    if isinstance(schema.get("type"), str):
        schema = schema | {"type": [schema["type"], "null"]}
    values = as_list(schema.get("enum"))
    return schema | {"enum": [*values, None]} if values and None not in values else schema


def read_text_field(value: Any, max_characters: int) -> str:
    """Return `value` stripped and cut to `max_characters`, or "" if it is not a string."""
    return truncate_text(value.strip(), max_characters) if isinstance(value, str) else ""


def iterate_subschemas(schema: Json) -> Iterator[Json]:
    """Yield the direct subschemas of the converted `schema`."""
    yield from schema.get("properties", {}).values()
    for keyword in SCHEMA_LIST_KEYWORDS:
        yield from schema.get(keyword, ())
    yield from (schema[keyword] for keyword in SUBSCHEMA_KEYWORDS if schema.get(keyword))


def iterate_references(schema: Json) -> Iterator[str]:
    """Yield each reference in the converted `schema`, at any depth."""
    allow_preemption()
    if "$ref" in schema:
        yield schema["$ref"]
    for subschema in iterate_subschemas(schema):
        yield from iterate_references(subschema)
