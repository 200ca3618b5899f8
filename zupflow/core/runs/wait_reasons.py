"""Operator-facing explanations of why a run is waiting or lacks tools."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct

from zupflow.core.runs.records import SETTLED_STATUSES, Run, Snapshot
from zupflow.core.tenancy.budgets import BudgetStatus
from zupflow.core.tools.apps import Target

WaitReasonCode = Literal[
    "cancelling",
    "paused",
    "app_paused",
    "earlier_run",
    "sub_agent",
    "server_fault",
    "budget",
    "provider_backoff",
    "app_unreachable",
    "app_busy",
    "listing_tools",
    "no_worker",
    "tools_missing",
]
_PROVIDER_WAIT_MESSAGES = {
    "rate_limited": "It waits for the rate limit of the model's provider.",
    "provider_error": "It waits for the model's provider, which is failing.",
    "model_busy": "It waits for other runs' requests to its model to finish.",
}


class Holdup(Struct, frozen=True):
    code: WaitReasonCode
    message: str
    subject_id: str | None = None  # the earlier run, the child run or the app
    until: datetime | None = None  # the time of the next attempt
    deadline: datetime | None = None  # when the run fails, if it is still waiting


class RunSchedulingState(Struct, frozen=True, kw_only=True):
    """The job, session, pause and budget state that affects an unfinished run."""

    state: str | None  # its job's; a run has none while it waits in its session
    attempts: int
    error: str | None
    due: datetime | None
    earlier: Run | None
    paused: frozenset[str]
    budget: BudgetStatus


def list_wait_reasons(
    snapshot: Snapshot, scheduling: RunSchedulingState, targets: Sequence[Target]
) -> Iterator[Holdup]:
    """Yield the reasons why the run of `snapshot` is waiting, most significant first.

    `targets` are its granted installations. Nothing is yielded for a run that has ended or is
    waiting for approval.
    """
    run, is_scheduled = snapshot.run, scheduling.state == "scheduled"
    if run.status in SETTLED_STATUSES:
        return
    if run.cancel_requested:
        yield Holdup("cancelling", "It is being cancelled. Calls under way get five seconds.")
        return
    if "" in scheduling.paused:
        yield Holdup("paused", "Work is paused here. It goes on when an admin resumes it.")
    if earlier_run := scheduling.earlier:
        state = earlier_run.status.replace("_", " ")
        message = f"It waits for an earlier run of its session, which is {state}."
        yield Holdup("earlier_run", message, earlier_run.id)
    elif scheduling.state == "ready" and "" not in scheduling.paused:
        yield Holdup("no_worker", "It waits for a free worker.")
    elif scheduling.attempts and scheduling.error == "crashed":
        message = "Work on it failed in the server, and is tried again. See the server's log."
        yield Holdup("server_fault", message, until=scheduling.due if is_scheduled else None)
    elif snapshot.calls:
        yield from _list_call_wait_reasons(snapshot, scheduling, targets)
    else:
        yield from _list_turn_wait_reasons(run, scheduling, targets)


def _list_turn_wait_reasons(
    run: Run, scheduling: RunSchedulingState, targets: Sequence[Target]
) -> Iterator[Holdup]:
    is_scheduled = scheduling.state == "scheduled"
    if is_scheduled and run.delay and (message := _PROVIDER_WAIT_MESSAGES.get(run.delay.cause)):
        yield Holdup("provider_backoff", message, until=scheduling.due, deadline=run.delay.deadline)
    elif is_scheduled and run.status == "queued" and any(map(_is_unlisted, targets)):
        yield Holdup("listing_tools", "It waits for a new installation's tools to be listed.")
    elif scheduling.attempts and scheduling.error:
        attempts_text = "once" if scheduling.attempts == 1 else f"{scheduling.attempts} times"
        cause = scheduling.error.replace("_", " ")
        message = f"The model's provider has failed {attempts_text} ({cause}), and is tried again."
        yield Holdup("provider_backoff", message, until=scheduling.due if is_scheduled else None)
    elif is_scheduled and scheduling.budget.reserved:
        budget = scheduling.budget
        yield Holdup(
            "budget",
            f"It waits for room in the budget: {budget.spent:,} tokens are spent, and "
            f"{budget.reserved:,} are reserved for other runs' turns.",
        )
    elif is_scheduled:
        yield Holdup("no_worker", "It waits for memory, which other large runs are using.")


def _is_unlisted(target: Target) -> bool:
    return target.installation.status == "pending" or not target.installation.discovered_at


def _list_call_wait_reasons(
    snapshot: Snapshot, scheduling: RunSchedulingState, targets: Sequence[Target]
) -> Iterator[Holdup]:
    for call in snapshot.calls:
        if call.child_run_id:
            yield Holdup("sub_agent", f"It waits for the sub-agent {call.tool}.", call.child_run_id)
    unsent_installation_ids = {
        call.installation_id for call in snapshot.calls if call.status == "new"
    }
    for target in targets:
        app, installation = target.app, target.installation
        if installation.id not in unsent_installation_ids or "" in scheduling.paused:
            continue
        if app.id in scheduling.paused:
            yield Holdup("app_paused", f"A call waits until {app.name} is resumed.", app.id)
        elif installation.error:
            message = f"A call waits for {app.name}, which is failing: {installation.error}"
            yield Holdup("app_unreachable", message, app.id)
        else:
            message = f"A call waits for {app.name} to accept a connection or free a slot."
            yield Holdup("app_busy", message, app.id)


def list_missing_tool_reasons(run: Run, targets: Sequence[Target]) -> Iterator[Holdup]:
    """Yield a reason for each warning of `run`, and for other `targets` never listed."""
    for warning in run.warnings:
        yield Holdup("tools_missing", warning.message, warning.app_id)
    for target in targets:
        app, installation = target.app, target.installation
        if any(warning.app_id == app.id for warning in run.warnings):
            continue
        if (
            run.started_at
            and installation.created_at <= run.started_at
            and not installation.discovered_at
        ):
            message = f"It has none of the tools of {app.name}, which could not be listed."
            yield Holdup("tools_missing", f"{message} {installation.error or ''}".strip(), app.id)
