"""Output schemas in the subsets of JSON Schema that the providers' native modes accept.

A translation may omit constraints, because the answer is validated against the original schema.
"""

import re
from typing import Any

from zupflow.core.records import Json
from zupflow.ports.models import ProviderError

_STRUCTURE_KEYWORDS = frozenset(
    {"type", "properties", "required", "items", "anyOf", "enum", "const", "description", "title"}
    | {"$defs", "definitions"}
)
_OPENAI_KEYWORDS = _STRUCTURE_KEYWORDS | {
    *("pattern", "minItems", "maxItems", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
}
_FORMATS = frozenset(
    {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
)
# Omitting these would forbid values that the schema requires, or leave a value without a type.
_UNSUPPORTED_KEYWORDS = frozenset(
    {"allOf", "patternProperties", "prefixItems", "if", "dependentRequired", "dependentSchemas"}
)
_LOCAL_DEFINITION = re.compile(r"#/(\$defs|definitions)/([^/~%]+)")
_FORMAT_ERROR = re.compile(
    "response_format|json.schema|structured.output|grammar|requested parameters", re.IGNORECASE
)


class _UnsupportedSchemaError(Exception):
    """The schema has no equivalent in a provider's subset."""


def build_openai_format(schema: Json) -> Json:
    """Return the `name`, `schema` and `strict` fields for OpenAI's APIs and compatible ones."""
    schema = _inline_root(schema)
    strict_schema = _translate_root(schema, _OPENAI_KEYWORDS, requires_all_properties=True)
    return {"name": "output", "schema": strict_schema or schema, "strict": bool(strict_schema)}


def build_anthropic_format(schema: Json) -> Json | None:
    """Return the `format` of Anthropic's `output_config`, or None if it cannot express `schema`."""
    translated = _translate_root(_inline_root(schema), _STRUCTURE_KEYWORDS)
    return translated and {"type": "json_schema", "schema": translated}


def may_concern_format(error: ProviderError) -> bool:
    """Return whether the request that got `error` may succeed without a native output format."""
    return error.code == "invalid_turn" or (
        error.code == "provider_error" and bool(_FORMAT_ERROR.search(error.message))
    )


def _inline_root(schema: Json) -> Json:
    """Return `schema` with a top-level `$ref` replaced by the definition that it names."""
    if not (match := _LOCAL_DEFINITION.fullmatch(str(schema.get("$ref")))):
        return schema
    definition = schema.get(match[1], {}).get(match[2])
    siblings = {key: value for key, value in schema.items() if key != "$ref"}
    return definition | siblings if isinstance(definition, dict) else schema


def _translate_root(
    schema: Json, keywords: frozenset[str], *, requires_all_properties: bool = False
) -> Json | None:
    def translate_node(node: Any) -> Json:
        if not isinstance(node, dict) or _UNSUPPORTED_KEYWORDS & node.keys():
            raise _UnsupportedSchemaError
        if "$ref" in node:
            return {"$ref": node["$ref"]}
        result = {key: value for key, value in node.items() if key in keywords}
        if node.get("format") in _FORMATS:
            result["format"] = node["format"]
        for key in ("properties", "$defs", "definitions"):
            if key in node:
                result[key] = {name: translate_node(child) for name, child in node[key].items()}
        if branches := node.get("anyOf") or node.get("oneOf"):
            result["anyOf"] = [translate_node(branch) for branch in branches]
            return result
        types = _get_types(node)
        result.setdefault("type", types[0])
        if "array" in types:
            result["items"] = translate_node(node.get("items"))
        if "object" in types:
            names, required = {*node.get("properties", ())}, {*node.get("required", ())}
            is_closable = node.get("additionalProperties", not names) is False
            if (
                not is_closable
                or required - names
                or (requires_all_properties and names - required)
            ):
                raise _UnsupportedSchemaError
            result["additionalProperties"] = False
        return result

    try:
        is_object = schema.get("type") == "object" and not {"anyOf", "oneOf"} & schema.keys()
        return translate_node(schema) if is_object else None
    except _UnsupportedSchemaError:
        return None


def _get_types(node: Json) -> list[str]:
    """Return the declared types of `node`, or `string` if it lists only strings."""
    if declared := node.get("type"):
        return declared if isinstance(declared, list) else [declared]
    values = node.get("enum", [node.get("const")])
    if all(isinstance(value, str) for value in values):
        return ["string"]
    raise _UnsupportedSchemaError
