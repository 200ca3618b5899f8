"""The list of all built-in tools."""

from zupflow.services.agents.memories import MEMORY_TOOLS
from zupflow.services.inbox.handoff_tool import HANDOFF_TOOL
from zupflow.services.knowledge.tool import SEARCH_KNOWLEDGE_TOOL
from zupflow.services.runs.builtin_tools import BuiltinTool
from zupflow.services.runs.result_tools import RESULT_TOOLS

BUILTIN_TOOLS: list[BuiltinTool] = [
    *RESULT_TOOLS,
    SEARCH_KNOWLEDGE_TOOL,
    *MEMORY_TOOLS,
    HANDOFF_TOOL,
]
"""In the order in which they are offered to the model."""
