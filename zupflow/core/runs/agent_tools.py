"""Agents as MCP tools: their names, their arguments, and a run as a tool result."""

import re
from collections import Counter
from typing import Annotated

from msgspec import Meta

from zupflow.core import limits
from zupflow.core.agents.records import Agent
from zupflow.core.knowledge.citations import format_sources
from zupflow.core.records import ApiInput, Json, Name
from zupflow.core.runs.records import Run
from zupflow.core.tools import mcp_server
from zupflow.core.tools.outcomes import ToolResult

SESSION_PREFIX = "mcp-"
"""Marks the sessions that MCP calls create, which are the only ones that a call can address."""

_MAX_NAME_CHARACTERS = 64  # the limit of the model APIs that MCP clients pass the name to
_UNSUPPORTED_CHARACTERS = re.compile(r"[^A-Za-z0-9_-]+")
_INPUT_SCHEMA: Json = {
    "type": "object",
    "properties": {
        "input": {"type": "string", "description": "The message for the agent."},
        "session_id": {
            "type": "string",
            "description": "To continue a conversation, the session_id of an earlier result.",
        },
        "run_id": {
            "type": "string",
            "description": "To fetch the result of an unfinished call, its run_id. "
            "No new run starts, and input is ignored.",
        },
    },
    "required": ["input"],
    "additionalProperties": False,
}


class AgentToolArguments(ApiInput):
    input: Annotated[str, Meta(max_length=limits.MAX_INPUT_CHARACTERS)] = ""
    # Some models fill every optional argument, so an empty string counts as absent.
    session_id: Annotated[str, Meta(max_length=200)] | None = None
    run_id: Annotated[str, Meta(max_length=200)] | None = None


class McpQuery(ApiInput):
    user: Name | None = None


def index_by_tool_name(agents_by_name: dict[str, Agent]) -> dict[str, Agent]:
    """Return `agents_by_name` keyed by tool name, which is an ID where a name would be unusable."""
    names = {
        name: _UNSUPPORTED_CHARACTERS.sub("_", name).strip("_")[:_MAX_NAME_CHARACTERS]
        for name in agents_by_name
    }
    name_counts = Counter(names.values())
    return {
        tool_name if tool_name and name_counts[tool_name] == 1 else agent.id: agent
        for tool_name, agent in zip(names.values(), agents_by_name.values(), strict=True)
    }


def format_agent_tool(tool_name: str, agent: Agent) -> Json:
    """Return the tool definition of `agent`. It does not reveal the instructions."""
    description = agent.description or f"Send a message to the agent {agent.name}."
    return mcp_server.format_tool(tool_name, description, _INPUT_SCHEMA) | {"title": agent.name}


def format_run_result(run: Run) -> Json:
    """Return the tool result for the current state of `run`."""
    state = {"run_id": run.id, "session_id": run.session_id, "status": run.status}
    text = _describe_outcome(run)
    is_error = run.status in ("failed", "cancelled")
    result = mcp_server.format_tool_result(ToolResult(text, is_error, state | {"output": text}))
    # Many clients show their model only `content`.
    note = f"To continue this conversation, pass session_id {run.session_id}."
    result["content"].append({"type": "text", "text": note})
    return result


def _describe_outcome(run: Run) -> str:
    if run.status == "completed":
        sources = format_sources(run.citations) if run.output_json is None else ""
        return (run.output or "") + sources
    if run.status == "cancelled":
        return f"The run {run.id} was cancelled."
    if run.error:
        return f"The run {run.id} failed. {run.error.message}"
    tools = ", ".join(dict.fromkeys(pending.tool for pending in run.pending_approvals))
    activity = f"waiting for a person's approval to use {tools}" if tools else "still working"
    return (
        f"The agent is {activity}. Do not repeat the request. "
        f"To fetch the result later, call this tool with run_id {run.id}."
    )
