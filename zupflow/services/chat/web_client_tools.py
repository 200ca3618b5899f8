"""The client tools of a web chat visitor's page."""

from collections.abc import Sequence

from zupflow.core.chat.conversations import MAX_MESSAGE_CHARACTERS
from zupflow.core.chat.web_chat import MAX_VISITOR_TOOL_BYTES
from zupflow.core.errors import Forbidden, ValidationError
from zupflow.core.ids import RunId
from zupflow.core.runs import client_results
from zupflow.core.runs.records import (
    ClientTool,
    ClientToolResult,
    Run,
    get_call_run_id,
    validate_client_tools,
)
from zupflow.services.chat.web_chat import VisitorSession
from zupflow.services.context import Services
from zupflow.services.runs import client_tools


async def validate_declaration(
    services: Services, session: VisitorSession, tools: Sequence[ClientTool]
) -> None:
    """Raise `Forbidden` unless the visitor may declare tools, or `ValidationError` for `tools`."""
    _require_permission(session)
    validate_client_tools(tools, MAX_VISITOR_TOOL_BYTES)
    await client_tools.validate_schemas(services, session.resolved.scope, tools)


async def submit_results(
    services: Services, session: VisitorSession, results: Sequence[ClientToolResult]
) -> Run:
    """Record `results`, which must answer calls of one run, and return that run.

    Raises:
        Forbidden: The connection does not allow client tools.
        NotFound: The calls belong to another conversation.
        Conflict: A call is no longer pending.
        ValidationError: A result is longer than a message may be.
    """
    _require_permission(session)
    if any(len(client_results.format_result(item)) > MAX_MESSAGE_CHARACTERS for item in results):
        message = f"Exceeds the limit of {MAX_MESSAGE_CHARACTERS} characters."
        raise ValidationError.from_field("result", message)
    run_id = RunId(get_call_run_id(results[0].call_id))
    return await services.stores.runs.submit_visitor_results(
        session.resolved.scope, session.conversation_id, run_id, results
    )


def _require_permission(session: VisitorSession) -> None:
    if not session.resolved.connection.allow_client_tools:
        raise Forbidden(
            "This chat takes no client tools. Set the connection's allow_client_tools.",
            code="client_tools_not_allowed",
        )
