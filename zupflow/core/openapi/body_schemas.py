"""Selection of an operation's request media type, and the schema of its `body` argument."""

import re
from typing import Literal

from zupflow.core.formats.json_codec import as_object
from zupflow.core.openapi.operations import HttpBody, HttpParameter, UnsupportedOperationError
from zupflow.core.openapi.schemas import SchemaConverter
from zupflow.core.preemption import allow_preemption
from zupflow.core.records import Json

JSON_MEDIA_TYPE = re.compile(r"(?:application|text)/(?:[\w.+-]*\+)?json\b", re.IGNORECASE)
_MAX_BRANCH_DEPTH = 4
_FILE_SCHEMA: Json = {
    "anyOf": [
        {"type": "string", "description": "The text of the file."},
        {
            "type": "object",
            "properties": {
                "filename": {"type": "string"},
                "content_type": {"type": "string"},
                "text": {"type": "string"},
                "base64": {"type": "string", "description": "Binary content, in place of text."},
            },
            "additionalProperties": False,
        },
    ]
}


def convert_request_body(converter: SchemaConverter, content: Json) -> tuple[HttpBody, Json]:
    """Return the encoding and the converted schema for a request body's `content` map.

    JSON is preferred, then a URL-encoded form, then multipart, and then raw text or bytes.

    Raises:
        UnsupportedOperationError: No media type in `content` is supported.
    """

    def get_schema(media_type: str) -> Json:
        source = as_object(content[media_type]).get("schema")
        return converter.dereference_schema(converter.convert_schema(source))

    for name in sorted(content, key=lambda name: name != "application/json"):
        if JSON_MEDIA_TYPE.match(name):
            return HttpBody("json", name), get_schema(name)
    kind: Literal["form", "multipart"]
    for kind, media_type in (
        ("form", "application/x-www-form-urlencoded"),
        ("multipart", "multipart/form-data"),
    ):
        for name in content:
            if name.lower().startswith(media_type):
                form = _FormConverter(converter, as_object(content[name]), kind == "multipart")
                schema = {"type": "object"} | form.convert_files(get_schema(name), 0)
                return HttpBody(kind, media_type, form.list_fields()), schema
    for name in content:
        schema = get_schema(name)
        if schema.get("format") == "binary" or (name == "application/octet-stream" and not schema):
            return HttpBody("raw", name), _FILE_SCHEMA
        if "*" in name and "multipart" not in name:
            return HttpBody("json", "application/json"), schema
        if schema.get("type") == "string" or schema.keys() <= {"description"}:
            return HttpBody("raw", name), schema | {"type": "string"}
    raise UnsupportedOperationError(
        f"Its request body is {', '.join(content)[:200]}. A structured body must be JSON, "
        "a URL-encoded form or multipart/form-data."
    )


class _FormConverter:
    """Finds the fields of a form that are files, or that have an encoding of their own."""

    def __init__(self, converter: SchemaConverter, media: Json, is_multipart: bool) -> None:
        self._converter = converter
        self._encodings = as_object(media.get("encoding"))
        self._is_multipart = is_multipart
        self._file_names: set[str] = set()

    def convert_files(self, schema: Json, depth: int) -> Json:
        """Return the form's `schema`, with `_FILE_SCHEMA` for each binary property."""
        allow_preemption()
        if not self._is_multipart or depth > _MAX_BRANCH_DEPTH:
            return schema
        schema = dict(self._converter.dereference_schema(schema))
        for keyword in schema.keys() & {"anyOf", "allOf"}:
            schema[keyword] = [self.convert_files(branch, depth + 1) for branch in schema[keyword]]
        for name, child in schema.get("properties", {}).items():
            if file_schema := self._find_file_schema(child, 0):
                self._file_names.add(name)
                description = {key: child[key] for key in ("description",) if key in child}
                schema["properties"] = schema["properties"] | {name: file_schema | description}
        return schema

    def _find_file_schema(self, schema: Json, depth: int) -> Json | None:
        allow_preemption()
        schema = self._converter.dereference_schema(schema)
        if schema.get("format") == "binary":
            return _FILE_SCHEMA
        if depth > _MAX_BRANCH_DEPTH:
            return None
        if schema.get("items") and (items := self._find_file_schema(schema["items"], depth + 1)):
            return schema | {"items": items}
        branches = (self._find_file_schema(branch, depth + 1) for branch in schema.get("anyOf", ()))
        return next(filter(None, branches), None)

    def list_fields(self) -> tuple[HttpParameter, ...]:
        """Return the fields that are not serialized in the default way, sorted by name."""
        return tuple(map(self._build_field, sorted(self._file_names | self._encodings.keys())))

    def _build_field(self, name: str) -> HttpParameter:
        encoding = as_object(self._encodings.get(name))
        # Without `style` and `explode`, a field is serialized by its media type.
        style = str(encoding.get("style", "form" if "explode" in encoding else ""))
        return HttpParameter(
            name,
            "form",
            style,
            explode=bool(encoding.get("explode", style in ("form", ""))),
            media_type="" if style else str(encoding.get("contentType", "")).split(",")[0].strip(),
            is_file=name in self._file_names,
        )
