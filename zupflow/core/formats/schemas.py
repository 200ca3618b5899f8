"""Validation of values against external JSON Schemas, at a bounded cost."""

from collections.abc import Mapping
from typing import Any

import jsonschema_rs
import msgspec

from zupflow.core import limits
from zupflow.core.formats import json_codec
from zupflow.core.formats.schema_costs import SchemaCostModel, estimate_pattern_cost
from zupflow.core.preemption import allow_preemption
from zupflow.core.records import Json

_MAX_PATTERN_BYTES = 1024 * 1024  # of one compiled pattern
MAX_PROPERTY_PATTERN_BYTES = 4 * 1024 * 1024  # of all compiled keys of `patternProperties`
LINEAR_PATTERNS = jsonschema_rs.RegexOptions(size_limit=_MAX_PATTERN_BYTES)
_PATTERN_CALL_STEPS = 4  # the cost of the validator's call into `PatternKeyword`
_MAX_REPORTED_ERRORS = 5
_MAX_QUOTED_BYTES = 8 * 1024 * 1024
_ERROR_OVERHEAD_BYTES = 400  # the validator's memory per error, excluding the quoted value


def _reject_remote_reference(uri: str) -> Any:
    raise ValueError("Remote references are not fetched.")


def _compile_validator(
    schema: Json,
    max_pattern_bytes: int = _MAX_PATTERN_BYTES,
    keywords: Json | None = None,
    validate_formats: bool | None = None,
) -> jsonschema_rs.Validator:
    allow_preemption()
    options = jsonschema_rs.RegexOptions(size_limit=max_pattern_bytes)
    return jsonschema_rs.validator_for(
        schema,
        retriever=_reject_remote_reference,
        pattern_options=options,
        keywords=keywords,
        validate_formats=validate_formats,
    )


def _build_pattern_keyword(validators: Mapping[str, jsonschema_rs.Validator | None]) -> type:
    """Implement `pattern` with `validators`, which were compiled one at a time.

    Compiling all of a schema's patterns in one native call could take half a second.
    """

    class PatternKeyword:
        def __init__(self, parent_schema: Json, pattern: str, schema_path: object) -> None:
            self._validator = validators.get(pattern)

        def validate(self, instance: Any) -> None:
            if self._validator and isinstance(instance, str):
                try:
                    self._validator.validate(instance)
                except jsonschema_rs.ValidationError as error:
                    raise ValueError(error.message) from None

    return PatternKeyword


class Schema:
    """A compiled schema. `compile_error` is set if it cannot be used.

    `unchecked_patterns` lists the patterns that are skipped because their cost is unbounded.
    With `validate_formats`, `format` is a constraint even where the dialect makes it an annotation.
    """

    def __init__(self, schema: Json, *, validate_formats: bool | None = None) -> None:
        self._validator: jsonschema_rs.Validator | None = None
        self.compile_error: str | None = None
        self.unchecked_patterns: list[str] = []
        try:
            if (
                json_codec.is_too_deep(schema)
                or json_codec.measure_size(schema) > limits.MAX_SCHEMA_BYTES
            ):
                raise ValueError(
                    f"It exceeds the limit of {limits.MAX_SCHEMA_BYTES} bytes "
                    f"or {limits.MAX_JSON_DEPTH} levels."
                )
            copy = msgspec.json.decode(msgspec.json.encode(schema))
            self._cost_model = SchemaCostModel(copy)
            keywords = {"pattern": _build_pattern_keyword(self._compile_patterns())}
            self._validator = _compile_validator(
                copy, keywords=keywords, validate_formats=validate_formats
            )
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            self.compile_error = f"The schema cannot be used: {str(error).splitlines()[0][:300]}"

    def find_error(self, value: Any) -> str | None:
        """Return a message that describes why `value` is invalid, or None if it is valid."""
        if self._validator is None:
            return self.compile_error
        if not self._cost_model.is_within_budget(value):
            return "It is too large to check against its schema. Send less at once."
        if self._validator.is_valid(value):
            return None
        if not self._can_explain(value):
            return "It does not fit its schema. Send less at once to be told where."
        errors = zip(range(_MAX_REPORTED_ERRORS), self._validator.iter_errors(value), strict=False)
        return "; ".join(
            f"{_format_path(error.instance_path)}: {_truncate_message(error.message)}"
            for _, error in errors
        )

    def _compile_patterns(self) -> dict[str, jsonschema_rs.Validator | None]:
        """Return a validator for each `pattern`, and add its cost to the cost model."""
        subschemas = self._cost_model.subschemas
        validators: dict[str, jsonschema_rs.Validator | None] = {}
        costs: dict[str, float | None] = {}
        property_patterns = {
            name for subschema in subschemas for name in _get_pattern_properties(subschema.source)
        }
        max_bytes = min(
            _MAX_PATTERN_BYTES, MAX_PROPERTY_PATTERN_BYTES // max(len(property_patterns), 1)
        )
        if len(property_patterns) > limits.MAX_SCHEMA_PATTERNS or not all(
            _compile_pattern(pattern, max_bytes) for pattern in property_patterns
        ):
            raise ValueError(
                f"Its patternProperties exceed {limits.MAX_SCHEMA_PATTERNS} patterns, or one of "
                f"them uses lookaround or compiles to more than {max_bytes} bytes."
            )
        for subschema in subschemas:
            pattern = subschema.source.get("pattern")
            if not isinstance(pattern, str):
                continue
            if pattern not in costs:
                has_capacity = len(costs) + len(property_patterns) < limits.MAX_SCHEMA_PATTERNS
                validators[pattern] = _compile_pattern(pattern) if has_capacity else None
                costs[pattern] = estimate_pattern_cost(pattern) if validators[pattern] else None
            if cost := costs[pattern]:
                subschema.per_character += cost
                subschema.weight += _PATTERN_CALL_STEPS
            else:
                self.unchecked_patterns.append(subschema.source.pop("pattern"))
        return validators

    def _can_explain(self, value: Any) -> bool:
        """Return whether the errors for `value` fit in memory.

        Each holds a copy of its instance.
        """
        quoted_bytes = 0.0
        for subschema, instance in self._cost_model.iterate_applications(value):
            required = subschema.source.get("required")
            names = required if isinstance(required, list) and isinstance(instance, dict) else ()
            error_count = subschema.weight + sum(name not in instance for name in names)
            quoted_bytes += error_count * (
                _ERROR_OVERHEAD_BYTES + json_codec.measure_size(instance)
            )
            if quoted_bytes > _MAX_QUOTED_BYTES:
                return False
        return True


def _get_pattern_properties(source: Json) -> Json:
    return json_codec.as_object(source.get("patternProperties"))


def _compile_pattern(
    pattern: str, max_bytes: int = _MAX_PATTERN_BYTES
) -> jsonschema_rs.Validator | None:
    """Return None if `pattern` is too large or cannot be matched in linear time."""
    if len(pattern) > limits.MAX_PATTERN_CHARACTERS:
        return None
    try:
        return _compile_validator({"pattern": pattern}, max_bytes)
    except ValueError:
        return None


def _format_path(path: list[str | int]) -> str:
    return _truncate_message(".".join(map(str, path))) or "top level"


def _truncate_message(message: str) -> str:
    """Shorten `message` in the middle, because it ends with the reason after quoting the value."""
    return message if len(message) <= 300 else f"{message[:100]}…{message[-200:]}"
