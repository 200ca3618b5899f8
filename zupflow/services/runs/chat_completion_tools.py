"""Continuing a run with the `tool` messages of a chat completions request."""

from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from zupflow.core.agents.turns import Usage
from zupflow.core.errors import Conflict, NotFound, ValidationError
from zupflow.core.ids import RunId
from zupflow.core.runs import client_tools
from zupflow.core.runs.chat_completion_tools import build_declaration
from zupflow.core.runs.chat_completions import ChatCompletionRequest, get_user, read_tool_results
from zupflow.core.runs.records import Run, StoredEvent, get_call_run_id
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller, Idempotency
from zupflow.services.context import Services
from zupflow.services.runs.watching import list_all_events


@dataclass(frozen=True)
class ResumedRun:
    """A run whose events up to `after_sequence` belong to earlier responses."""

    run: Run
    after_sequence: int


async def resume_run(
    services: Services, caller: Caller, request: ChatCompletionRequest
) -> ResumedRun | None:
    """Give the trailing `tool` messages of `request` to the run that made their calls.

    Repeating the request has no further effect. Returns None if there is no such run.

    Raises:
        ValidationError: The run belongs to another user or no longer waits for these results, or
            a result is missing.
    """
    if not (results := read_tool_results(request)):
        return None
    runs, call_ids = services.stores.runs, {result.call_id for result in results}
    try:
        run = await runs.get_run(caller.scope, RunId(get_call_run_id(results[0].call_id)))
    except NotFound:
        return None
    if run.user != get_user(request):
        raise ValidationError.from_field("user", "The tool calls were made for another user.")
    pending_ids = {pending.call_id for pending in run.pending_tool_calls}
    if call_ids & pending_ids and (missing_ids := pending_ids - call_ids):
        message = f"The tool call {min(missing_ids)} has no tool message."
        raise ValidationError.from_field("messages", message)
    events = await list_all_events(services, caller.scope, run.id)
    declaration = build_declaration(request.tools or (), request.tool_choice)
    current = client_tools.read_declaration(map(StoredEvent, events))
    is_unchanged = current and declaration == replace(current, client_tool_required=False)
    digest = services.vault.compute_digest("chat", msgspec.json.encode([caller.actor, results]))
    idempotent_caller = replace(caller, idempotency=Idempotency(f"tool results/{digest}", digest))
    try:
        run = await runs.submit_tool_results(
            idempotent_caller, run.id, results, None if is_unchanged else declaration
        )
    except (Conflict, NotFound):  # OpenAI's clients would retry a 409.
        message = (
            f"The run {run.id} is not waiting for these tool results: it has received others, or "
            "has ended. Send a user message to start a new run."
        )
        raise ValidationError(message, code="not_pending", fields={"messages": message}) from None
    sequences = (event.sequence for event in events if event.data.get("call_id") in call_ids)
    return ResumedRun(run, next(sequences))


async def restrict_to_response(
    services: Services, scope: Scope, run: Run, after_sequence: int
) -> Run:
    """Return `run` with the usage of its turns after `after_sequence`, and their last text."""
    turns = [
        event.data
        for event in await list_all_events(services, scope, run.id, after_sequence)
        if event.type == "message.assistant"
    ]
    usages = [msgspec.convert(turn["usage"], Usage) for turn in turns]
    output = turns[-1]["text"] if turns and run.pending_tool_calls else run.output
    return replace(run, output=output, usage=sum(usages, Usage()))
