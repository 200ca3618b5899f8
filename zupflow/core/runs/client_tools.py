"""Client tools: tools that a run's caller declares and executes.

The declaration is part of the `run.queued` event, and a `client_tools.changed` event replaces it.
"""

from collections.abc import Iterable
from datetime import timedelta

import msgspec
from msgspec.structs import replace

from zupflow.core.agents.turns import ToolSpec
from zupflow.core.records import Json, build_record
from zupflow.core.runs.records import (
    ClientToolOptions,
    PendingCall,
    PendingToolCall,
    StoredEvent,
)
from zupflow.core.runs.setup import OfferedTool, Toolset, generate_unique_name
from zupflow.core.runs.step import RunStep

CHANGED_EVENT = "client_tools.changed"


def read_declaration(
    entries: Iterable[StoredEvent], declaration: ClientToolOptions | None = None
) -> ClientToolOptions | None:
    """Return the declaration in effect after `entries`, given the `declaration` before them."""
    for entry in entries:
        data = entry.event.data
        if "client_tools" in data:
            fields = {name: data[name] for name in ClientToolOptions.__struct_fields__}
            declaration = msgspec.convert(fields, ClientToolOptions)
        elif declaration and data.get("kind") == "client" and "duration_ms" in data:
            declaration = replace(declaration, client_tool_required=False)  # It has been called.
    return declaration


def encode_declaration(declaration: ClientToolOptions) -> Json:
    """Return the event data that stores `declaration`."""
    fields = build_record(ClientToolOptions, declaration)
    return dict(msgspec.to_builtins(fields))


def offer_client_tools(toolset: Toolset, declaration: ClientToolOptions) -> Toolset:
    """Return `toolset` with the tools of `declaration` in place of its client tools.

    A client tool never hides another tool: if its name is taken, it is offered with a prefix.
    """
    offers = {name: offer for name, offer in toolset.offers.items() if offer.kind != "client"}
    for tool in declaration.client_tools:
        is_taken = tool.name in offers
        name = generate_unique_name("client", tool.name, offers) if is_taken else tool.name
        spec = ToolSpec(name, tool.description, tool.parameters)
        offers[name] = OfferedTool(spec, "", "", tool.name, "client")
    return Toolset(toolset.hash, offers)


def start_client_call(step: RunStep, call: PendingCall, timeout_seconds: float) -> None:
    """Publish `call` to the client, which has `timeout_seconds` to return its result."""
    expires_at = step.now + timedelta(seconds=timeout_seconds)
    pending = PendingToolCall(call.id, call.tool, call.arguments, expires_at)
    step.run.pending_tool_calls = [*step.run.pending_tool_calls, pending]
    step.emit_call_event("tool_call.started", call, arguments=call.arguments, expires_at=expires_at)


def is_client_call_overdue(step: RunStep, call: PendingCall) -> bool:
    """Return whether the deadline for the result of `call` has passed."""
    return any(
        pending.call_id == call.id and pending.expires_at <= step.now
        for pending in step.run.pending_tool_calls
    )


def expire_client_call(step: RunStep, call: PendingCall, declaration: ClientToolOptions) -> None:
    """Settle `call` as unknown if it is overdue, and cancel the run if `declaration` says so."""
    if is_client_call_overdue(step, call):
        reason = f"The client returned no result within {declaration.client_tool_seconds:g} s."
        step.settle_unknown(call, reason, code="client_timeout")
        step.run.cancel_requested = declaration.on_client_timeout == "cancel"
