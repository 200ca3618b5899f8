"""The body of an AG-UI request. Unknown fields are ignored, since the protocol adds them."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from zupflow.core import limits
from zupflow.core.errors import ValidationError
from zupflow.core.files.records import FileId, InlineFile
from zupflow.core.formats import json_codec
from zupflow.core.records import Json, Name
from zupflow.core.runs.records import (
    MAX_CLIENT_TOOLS,
    ClientTool,
    ClientToolResult,
    get_call_run_id,
    validate_client_tools,
)

_MAX_RESUME_ENTRIES = 1000


class _WireStruct(Struct, rename="camel", omit_defaults=True):
    pass


class AgUiSource(_WireStruct):
    type: Literal["data", "url", "file"]
    value: str
    mime_type: str | None = None


class AgUiPart(_WireStruct):
    type: str
    text: str | None = None
    source: AgUiSource | None = None
    metadata: Any = None

    def parse_file(self) -> InlineFile | FileId:
        """Return the file, or the ID of an uploaded one. Raises `ValidationError` without one."""
        if not (source := self.source):
            raise ValidationError.from_field("messages", "A part needs `text` or a `source`.")
        if source.type == "file":
            return FileId(source.value)
        filename = self.metadata.get("filename") if isinstance(self.metadata, dict) else None
        data, url = (source.value, "") if source.type == "data" else ("", source.value)
        return InlineFile(str(filename or ""), source.mime_type or "", data, url)


class AgUiFunction(_WireStruct):
    name: str
    arguments: str


class AgUiToolCall(_WireStruct):
    id: str
    type: str
    function: AgUiFunction
    metadata: Any = None


class AgUiMessage(_WireStruct):
    id: str
    role: str
    content: str | list[AgUiPart] | Json | None = None
    name: str | None = None
    tool_calls: list[AgUiToolCall] | None = None
    tool_call_id: str | None = None
    error: str | None = None
    activity_type: str | None = None
    metadata: Any = None

    @property
    def text(self) -> str:
        """The content, or its text parts on separate lines."""
        if isinstance(self.content, list):
            return "\n".join(part.text for part in self.content if part.text)
        return self.content if isinstance(self.content, str) else ""

    @property
    def media_parts(self) -> list[AgUiPart]:
        """The parts of the content that are not text."""
        parts = self.content if isinstance(self.content, list) else []
        return [part for part in parts if part.type != "text"]


class AgUiTool(_WireStruct):
    name: str
    description: str | None = None
    parameters: Json | None = None


class AgUiContextItem(_WireStruct):
    description: str
    value: str


class AgUiResumeEntry(_WireStruct):
    interrupt_id: Name
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class AgUiRunInput(_WireStruct):
    """AG-UI's run input. Of `messages`, only a new user message and tool results are used."""

    thread_id: Name
    run_id: Name
    messages: Annotated[list[AgUiMessage], Meta(max_length=limits.MAX_EARLIER_MESSAGES)] = []
    tools: Annotated[list[AgUiTool], Meta(max_length=MAX_CLIENT_TOOLS)] | None = None
    context: list[AgUiContextItem] | None = None
    resume: Annotated[list[AgUiResumeEntry], Meta(max_length=_MAX_RESUME_ENTRIES)] | None = None

    def find_new_message(self) -> AgUiMessage | None:
        """Return the last message of the dialogue, if it is the user's and so may be new.

        With `resume`, it must follow a message of the interrupted run. A client that does not keep
        those messages ends with the one that started the run.
        """
        dialogue = [item for item in self.messages if item.role in ("user", "assistant", "tool")]
        if not dialogue or dialogue[-1].role != "user":
            return None
        if not self.resume:
            return dialogue[-1]
        run_ids = {get_call_run_id(entry.interrupt_id) for entry in self.resume}
        calls = (call for item in dialogue for call in item.tool_calls or ())
        return dialogue[-1] if any(get_call_run_id(call.id) in run_ids for call in calls) else None

    def build_client_tools(self) -> list[ClientTool]:
        """Return `tools` as client tools. Raises `ValidationError` for a malformed one."""
        tools = []
        for index, tool in enumerate(self.tools or ()):
            fields = {"name": tool.name, "description": tool.description or ""}
            schema = {"parameters": tool.parameters} if tool.parameters else {}
            try:
                tools.append(json_codec.convert(fields | schema, ClientTool))
            except ValidationError as error:
                raise ValidationError.from_field(f"tools[{index}]", error.message) from None
        validate_client_tools(tools, path="tools")
        return tools

    def collect_tool_results(self) -> dict[str, ClientToolResult]:
        """Return the result in each `tool` message, by call ID."""
        return {
            item.tool_call_id: ClientToolResult(
                item.tool_call_id, item.error or item.text, is_error=bool(item.error)
            )
            for item in self.messages
            if item.role == "tool" and item.tool_call_id
        }
