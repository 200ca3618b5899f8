"""Recording the results that a client returns for its tool calls."""

from collections.abc import Sequence
from datetime import datetime

from zupflow.core import limits
from zupflow.core.errors import Conflict, NotFound, ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.runs import client_tools, reducer
from zupflow.core.runs.records import ClientToolOptions, ClientToolResult, Snapshot, get_call_run_id
from zupflow.core.runs.step import RunStep
from zupflow.core.tools.outcomes import ToolResult


def apply_client_results(
    snapshot: Snapshot,
    results: Sequence[ClientToolResult],
    declaration: ClientToolOptions | None,
    now: datetime,
) -> RunStep:
    """Return the step that records all `results`, and any new `declaration` of client tools.

    Raises:
        NotFound: A call id does not belong to this run.
        Conflict: A call is not waiting for the client.
        ValidationError: A result is too large or too deeply nested.
    """
    step = RunStep(snapshot, now)
    for result in results:
        if get_call_run_id(result.call_id) != step.run.id:
            raise NotFound("call of this run", result.call_id)
        call = next((call for call in step.after.calls if call.id == result.call_id), None)
        if (
            not call
            or (call.kind, call.status) != ("client", "waiting")
            or step.run.cancel_requested
            or client_tools.is_client_call_overdue(step, call)
        ):
            raise Conflict(
                f"The call {result.call_id} is not waiting for the client: it has a result, was "
                "withdrawn or has expired. Read the run's pending_tool_calls.",
                code="not_pending",
            )
        tool_result = ToolResult(format_result(result), result.is_error)
        reducer.apply_external_result(step, call, tool_result)
    if declaration:
        step.emit_event(client_tools.CHANGED_EVENT, client_tools.encode_declaration(declaration))
    step.update_status()
    return step


def format_result(result: ClientToolResult) -> str:
    """Return the text of `result` for the model. Raises `ValidationError` past a limit."""
    value = result.result
    json_codec.validate_value("result", value)
    text = value if isinstance(value, str) else json_codec.encode(value)
    if len(text) > limits.MAX_INPUT_CHARACTERS:
        message = f"Exceeds the limit of {limits.MAX_INPUT_CHARACTERS} characters."
        raise ValidationError.from_field("result", message)
    return text
