"""Serialization of a parameter's value in the styles that OpenAPI defines."""

from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote

from zupflow.core.formats import json_codec
from zupflow.core.openapi.body_schemas import JSON_MEDIA_TYPE
from zupflow.core.openapi.operations import HttpParameter
from zupflow.core.preemption import allow_preemption

Escape = Callable[[str], str]
_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}


def percent_encode(text: str) -> str:
    """Return `text` with every character encoded that is not unreserved in a URL."""
    return quote(text, safe="")


def format_value(value: Any) -> str:
    """Return a string as it is, None as "", and any other JSON `value` as JSON."""
    allow_preemption()
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)  # JSON Schema accepts 2.0 as an integer, and servers do not.
    return value if isinstance(value, str) else "" if value is None else json_codec.encode(value)


def serialize_pairs(
    parameter: HttpParameter, value: Any, escape: Escape = percent_encode
) -> list[tuple[str, str]]:
    """Return the escaped names and values of the query parameter or form field `parameter`."""
    name = parameter.name
    pairs: list[tuple[str, Any]]
    if parameter.media_type:
        pairs = [(name, _format_content(parameter, value))]
    elif parameter.style == "deepObject":
        pairs = list(_flatten_deep_object(name, value))
    elif isinstance(value, dict) and parameter.style and parameter.explode:
        pairs = [pair for key, member in value.items() for pair in _repeat_name(key, member)]
    elif parameter.explode:
        pairs = _repeat_name(name, value)
    else:
        return [(escape(name), _join_members(parameter, value, escape))] if value != [] else []
    return [(escape(key), escape(format_value(item))) for key, item in pairs if item is not None]


def serialize_text(parameter: HttpParameter, value: Any, escape: Escape) -> str:
    """Return the text of the path or header `parameter`, with `escape` applied to its values."""
    if parameter.media_type:
        return escape(_format_content(parameter, value))
    if parameter.style == "matrix":
        pairs = serialize_pairs(parameter, value, escape)
        return "".join(f";{name}={text}" if text else f";{name}" for name, text in pairs)
    prefix = "." if parameter.style == "label" else ""
    if not parameter.explode or not isinstance(value, dict | list):
        return prefix + _join_members(parameter, value, escape)
    if isinstance(value, dict):
        members = [f"{escape(key)}={escape(format_value(item))}" for key, item in value.items()]
    else:
        members = [escape(format_value(item)) for item in value]
    return prefix + (prefix or ",").join(members)


def _format_content(parameter: HttpParameter, value: Any) -> str:
    is_json = JSON_MEDIA_TYPE.match(parameter.media_type)
    return json_codec.encode(value) if is_json else format_value(value)


def _repeat_name(name: str, value: Any) -> list[tuple[str, Any]]:
    return [(name, item) for item in (value if isinstance(value, list) else [value])]


def _join_members(parameter: HttpParameter, value: Any, escape: Escape) -> str:
    if isinstance(value, dict):
        value = [item for pair in value.items() for item in pair]
    delimiter = escape(_DELIMITERS[parameter.style]) if parameter.style in _DELIMITERS else ","
    members = value if isinstance(value, list) else [value]
    return delimiter.join(escape(format_value(member)) for member in members)


def _flatten_deep_object(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten_deep_object(f"{name}[{key}]", member)
    else:
        yield name, value
