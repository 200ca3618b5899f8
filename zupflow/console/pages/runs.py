"""Pages for runs, their timelines, pending approvals and the playground."""

import re
import secrets
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import get_args

from markupsafe import Markup
from quart import Response

from zupflow.api import agents, evaluations, releases, runs
from zupflow.api.tenancy import users
from zupflow.console import replay_actions
from zupflow.console.diffs import diff_text
from zupflow.console.formats import summarize_arguments
from zupflow.console.markdown import render_markdown
from zupflow.console.names import resolve_names
from zupflow.console.rendering import build_redirect
from zupflow.console.request_context import RequestContext, WorkspaceRequiredError
from zupflow.console.routing import ActionResult, Pages
from zupflow.console.run_tree import load_run_tree
from zupflow.console.timeline import TimelineEntry, build_timeline
from zupflow.core import limits
from zupflow.core.errors import NotFound, ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.ids import RunId
from zupflow.core.records import Json, Page
from zupflow.core.runs.records import SETTLED_STATUSES, TERMINAL_STATUSES, Event, Run, Status
from zupflow.core.runs.wait_reasons import Holdup

pages = Pages()

_MAX_PLAYGROUND_RUNS = 20
_MAX_DIFF_CHARACTERS = 10_000
_MAX_NOTICE_LENGTH = 280  # Percent-encoded, it must fit in a cookie of 4,096 bytes.
_RUN_ID = re.compile("run_[0-9a-f]{26}")


async def _build_list_variables(context: RequestContext, page: Page[Run]) -> Json:
    names = await resolve_names(context, ((run.workspace_id, run.agent_id) for run in page.data))
    return {"page": page, "names": names}


async def _load_wait_reasons(
    context: RequestContext, run_records: list[Run]
) -> dict[str, list[Holdup]]:
    """Return the wait reasons by run ID. The user must be authorized to read `run_records`."""
    by_workspace: dict[str, list[RunId]] = defaultdict(list)
    for run in run_records:
        by_workspace[run.workspace_id].append(run.id)
    wait_reasons: dict[str, list[Holdup]] = {}
    for workspace_id, ids in by_workspace.items():
        with suppress(NotFound):  # A run was erased after it was listed.
            wait_reasons |= await context.services.stores.wait_reasons.get_wait_reasons(
                context.scope.workspace(workspace_id), ids
            )
    return wait_reasons


@pages("/runs", "runs")
async def list_runs(context: RequestContext) -> Json:
    """Show a page of the runs that match the URL's filters, with their wait reasons."""
    if _RUN_ID.fullmatch(search_text := context.args.get("q", "").strip()):
        # Start the scan at that run, so that it is found regardless of its age.
        context.args.setdefault("cursor", f"{search_text}0")
    filters = "agent_id", "session_id", "user"
    unindexed_filters = filters[:1] if context.scope.workspace_id else filters
    page = await context.search_page(
        runs.list_runs, "status", "feedback", *filters, unindexed_filters=unindexed_filters
    )
    wait_reasons = await _load_wait_reasons(
        context, [run for run in page.data if run.status not in SETTLED_STATUSES]
    )
    return await _build_list_variables(context, page) | {
        "statuses": get_args(Status),
        "wait_reasons": wait_reasons,
    }


list_runs.offers(users.delete_user, "The user is erased.", "/runs")


@pages("/approvals")
async def show_approvals(context: RequestContext) -> Json:
    """Show a page of the runs that wait for approval."""
    # A root lists the approvals of its descendants.
    context.args |= {"status": "waiting_for_approval", "top_level": "true"}
    page = await context.list_page(runs.list_runs, "status", "top_level")
    return await _build_list_variables(context, page)


@show_approvals.register_action(runs.decide_approval)
async def decide_approval(context: RequestContext, **path: str) -> ActionResult:
    """Record the decision, and confirm it with the call's tool and top-level scalar arguments."""
    form = context.submission
    run_id = path.get("run_id", form.get("run_id"))
    run = await context.call(runs.get_run, within=context.target_scope, run_id=run_id)
    await context.submit_form(runs.decide_approval, **path)
    notice = form.get("decision").capitalize()
    for call in run.pending_approvals:
        if call.call_id == form.get("call_id"):
            arguments = ", ".join(summarize_arguments(call.arguments).lines)
            notice += f" {call.app}/{call.tool}" + (f" with {arguments}" if arguments else "")
    return ActionResult(notice[:_MAX_NOTICE_LENGTH] + ("…" if notice[_MAX_NOTICE_LENGTH:] else "."))


async def _load_timeline(context: RequestContext, run: Run, after: int = 0) -> list[TimelineEntry]:
    """Return the entries after sequence `after`. The user must be authorized to read `run`."""
    store = context.services.stores.runs
    events: list[Event] = []
    while remaining_count := limits.MAX_EVENT_PAGE_SIZE - len(events):
        page = await store.list_events(context.scope, run.id, after, remaining_count)
        events += page.data
        if not (page.data and page.next_cursor):
            break
        after = int(page.next_cursor)
    return build_timeline(run, events)


async def _resolve_actor_names(
    context: RequestContext, run_records: list[Run], entries: list[TimelineEntry]
) -> dict[str, str]:
    ids = [run.agent_id for run in run_records]
    ids += [handoff.previous_agent_id for run in run_records for handoff in run.handoffs]
    ids += [entry.decision["decided_by"] for entry in entries if entry.decision]
    return await resolve_names(
        context, ((context.scope.workspace_id, record_id) for record_id in ids)
    )


