"""The instructions and MCP tools of the benchmarks' agent."""

from typing import Any, NamedTuple


class Prompt(NamedTuple):
    instructions: str
    tools: list[dict[str, Any]]

    def list_functions(self) -> list[dict[str, Any]]:
        """Return the tools in the format of the chat completions API."""
        return [
            {
                "name": tool["name"],
                "description": tool["description"],
                "parameters": tool["inputSchema"],
            }
            for tool in self.tools
        ]


def _build_search_tool(index: int) -> dict[str, Any]:
    properties = {
        "query": {"type": "string", "description": f"Words to find in collection {index}."},
        "status": {"type": "string", "enum": ["open", "pending", "closed"]},
        "created_after": {"type": "string", "description": "A date in ISO 8601 format."},
        "tags": {"type": "array", "items": {"type": "string"}, "description": "All must match."},
        "limit": {"type": "integer", "minimum": 1, "maximum": 100},
    }
    return {
        "name": f"search_collection_{index}",
        "description": f"Search the customer's records in collection {index}, newest first. "
        "Each result has an ID, a status and a summary. Ask before searching by another name.",
        "inputSchema": {"type": "object", "properties": properties, "required": ["query"]},
    }


_LOOK_UP_TOOL = {
    "name": "look_up",
    "description": "",
    "inputSchema": {"type": "object", "properties": {"order": {"type": "integer"}}},
}
_RULE = 'Rule {}: when a customer asks about an order, look it up and quote its "status" field.\n'

MINIMAL_PROMPT = Prompt("Help.", [_LOOK_UP_TOOL])
REALISTIC_PROMPT = Prompt(
    "".join(map(_RULE.format, range(300)))[:20_000],
    [_LOOK_UP_TOOL, *map(_build_search_tool, range(39))],
)


def get_prompt(stub_url: str) -> Prompt:
    """Return the prompt that goes with the stub at `stub_url`, which is realistic over TLS."""
    return REALISTIC_PROMPT if stub_url.startswith("https:") else MINIMAL_PROMPT
