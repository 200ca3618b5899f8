"""Validation cost is bounded, because tenants supply schemas that run on the event loop."""

from random import Random

import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.capped import run_with_resource_limits
from tests.support.fuzzing import configure_hypothesis
from zupflow.core import limits
from zupflow.core.formats.schemas import Schema
from zupflow.testing import call

TOO_LARGE, UNUSABLE, UNEXPLAINED = "too large to check", "cannot be used", "to be told where"
RECURSIVE = {"type": "object", "properties": {"a": {"$ref": "#"}}}


def build_reference_chain(count, link, last):
    steps = {f"d{n}": link({"$ref": f"#/$defs/d{n + 1}"}) for n in range(count)}
    return {"$defs": {**steps, f"d{count}": last}, "$ref": "#/$defs/d0"}


def build_nested_value(depth, value, wrap=lambda inner: {"a": inner}):
    for _ in range(depth):
        value = wrap(value)
    return value


def case_backtracking_patterns():
    assert "does not match" in Schema({"pattern": "^(a+)+$"}).find_error("a" * 100_000 + "b")
    lookahead_schema = Schema({"pattern": "(?=.*x)y"})
    assert (lookahead_schema.find_error("a" * 300_000), lookahead_schema.unchecked_patterns) == (
        None,
        ["(?=.*x)y"],
    )
    assert UNUSABLE in Schema({"patternProperties": {"(?=.*x)y": {}}}).compile_error


def case_wide_patterns():
    text = Random(0).randbytes(500_000).translate(b"ab" * 128).decode()
    wide = "(a|b)*a(a|b){2000}c"
    assert TOO_LARGE in Schema({"pattern": wide}).find_error(text)
    assert TOO_LARGE in Schema({"patternProperties": {wide: {}}}).find_error({text: 1})


def case_many_patterns():
    many = Schema({"properties": {f"p{n}": {"pattern": rf"\p{{L}}{{9}}{n}"} for n in range(2000)}})
    assert len(many.unchecked_patterns) == 2000 - limits.MAX_SCHEMA_PATTERNS


def case_exponential_references():
    for count in (25, 40):
        assert (
            UNUSABLE
            in Schema(
                build_reference_chain(count, lambda ref: {"anyOf": [ref, ref]}, False)
            ).compile_error
        )
    assert TOO_LARGE in Schema({"anyOf": [RECURSIVE, RECURSIVE]}).find_error(
        build_nested_value(60, 1)
    )


