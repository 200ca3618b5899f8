"""Translation of tool schemas for providers."""

import json

import pytest

from zupflow.adapters.models import schemas
from zupflow.core.agents.turns import ToolSpec
from zupflow.ports.models import ProviderError

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def translate_schema(schema, **options):
    return json.loads(
        bytes(schemas.translate_parameters(ToolSpec("refund", "", schema), **options))
    )


def build_object_schema(**properties):
    return {"type": "object", "properties": properties}


def test_plain_object_schema_is_unchanged():
    schema = build_object_schema(a={"$ref": "#/$defs/A"}) | {
        "$defs": {"A": TEXT},
        "required": ["a"],
    }
    assert translate_schema(schema) == schema


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ({"$schema": "https://json-schema.org/draft/2020-12/schema"}, build_object_schema()),
        (
            {
                "oneOf": [
                    build_object_schema(a=TEXT) | {"required": ["a"]},
                    build_object_schema(b=TEXT),
                ]
            },
            build_object_schema(a=TEXT, b=TEXT),
        ),
        (
            {"anyOf": [build_object_schema(a=TEXT), build_object_schema(a=NUMBER)]},
            build_object_schema(a={"anyOf": [TEXT, NUMBER]}),
        ),
        (
            {"allOf": [build_object_schema(a=TEXT) | {"required": ["a"]}]},
            build_object_schema(a=TEXT) | {"required": ["a"]},
        ),
        (
            build_object_schema(items={"type": "array"}),
            build_object_schema(items={"type": "array", "items": {}}),
        ),
    ],
)
def test_root_is_flattened_and_arrays_get_items(source, expected):
    assert translate_schema(source) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ({"type": "integer", "exclusiveMinimum": 0, "default": 1, "title": "N"}, NUMBER),
        ({"type": ["string", "null"], "format": "uri"}, TEXT | {"nullable": True}),
        ({"anyOf": [{"$ref": "#/$defs/A"}, {"type": "null"}]}, TEXT | {"nullable": True}),
        ({"oneOf": [TEXT, NUMBER]}, {"anyOf": [TEXT, NUMBER]}),
        ({"const": "x"}, TEXT | {"enum": ["x"]}),
        (NUMBER | {"enum": [1, 2]}, NUMBER | {"description": "One of [1,2]."}),
        (
            {"allOf": [build_object_schema(a=TEXT), build_object_schema(b=TEXT)]},
            build_object_schema(a=TEXT, b=TEXT),
        ),
        ({"$ref": "#/$defs/Tree"}, build_object_schema(child={"type": "object"})),
        (
            build_object_schema(const=TEXT) | {"additionalProperties": False},
            build_object_schema(const=TEXT),
        ),
        ({"$ref": "https://elsewhere.example/schema"}, {}),
    ],
)
def test_schema_is_translated_to_gemini_subset(source, expected):
    definitions = {
        "$defs": {"A": TEXT, "Tree": build_object_schema(child={"$ref": "#/$defs/Tree"})}
    }
    assert translate_schema(
        build_object_schema(x=source) | definitions, is_gemini=True
    ) == build_object_schema(x=expected)


def test_exponential_reference_expansion_is_rejected_with_tool_name():
    def build_level_schema(n):
        return build_object_schema(**dict.fromkeys("ab", {"$ref": f"#/$defs/{n + 1}"}))  # noqa: RUF024

    schema = build_level_schema(0) | {
        "$defs": {str(n): build_level_schema(n) for n in range(1, 40)}
    }
    with pytest.raises(ProviderError, match="the tool refund"):
        translate_schema(schema, is_gemini=True)
