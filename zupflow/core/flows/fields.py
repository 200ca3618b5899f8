"""The field types of flow definitions and node configs, and a parser that reports all errors."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from functools import cache
from types import UnionType
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, Union, get_args, get_origin

import jsonschema_rs
import msgspec
from msgspec import Meta, Struct

from zupflow.core.formats import escaping, json_codec, templates
from zupflow.core.formats.schemas import LINEAR_PATTERNS, Schema
from zupflow.core.formats.template_meter import TemplateMeter, format_value
from zupflow.core.formats.templates import Template
from zupflow.core.preemption import allow_preemption
from zupflow.core.spelling import suggest_spelling

NAMESPACES = ("flow", "contact", "message", "system")
MAX_DURATION_SECONDS = 366 * 24 * 3600

Label = Annotated[str, Meta(min_length=1, max_length=100)]
Outcomes = Annotated[list[Label], Meta(max_length=25)]
LANGUAGE_PATTERN = json_codec.register_pattern(
    r"^[a-zA-Z]{2,3}([-_][a-zA-Z0-9]{2,8}){0,2}$", "Use a language code, such as en or pt-BR."
)
_HEADER_NAME_PATTERN = json_codec.register_pattern(
    r"^[A-Za-z][A-Za-z0-9_-]{0,63}$(?!\n)", "Use a header's name, such as X-Api-Key."
)
HeaderName = Annotated[str, Meta(pattern=_HEADER_NAME_PATTERN)]

_PatternSource = Annotated[str, Meta(max_length=500)]
_VARIABLE_PATTERN = re.compile(r"(?:(flow|contact)\.)?([^\W\d_]\w{0,63})")
_DURATION_PART_PATTERN = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) ?([a-z]+)[ ,]*")
_SECONDS_PER_UNIT = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 24 * 3600),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 24 * 3600),
}

FieldError = tuple[str, str]
"""A field's path and its error message."""


Picker = Literal[
    "agent",
    "model",
    "flow",
    "app",
    "tool",
    "tool_arguments",
    "credential",
    "knowledge_base",
    "list",
]


@dataclass(frozen=True)
class Hint:
    """How the builder presents a config field. Attach it with `Annotated`.

    Attributes:
        label: The default is the field's name.
        picker: The kind of resource that the field names, which the builder offers in a list.
        advanced: Whether the field is collapsed under "More options".
        shown_if: The name of another field, followed by the values for which this one applies.
    """

    label: str = ""
    help: str = ""
    picker: Picker | None = None
    advanced: bool = False
    shown_if: tuple[Any, ...] = ()


class Config(Struct, kw_only=True, frozen=True):
    """A section of a definition. Unknown fields are rejected, and null is treated as absent."""

    shorthand: ClassVar[str] = ""
    """The field that is set when the config is a single value instead of an object."""

    def faults(self) -> Iterable[FieldError]:
        """Return the errors that involve several fields. Override it to add validation."""
        return ()


class Field:
    """The base class of config values that are parsed once, when the config is loaded."""

    __slots__ = ()

    @classmethod
    def parse(cls, raw: Any) -> Self:
        """Return the parsed `raw` value. Raises `ValueError` with a message for the author."""
        return cls(raw)  # type: ignore[call-arg]

    def list_read_variables(self) -> Iterable[str]:
        """Return the variables that its templates read without a default, such as `flow.name`."""
        return ()


def _validate_namespaces(names: Iterable[str], namespaces: Iterable[str] = NAMESPACES) -> None:
    for name in sorted({*names} - {*namespaces}):
        paths = [f"{prefix}.{name}" for prefix in ("flow", "contact") if prefix in namespaces]
        raise ValueError(f"Unknown name `{name}`. Write {' or '.join(paths)}.")


def _parse_template(raw: Any, namespaces: Iterable[str] = NAMESPACES) -> Template:
    if raw is None or isinstance(raw, dict | list):
        raise ValueError("Write text here. In YAML, put text with a colon in quotes.")
    template = Template(format_value(raw))
    _validate_namespaces(template.names, namespaces)
    return template