@pages("/runs/<run_id>", "run")
async def show_run(context: RequestContext, run_id: str) -> Json:
    """Show `run_id` with its timeline and wait reasons."""
    run = await context.call(runs.get_run, run_id=run_id)
    default_after = max(0, run.last_sequence - limits.MAX_EVENT_PAGE_SIZE)
    query = {"after": context.args.get("after", default_after)}
    skipped_count = json_codec.convert(query, runs.EventQuery, from_text=True).after
    entries = await _load_timeline(context, run, skipped_count)
    tree = await load_run_tree(context, run)
    return {
        "feedback": await context.call(releases.list_run_feedback, run_id=run.id),
        "run": run,
        "tree": tree,
        "replaying": await replay_actions.load_replay_variables(context, run),
        "ended": run.status in TERMINAL_STATUSES,
        "entries": entries,
        "earlier": str(max(0, skipped_count - limits.MAX_EVENT_PAGE_SIZE))
        if skipped_count
        else None,
        "names": await _resolve_actor_names(context, [run, *(row[1] for row in tree)], entries),
        "wait_reasons": (await context.call(runs.list_run_holdups, run_id=run.id)).data,
    }


show_run.register_action(runs.decide_approval)(decide_approval)
show_run.offers(releases.create_feedback, "Your rating is saved.")
show_run.offers(runs.cancel_run, "The run is cancelled.")
show_run.offers(runs.delete_run, "The run is erased.", "/runs")
show_run.offers(runs.retry_run, "This run goes on from the failed one.", "/runs/{0.id}")
show_run.offers(evaluations.create_replay, "", "/runs/{0.id}/comparison")
show_run.register_action(evaluations.create_case)(replay_actions.add_to_dataset)


@pages("/runs/<run_id>/comparison")
async def show_comparison(context: RequestContext, run_id: str) -> Json:
    """Show the replay `run_id` beside its original."""
    replay, original = await context.call(runs.get_run, run_id=run_id), None
    if not replay.replay_of:
        raise NotFound("replay", run_id)
    with suppress(NotFound):  # A case outlives its run.
        original = await context.call(runs.get_run, run_id=replay.replay_of)
    compared_runs = [run for run in (original, replay) if run]
    entries = {run.id: await _load_timeline(context, run) for run in compared_runs}
    outputs = [run.output[:_MAX_DIFF_CHARACTERS] for run in compared_runs if run.output]
    all_entries = [entry for run_entries in entries.values() for entry in run_entries]
    return {
        "original": original,
        "replay": replay,
        "entries": entries,
        "output_diff": diff_text(*outputs) if len(outputs) == 2 else [],
        "names": await _resolve_actor_names(context, compared_runs, all_entries),
    }


@pages("/runs/<run_id>/turns/<turn>/request")
async def show_turn_request(context: RequestContext, run_id: str, turn: str) -> Json:
    """Show what the model was sent in `turn` of `run_id`."""
    return {
        "run": await context.call(runs.get_run, run_id=run_id),
        "sent": await context.call(runs.get_turn_request, run_id=run_id, turn=turn),
    }


@pages("/runs/<run_id>/events")
async def stream_run_events(context: RequestContext, run_id: str) -> Response:
    """Return the event stream of `run_id`. Raises `ValidationError` if none was requested."""
    query = {"after": context.args.get("after", 0)}
    stream = await context.call(runs.list_run_events, run_id=run_id, query=query)
    if not isinstance(stream, Response):
        raise ValidationError("This address serves the run's page with a stream of events.")
    return stream


@pages("/playground")
async def show_playground(context: RequestContext) -> Json | Response:
    """Show a chat with the selected agent, or redirect to a new session ID."""
    if not context.scope.workspace_id:
        raise WorkspaceRequiredError("")
    available_agents = await context.list_all(agents.list_agents)
    agent_id = context.args.get("agent", available_agents[0].id if available_agents else None)
    if not agent_id:
        return {"agent": None}
    agent = await context.call(agents.get_agent, agent_id=agent_id)
    session_id = get_chat_session_id(context)
    if "session" not in context.args and not context.submission.error:
        return build_redirect(context.build_url("/playground", agent=agent.id, session=session_id))
    chat = await load_chat_variables(context, session_id)
    return {"agents": available_agents, "agent": agent, **chat}


def get_chat_session_id(context: RequestContext) -> str:
    """Return the session ID in the page's URL, or else a new one."""
    return context.args.get("session") or f"playground-{secrets.token_hex(6)}"


async def load_chat_variables(context: RequestContext, session_id: str) -> Json:
    """Return the variables of chat.html for the latest runs of `session_id`."""
    query = {"session_id": session_id, "limit": _MAX_PLAYGROUND_RUNS}
    run_records = (await context.call(runs.list_runs, query=query)).data[::-1]
    entries = {run.id: await _load_timeline(context, run) for run in run_records}
    return {
        "answers": await context.services.cpu.run(
            context.scope, "markdown", _render_answers, entries.values()
        ),
        "session": session_id,
        "runs": run_records,
        "entries": entries,
        "wait_reasons": await _load_wait_reasons(context, run_records[-1:]),
        "active": next((run for run in run_records if run.status not in TERMINAL_STATUSES), None),
        "names": await _resolve_actor_names(
            context,
            run_records,
            [entry for run_entries in entries.values() for entry in run_entries],
        ),
    }


def _render_answers(timelines: Iterable[list[TimelineEntry]]) -> dict[str, Markup]:
    """Return the HTML of each model turn's text, by entry ID."""
    return {
        entry.id: render_markdown(entry.data["text"])
        for timeline in timelines
        for entry in timeline
        if entry.kind == "model" and entry.data["text"]
    }


show_playground.offers(runs.create_run)
show_playground.register_action(runs.decide_approval)(decide_approval)
show_playground.offers(runs.cancel_run)
