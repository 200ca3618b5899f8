"""Bundling of a converted schema with its references, at a size that every model API accepts."""

import re
from collections import Counter

from zupflow.core.formats import json_codec
from zupflow.core.formats.schema_dialects import normalize_schema
from zupflow.core.formats.schemas import Schema
from zupflow.core.openapi.operations import UnsupportedOperationError
from zupflow.core.openapi.schemas import (
    SCHEMA_LIST_KEYWORDS,
    SUBSCHEMA_KEYWORDS,
    SchemaConverter,
    iterate_references,
    iterate_subschemas,
)
from zupflow.core.preemption import allow_preemption
from zupflow.core.records import Json

MAX_TOOL_SCHEMA_BYTES = 64 * 1024
_MAX_INLINED_SUBSCHEMAS = 2500  # Gemini has no references, so its adapter inlines all of them.
_MAX_REPEATED_BYTES = 200  # A larger definition that is used twice goes into `$defs`.
_DEFS_POINTER = "#/$defs/"
# Limits on consecutive references and on nesting, tried in order until the schema is small enough.
# The last still names a body's fields, which bound arguments must be able to find.
_DEPTH_LIMITS = ((24, 24), (6, 24), (4, 16), (3, 12), (2, 8), (1, 5), (1, 4), (1, 3))


class _SchemaTooLargeError(Exception):
    pass


def bundle_schema(converter: SchemaConverter, root: Json) -> Json:
    """Return the converted schema `root` as a self-contained one, without read-only properties.

    If it would exceed `MAX_TOOL_SCHEMA_BYTES`, its deepest parts keep only their type.

    Raises:
        UnsupportedOperationError: A reference does not resolve, or the schema is invalid.
    """
    reason = f"Its parameters exceed the limit of {MAX_TOOL_SCHEMA_BYTES} bytes."
    for max_references, max_nesting in _DEPTH_LIMITS:
        try:
            schema = _Bundler(converter, max_nesting).bundle_root(root, max_references)
        except _SchemaTooLargeError:
            continue
        schema = normalize_schema(schema)
        if not (compile_error := Schema(schema).compile_error):
            return schema
        reason = compile_error
    raise UnsupportedOperationError(reason)


class _Bundler:
    """One attempt to bundle a schema within `max_nesting` levels."""

    def __init__(self, converter: SchemaConverter, max_nesting: int) -> None:
        self._converter = converter
        self._max_nesting = max_nesting
        self._use_counts: Counter[str] = Counter()
        self._names: dict[str, str] = {}  # in `$defs`, by reference
        self._subschema_count = 0

    def bundle_root(self, root: Json, max_references: int) -> Json:
        self._count_uses(root, max_references)
        schema, definitions = self._copy_schema(root, 0), dict[str, Json]()
        while len(definitions) < len(self._names):  # Copying a definition can add others.
            reference, name = list(self._names.items())[len(definitions)]
            target = self._converter.get_definition(reference).schema
            definitions[name] = self._copy_schema(target, 1)
        schema |= {"$defs": definitions} if definitions else {}
        if json_codec.measure_size(schema) > MAX_TOOL_SCHEMA_BYTES:
            raise _SchemaTooLargeError
        if definitions:
            self._subschema_count = 0
            self._count_inlined(schema, definitions, ())
        return schema

    def _count_uses(self, root: Json, max_references: int) -> None:
        """Count the uses of each definition that is within `max_references` steps of `root`."""
        references, total_bytes = list(iterate_references(root)), 0
        for _ in range(max_references):
            next_references = []
            for reference in references:
                allow_preemption()
                self._use_counts[reference] += 1
                if self._use_counts[reference] == 1:
                    definition = self._converter.get_definition(reference)
                    next_references += definition.references
                    total_bytes += definition.size
                if total_bytes > 4 * MAX_TOOL_SCHEMA_BYTES:
                    raise _SchemaTooLargeError
            references = next_references
        self._use_counts.update([name for name in references if self._use_counts[name]])

    def _charge_subschema(self) -> None:
        allow_preemption()
        self._subschema_count += 1
        if self._subschema_count > _MAX_INLINED_SUBSCHEMAS:
            raise _SchemaTooLargeError

    def _count_inlined(self, schema: Json, definitions: Json, stack: tuple[str, ...]) -> None:
        self._charge_subschema()
        if (name := schema.get("$ref", "").removeprefix(_DEFS_POINTER)) and name not in stack:
            self._count_inlined(definitions[name], definitions, (*stack, name))
        for subschema in iterate_subschemas(schema):
            self._count_inlined(subschema, definitions, stack)

    def _copy_schema(self, schema: Json, depth: int) -> Json:
        self._charge_subschema()
        reference = schema.get("$ref")
        if depth >= self._max_nesting or (reference and not self._use_counts[reference]):
            target = self._converter.dereference_schema(schema)
            return {key: target[key] for key in ("type", "description") if key in target}
        if reference:
            return self._copy_reference(schema, reference, depth)
        copy = {key: value for key, value in schema.items() if key != "readOnly"}
        for keyword in SUBSCHEMA_KEYWORDS:
            if schema.get(keyword):
                copy[keyword] = self._copy_schema(schema[keyword], depth + 1)
        for keyword in SCHEMA_LIST_KEYWORDS:
            if keyword in schema:
                copy[keyword] = [self._copy_schema(item, depth + 1) for item in schema[keyword]]
        return copy | self._copy_properties(schema, depth + 1) if "properties" in schema else copy

    def _copy_properties(self, schema: Json, depth: int) -> Json:
        properties = {
            name: self._copy_schema(child, depth)
            for name, child in schema["properties"].items()
            if self._converter.dereference_schema(child).get("readOnly") is not True
        }
        if not isinstance(schema.get("required"), list):
            return {"properties": properties}
        read_only = schema["properties"].keys() - properties.keys()
        required = [name for name in schema["required"] if name not in read_only]
        return {"properties": properties, "required": required}

    def _copy_reference(self, schema: Json, reference: str, depth: int) -> Json:
        definition = self._converter.get_definition(reference)
        siblings = {key: value for key, value in schema.items() if key != "$ref"}
        is_small = definition.size <= _MAX_REPEATED_BYTES and not definition.references
        # Every cycle has a definition that is used twice, so inlining ends.
        if is_small or self._use_counts[reference] == 1:
            return self._copy_schema(definition.schema | siblings, depth)
        if reference not in self._names:
            name = re.sub(r"[^A-Za-z0-9_]", "_", reference.rpartition("/")[2])[:60] or "schema"
            while name in self._names.values():
                name += "_"
            self._names[reference] = name
        return {"$ref": _DEFS_POINTER + self._names[reference]} | self._copy_schema(siblings, depth)
