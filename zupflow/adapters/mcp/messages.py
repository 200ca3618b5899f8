"""MCP message types, and their conversion to tool definitions and results."""

from typing import Annotated, Any, TypeVar
from urllib.parse import unquote

from msgspec import Meta, Struct

from zupflow.adapters.mcp.headers import find_mirrored_properties
from zupflow.core import limits
from zupflow.core.errors import ValidationError
from zupflow.core.files.records import InlineFile
from zupflow.core.formats import json_codec
from zupflow.core.formats.schema_dialects import normalize_schema
from zupflow.core.records import Json
from zupflow.core.tools.apps import ToolDefinition
from zupflow.core.tools.outcomes import ToolResult

T = TypeVar("T")
_EmptyList = Annotated[list[Any], Meta(max_length=0)]  # how PHP writes an empty object

METHOD_NOT_FOUND = -32601
TIMED_OUT = -32001
HEADER_MISMATCH = -32020
UNSUPPORTED_VERSION = -32022
_RESOURCE_ATTRIBUTES = ("name", "uri", "mimeType", "description")
_MAX_ATTRIBUTE_CHARACTERS = 2000
_STANDARD_RESULT_FIELDS = ("_meta", "content", "isError", "resultType", "structuredContent")

# Responses to server requests. The client has no interactive user, so elicitation is declined.
DEFAULT_RESPONSES: dict[str, Json] = {
    "ping": {},
    "roots/list": {"roots": []},
    "elicitation/create": {"action": "decline"},
}


class RpcError(Struct):
    """A JSON-RPC error object."""

    code: int = 0
    message: str | None = None
    data: Any = None


class RpcMessage(Struct):
    """A JSON-RPC request, notification or response."""

    id: int | str | None = None
    method: str | None = None
    params: Any = None
    result: Json | None = None
    error: RpcError | None = None


class ProgressParams(Struct, rename="camel"):
    """The parameters of `notifications/progress`."""

    progress_token: int | str
    progress: float
    total: float | None = None
    message: str | None = None

    @property
    def fraction(self) -> float | None:
        """The completed share from 0 to 1, or None without a positive `total`."""
        if not self.total or self.total < 0:
            return None
        return round(max(0.0, min(1.0, self.progress / self.total)), 2)


class ProtocolVersions(Struct, rename="camel"):
    """The version fields of `server/discover`, `initialize` and an unsupported-version error."""

    supported_versions: list[str] = []
    protocol_version: str = ""
    supported: list[str] = []


class ToolPage(Struct, rename="camel"):
    """The result of `tools/list`."""

    tools: list[Any] | None
    next_cursor: str | None = None


class _ListedTool(Struct, rename="camel"):
    name: Annotated[str, Meta(min_length=1, max_length=200)]
    description: str | None = None
    input_schema: Json | _EmptyList | None = None
    output_schema: Json | _EmptyList | None = None
    annotations: Json | _EmptyList | None = None


class CallResult(Struct, rename="camel"):
    """The result of `tools/call`."""

    result_type: str | None = None
    content: list[Json] | None = None
    structured_content: Any = None
    is_error: bool | None = None
    input_requests: dict[str, RpcMessage] | None = None
    request_state: Any = None


def parse_messages(data: bytes) -> list[RpcMessage]:
    """Parse `data` as one message or a batch (revision 2025-03-26). Return [] if it is invalid."""
    try:
        if data.lstrip().startswith(b"["):
            return json_codec.decode(data, list[RpcMessage])
        return [json_codec.decode(data, RpcMessage)]
    except ValidationError:
        return []


def convert_or_none(value: object, model_type: type[T]) -> T | None:
    """Return `value` converted to `model_type`, or None if it does not match."""
    try:
        return json_codec.convert(value, model_type)
    except ValidationError:
        return None


def parse_tool_definition(raw_tool: object, *, mirrors_headers: bool) -> ToolDefinition | None:
    """Return the definition of `raw_tool`, or None if it is invalid, so that only it is skipped.

    With `mirrors_headers`, an invalid `x-mcp-header` annotation also makes it invalid.
    """
    tool = None if json_codec.is_too_deep(raw_tool) else convert_or_none(raw_tool, _ListedTool)
    if not tool:
        return None
    schema = _repair_schema(dict(tool.input_schema) if tool.input_schema else {"type": "object"})
    # A larger schema is rejected when the tool is called.
    if json_codec.measure_size(schema) <= limits.MAX_SCHEMA_BYTES:
        schema = normalize_schema(schema)
    if mirrors_headers and find_mirrored_properties(schema) is None:
        return None
    description, annotations = tool.description or "", dict(tool.annotations or {})
    output_schema = None if isinstance(tool.output_schema, list) else tool.output_schema
    return ToolDefinition(tool.name, description, schema, output_schema, annotations)


def _repair_schema(schema: Json) -> Json:
    """Fix the null (Go) or `[]` (PHP) that servers write for a tool with no parameters."""
    repaired = {
        name: value for name, value in schema.items() if name != "required" or value is not None
    }
    if schema.get("properties", {}) in (None, []):
        repaired["properties"] = {}
    return repaired


def build_tool_result(result: CallResult, raw_result: Json) -> ToolResult:
    """Return `result` as text, files and structured data. `raw_result` has nonstandard fields."""
    structured = (
        None if json_codec.is_too_deep(result.structured_content) else result.structured_content
    )
    blocks = result.content or []
    converted_blocks = [_convert_block(block) for block in blocks]
    parts = [part for part in converted_blocks if isinstance(part, str)]
    files = tuple([part for part in converted_blocks if isinstance(part, InlineFile)])
    if structured is not None and not _repeats_text(structured, parts):
        parts.append(json_codec.encode(structured))
    elif result.content is None and (
        extra_fields := {
            key: value for key, value in raw_result.items() if key not in _STANDARD_RESULT_FIELDS
        }
    ):
        # A result without `content` still shows that the call was executed.
        parts.append(json_codec.encode(extra_fields))
    return ToolResult("\n".join(parts), bool(result.is_error), structured, inline_files=files)


def _repeats_text(structured: Any, texts: list[str]) -> bool:
    """Whether the text blocks already hold the data, as the specification recommends.

    The Python SDK wraps a non-object value in `result`, and gives a block per list item.
    """
    values = [_parse_json_text(text) for text in texts]
    if isinstance(structured, dict) and list(structured) == ["result"] and texts:
        unwrapped = structured["result"]
        if unwrapped in (texts, values, *texts, *values):
            return True
    return structured in values


def _parse_json_text(text: str) -> Any:
    try:
        return json_codec.decode(text.encode(), Any)
    except ValidationError:
        return text


def _convert_block(block: Json) -> str | InlineFile:
    """Return the text or the file in `block`, or else a description, as for a resource link."""
    resource = block.get("resource")
    source = resource if isinstance(resource, dict) else block
    if isinstance(text := source.get("text"), str):
        return text
    name, uri, media_type, description, block_type = (
        value[:_MAX_ATTRIBUTE_CHARACTERS] if isinstance(value, str) else ""
        for value in (*map(source.get, _RESOURCE_ATTRIBUTES), block.get("type"))
    )
    if isinstance(data := source.get("data") or source.get("blob"), str):
        return InlineFile(name or unquote(uri.partition("?")[0]), media_type, data)
    details = ", ".join(filter(None, (name, uri, media_type, description)))
    return f"[{'Link' if uri else f'Content of type {block_type}'}: {details}]"
