"""Import of a whole OpenAPI document: naming, selecting and converting its operations."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from cachetools import LRUCache
from msgspec import Struct
from msgspec.structs import replace

from zupflow.core import limits
from zupflow.core.errors import ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.formats.json_codec import as_list, as_object
from zupflow.core.openapi.documents import parse_document, resolve_object
from zupflow.core.openapi.operations import (
    AppOperation,
    TokenPlacement,
    UnsupportedOperationError,
)
from zupflow.core.openapi.paths import normalize_template
from zupflow.core.openapi.schemas import read_text_field
from zupflow.core.openapi.tool_builder import ToolBuilder
from zupflow.core.preemption import allow_preemption
from zupflow.core.records import Json
from zupflow.core.tools.apps import App, NewApp, ToolDefinition
from zupflow.core.tools.bindings import bind_arguments

MAX_OPERATIONS = 20_000
MAX_DEFINITIONS_BYTES = 16 * 1024 * 1024
_MAX_NAME_CHARACTERS = 180  # leaves space for a suffix, within the limit on a name
_MAX_PATH_CHARACTERS = 2000
_HASH_CHUNK_BYTES = 1024 * 1024
_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
_LIMIT_REASON = (
    f"The app has reached the limit of {limits.MAX_TOOLS_PER_APP} tools or "
    f"{MAX_DEFINITIONS_BYTES} bytes of definitions. Select fewer with include_operations."
)


class ImportOptions(Struct, frozen=True):
    """The settings of an app that affect its tools' definitions."""

    include_operations: tuple[str, ...] = ()
    token: TokenPlacement | None = None  # None follows the document's security schemes

    @classmethod
    def from_app(cls, app: App | NewApp) -> "ImportOptions":
        """Return the options of `app`."""
        token = None
        if app.token_header:
            token = TokenPlacement("header", app.token_header, is_verbatim=True)
        elif app.token_scheme or app.auth != "token":
            token = TokenPlacement(app.token_scheme or "bearer")
        return cls(tuple(app.include_operations), token)


class ImportedDocument(NamedTuple):
    """A document's `tools`, their `size` in bytes, and the result for each of its `operations`."""

    tools: list[ToolDefinition]
    operations: list[AppOperation]
    size: int


class _OperationSource(NamedTuple):
    method: str
    path: str
    path_item: Json
    operation: Json
    error: str | None = None


# By content, since each installation of an app lists the same document periodically.
_CACHE = LRUCache[tuple[bytes, ImportOptions], ImportedDocument](
    2 * MAX_DEFINITIONS_BYTES, lambda imported: imported.size + 500 * (1 + len(imported.operations))
)


def import_document(data: bytes, options: ImportOptions) -> ImportedDocument:
    """Convert the OpenAPI document `data` to tools. Run it through the CPU scheduler.

    Raises:
        ValidationError: `data` is not such a document, or has too many operations.
    """
    digest = hashlib.sha256()
    for offset in range(0, len(data), _HASH_CHUNK_BYTES):
        allow_preemption()
        digest.update(data[offset : offset + _HASH_CHUNK_BYTES])
    key = digest.digest(), options
    if not (imported := _CACHE.get(key)):
        imported = _CACHE[key] = _convert_document(parse_document(data), options)
    return imported


def _convert_document(document: Json, options: ImportOptions) -> ImportedDocument:
    sources = list(_iterate_operations(document))
    builder = ToolBuilder(document, options.token)
    tools: list[ToolDefinition] = []
    operations, size = [], 0
    for name, source in zip(_assign_names(sources), sources, strict=True):
        operation = _summarize_operation(name, source)
        if not _is_included(operation, options.include_operations):
            reason = "It matches no entry of include_operations."
            operations.append(replace(operation, status="excluded", reason=reason))
            continue
        is_full = len(tools) == limits.MAX_TOOLS_PER_APP or size > MAX_DEFINITIONS_BYTES
        result = source.error or (_LIMIT_REASON if is_full else _build_tool(builder, name, source))
        if isinstance(result, str):
            operations.append(replace(operation, status="unsupported", reason=result))
        else:
            tools.append(result)
            operations.append(operation)
            size += json_codec.measure_size(result)
    return ImportedDocument(tools, operations, size)


