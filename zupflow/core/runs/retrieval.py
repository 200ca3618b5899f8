"""Adds retrieved passages to a run, so that its answer can cite them."""

import msgspec
from msgspec.structs import replace

from zupflow.core.knowledge import citations
from zupflow.core.knowledge.citations import Citation
from zupflow.core.runs.records import PendingCall, Snapshot
from zupflow.core.tools.outcomes import ToolResult


def record_passages(snapshot: Snapshot, call: PendingCall, result: ToolResult) -> ToolResult:
    """Add the passages in `result.data` to `snapshot`, and return `result` with their numbers.

    They come from a search, or are the citations of a sub-agent's answer. Numbers are assigned
    here because calls run in parallel.
    """
    is_search = (call.kind, call.tool) == ("builtin", citations.SEARCH_TOOL_NAME)
    if not (is_search or call.kind == "agent") or "passages" not in result.data:
        return result
    passages = msgspec.convert(result.data["passages"], list[Citation])
    numbered, snapshot.passages = citations.number_passages(snapshot.passages, passages)
    if is_search:
        text = citations.format_passages(numbered)
    else:
        new_numbers = {old.number: new.number for old, new in zip(passages, numbered, strict=True)}
        text = citations.renumber_markers(result.content, new_numbers)
    return replace(
        result, content=text, data=result.data | {"passages": msgspec.to_builtins(numbered)}
    )
