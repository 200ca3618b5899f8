"""A cost model that estimates the work of JSON Schema validation before it starts.

The validator is native code on the event loop and cannot be interrupted. The model therefore counts
every subschema that might be applied to each part of a value, assuming that no branch
short-circuits.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import msgspec

from zupflow.core import limits
from zupflow.core.formats import json_codec
from zupflow.core.formats.json_pointer import follow_pointer
from zupflow.core.preemption import allow_preemption
from zupflow.core.records import Json

_BYTES_PER_STEP = 200  # that native code compares, or states that a pattern moves through
_IN_PLACE_KEYWORDS = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_DEPENDENT_KEYWORDS = ("dependentSchemas", "dependencies")
_UNEVALUATED_KEYWORDS = ("unevaluatedProperties", "unevaluatedItems")
_EACH_ITEM_KEYWORDS = ("additionalItems", "unevaluatedItems", "contains")
_COMPARISON_KEYWORDS = ("enum", "const", "required", "dependentRequired", "dependencies")
_STRING_KEYWORDS = ("minLength", "maxLength", "format", "contentEncoding", "contentMediaType")
_NUMERIC_KEYWORDS = ("multipleOf", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_LONG_NUMBER = re.compile(rb"[\[,:]-?\d{17}")
_DRAFT = re.compile(r"https?://json-schema\.org/.*")
_PATTERN_TOKEN = re.compile(
    r"\\.|\[(?:\\.|[^]\\[])*]|\{(\d{1,9})(?:,(\d{0,9}))?}|[^*+?^$|]", re.DOTALL
)


@dataclass(eq=False)
class Subschema:
    """A subschema, with the children that it applies to the same value or to nested values."""

    source: Json
    weight: float = 1
    per_character: float = 0
    in_place: list["Subschema"] = field(default_factory=list)
    by_name: dict[str, "Subschema"] = field(default_factory=dict)
    by_position: list["Subschema"] = field(default_factory=list)
    other_values: list["Subschema"] = field(default_factory=list)
    each_value: list["Subschema"] = field(default_factory=list)
    each_name: list["Subschema"] = field(default_factory=list)
    each_item: list["Subschema"] = field(default_factory=list)


class SchemaCostModel:
    """The cost model of `schema`, which it modifies so that references are unambiguous.

    Construction raises `ValueError` if the schema exceeds a limit or has an unsupported reference.
    """

    def __init__(self, schema: Json) -> None:
        self._schema, self._base = schema, str(schema.get("$id", "")).removesuffix("#")
        self._subschemas_by_id: dict[int, Subschema] = {}
        self.subschemas: list[Subschema] = []
        self._root = self._register_subschema(schema)
        for subschema in self.subschemas:  # `_link_children` appends to the list.
            allow_preemption()
            self._link_children(subschema)
        measured: dict[Subschema, tuple[int, int]] = {}
        expansion = sum(
            _measure_expansion(subschema, measured, 0)[0] for subschema in self.subschemas
        )
        if expansion > limits.MAX_SCHEMA_STEPS:
            raise ValueError(f"Its references expand to over {limits.MAX_SCHEMA_STEPS} subschemas.")

    def is_within_budget(self, value: Any) -> bool:
        """Return whether validating `value` takes at most `limits.MAX_SCHEMA_STEPS` steps."""
        steps = 0.0
        for subschema, instance in self.iterate_applications(value):
            steps += subschema.weight + _estimate_steps(subschema, instance)
            if steps > limits.MAX_SCHEMA_STEPS:
                return False
        return True

    def iterate_applications(self, value: Any) -> Iterator[tuple[Subschema, Any]]:
        """Yield each subschema with each part of `value` that it may be applied to."""
        stack: list[Iterator[tuple[Subschema, Any]]] = [iter([(self._root, value)])]
        while stack:
            if application := next(stack[-1], None):
                allow_preemption()
                yield application
                stack.append(_iterate_children(*application))
            else:
                stack.pop()

    def _register_subschema(self, source: Any) -> Subschema:
        if not isinstance(source, dict):
            return Subschema({})
        if id(source) not in self._subschemas_by_id:
            if len(self.subschemas) == limits.MAX_SUBSCHEMAS:
                raise ValueError(f"It has more than {limits.MAX_SUBSCHEMAS} subschemas.")
            self.subschemas.append(self._subschemas_by_id.setdefault(id(source), Subschema(source)))
        return self._subschemas_by_id[id(source)]

    def _collect_subschemas(self, source: Json, *keywords: str) -> list[Subschema]:
        values = [source[keyword] for keyword in keywords if keyword in source]
        return [
            self._register_subschema(item)
            for value in values
            for item in (value if isinstance(value, list) else [value])
        ]

    def _collect_named_subschemas(self, source: Json, keyword: str) -> dict[str, Subschema]:
        mapping = source.get(keyword)
        return (
            {name: self._register_subschema(value) for name, value in mapping.items()}
            if isinstance(mapping, dict)
            else {}
        )

    def _link_children(self, subschema: Subschema) -> None:
        source = subschema.source
        subschema.in_place = self._collect_subschemas(
            source, *_IN_PLACE_KEYWORDS
        ) + self._resolve_reference(source)
        subschema.in_place += [
            child
            for key in _DEPENDENT_KEYWORDS
            for child in self._collect_named_subschemas(source, key).values()
        ]
        if any(keyword in source for keyword in _UNEVALUATED_KEYWORDS):
            subschema.in_place *= 3  # They are applied again, to find the evaluated members.
        subschema.by_name = self._collect_named_subschemas(source, "properties")
        subschema.other_values = self._collect_subschemas(
            source, "additionalProperties", "unevaluatedProperties"
        )
        pattern_properties = self._collect_named_subschemas(source, "patternProperties")
        subschema.each_value = list(pattern_properties.values())
        subschema.each_name = self._collect_subschemas(source, "propertyNames")
        subschema.each_name += [
            Subschema({}, per_character=estimate_pattern_cost(text)) for text in pattern_properties
        ]
        is_tuple_form = isinstance(source.get("items"), list)
        subschema.by_position = self._collect_subschemas(
            source, "items" if is_tuple_form else "prefixItems"
        )
        subschema.each_item = self._collect_subschemas(
            source, *_EACH_ITEM_KEYWORDS, "prefixItems" if is_tuple_form else "items"
        )
        self._collect_named_subschemas(source, "$defs")
        self._collect_named_subschemas(source, "definitions")
        compared = [source[keyword] for keyword in _COMPARISON_KEYWORDS if keyword in source]
        subschema.weight += (
            json_codec.measure_size(compared) + 10 * len(subschema.by_name)
        ) / _BYTES_PER_STEP
        subschema.weight += sum(
            _estimate_arithmetic_steps(source.get(keyword)) for keyword in _NUMERIC_KEYWORDS
        )
        subschema.weight += 10 * ("multipleOf" in source)  # Exact division is slow.
        subschema.per_character = (
            sum(keyword in source for keyword in _STRING_KEYWORDS) / _BYTES_PER_STEP
        )

    def _resolve_reference(self, source: Json) -> list[Subschema]:
        for keyword in ("$id", "id"):  # Either would change the base URI of nested references.
            if isinstance(source.get(keyword), str):
                del source[keyword]
        if "$dynamicRef" in source or "$recursiveRef" in source:
            raise ValueError("Use $ref in place of a dynamic reference.")
        reference = source.get("$ref")
        if not isinstance(reference, str):
            return []
        if _DRAFT.fullmatch(reference):  # a reference to a metaschema
            del source["$ref"]
            return []
        source["$ref"] = reference.removeprefix(self._base) or "#"
        return [self._register_subschema(_resolve_pointer(source["$ref"], self._schema))]


def _resolve_pointer(reference: str, node: Any) -> Any:
    if unquote(reference).partition("/")[0] != "#":
        raise ValueError("A reference must be a pointer into the schema, such as #/$defs/name.")
    try:
        return follow_pointer(node, reference)
    except LookupError:
        raise ValueError(f"The reference {reference} does not resolve.") from None


def _measure_expansion(
    subschema: Subschema, measured: dict[Subschema, tuple[int, int]], depth: int
) -> tuple[int, int]:
    """Return how many subschemas `subschema` applies to one value, and their depth."""
    if subschema not in measured and depth <= limits.MAX_JSON_DEPTH:
        allow_preemption()
        child_expansions = [
            _measure_expansion(child, measured, depth + 1) for child in subschema.in_place
        ]
        levels = 1 + max((levels for _, levels in child_expansions), default=0)
        measured[subschema] = 1 + sum(count for count, _ in child_expansions), levels
    if subschema not in measured or measured[subschema][1] > limits.MAX_JSON_DEPTH:
        raise ValueError(
            f"Its references are circular, or over {limits.MAX_JSON_DEPTH} levels deep."
        )
    return measured[subschema]


def _iterate_children(subschema: Subschema, value: Any) -> Iterator[tuple[Subschema, Any]]:
    for child in subschema.in_place:
        yield child, value
    if isinstance(value, dict):
        for name, property_value in value.items():
            named = (
                [subschema.by_name[name]] if name in subschema.by_name else subschema.other_values
            )
            for child in named + subschema.each_value:
                yield child, property_value
            for child in subschema.each_name:
                yield child, name
    elif isinstance(value, list):
        yield from zip(subschema.by_position, value, strict=False)
        yield from ((child, item) for child in subschema.each_item for item in value)


def _estimate_steps(subschema: Subschema, value: Any) -> float:
    if isinstance(value, str):
        return len(value) * subschema.per_character
    if isinstance(value, list) and "uniqueItems" in subschema.source:
        # Numbers that round to one float have equal hashes, and are compared pairwise.
        text = msgspec.json.encode(value)
        return len(text) / 20 * (1 + len(_LONG_NUMBER.findall(text)) / 10)
    return len(value) / 8 if isinstance(value, dict | list) else _estimate_arithmetic_steps(value)


def _estimate_arithmetic_steps(value: Any) -> int:
    return (value.bit_length() // 64) ** 2 if isinstance(value, int) else 0


def estimate_pattern_cost(pattern: str) -> float:
    """Return the steps per input character of `pattern`, from its length with repeats expanded."""
    groups, last_length = [0], 0
    for token in _PATTERN_TOKEN.finditer(pattern):
        if token[0] == "(":
            groups.append(0)
        elif token[1]:
            repeated_length = last_length * max(int(token[2] or token[1]) - 1, 0)
            groups[-1], last_length = (
                groups[-1] + repeated_length,
                min(last_length + repeated_length, 10**9),
            )
        else:
            last_length = groups.pop() if token[0] == ")" and len(groups) > 1 else 1
            groups[-1] += last_length
    return (1 + sum(groups)) / _BYTES_PER_STEP
