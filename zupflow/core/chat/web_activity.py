"""What a web chat visitor sees of the tool calls in flight. It has no arguments or results."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from zupflow.core.chat.connections import Connection
from zupflow.core.chat.display_text import get_tool_label
from zupflow.core.chat.web_chat import ToolActivity


class CallProgress(Struct, frozen=True):
    """The latest progress that a tool server reported for the call `call_id`."""

    call_id: str
    fraction: float | None
    message: str | None


def build_progress_topic(conversation_id: str) -> str:
    """Return the bus topic for the `CallProgress` messages of `conversation_id`."""
    return f"{conversation_id}/progress"


def render_activity(
    connection: Connection, calls: Iterable[ToolActivity], progress: Mapping[str, CallProgress]
) -> tuple[ToolActivity, ...]:
    """Return the `calls` that `connection` shows, with their labels and their `progress`.

    The `label` of each of `calls` is its tool's name. `progress` is keyed by call ID.
    """
    if not connection.show_tool_activity:
        return ()
    activity = []
    for call in calls:
        if connection.tool_labels.get(call.label) == "":
            continue
        latest = progress.get(call.call_id) or CallProgress(call.call_id, None, None)
        label = get_tool_label(connection.tool_labels, call.label)
        message = latest.message if connection.show_progress_messages else None
        activity.append(ToolActivity(call.call_id, label, latest.fraction, message))
    return tuple(activity)
