"""The AG-UI route for an API key. The one for a chat token is among the web chat routes."""

from typing import Annotated

from msgspec import Meta
from quart import Response

from zupflow.api.framework import sse
from zupflow.api.framework.routing import WS, Routes
from zupflow.core.ag_ui.run_input import AgUiRunInput
from zupflow.core.errors import ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.ids import AgentId
from zupflow.core.records import ApiInput, Name
from zupflow.core.tenancy.access import Caller
from zupflow.services.ag_ui import agent_threads
from zupflow.services.context import Services

routes = Routes("AG-UI")


class AgUiQuery(ApiInput):
    """The run's identity. It is not in the body, which a backend may relay from a browser."""

    user: Name | None = None
    context: Annotated[str, Meta(description="The run's `context`, as a JSON object.")] = ""


@routes.post(f"{WS}/agents/{{agent_id}}/ag-ui", role="developer")
async def run_ag_ui_thread(
    services: Services, caller: Caller, agent_id: AgentId, body: AgUiRunInput, query: AgUiQuery
) -> Response:
    """Start, continue or rejoin a run of the session `threadId`, and stream AG-UI 1.0 events."""
    try:
        context = json_codec.decode(query.context.encode(), dict) if query.context else None
    except ValidationError:
        raise ValidationError.from_field("context", "Must be a JSON object.") from None
    writer = sse.EventWriter()
    relay = writer.create_relay(sse.encode_data_batch)
    batches = await agent_threads.run_thread(
        services, caller, agent_id, body, query.user, context, relay
    )
    chunks = sse.encode_batches(batches, sse.encode_data_batch)
    return sse.build_caller_response(services, caller, chunks, writer)