def validate_selection(app: App | NewApp, imported: ImportedDocument) -> None:
    """Raise `ValidationError` if an app's operation filter or bound argument matches nothing."""
    if app.include_operations and all(item.status == "excluded" for item in imported.operations):
        raise ValidationError.from_field("include_operations", "No operation matches.")
    for key, source in app.bound_arguments.items():
        for tool in imported.tools:
            allow_preemption()
            if bind_arguments(tool, {key: source}) is not tool:
                break
        else:
            raise ValidationError.from_field(
                "bound_arguments", f"No imported operation has the argument {key!r}."
            )


def _build_tool(builder: ToolBuilder, name: str, source: _OperationSource) -> ToolDefinition | str:
    """Return the tool for `source`, or the reason why it is unsupported."""
    try:
        return builder.build_tool(
            name, source.method, source.path, source.path_item, source.operation
        )
    except UnsupportedOperationError as error:
        return str(error)
    except RecursionError:
        return "Its schemas are nested too deeply, or refer only to each other."
    except (TypeError, AttributeError, LookupError, ValueError):
        return "A field of its parameters, body or schemas has the wrong type."


def _iterate_operations(document: Json) -> Iterator[_OperationSource]:
    count = 0
    for path, node in document["paths"].items():
        allow_preemption()
        if path.startswith("x-"):
            continue
        template = normalize_template(path) if len(path) <= _MAX_PATH_CHARACTERS else path
        try:
            item = resolve_object(document, node)
            sources = [
                _OperationSource(method.upper(), template, item, as_object(item[key]))
                for method in _METHODS
                for key in (method, method.upper())
                if key in item
            ]
        except UnsupportedOperationError as error:
            sources = [_OperationSource("*", path, {}, {}, str(error))]
        if (count := count + len(sources)) > MAX_OPERATIONS:
            raise ValidationError(f"It exceeds the limit of {MAX_OPERATIONS} operations.")
        yield from sources


def _assign_names(sources: list[_OperationSource]) -> list[str]:
    """Return a unique name for each of `sources`. The first with an `operationId` keeps it."""
    ids = [_get_operation_id(source) for source in sources]
    first_indexes = {name: index for index, name in reversed(list(enumerate(ids))) if name}
    used_names, names = set(first_indexes), []
    for index, (name, source) in enumerate(zip(ids, sources, strict=True)):
        allow_preemption()
        if first_indexes.get(name) != index:
            words = re.findall(r"\w+", f"{source.method.lower()} {source.path[:200]}")
            name = "_".join(filter(None, (name, *words)))[:_MAX_NAME_CHARACTERS]
            while name in used_names:
                name = f"{name[:_MAX_NAME_CHARACTERS]}_{(index := index + 1)}"
            used_names.add(name)
        names.append(name)
    return names


def _get_operation_id(source: _OperationSource) -> str:
    operation_id = source.operation.get("operationId")
    text = str(operation_id) if isinstance(operation_id, str | int) else ""
    return " ".join(text[:_MAX_NAME_CHARACTERS].split())


def _summarize_operation(name: str, source: _OperationSource) -> AppOperation:
    allow_preemption()
    return AppOperation(
        name=name,
        method=source.method,
        path=source.path[:_MAX_PATH_CHARACTERS],
        summary=read_text_field(source.operation.get("summary"), 200),
        tags=[str(tag)[:100] for tag in as_list(source.operation.get("tags"))[:10]],
    )


def _is_included(operation: AppOperation, patterns: Sequence[str]) -> bool:
    labels = [operation.name, operation.path, f"{operation.method} {operation.path}"]
    labels += [f"tag:{tag}" for tag in operation.tags]
    for pattern in patterns:
        allow_preemption()
        is_glob = "*" in pattern
        if pattern in labels or (is_glob and any(fnmatchcase(text, pattern) for text in labels)):
            return True
    return not patterns