class Text(Field):
    """A template, or one for each language."""

    __slots__ = ("_versions",)
    _namespaces: ClassVar[tuple[str, ...]] = NAMESPACES

    def __init__(self, raw: Any) -> None:
        if not isinstance(raw, dict):
            self._versions = {"": _parse_template(raw, self._namespaces)}
        elif raw and all(re.match(LANGUAGE_PATTERN, language) for language in raw):
            self._versions = {
                normalize_language_tag(key): _parse_template(text, self._namespaces)
                for key, text in raw.items()
            }
        else:
            raise ValueError("Write text, or a text for each language code, such as en and pt-BR.")

    def choose(self, languages: Iterable[str]) -> Template:
        """Return the template for the first available of `languages`, or else the first one."""
        for language in languages:
            if language in self._versions:
                return self._versions[language]
        return next(iter(self._versions.values()))

    def is_in(self, language: str, languages: Sequence[str]) -> bool:
        """Return whether `choose(languages)` is in `language`. The flow's own language is last."""
        selected_language = next(
            (candidate for candidate in languages if candidate in self._versions), None
        )
        language_tag = selected_language or next(iter(self._versions)) or languages[-1]
        return language_tag.partition("-")[0] == language

    def versions(self) -> list[Template]:
        """Return the templates of all languages."""
        return [*self._versions.values()]

    def list_read_variables(self) -> Iterable[str]:
        return {path for template in self._versions.values() for path in template.paths}


class ItemText(Text):
    """A text that is rendered for each `item` of a list."""

    __slots__ = ()
    _namespaces = (*NAMESPACES, "item")


def normalize_language_tag(code: str) -> str:
    """Return `code` in lower case with hyphens, such as `pt-br` for `pt_BR`."""
    return code.lower().replace("_", "-")


class Value(Field):
    """A JSON value whose strings are templates. A lone `{{ expression }}` keeps its type."""

    __slots__ = ("_compiled", "_paths")

    def __init__(self, raw: Any) -> None:
        self._paths: set[str] = set()
        self._compiled = self._compile_value(raw)

    def _compile_value(self, raw: Any) -> Any:
        if isinstance(raw, dict):
            return {key: self._compile_value(item) for key, item in raw.items()}
        if isinstance(raw, list):
            return [self._compile_value(item) for item in raw]
        if not isinstance(raw, str):
            return raw
        template = _parse_template(raw)
        self._paths |= template.paths
        return template

    def list_read_variables(self) -> Iterable[str]:
        return self._paths

    def compute(self, variables: dict[str, Any], meter: TemplateMeter) -> Any:
        """Return the value with its templates evaluated on `variables`. Raises `TemplateError`."""

        def evaluate_value(compiled: Any) -> Any:
            if isinstance(compiled, dict):
                return {key: evaluate_value(item) for key, item in compiled.items()}
            if isinstance(compiled, list):
                return [evaluate_value(item) for item in compiled]
            return (
                compiled.evaluate_value(variables, meter)
                if isinstance(compiled, Template)
                else compiled
            )

        return evaluate_value(self._compiled)


class Condition(Field, templates.ConditionExpression):
    """A boolean expression."""

    @classmethod
    def parse(cls, raw: Any) -> Self:
        if not isinstance(raw, str | bool):
            raise ValueError("Write an expression, such as `flow.total > 50`.")
        condition = cls(format_value(raw))
        _validate_namespaces(condition.names)
        return condition

    def list_read_variables(self) -> Iterable[str]:
        return self.paths


class Variable(Field, str):
    """`flow.name` or `contact.name`. A name without a namespace is a flow variable."""

    __slots__ = ()

    @classmethod
    def parse(cls, raw: Any) -> Self:
        match = _VARIABLE_PATTERN.fullmatch(raw.strip()) if isinstance(raw, str) else None
        if str(raw).startswith(("message.", "system.")) or raw in ("contact.id", "contact.tags"):
            raise ValueError(f"{raw} is read-only. Use a name under flow or contact.")
        if not match:
            raise ValueError("Use letters, digits and _, as in order_id or contact.email.")
        return cls(f"{match[1] or 'flow'}.{match[2]}")