def case_cyclic_and_chained_references():
    assert "circular" in Schema({"$ref": "#"}).compile_error
    assert (
        "circular"
        in Schema(
            build_reference_chain(2, lambda ref: {"not": ref}, {"$ref": "#/$defs/d0"})
        ).compile_error
    )
    assert UNUSABLE in Schema(build_reference_chain(20_000, lambda ref: ref, {})).compile_error
    longest = Schema(
        build_reference_chain(limits.MAX_SUBSCHEMAS // 2 - 1, lambda ref: {"items": ref}, {})
    )
    assert longest.find_error([[1]]) is None


def case_references_that_hide_their_target():
    doubling = build_reference_chain(40, lambda ref: {"anyOf": [ref, ref]}, False)
    assert UNUSABLE in Schema({"allOf": [{"$id": "https://a.invalid", **doubling}]}).compile_error
    assert UNUSABLE in Schema({"$dynamicAnchor": "a", "items": {"$dynamicRef": "#a"}}).compile_error
    assert UNUSABLE in Schema({"$ref": "https://a.invalid/schema.json"}).compile_error


def case_unevaluated_properties():
    schema = build_nested_value(
        28, {}, lambda inner: {"allOf": [inner], "unevaluatedProperties": False}
    )
    assert UNUSABLE in Schema(schema).compile_error


def case_deep_and_large_schemas():
    assert (
        UNUSABLE in Schema(build_nested_value(900, {}, lambda inner: {"not": inner})).compile_error
    )
    assert UNUSABLE in Schema({"description": "x" * limits.MAX_SCHEMA_BYTES}).compile_error


def case_exponential_errors():
    assert TOO_LARGE in Schema({"items": {"type": "string"}}).find_error([1] * 1_000_000)
    large, names = {"a": "x" * 1_000_000}, [f"x{n}" for n in range(2000)]
    assert UNEXPLAINED in Schema({"anyOf": [{"required": [n]} for n in names]}).find_error(large)
    assert UNEXPLAINED in Schema({"required": names}).find_error(large)
    assert len(Schema({"additionalProperties": False}).find_error({"x" * 1_000_000: 1})) < 700


def case_expensive_comparisons():
    choices = [[n] for n in range(20_000)]
    assert TOO_LARGE in Schema({"items": {"enum": choices}}).find_error([[19_999]] * 20_000)
    assert TOO_LARGE in Schema({"uniqueItems": True}).find_error(
        [10**30 + n for n in range(20_000)]
    )


def case_huge_numbers():
    assert TOO_LARGE in Schema({"items": {"multipleOf": 10**4000 + 1}}).find_error([10**4200] * 900)
    assert TOO_LARGE in Schema({"items": {"multipleOf": 1e-308}}).find_error([1.7e308] * 50_000)


def test_expensive_schemas_are_rejected_within_resource_limits():
    assert run_with_resource_limits(__file__) == 11


def test_realistic_schemas_and_values_are_validated():
    row = {
        "type": "object",
        "required": ["id"],
        "additionalProperties": False,
        "properties": {
            "id": {"type": "string", "pattern": "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"},
            "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
            "parts": {"type": "array", "items": {"$ref": "https://shop.invalid/s#/$defs/row"}},
        },
    }
    file = {"type": "string", "pattern": "^[A-Za-z0-9+/]*={0,2}$"}
    meta_schema_reference = {"$ref": "http://json-schema.org/draft-07/schema#"}
    properties = {
        "rows": {"items": {"$ref": "#/$defs/row"}},
        "file": file,
        "shape": meta_schema_reference,
    }
    source = {"$id": "https://shop.invalid/s", "$defs": {"row": row}, "properties": properties}
    schema, valid_value = (
        Schema(source),
        {"id": "123e4567-e89b-12d3-a456-426614174000", "note": None},
    )
    assert schema.find_error({"rows": [valid_value] * 3000}) is None
    assert schema.find_error({"file": "QUJD" * 250_000, "shape": {}}) is None
    assert schema.find_error({"rows": [valid_value] * 999 + [valid_value | {"parts": [{}]}]}) == (
        'rows.999.parts.0: "id" is a required property'
    )
    assert "$id" in source


def test_error_for_a_long_value_keeps_its_explanation():
    assert Schema({"maxLength": 5}).find_error("x" * 5000).endswith("is longer than 5 characters")


names = st.sampled_from("ab")
values = st.recursive(
    st.none() | st.integers(0, 3) | names,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner),
    max_leaves=6,
)
leaves = st.sampled_from(
    [{}, {"type": "string"}, {"minimum": 2}, {"pattern": "a"}, {"required": ["a"]}, RECURSIVE]
)
schemas = st.recursive(
    leaves,
    lambda inner: (
        st.dictionaries(st.sampled_from(["not", "items", "unevaluatedProperties"]), inner)
        | st.dictionaries(st.sampled_from(["anyOf", "oneOf"]), st.lists(inner, min_size=1))
        | st.fixed_dictionaries({"properties": st.dictionaries(names, inner)})
    ),
    max_leaves=6,
)


@given(schemas, values)
@configure_hypothesis(100)
def test_cost_limits_change_no_validation_result(schema, value):
    assert (Schema(schema).find_error(value) is None) == jsonschema_rs.is_valid(schema, value)


@pytest.mark.parametrize("schema", [{"$ref": "#"}, {"$ref": "#/nowhere"}, {"properties": 5}])
async def test_tool_with_unusable_schema_is_not_called_and_the_run_continues(zf, schema):
    zf.tools.add("shop", lambda: "done", name="odd", schema=schema)
    agent = await zf.agent(await zf.app())
    zf.model.script(call("shop__odd"), "Sorry.")
    run = await zf.run(agent)
    assert (run["output"], zf.tools.calls) == ("Sorry.", [])
    assert UNUSABLE in str(await zf.events(run))
