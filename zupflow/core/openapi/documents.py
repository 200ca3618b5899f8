"""Preemptible parsing of OpenAPI documents, and resolution of their references.

`core.formats.documents` is for small files that users write: it tracks lines, rejects ambiguous
comments and is about ten times slower. These documents are generated, and have megabytes.
"""

import codecs
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from zupflow.core.errors import ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.formats.json_codec import as_object
from zupflow.core.formats.json_pointer import follow_pointer
from zupflow.core.openapi.operations import UnsupportedOperationError
from zupflow.core.preemption import allow_preemption
from zupflow.core.records import Json

MAX_DOCUMENT_BYTES = 32 * 1024 * 1024
_MAX_DEPTH = 128
_MAX_YAML_NODES = 3_000_000  # with aliases expanded
_MAX_REFERENCE_CHAIN = 32
_JSON_CHUNK_BYTES = 256 * 1024  # decoded in one native call
_JSON_START = re.compile(rb"\s*\{")
_YAML_LITERALS = {"": None, "~": None, "null": None, "true": True, "false": False}
_YAML_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,39})(?P<real>(?:\.\d{0,40})?(?:[eE][-+]?\d{1,2})?)")
_decode_container = msgspec.json.Decoder(dict[str, msgspec.Raw] | list[msgspec.Raw]).decode


def parse_document(data: bytes) -> Json:
    """Parse the JSON or YAML `data` as an OpenAPI 3 or Swagger 2.0 document.

    Raises:
        ValidationError: `data` is malformed, exceeds a limit, or is another kind of document.
    """
    data = to_utf8(data)
    if data[:1000].lstrip().startswith(b"<"):
        raise ValidationError("It is HTML or XML. Use the JSON or YAML document itself.")
    document = _parse_json(data, 0) if _JSON_START.match(data) else _parse_yaml(data)
    is_mapping = isinstance(document, dict)
    version = str(document.get("openapi") or document.get("swagger") or "") if is_mapping else ""
    if not re.match(r"[23](\.|$)", version):
        raise ValidationError("It has neither `openapi: 3.x` nor `swagger: 2.0` at its top level.")
    if not isinstance(document.get("paths"), dict):
        raise ValidationError("It has no `paths`.")
    return dict(document)


def to_utf8(data: bytes) -> bytes:
    """Return `data` without a byte order mark, and converted if that marks it as UTF-16."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as PowerShell saves it
        return data.decode("utf-16", "replace").encode()
    return data.removeprefix(codecs.BOM_UTF8)


def _parse_json(data: bytes, depth: int) -> Any:
    """Decode `data`. A large container is split into its members, which are decoded one by one."""
    allow_preemption()
    if len(data) <= _JSON_CHUNK_BYTES or data.startswith(b'"'):
        return json_codec.decode(data, object)
    if depth > _MAX_DEPTH:
        raise ValidationError(f"Its nesting exceeds the limit of {_MAX_DEPTH} levels.")
    try:
        members = _decode_container(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValidationError(f"It is not valid JSON ({error}).") from None
    if isinstance(members, list):
        return [_parse_json(bytes(member), depth + 1) for member in members]
    return {
        json_codec.sanitize_text(name): _parse_json(bytes(member), depth + 1)
        for name, member in members.items()
    }


def _parse_yaml(data: bytes) -> Any:
    import yaml

    try:
        events = yaml.parse(data, yaml.CSafeLoader)
        root = next((event for event in events if isinstance(event, yaml.NodeEvent)), None)
        return _YamlBuilder(events).build_value(root, 0) if root else None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValidationError(f"It is not valid YAML: {error.problem}, on line {line}.") from None
    except yaml.YAMLError:
        raise ValidationError("It is not UTF-8, or has a control character.") from None


class _YamlBuilder:
    """Builds JSON values from parser events. As in YAML 1.2, `no` and dates are strings."""

    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._node_count = 0

    def build_value(self, event: Any, depth: int) -> Any:
        allow_preemption()
        if depth > _MAX_DEPTH or self._node_count > _MAX_YAML_NODES:
            raise ValidationError(
                f"It exceeds the limit of {_MAX_DEPTH} levels or {_MAX_YAML_NODES} values."
            )
        kind, first_count = type(event).__name__, self._node_count
        if kind == "AliasEvent":
            if event.anchor not in self._anchors:
                line = event.start_mark.line + 1
                raise ValidationError(f"The alias on line {line} is undefined or recursive.")
            value, node_count = self._anchors[event.anchor]
            self._node_count += node_count
            return value
        self._node_count += 1
        if kind == "ScalarEvent":
            value = _parse_yaml_scalar(event)
        elif kind == "MappingStartEvent":
            value = self._build_mapping(depth + 1)
        else:
            value = [self.build_value(item, depth + 1) for item in self._iterate_members()]
        if event.anchor:
            self._anchors[event.anchor] = value, self._node_count - first_count
        return value

    def _iterate_members(self) -> Iterator[Any]:
        while not type(event := next(self._events)).__name__.endswith("EndEvent"):
            yield event

    def _build_mapping(self, depth: int) -> Json:
        mapping = {}
        for event in self._iterate_members():
            key = self.build_value(event, depth)
            name = key if isinstance(key, str) else getattr(event, "value", "")
            mapping[name] = self.build_value(next(self._events), depth)
        merged = mapping.pop("<<", [])
        for base in merged if isinstance(merged, list) else [merged]:
            mapping = as_object(base) | mapping
        return mapping


def _parse_yaml_scalar(event: Any) -> Any:
    text = event.value
    if event.style or event.tag == "tag:yaml.org,2002:str":
        return json_codec.sanitize_text(text)
    if len(text) <= 5 and text.lower() in _YAML_LITERALS:
        return _YAML_LITERALS[text.lower()]
    if number := _YAML_NUMBER.fullmatch(text):
        return float(text) if number["real"] else int(text)
    return text


def resolve_pointer(document: Json, reference: str) -> Any:
    """Return the value in `document` that `reference` points to.

    Raises:
        UnsupportedOperationError: `reference` points to another document, or to nothing.
    """
    if not reference.startswith("#/"):
        raise UnsupportedOperationError(
            f"The reference {reference[:200]} is outside the document. Bundle it into one file."
        )
    try:
        return follow_pointer(document, reference)
    except LookupError:
        raise UnsupportedOperationError(
            f"The reference {reference[:200]} does not resolve."
        ) from None


def resolve_object(document: Json, node: Any) -> Json:
    """Return the object `node`, with its `$ref` followed. Raises `UnsupportedOperationError`."""
    resolved = as_object(node)
    for _ in range(_MAX_REFERENCE_CHAIN):
        if not isinstance(resolved.get("$ref"), str):
            return resolved
        siblings = {key: value for key, value in resolved.items() if key != "$ref"}
        resolved = as_object(resolve_pointer(document, resolved["$ref"])) | siblings
    raise UnsupportedOperationError(f"The reference {node['$ref'][:200]} is circular.")