class Duration(Field, float):
    """Seconds, or text such as `10m`, `2 hours` or `1d 12h`."""

    __slots__ = ()

    @classmethod
    def parse(cls, raw: Any) -> Self:
        text = format_value(raw).strip().lower()
        text += "s" if text[-1:].isdigit() and not re.search("[a-z]", text) else ""
        parts = _DURATION_PART_PATTERN.findall(text)
        if (
            not parts
            or _DURATION_PART_PATTERN.sub("", text)
            or any(unit not in _SECONDS_PER_UNIT for _, unit in parts)
        ):
            raise ValueError("Write a duration, such as 30s, 10m, 2 hours or 1d.")
        seconds = sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in parts)
        if not 0 < seconds <= MAX_DURATION_SECONDS:
            raise ValueError("The duration must be greater than zero and at most a year.")
        return cls(seconds)


class DateTime(Field):
    """A date and time. Without an offset, it is in the flow's time zone."""

    def __init__(self, raw: Any) -> None:
        try:
            self._datetime = datetime.fromisoformat(format_value(raw).strip())
        except ValueError:
            raise ValueError("Write a date and time such as 2030-01-31 09:00.") from None

    def timestamp(self, zone: tzinfo | None) -> float:
        """Return the Unix time, using `zone` if the value has no offset."""
        return self._datetime.replace(tzinfo=self._datetime.tzinfo or zone).timestamp()


class JsonSchema(Field, Schema):
    """A JSON Schema. `source` is the original object."""

    def __init__(self, raw: Any) -> None:
        if not isinstance(raw, dict):
            raise ValueError("Write a JSON Schema, such as {type: object}.")
        super().__init__(raw)
        self.source = raw
        if self.compile_error:
            raise ValueError(self.compile_error)
        if self.unchecked_patterns:
            pattern = self.unchecked_patterns[0][:100]
            raise ValueError(f"Write {pattern} without look-around or \\1, or use fewer patterns.")


class Pattern(Field):
    """A case-insensitive regular expression that must match a whole text, in linear time."""

    def __init__(self, raw: Any) -> None:
        schema = {"pattern": f"(?i)^(?:{msgspec.convert(raw, _PatternSource)})$"}
        try:
            self._validator = jsonschema_rs.validator_for(schema, pattern_options=LINEAR_PATTERNS)
        except ValueError:
            raise ValueError("Write a regular expression without look-around or \\1.") from None

    def fits(self, text: str) -> bool:
        """Return whether all of `text` matches."""
        return self._validator.is_valid(text)


class UrlTemplate(Field):
    """A URL template. Interpolated values are URL-encoded, unless one is the entire URL."""

    def __init__(self, raw: Any) -> None:
        self._template = _parse_template(raw.strip() if isinstance(raw, str) else raw)
        if not re.match("https?://.|{{", self._template.source, re.IGNORECASE):
            raise ValueError("Write a URL that starts with https://.")

    def list_read_variables(self) -> Iterable[str]:
        return self._template.paths

    def compute(self, variables: dict[str, Any], meter: TemplateMeter) -> str:
        """Render the URL with `variables`. Raises `TemplateError` unless it is an HTTP(S) URL."""
        escape = escaping.escape_plain if self._template.is_expression else escaping.escape_url
        url = self._template.render(variables, escape, meter).strip()
        if not re.fullmatch(r"https?://[^\x00-\x1f]{1,8000}", url, re.IGNORECASE):
            raise templates.TemplateError(f"`{url[:50]}` is not a URL.")
        return url.replace(" ", "%20")


C = TypeVar("C", bound=Config)


