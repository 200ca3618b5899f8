"""Translation of tool schemas to the JSON Schema subset that a provider accepts.

Dropped constraints only guide the model: arguments are validated against the original schema.
"""

from operator import itemgetter
from typing import Any
from urllib.parse import unquote

import msgspec
from cachetools import LRUCache, cached

from zupflow.core.agents.turns import ToolSpec
from zupflow.core.formats.json_codec import as_object, measure_size
from zupflow.core.records import Json
from zupflow.ports.models import ProviderError

_BRANCH_KEYWORDS = ("allOf", "anyOf", "oneOf")
_UNSUPPORTED_ROOT_KEYWORDS = frozenset(
    {*_BRANCH_KEYWORDS, "not", "enum", "const", "$ref", "$schema"}
)
_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_SUBSCHEMA_KEYWORDS = (*_BRANCH_KEYWORDS, "items", "prefixItems", "additionalProperties")
_GEMINI_KEYWORDS = frozenset(
    {"type", "description", "minimum", "maximum", "minItems", "maxItems"}
    | {"minLength", "maxLength", "pattern"}
)
_MAX_NODES = 5000
_MAX_BYTES = 8 * 1024 * 1024  # read or copied in translating one schema
_MAX_CACHE_BYTES = 32 * 1024 * 1024
_MAX_TYPES = 7  # the number of JSON Schema types


def translate_parameters(tool: ToolSpec, *, is_gemini: bool = False) -> msgspec.Raw:
    """Return the encoded parameter schema of `tool`, in Gemini's subset if `is_gemini`.

    Raises:
        ProviderError: `invalid_turn`, if the schema is malformed or expands beyond the limits.
    """
    try:
        return _translate_schema(msgspec.json.encode(tool.parameters), is_gemini)[0]
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise ProviderError(
            "invalid_turn",
            f"The schema of the tool {tool.name} is malformed or too large for this provider. "
            "Simplify it, or take the tool out of the agent's grant.",
        ) from None


class _ExpansionBudget:
    """Limits reference inlining, which can expand a small schema to gigabytes."""

    def __init__(self) -> None:
        self._node_count = self._byte_count = 0

    def charge_schema(self, schema: Any, copy_count: int = 1) -> None:
        self._node_count, self._byte_count = (
            self._node_count + 1,
            self._byte_count + copy_count * measure_size(schema),
        )
        if self._node_count > _MAX_NODES or self._byte_count > _MAX_BYTES:
            raise ValueError(
                f"Its references expand to over {_MAX_NODES} nodes or {_MAX_BYTES} bytes."
            )


@cached(LRUCache(_MAX_CACHE_BYTES, getsizeof=itemgetter(1)))
def _translate_schema(source: bytes, is_gemini: bool) -> tuple[msgspec.Raw, int]:
    """Return the translation of the schema `source`, and its size in the cache."""
    original, budget = msgspec.json.decode(source), _ExpansionBudget()
    schema = _flatten_root(original, original, budget)
    schema = (
        _GeminiSchemaTranslator(original, budget).translate_node(schema, ())
        if is_gemini
        else _add_missing_items(schema)
    )
    text = msgspec.json.encode(schema)
    return msgspec.Raw(text), 500 + len(source) + len(text)


def _flatten_root(schema: Json, root: Json, budget: _ExpansionBudget, depth: int = 0) -> Json:
    """Merge top-level branches, because OpenAI and Anthropic require a plain object there."""
    schema = _resolve_reference(schema.get("$ref"), root) | schema
    budget.charge_schema(schema)
    properties, required = dict(schema.get("properties") or {}), list(schema.get("required") or ())
    for keyword in _BRANCH_KEYWORDS if depth < 2 else ():
        for branch in schema.get(keyword, ()):
            flattened = _flatten_root(as_object(branch), root, budget, depth + 1)
            for name, property_schema in flattened["properties"].items():
                existing = properties.setdefault(name, property_schema)
                if existing != property_schema:
                    properties[name] = {"anyOf": [existing, property_schema]}
            required += flattened.get("required", ()) if keyword == "allOf" else ()
    retained = {
        key: value for key, value in schema.items() if key not in _UNSUPPORTED_ROOT_KEYWORDS
    }
    retained |= {"type": "object", "properties": properties}
    return retained | {"required": list(dict.fromkeys(required))} if required else retained


