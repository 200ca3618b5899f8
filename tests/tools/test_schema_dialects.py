"""Tools whose input schemas are in an older or loose dialect."""

import pytest

from zupflow.adapters.mcp.messages import parse_tool_definition
from zupflow.core.formats.schemas import Schema

DRAFT_4 = "http://json-schema.org/draft-04/schema#"


def list_input_schema(schema):
    return parse_tool_definition(
        {"name": "tool", "inputSchema": schema}, mirrors_headers=True
    ).input_schema


@pytest.mark.parametrize(
    ("property_schema", "valid", "invalid"),
    [
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({"type": "number", "maximum": 5, "exclusiveMaximum": False}, 5, 6),
        ({"type": "number", "exclusiveMinimum": True}, -1, "a"),
        ({"type": "String", "minLength": "2", "description": None}, "ab", "a"),
        ({"type": "int", "nullable": True}, None, 1.5),
        ({"type": ["str", "string"], "enum": [], "examples": "a"}, "a", 1),
        ({"type": "any", "not": {"type": "bool"}}, 1, True),
        (
            {"type": "array", "items": [{"type": "string"}], "additionalItems": False},
            ["a"],
            ["a", 1],
        ),
        ({"type": "list", "items": "string"}, ["a"], [1]),
        ({"properties": {"a": {"type": "string", "required": True}}}, {"a": ""}, {}),
        ({"properties": [], "required": ["a", "a"], "anyOf": []}, {"a": 1}, {}),
        ({"properties": {"exclusiveMinimum": "boolean"}}, {}, {"exclusiveMinimum": 1}),
        ({"type": "dict", "const": {"type": "int"}}, {"type": "int"}, {"type": "integer"}),
        ("number", 1, "a"),
        ({"type": "object", "required": []}, {}, 1),
        ({"exclusiveMinimum": 0}, 1, 0),
        ({"properties": {"a": True}, "additionalProperties": False}, {"a": 1}, {"b": 1}),
        ({"additionalProperties": "false"}, {}, {"a": 1}),
        ({"uniqueItems": "true"}, [1, 2], [1, 1]),
        ({"type": "date"}, "2027-01-09", 1),
    ],
)
@pytest.mark.parametrize("root", [{}, {"$schema": DRAFT_4}])
def test_loose_schema_is_callable_and_keeps_its_constraints(root, property_schema, valid, invalid):
    input_schema = list_input_schema({**root, "properties": {"value": property_schema}})
    schema = Schema(input_schema)
    assert schema.find_error({"value": valid}) is None
    assert schema.find_error({"value": invalid}).startswith("value")
    assert "$schema" not in input_schema


def test_unknown_dialect_is_not_fetched():
    input_schema = list_input_schema({"$schema": "https://json-schema.org/draft-07/schema"})
    assert Schema(input_schema).find_error({}) is None


def test_valid_schema_is_unchanged():
    schema = {"$schema": DRAFT_4, "properties": {"a": {"type": "string", "nullable": True}}}
    assert list_input_schema(schema) == schema


def test_constraint_without_an_equivalent_is_reported():
    input_schema = list_input_schema({"properties": {"amount": {"maximum": "a lot"}}})
    assert "cannot be used" in Schema(input_schema).find_error({"amount": 1})
