"""Building the HTTP request for a call of an OpenAPI tool."""

import base64
import hashlib
import mimetypes
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import quote

from zupflow.core.errors import ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.openapi.operations import BODY_ARGUMENT, HttpBody, HttpOperation, HttpParameter
from zupflow.core.openapi.paths import PATH_VARIABLE, has_dot_segment, has_separator
from zupflow.core.openapi.styles import (
    format_value,
    percent_encode,
    serialize_pairs,
    serialize_text,
)
from zupflow.core.records import Json

_URL_PUNCTUATION = "/:@!$&'()*+,;=%"
_PART_HEADER_ESCAPES = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A", "\\": "%5C"})
_OCTET_STREAM = "application/octet-stream"
_SLASH_MESSAGE = (
    "A path parameter must not contain a slash, unless the app has allow_path_slashes set."
)


class OperationRequest(NamedTuple):
    """A request without its credential. `target` is the path and query below the `base_url`."""

    target: str
    headers: dict[str, str]
    body: bytes


class _Part(NamedTuple):
    name: str
    content: bytes
    content_type: str = ""
    filename: str | None = None


def build_request(
    operation: HttpOperation, arguments: Json, allow_path_slashes: bool = False
) -> OperationRequest:
    """Return the request that calls `operation` with `arguments`.

    Raises:
        ValidationError: An argument cannot be sent, or would leave its path segment. Without
            `allow_path_slashes`, that includes any path argument with a slash.
    """
    headers, query, path_values = {"accept": operation.accept}, [], {}
    query_names = {item.name for item in operation.parameters if item.location == "query"}
    if operation.token.scheme == "query":
        query_names.add(operation.token.name)
    for parameter in operation.parameters:
        argument = parameter.argument or parameter.name
        value = arguments.get(argument)
        if parameter.location == "path":
            path_values[parameter.name] = _serialize_path_value(parameter, argument, value)
            if not allow_path_slashes and has_separator(path_values[parameter.name]):
                raise ValidationError.from_field(argument, _SLASH_MESSAGE)
        elif value is not None and parameter.location == "query":
            query += _serialize_distinct_pairs(parameter, value, query_names)
        elif value is not None:
            headers[parameter.name.lower()] = serialize_text(parameter, value, str).strip(" ")
    path, _, fixed_query = _expand_template(operation.path, path_values).partition("?")
    if has_dot_segment(path):
        raise ValidationError("A path parameter must not be or contain a . or .. segment.")
    query_text = "&".join(filter(None, (fixed_query, _join_pairs(query))))
    body = b""
    if operation.body and BODY_ARGUMENT in arguments:
        headers["content-type"], body = _encode_body(operation.body, arguments[BODY_ARGUMENT])
    return OperationRequest(f"{path}?{query_text}" if query_text else path, headers, body)


def _serialize_distinct_pairs(
    parameter: HttpParameter, value: Any, names: set[str]
) -> list[tuple[str, str]]:
    """The keys of an exploded object must not set one of `names`, and so bypass its binding."""
    is_exploded = parameter.style == "form" and parameter.explode and isinstance(value, dict)
    if is_exploded and (duplicates := names.intersection(value) - {parameter.name}):
        raise ValidationError.from_field(
            parameter.name, f"Its key {min(duplicates)} is the name of another parameter."
        )
    return serialize_pairs(parameter, value)


def _serialize_path_value(parameter: HttpParameter, argument: str, value: Any) -> str:
    text = "" if value is None else serialize_text(parameter, value, percent_encode)
    if not text.replace("%2F", ""):  # `/users/` is another route than `/users/{id}`.
        raise ValidationError.from_field(argument, "A path parameter must not be empty.")
    return text


def _expand_template(template: str, values: dict[str, str]) -> str:
    chunks = PATH_VARIABLE.split(template.partition("#")[0])
    return "".join(
        values[chunk] if index % 2 else quote(chunk, safe=f"{_URL_PUNCTUATION}?")
        for index, chunk in enumerate(chunks)
    )


def _join_pairs(pairs: list[tuple[str, str]]) -> str:
    return "&".join(f"{name}={value}" for name, value in pairs)


def _encode_body(body: HttpBody, value: Any) -> tuple[str, bytes]:
    """Return the content type and the bytes of the argument `value`."""
    if body.kind == "json":
        return body.media_type, json_codec.encode(value).encode()
    if body.kind == "raw":
        part = _build_file_part(BODY_ARGUMENT, value, body.media_type)
        return part.content_type if "*" in body.media_type else body.media_type, part.content
    if not isinstance(value, dict | None):
        raise ValidationError.from_field(BODY_ARGUMENT, "A form must be an object.")
    declared = {field.name: field for field in body.fields}
    fields = [
        (declared.get(name) or HttpParameter(name, "form", style=""), member)
        for name, member in (value or {}).items()
        if member is not None
    ]
    if body.kind == "form":
        names = {field.name for field, _ in fields}
        pairs = [pair for entry in fields for pair in _serialize_distinct_pairs(*entry, names)]
        return body.media_type, _join_pairs(pairs).encode()
    return _encode_multipart([part for entry in fields for part in _iterate_parts(*entry)])


def _iterate_parts(field: HttpParameter, value: Any) -> Iterator[_Part]:
    members = value if isinstance(value, list) else [value]
    if field.is_file:
        yield from (_build_file_part(field.name, member, field.media_type) for member in members)
    elif field.style or field.media_type:
        for name, text in serialize_pairs(field, value, str):
            yield _Part(name, text.encode(), field.media_type)
    else:
        for member in members:
            content_type = "application/json" if isinstance(member, dict | list) else ""
            yield _Part(field.name, format_value(member).encode(), content_type)


def _build_file_part(name: str, value: Any, declared_type: str) -> _Part:
    """Convert `value`, which is text or an object with `text` or `base64`."""
    file = value if isinstance(value, dict) else {"text": value}
    try:
        content = (
            base64.b64decode("".join(str(file["base64"]).split()), validate=True)
            if file.get("base64")
            else format_value(file.get("text")).encode()
        )
    except ValueError:
        raise ValidationError.from_field(f"{name}.base64", "It is not valid base64.") from None
    filename = str(file.get("filename") or name)
    content_type = (
        file.get("content_type")
        or ("" if "*" in declared_type else declared_type)
        or mimetypes.types_map.get(f".{filename.rpartition('.')[2].lower()}")
    )
    return _Part(name, content, str(content_type or _OCTET_STREAM), filename)


def _encode_multipart(parts: list[_Part]) -> tuple[str, bytes]:
    encoded_parts = []
    for part in parts:
        head = f'Content-Disposition: form-data; name="{part.name.translate(_PART_HEADER_ESCAPES)}"'
        if part.filename is not None:
            head += f'; filename="{part.filename.translate(_PART_HEADER_ESCAPES)}"'
        if part.content_type:
            head += f"\r\nContent-Type: {part.content_type.translate(_PART_HEADER_ESCAPES)}"
        encoded_parts.append(f"\r\n{head}\r\n\r\n".encode() + part.content + b"\r\n")
    # No content can include its own hash, so none can end its part early.
    boundary = hashlib.sha256(b"".join(encoded_parts)).hexdigest()[:40]
    body = f"--{boundary}".encode().join([b"", *encoded_parts, b"--\r\n"])
    return f"multipart/form-data; boundary={boundary}", body
