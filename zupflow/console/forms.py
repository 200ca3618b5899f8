"""Converts posted forms to request bodies, and maps errors back to form fields."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from typing import Any
from urllib.parse import parse_qsl

from msgspec import inspect

from zupflow.console.error_text import describe_error, get_label, reword_message
from zupflow.console.formats import format_json
from zupflow.console.merging import FieldConflict, FieldValue, encode_base, split_items
from zupflow.core.errors import ValidationError, ZupflowError
from zupflow.core.formats import json_codec
from zupflow.core.records import Json

_MAX_FIELDS = 10_000
_OMITTED = object()
_get_type_info = cache(inspect.type_info)


@dataclass
class Submission:
    """The posted values of a form, and the error if it was rejected. Empty for a GET request."""

    values: dict[str, list[str]] = field(default_factory=dict)
    error: ZupflowError | None = None
    unedited: frozenset[str] = frozenset()  # the fields of an edit form that were not changed
    conflicts: list[FieldConflict] = field(default_factory=list)

    @classmethod
    def parse(cls, body: bytes) -> "Submission":
        """Parse the URL-encoded `body`.

        Raises:
            ValidationError: It is not UTF-8, or has more than `_MAX_FIELDS` fields.
        """
        try:
            pairs = parse_qsl(body.decode(), keep_blank_values=True, max_num_fields=_MAX_FIELDS)
        except ValueError:
            raise ValidationError(
                f"Send a form in UTF-8 with at most {_MAX_FIELDS} fields."
            ) from None
        values = defaultdict(list)
        for name, value in pairs:
            values[json_codec.sanitize_text(name)].append(
                json_codec.sanitize_text(value).replace("\r\n", "\n")
            )
        return cls(dict(values))

    def get(self, name: str) -> str:
        """Return the last value of the field `name`, or an empty string."""
        return self.values.get(name, [""])[-1]

    def get_list(self, name: str) -> list[str]:
        """Return the checked values of the field `name`, or its comma- or line-separated items."""
        return split_items(self.values.get(name, []))

    def drop_unedited(self, fields: Json, model_type: type) -> Json:
        """Return the PATCH body `fields` without the unedited optional fields of `model_type`."""
        struct_info: Any = _get_type_info(model_type)
        required = {field.encode_name for field in struct_info.fields if field.required}

        def is_unedited(key: str) -> bool:
            names = {name for name in self.values if name.partition(".")[0] == key}
            return bool(names) and names <= self.unedited

        return {k: v for k, v in fields.items() if k in required or not is_unedited(k)}


def read_form(form: Submission, model_type: type) -> Json:
    """Return the fields of the struct `model_type` that `form` contains.

    A nested field has a dotted name, such as `credentials.token`. Raises `ValidationError` if a
    JSON field is malformed.
    """
    return _read_struct(form, _get_type_info(model_type), "")


def _read_struct(form: Submission, struct_info: Any, prefix: str) -> Json:
    values = {
        field_info.encode_name: _read_field(form, field_info, prefix + field_info.encode_name)
        for field_info in struct_info.fields
    }
    return {name: value for name, value in values.items() if value is not _OMITTED}


def _read_field(form: Submission, field_info: inspect.Field, name: str) -> Any:
    options = getattr(field_info.type, "types", (field_info.type,))
    first_option = options[0]
    field_type = first_option.type if isinstance(first_option, inspect.Metadata) else first_option
    is_nullable = any(isinstance(option, inspect.NoneType) for option in options)
    if isinstance(field_type, inspect.StructType):
        fields = _read_struct(form, field_type, f"{name}.")
        return None if is_nullable and fields and not any(fields.values()) else fields or _OMITTED
    if name not in form.values:
        nested_keys = [key for key in form.values if key.startswith(f"{name}.")]
        if nested_keys and isinstance(field_type, inspect.ListType):  # `name.0`, `name.1` and so on
            return list(filter(None, map(form.get, nested_keys)))
        return {key.removeprefix(f"{name}."): form.get(key) for key in nested_keys} or _OMITTED
    text = form.get(name)
    if isinstance(first_option, inspect.Metadata) and "one_per_line" in (first_option.extra or {}):
        return [line.strip() for line in text.split("\n") if line.strip()]
    if isinstance(field_type, inspect.ListType):
        return form.get_list(name) or (None if is_nullable else [])
    if isinstance(field_type, inspect.DictType):
        return None if is_nullable and not text.strip() else parse_json_object(name, text)
    if text.strip():
        return text if "\n" in text else text.strip()
    if is_nullable:
        return None
    return "" if isinstance(field_type, inspect.StrType) and not field_type.min_length else _OMITTED


def parse_json_object(name: str, text: str) -> Json:
    """Parse `text` as a JSON object, or raise `ValidationError` for the field `name`."""
    try:
        return json_codec.decode(text.strip().encode() or b"{}", dict)
    except ValidationError as error:
        raise ValidationError.from_field(name, error.fields.get("body", error.message)) from None


class Form:
    """The state of one rendered form: its fields' values, labels and errors."""

    def __init__(self, name: str, record: object, submission: Submission) -> None:
        self.name = name
        self._record = record
        is_submitted_form = submission.error and submission.get("_form") == name
        self._submission = submission if is_submitted_form else Submission()
        self.error = self._submission.error
        self._pending_errors = dict(self.error.fields) if self.error else {}
        self.stored_values: dict[str, FieldValue] = {}  # of each field that has been rendered
        self._labels: dict[str, str] = {}
        self._option_labels: dict[str, Mapping[str, str]] = {}

    def text(self, name: str, default: object = "", separator: str = ", ") -> str:
        """Return the value to show in the field `name`: the posted or stored one, or `default`.

        The items of a list are joined with `separator`.
        """
        stored = _format_value(self._get_stored_value(name, default), separator)
        self.stored_values[name] = stored
        return self._submission.get(name) if name in self._submission.values else stored

    def chosen(self, name: str, default: object = ()) -> list[str]:
        """Return the posted or stored values of the checkboxes `name`, or else `default`."""
        self.stored_values[name] = stored = list(self._get_stored_value(name, default) or ())
        return self._submission.get_list(name) if self.error else stored

    def set_label(self, name: str, label: str, options: Mapping[str, str] | None = None) -> str:
        """Record the labels of a field and its `options` for messages. Returns "" for templates."""
        self._labels[name] = label
        if options:
            self._option_labels[name] = options
        return ""

    def get_base(self) -> str:
        """Return the `_base` field. Call it after the other fields have been rendered."""
        return self._submission.get("_base") or encode_base(self.stored_values)

    def list_conflicts(self) -> list[tuple[str, str, str]]:
        """Return the label, the stored value and the posted value of each conflicting field."""
        rows = []
        for conflict in self._submission.conflicts:
            options = self._option_labels.get(conflict.name, {})
            stored, posted = (options.get(v, v) for v in (conflict.stored, conflict.posted))
            rows.append((get_label(conflict.name, self._labels), stored, posted))
        return rows

    def pop_field_error(self, name: str) -> str:
        """Return the errors of the field `name` and its subfields, and mark them as shown."""
        paths = [
            path for path in self._pending_errors if name in (path, re.split(r"[.\[]", path)[0])
        ]
        return " ".join(
            reword_message(self._pending_errors.pop(path), self._labels) for path in paths
        )

    def get_error_summary(self) -> str:
        """Return the message above the form. Call it after the fields have been rendered."""
        if not self.error:
            return ""
        if self.error.fields and not self._pending_errors:
            return "Nothing was changed. See the marked field."
        return describe_error(self.error, self._labels)

    def _get_stored_value(self, name: str, default: object) -> Any:
        if isinstance(self._record, dict):
            return self._record.get(name, default)
        field_name, _, key = name.partition(".")
        value = getattr(self._record, field_name, default)
        if key and isinstance(value, list):
            return value[int(key)] if int(key) < len(value) else default
        return getattr(value, key, default) if key else value


def _format_value(value: object, separator: str) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float() if value.is_integer():
            return str(int(value))
        case datetime():
            return value.isoformat()
        case list():
            return separator.join(map(str, value))
        case dict():
            return format_json(value) if value else ""
    return str(value)