def parse_config(
    raw: Any, model_type: type[C], path: str = ""
) -> tuple[C | None, list[FieldError]]:
    """Parse `raw` as `model_type`. Return the config, or None with every error under `path`."""
    errors: list[FieldError] = []
    config = _parse_value(raw, model_type, path, errors)
    return None if errors else config, errors


@cache
def unwrap_type(model_type: Any) -> tuple[Any, Meta, Hint]:
    """Return `model_type` without `Annotated` and `| None`, with its constraints and its hint."""
    constraints, hint = Meta(), Hint()
    while (origin := get_origin(model_type)) is Annotated or (
        origin in (Union, UnionType) and type(None) in get_args(model_type)
    ):
        model_type, *annotations = get_args(model_type)
        constraints = next((item for item in annotations if isinstance(item, Meta)), constraints)
        hint = next((item for item in annotations if isinstance(item, Hint)), hint)
    return model_type, constraints, hint


def _parse_value(raw: Any, model_type: Any, path: str, errors: list[FieldError]) -> Any:
    allow_preemption()
    base_type, constraints, _ = unwrap_type(model_type)
    try:
        if get_origin(base_type) is list:
            items = raw if isinstance(raw, list) else [raw]
            return [
                _parse_value(item, get_args(base_type)[0], f"{path}[{index}]", errors)
                for index, item in enumerate(
                    msgspec.convert(items, Annotated[list[Any], constraints])
                )
            ]
        if get_origin(base_type) is dict:
            return dict(_parse_entries(raw, base_type, path, errors))
        if isinstance(base_type, type) and issubclass(base_type, Config):
            return _parse_struct(raw, base_type, path, errors)
        if isinstance(base_type, type) and issubclass(base_type, Field):
            return base_type.parse(raw)
        # YAML reads an unquoted value such as `id: 1` as a number.
        is_unquoted_text = base_type is str and isinstance(raw, int | float)
        return msgspec.convert(
            format_value(raw) if is_unquoted_text else raw,
            Annotated[base_type, constraints],
            strict=False,
        )
    except (ValueError, msgspec.ValidationError) as error:
        choices = [choice for choice in get_args(base_type) if isinstance(choice, str)]
        hint = f" {suggest_spelling(str(raw), choices)}" if choices else ""
        errors.append(
            (path, f"{json_codec.format_validation_message(str(error))}{hint}".replace("?.", "?"))
        )
        return None


def _parse_entries(raw: Any, model_type: Any, path: str, errors: list[FieldError]) -> Iterator[Any]:
    key_type, value_type = get_args(model_type)
    for key, item in msgspec.convert(raw, dict[str, Any]).items():
        entry_path = f"{path}.{key}"
        yield (
            _parse_value(key, key_type, entry_path, errors),
            _parse_value(item, value_type, entry_path, errors),
        )


@cache
def get_struct_fields(model_type: type[Config]) -> dict[str, msgspec.structs.FieldInfo]:
    """Return the fields of `model_type`, by their names in a definition."""
    return {field.encode_name: field for field in msgspec.structs.fields(model_type)}


def _parse_struct(raw: Any, model_type: type[C], path: str, errors: list[FieldError]) -> C | None:
    if model_type.shorthand and not isinstance(raw, dict):
        raw = {model_type.shorthand: raw}
    fields, provided_fields = get_struct_fields(model_type), msgspec.convert(raw, dict[str, Any])
    prefix, initial_error_count, values = f"{path}." if path else "", len(errors), {}
    for name in provided_fields:
        if name not in fields:
            message = suggest_spelling(name, fields, "Remove it.")
            errors.append((prefix + name, f"Unknown field. {message}"))
    error_count = len(errors)
    for name, field in fields.items():
        if provided_fields.get(name) is not None:
            values[field.name] = _parse_value(
                provided_fields[name], field.type, prefix + name, errors
            )
        elif field.required:
            errors.append((prefix + name, "This field is required."))
    if len(errors) > error_count:
        return None
    config = model_type(**values)
    # A misspelled field would also be reported as missing.
    if error_count == initial_error_count:
        errors += [(prefix + name, message) for name, message in config.faults()]
    return config
