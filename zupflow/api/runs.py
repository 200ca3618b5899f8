"""Routes for runs, their events and their approvals."""

import functools
import re
from contextlib import suppress
from typing import Annotated

from msgspec import Meta
from quart import Response, request

from zupflow.api.framework import sse
from zupflow.api.framework.routing import WS, Routes, get_org_and_workspace_paths
from zupflow.core import limits
from zupflow.core.errors import NotFound, UnavailableError
from zupflow.core.formats import json_codec
from zupflow.core.ids import AgentId, RunId
from zupflow.core.records import ApiInput, Page
from zupflow.core.runs.context.inspection import TurnRequest
from zupflow.core.runs.records import (
    ApprovalDecision,
    ClientToolResult,
    Delta,
    Event,
    NewRun,
    Run,
    RunQuery,
)
from zupflow.core.runs.wait_reasons import Holdup
from zupflow.core.tenancy.access import Caller
from zupflow.services.agents.output_schemas import validate_output_schema
from zupflow.services.context import Services
from zupflow.services.runs import client_tools, inspection, watching

routes = Routes("runs")
RUN = f"{WS}/runs/{{run_id}}"
SequenceNumber = Annotated[int, Meta(ge=0, le=10**9)]


class WaitQuery(ApiInput):
    wait: Annotated[float, Meta(ge=0, le=limits.MAX_WAIT_SECONDS)] = 0


class EventQuery(ApiInput):
    after: SequenceNumber = 0
    cursor: SequenceNumber = 0
    limit: Annotated[int, Meta(ge=1, le=limits.MAX_EVENT_PAGE_SIZE)] = limits.MAX_EVENT_PAGE_SIZE


@routes.post(f"{WS}/agents/{{agent_id}}/runs", role="developer", status=201)
async def create_run(
    services: Services, caller: Caller, agent_id: AgentId, body: NewRun, query: WaitQuery
) -> Run | Response:
    """Start a run. With `Accept: text/event-stream`, the response is the run's event stream."""
    if body.client_tools:
        await client_tools.validate_schemas(services, caller.scope, body.client_tools)
    if body.output_schema is not None:
        await validate_output_schema(services, caller.scope, body.output_schema)
    run = await services.stores.runs.create_run(caller, agent_id, body)
    if sse.is_stream_requested():
        response = _build_event_stream(services, caller, run.id, 0)
        response.headers["Location"] = f"/v1/workspaces/{run.workspace_id}/runs/{run.id}"
        return response
    return await wait_if_requested(
        services, caller, run, query, just_created=not caller.idempotency
    )


@routes.get(*get_org_and_workspace_paths("/runs"), role="viewer")
async def list_runs(services: Services, caller: Caller, query: RunQuery) -> Page[Run]:
    """List the runs that match the query's filters."""
    return await services.stores.runs.list_runs(caller.scope, query)


@routes.get(RUN, role="viewer")
async def get_run(services: Services, caller: Caller, run_id: RunId, query: WaitQuery) -> Run:
    """Return a run. With `wait`, wait up to that many seconds for it to end or need its caller."""
    return await watching.wait_for_run(services, caller.scope, run_id, query.wait)


@routes.delete(RUN, role="developer")
async def delete_run(services: Services, caller: Caller, run_id: RunId) -> None:
    """Permanently erase a run, its retry chain and their events. An unfinished run is stopped."""
    await services.stores.erasures.delete_run(caller, run_id)


@routes.get(f"{RUN}/events", role="viewer")
async def list_run_events(
    services: Services, caller: Caller, run_id: RunId, query: EventQuery
) -> Page[Event] | Response:
    """List a run's events. With `Accept: text/event-stream`, stream them after `Last-Event-ID`."""
    after = max(query.after, query.cursor)
    if not sse.is_stream_requested():
        return await services.stores.runs.list_events(caller.scope, run_id, after, query.limit)
    if last_event_id := request.headers.get("last-event-id"):
        after = json_codec.convert({"after": last_event_id}, EventQuery, from_text=True).after
    await services.stores.runs.get_run(caller.scope, run_id)
    return _build_event_stream(services, caller, run_id, after)