def _add_missing_items(schema: Any) -> Any:
    """Add `items` to each array schema that lacks it, as OpenAI requires."""
    if isinstance(schema, list):
        return [_add_missing_items(branch) for branch in schema]
    if not isinstance(schema, dict):
        return schema
    result = schema | {
        key: _add_missing_items(schema[key]) for key in _SUBSCHEMA_KEYWORDS if key in schema
    }
    for key in _SCHEMA_MAPS:
        if key in schema:
            result[key] = {
                name: _add_missing_items(property_schema)
                for name, property_schema in schema[key].items()
            }
    if "array" in _list_types(schema) and not isinstance(result.get("items"), dict):
        result["items"] = {}
    return result


class _GeminiSchemaTranslator:
    """Translates to Gemini's subset of OpenAPI 3.0. Gemini rejects any other keyword."""

    def __init__(self, root: Json, budget: _ExpansionBudget) -> None:
        self._root = root
        self._budget = budget

    def translate_node(self, source_schema: Any, reference_stack: tuple[str, ...]) -> Json:
        self._budget.charge_schema(source_schema)
        schema = dict(as_object(source_schema))
        if reference := schema.pop("$ref", None):
            if reference in reference_stack:  # A recursive reference cannot be inlined.
                return {"type": "object"}
            return self.translate_node(
                _resolve_reference(reference, self._root) | schema, (*reference_stack, reference)
            )
        if parts := schema.pop("allOf", None):
            return self._merge_schemas(
                [self.translate_node(part, reference_stack) for part in (*parts, schema)]
            )
        if len(types := _list_types(schema)) > 1:
            return self._translate_union(
                [schema | {"type": schema_type} for schema_type in types], {}, reference_stack
            )
        if branches := schema.pop("anyOf", None) or schema.pop("oneOf", None):
            return self._translate_union(branches, schema, reference_stack)
        return self._translate_simple_schema(
            schema | {"type": types[0]} if types else schema, reference_stack
        )

    def _translate_union(
        self, branches: list[Any], shared_schema: Json, reference_stack: tuple[str, ...]
    ) -> Json:
        options = [self.translate_node(branch, reference_stack) for branch in branches]
        values = [option for option in options if option.get("type") != "null"] or [{}]
        nullable = {"nullable": True} if len(values) < len(options) else {}
        translated_shared = self.translate_node(shared_schema, reference_stack)
        self._budget.charge_schema(translated_shared, copy_count=len(values))
        if len(values) == 1:
            return self._merge_schemas([values[0], translated_shared]) | nullable
        return {
            "anyOf": [self._merge_schemas([translated_shared, value]) for value in values]
        } | nullable

    def _merge_schemas(self, parts: list[Json]) -> Json:
        merged: Json = {}
        for part in parts:
            properties = merged.get("properties", {}) | part.get("properties", {})
            required = list(dict.fromkeys(merged.get("required", []) + part.get("required", [])))
            merged |= part
            merged |= {
                key: value
                for key, value in (("properties", properties), ("required", required))
                if value
            }
        return merged

    def _translate_simple_schema(self, schema: Json, reference_stack: tuple[str, ...]) -> Json:
        result = {key: value for key, value in schema.items() if key in _GEMINI_KEYWORDS}
        values = [schema["const"]] if "const" in schema else schema.get("enum") or []
        if values and all(isinstance(value, str) and value for value in values):
            result |= {"type": "string", "enum": values}
        elif values:  # Only strings may be listed.
            enum_description = f"One of {msgspec.json.encode(values).decode()}."
            result["description"] = f"{result.get('description', '')} {enum_description}".lstrip()
        if properties := schema.get("properties"):
            property_schemas = {
                name: self.translate_node(property_schema, reference_stack)
                for name, property_schema in properties.items()
            }
            result |= {"type": "object", "properties": property_schemas}
            if required := [
                name for name in schema.get("required", ()) if name in property_schemas
            ]:
                result["required"] = required
        if result.get("type") == "array":
            result["items"] = self.translate_node(schema.get("items"), reference_stack)
        return result


def _resolve_reference(reference: Any, root: Json) -> Json:
    """Return the target of a local `reference` in `root`, or the empty schema for any other."""
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return {}
    node: Any = root
    for segment in unquote(reference).split("/")[1:]:
        if isinstance(node, list) and segment.isdecimal() and int(segment) < len(node):
            node = node[int(segment)]
        else:
            node = as_object(node).get(segment.replace("~1", "/").replace("~0", "~"))
    return as_object(node)


def _list_types(schema: Json) -> list[str]:
    schema_type = schema.get("type", [])
    return schema_type[:_MAX_TYPES] if isinstance(schema_type, list) else [schema_type]
