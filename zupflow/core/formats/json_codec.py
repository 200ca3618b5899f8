"""JSON encoding, and decoding of external JSON with uniform sanitizing and error messages."""

import codecs
import re
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from zupflow.core import limits
from zupflow.core.errors import ValidationError
from zupflow.core.spelling import suggest_spelling

T = TypeVar("T")

# An escaped backslash and a complete surrogate pair match first, so that they are skipped.
_ESCAPES = re.compile(
    rb"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\u(?:0000|d[89a-f][0-9a-f]{2})", re.IGNORECASE
)
_UNSTORABLE_CHARACTER = re.compile("[\x00\ud800-\udfff]")
_VALIDATION_MESSAGE = re.compile(
    r"(?P<message>.*?)(?: - at (?P<key>`key` in )?`\$\.?(?P<path>.*)`)?", re.DOTALL
)
_NAMED_FIELD = re.compile(r"Object (?P<problem>contains unknown|missing required) field `(.*)`")
_PATH_SEGMENT = re.compile(r"\[[^]]*\]|[^.[]+")
_PATTERN_HINTS: dict[str, str] = {}


def register_pattern(regex: str, hint: str) -> str:
    """Register `hint` as the error message for text that fails `regex`, and return `regex`."""
    _PATTERN_HINTS[f"Expected `str` matching regex {regex!r}"] = hint
    return regex


NOT_BLANK = register_pattern(r"\S", "Must not be blank.")


def format_validation_message(message: str) -> str:
    """Return msgspec's validation `message` as a sentence, or the hint for its pattern."""
    return _PATTERN_HINTS.get(message) or message[:300].rstrip(".") + "."


def sanitize_text(text: str) -> str:
    """Replace NUL and lone surrogates in `text`, which databases or UTF-8 would reject."""
    return _UNSTORABLE_CHARACTER.sub("\ufffd", text)


def decode(data: bytes, model_type: type[T]) -> T:
    """Parse `data` as `model_type`, with strings sanitized.

    Raises:
        ValidationError: `data` is invalid JSON, or a field, which the error names, is invalid.
    """
    data = data.removeprefix(codecs.BOM_UTF8)
    if b"\\u" in data:
        data = _ESCAPES.sub(lambda escape: escape[1] or rb"\ufffd", data)
    try:
        return msgspec.json.decode(data, type=model_type)
    except msgspec.ValidationError as error:
        raise _convert_validation_error(error, model_type) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ValidationError(f"Send valid JSON in UTF-8 ({error}).", code="invalid_json") from None
    except RecursionError:
        raise ValidationError(
            f"JSON nesting exceeds the limit of {limits.MAX_JSON_DEPTH} levels."
        ) from None


def convert(value: object, model_type: type[T], *, from_text: bool = False) -> T:
    """Convert the parsed `value` to `model_type`, or raise `ValidationError` naming the field.

    With `from_text`, numbers and booleans are parsed from strings.
    """
    try:
        return msgspec.convert(value, model_type, strict=not from_text)
    except msgspec.ValidationError as error:
        raise _convert_validation_error(error, model_type) from None


def encode(value: object) -> str:
    """Return `value` as compact JSON text."""
    return msgspec.json.encode(value).decode()


def measure_size(value: object) -> int:
    """Return the size in bytes of `value` encoded as JSON."""
    return len(msgspec.json.encode(value))


def validate_value(field: str, value: object, max_bytes: int | None = None) -> None:
    """Raise `ValidationError` for `field` if `value` is nested too deeply or over `max_bytes`."""
    if is_too_deep(value):
        message = f"Exceeds the limit of {limits.MAX_JSON_DEPTH} nesting levels."
        raise ValidationError.from_field(field, message)
    if max_bytes is not None and measure_size(value) > max_bytes:
        raise ValidationError.from_field(field, f"Exceeds the limit of {max_bytes} bytes.")


def is_too_deep(value: Any) -> bool:
    """Return whether `value` is nested more than `limits.MAX_JSON_DEPTH` levels deep."""
    level = [value]
    for _ in range(limits.MAX_JSON_DEPTH + 1):
        nested = [item for item in level if isinstance(item, dict | list)]
        if not nested:
            return False
        level = [
            child
            for item in nested
            for child in (item.values() if isinstance(item, dict) else item)
        ]
    return True


def as_object(value: Any) -> dict[str, Any]:
    """Return `value` if it is a JSON object, or else an empty one."""
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    """Return `value` if it is a JSON array, or else an empty one."""
    return value if isinstance(value, list) else []


def _convert_validation_error(error: msgspec.ValidationError, model_type: type) -> ValidationError:
    match = _VALIDATION_MESSAGE.fullmatch(str(error))
    assert match
    message, path = match["message"][:300], match["path"] or ""
    if message.startswith("Invalid enum value"):
        segments = _PATH_SEGMENT.findall(path) + (["[key]"] if match["key"] else [])
        if choices := _list_allowed_values(inspect.type_info(model_type), segments):
            return ValidationError.from_field(
                path or "body",
                f"{format_validation_message(message)} Use one of: {', '.join(choices)}.",
            )
    field_match = _NAMED_FIELD.fullmatch(message)
    if not field_match:
        return ValidationError.from_field(path or "body", format_validation_message(message))
    field = f"{path}.{field_match[2]}".lstrip(".")
    if field_match["problem"] == "missing required":
        return ValidationError.from_field(field, "This field is required.")
    field_names = () if path else getattr(model_type, "__struct_encode_fields__", ())
    return ValidationError.from_field(
        field, f"Unknown field. {suggest_spelling(field_match[2], field_names, 'Remove it.')}"
    )


def _list_allowed_values(type_info: inspect.Type, segments: list[str]) -> list[str]:
    """Return the literal values that `type_info` allows at the path `segments`, if any."""
    match type_info, segments:
        case inspect.LiteralType(values=values), []:
            return [str(value) for value in values]
        case inspect.Metadata(type=inner), _:
            return _list_allowed_values(inner, segments)
        case inspect.UnionType(types=options), _:
            return list(
                dict.fromkeys(
                    choice for inner in options for choice in _list_allowed_values(inner, segments)
                )
            )
        case inspect.StructType(fields=fields), [name, *remaining_segments]:
            return [
                choice
                for field in fields
                if field.encode_name == name
                for choice in _list_allowed_values(field.type, remaining_segments)
            ]
        case inspect.DictType(key_type=inner), ["[key]"]:
            return _list_allowed_values(inner, [])
        case inspect.DictType(value_type=inner) | inspect.CollectionType(item_type=inner), [
            _,
            *remaining_segments,
        ]:
            return _list_allowed_values(inner, remaining_segments)
    return []