@routes.get(f"{RUN}/turns/{{turn}}/request", role="viewer")
async def get_turn_request(
    services: Services, caller: Caller, run_id: RunId, turn: str
) -> TurnRequest:
    """Return what the model was sent in a turn. Turns are numbered from 1.

    A workspace-limited key gets 403 for the run of a shared agent.
    """
    if not re.fullmatch("[1-9][0-9]{0,8}", turn):
        raise NotFound("turn", turn)
    return await inspection.get_turn_request(services, caller, run_id, int(turn))


@routes.get(f"{RUN}/holdups", role="viewer")
async def list_run_holdups(services: Services, caller: Caller, run_id: RunId) -> Page[Holdup]:
    """List the reasons why a run is waiting or lacks tools. The list is empty if there are none."""
    return Page(
        (await services.stores.wait_reasons.get_wait_reasons(caller.scope, [run_id]))[run_id], None
    )


@routes.post(f"{RUN}/approvals", role="developer")
async def decide_approval(
    services: Services, caller: Caller, run_id: RunId, body: ApprovalDecision, query: WaitQuery
) -> Run:
    """Approve or deny a pending tool call.

    A workspace-limited key gets 403 for approving a call to a shared app.
    """
    run = await services.stores.runs.decide_approval(caller, run_id, body)
    return await wait_if_requested(services, caller, run, query)


@routes.post(f"{RUN}/tool-results", role="developer")
async def submit_tool_result(
    services: Services, caller: Caller, run_id: RunId, body: ClientToolResult, query: WaitQuery
) -> Run:
    """Return the result of one of the run's `pending_tool_calls`."""
    run = await services.stores.runs.submit_tool_results(caller, run_id, [body])
    return await wait_if_requested(services, caller, run, query)


@routes.post(f"{RUN}/cancel", role="developer")
async def cancel_run(services: Services, caller: Caller, run_id: RunId, query: WaitQuery) -> Run:
    """Cancel a run. It ends immediately, or within five seconds if tool calls are in flight."""
    run = await services.stores.runs.cancel_run(caller, run_id)
    return await wait_if_requested(services, caller, run, query)


@routes.post(f"{RUN}/retry", role="developer", status=201)
async def retry_run(services: Services, caller: Caller, run_id: RunId, query: WaitQuery) -> Run:
    """Start a run that continues from a failed run's last successful step, and repeats no call."""
    run = await services.stores.runs.retry_run(caller, run_id)
    return await wait_if_requested(services, caller, run, query)


async def wait_if_requested(
    services: Services, caller: Caller, run: Run, query: WaitQuery, just_created: bool = False
) -> Run:
    """Return `run` after the wait that `query` requests, which follows a committed write."""
    if query.wait:
        # The write has committed, and a 503 would make the client repeat it.
        with suppress(UnavailableError):
            return await watching.wait_for_run(
                services, caller.scope, run.id, query.wait, just_created=just_created
            )
    return run


def _build_event_stream(services: Services, caller: Caller, run_id: RunId, after: int) -> Response:
    writer = sse.EventWriter()
    relay = writer.create_relay(_encode_batch)
    batches = watching.stream_run_events(services, caller.scope, run_id, after, relay)
    chunks = sse.encode_batches(batches, _encode_batch)
    return sse.build_caller_response(services, caller, chunks, writer)


def _encode_batch(batch: list[Event | Delta]) -> bytes:
    return b"".join(map(_encode_frame, batch)) or sse.HEARTBEAT


def _encode_frame(item: Event | Delta) -> bytes:
    if isinstance(item, Delta):
        return _encode_delta(item)
    return sse.encode_frame(item.type, item, item.sequence)


@functools.lru_cache(16)  # A run's listeners encode the same delta one after another.
def _encode_delta(delta: Delta) -> bytes:
    return sse.encode_frame("message.delta", {"type": "message.delta", "data": delta})
