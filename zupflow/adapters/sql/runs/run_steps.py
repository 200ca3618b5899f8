"""Operations on a run within a transaction. Steps are written by `insert_run` and `save_step`."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from zupflow.adapters.sql import outbox
from zupflow.adapters.sql.agents import results as version_results
from zupflow.adapters.sql.agents.store import get_live_version
from zupflow.adapters.sql.engine.records import (
    IN_SCOPE,
    IN_SCOPE_OR_SHARED,
    SCOPE_COLUMNS,
    build_search_text,
)
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.files import file_rows
from zupflow.adapters.sql.jobs import job_rows
from zupflow.adapters.sql.runs import activity, event_rows, revisions, sessions, traces
from zupflow.adapters.sql.runs.search import segments
from zupflow.adapters.sql.runs.snapshot_codec import decode_snapshot, encode_snapshot
from zupflow.adapters.sql.tenancy import budgets
from zupflow.core.agents.content import count_characters
from zupflow.core.errors import NotFound, StaleRevisionError
from zupflow.core.evaluations.records import EVALUATION_JOB
from zupflow.core.flows.records import EXECUTION_JOB
from zupflow.core.ids import ModelId, RunId, is_id
from zupflow.core.jobs import CONVERSATION_JOB, RUN_JOB, Job
from zupflow.core.records import Json
from zupflow.core.runs import client_results, client_tools, commands, run_trees
from zupflow.core.runs.records import (
    RUNS_TOPIC,
    ApprovalDecision,
    ClientToolOptions,
    ClientToolResult,
    DirectCall,
    Event,
    NewRun,
    Run,
    RunError,
    RunNotice,
    Snapshot,
    get_call_run_id,
)
from zupflow.core.runs.step import RunStep
from zupflow.core.runs.transcript import SUMMARIZED_EVENT
from zupflow.core.scope import Scope
from zupflow.core.tracing.context import TraceContext

_SETUP_UNCHANGED = f" AND {revisions.build_revision_sql('runs')} = ?"
_SELECT_WITH_ROOT = f"""
    SELECT id, body FROM runs WHERE id IN (?, (SELECT root_run_id FROM runs WHERE id = ?))
    AND {IN_SCOPE} ORDER BY root_run_id NULLS FIRST"""
_MAX_SUMMARY_CHARACTERS = 200
_WEBHOOK_EVENT_TYPES = frozenset(
    {"run.completed", "run.failed", "run.cancelled", "approval.requested", "approval.resolved"}
)


def get_snapshot(tx: Transaction, scope: Scope, run_id: str, *, lock: bool = False) -> Snapshot:
    """Return the snapshot of `run_id`, or raise `NotFound`. `lock` locks its root, then itself."""
    if lock and tx.for_update:
        rows = tx.fetch_all(_SELECT_WITH_ROOT + tx.for_update, (run_id, run_id, *scope.row))
    else:
        sql = f"SELECT id, body FROM runs WHERE id = ? AND {IN_SCOPE}"
        rows = tx.fetch_all(sql, (run_id, *scope.row))
    if not rows or rows[-1][0] != run_id:
        raise NotFound("run", run_id, scope)
    return decode_snapshot(rows[-1][1])


def get_run(tx: Transaction, scope: Scope, run_id: str) -> Run:
    """Return the run `run_id`, or raise `NotFound`."""
    return get_snapshot(tx, scope, run_id).run


def start_run(
    tx: Transaction,
    scope: Scope,
    agent_id: str,
    new: NewRun,
    *,
    conversation_id: str | None = None,
    direct: DirectCall | None = None,
    run_id: RunId | None = None,
    trace: TraceContext | None = None,
) -> Run:
    """Queue and return a run of `agent_id` for `new`, with the ID `run_id` if given.

    The conversation `conversation_id` is woken when the run ends or requests approval. With
    `direct`, the run makes only that call, under the grants of the flow given as `agent_id`.
    """
    step = build_first_step(tx, scope, agent_id, new, conversation_id, direct, run_id)
    step.run.trace = trace
    insert_run(tx, scope, step)
    return step.run


def build_first_step(
    tx: Transaction,
    scope: Scope,
    agent_id: str,
    new: NewRun,
    conversation_id: str | None = None,
    direct: DirectCall | None = None,
    run_id: RunId | None = None,
) -> RunStep:
    """Return the step that queues a run, for `insert_run`. Parameters are those of `start_run`.

    It reserves the run's position in its session. Raises `Conflict` if the session belongs to
    another agent or user, and `NotFound` if the agent does not exist.
    """
    # Only a flow both assigns the run's ID and names a model in place of an agent.
    is_flow_model_run = run_id and is_id(ModelId, agent_id)
    version, rollout = (
        (0, None) if direct or is_flow_model_run else get_live_version(tx, scope, agent_id)
    )
    run = Run(
        id=run_id or tx.new_id(RunId),
        workspace_id=scope.workspace_id,
        agent_id=agent_id,
        agent_version=version,
        summary=new.input[:_MAX_SUMMARY_CHARACTERS],
        session_id=new.session_id,
        user=new.user,
        context=new.context,
        conversation_id=conversation_id,
        created_at=tx.now_datetime,
    )
    snapshot = Snapshot(run=run, size=len(new.input), direct=direct)
    if new.agent_version:
        run.agent_version, snapshot.is_version_pinned = new.agent_version, True
    elif rollout:
        run.agent_version = rollout.select_version(agent_id, version, run.rollout_key)
    if run.session_id:
        # Only chats and flows assign a run's ID, and their sessions pass from agent to agent.
        sessions.join_session(tx, scope, snapshot, may_switch=run_id is not None)
    step = RunStep(snapshot, tx.now_datetime)
    step.after.output_retries = new.output_retries
    content = _attach_files(tx, scope, step, new) if new.history or new.file_ids else {}
    declaration = client_tools.encode_declaration(new) if new.client_tools else {}
    step.emit_event("run.queued", {"input": new.input, **content, **declaration})
    if new.output_schema is not None:
        step.entries[0].event.data["output_schema"] = new.output_schema
    return step


def _attach_files(tx: Transaction, scope: Scope, step: RunStep, new: NewRun) -> Json:
    """Return the `files` and `history` of the `run.queued` event, with references for file ids."""

    def encode_files(file_ids: Sequence[str]) -> Json:
        if not file_ids:
            return {}
        files = file_rows.attach_to_run(tx, scope, step.run, file_ids)
        step.after.size += count_characters(files)
        return {"files": msgspec.to_builtins(files)}

    data = encode_files(new.file_ids)
    if data and not new.input.strip():
        names = ", ".join(file["name"] for file in data["files"])
        step.run.summary = names[:_MAX_SUMMARY_CHARACTERS]
    if new.history:
        data["history"] = [
            {"role": message.role, "text": message.text, **encode_files(message.file_ids)}
            for message in new.history
        ]
    return data


def insert_run(tx: Transaction, scope: Scope, step: RunStep) -> None:
    """Insert the run of the first `step`, and wake its job unless an earlier run is unfinished."""
    run, snapshot = step.run, step.after
    tx.execute(
        f"INSERT INTO runs ({SCOPE_COLUMNS}, id, agent_id, user_id, session_id, position, status, "
        "revision, parent_run_id, root_run_id, replay_source, size, search, body) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, ?, ?)",
        (
            *(*scope.row, run.id, run.agent_id, run.user, run.session_id, snapshot.position),
            *(run.status, snapshot.revision, run.parent_run_id, run.root_run_id),
            run.evaluation_id or run.replay_of,
            build_search_text(run.summary, run.user, run.session_id),
            encode_snapshot(snapshot),
        ),
    )
    _append_events(tx, scope, step)
    segments.record_insert(tx, scope, run.id)
    if not sessions.has_unfinished_predecessor(tx, scope, snapshot):
        job_rows.wake_job(tx, scope, run.job_kind, run.id)


def save_step(
    tx: Transaction, scope: Scope, step: RunStep, setup_revision: int | None = None, shard: str = ""
) -> None:
    """Write `step`. If the run ends, count it in `shard` and start its session's next run.

    The same transaction updates the run's ancestors and, if it stops, cancels its children.

    Raises `StaleRevisionError` if the run has changed since the step read it, or if
    `setup_revision` is given and no longer current.
    """
    run, snapshot = step.run, step.after
    assignments, params = "revision = ?, body = ?", [snapshot.revision, encode_snapshot(snapshot)]
    if run.status != step.before.run.status:  # Naming a column rewrites its index entries.
        assignments += ", status = ?, size = ?, ended_at = ?, error_code = ?"
        size = snapshot.size if run.started_at else 0  # An unstarted run adds no history.
        error_code = run.error.code if run.error and run.status == "failed" else None
        params += [run.status, size, tx.now if step.has_ended else None, error_code]
    if run.agent_id != step.before.run.agent_id:
        assignments += ", agent_id = ?"
        params.append(run.agent_id)
    if updates_parent := run.parent_run_id and run_trees.affects_parent(step):
        _lock_root(tx, scope, run)
    condition = f"id = ? AND {IN_SCOPE} AND revision = ?"
    params += [run.id, *scope.row, step.before.revision]
    sql = f"UPDATE runs SET {assignments} WHERE {condition}"
    if setup_revision is not None and not revisions.is_revision_verified(tx, scope, setup_revision):
        tx.execute_or_raise(sql + _SETUP_UNCHANGED, (*params, setup_revision), StaleRevisionError)
        revisions.record_verified_revision(tx, scope, setup_revision)
    else:
        tx.execute_or_raise(sql, params, StaleRevisionError)
    _append_events(tx, scope, step)
    if run.is_replay:  # It has no session, parent, chat or webhook, and is in no statistics.
        if run.evaluation_id and step.has_ended:
            _wake_evaluation(tx, scope, run.evaluation_id)
    else:
        _propagate_step(tx, scope, step, shard, bool(updates_parent))


def _propagate_step(
    tx: Transaction, scope: Scope, step: RunStep, shard: str, updates_parent: bool
) -> None:
    """Write the consequences of a live run's `step` for everything outside that run."""
    run, snapshot = step.run, step.after
    _announce_events(tx, scope, step)
    if step.has_ended and not step.before.run.ended_at:
        activity.record_ended_run(tx, scope, snapshot, shard or run.id[-1])
        version_results.count_ended_run(tx, scope, snapshot, shard or run.id[-1])
        if run.trace and run.trace.exported:
            traces.enqueue_export(tx, scope, snapshot)
    if step.has_ended and run.session_id:
        sessions.start_next_session_run(tx, scope, snapshot)
    if updates_parent:
        _update_parent(tx, scope, step)
    if step.has_ended or run.cancel_requested:
        for child_run_id in run_trees.list_abandoned_children(step):
            with suppress(NotFound):  # The user's erasure removes the newest runs first.
                cancel_run(tx, scope, child_run_id)


def _wake_evaluation(tx: Transaction, scope: Scope, evaluation_id: str) -> None:
    sql = f"SELECT workspace_id FROM evaluations WHERE id = ? AND {IN_SCOPE_OR_SHARED}"
    for (workspace_id,) in tx.fetch_all(sql, (evaluation_id, *scope.row)):
        job_rows.wake_job_deferred(tx, scope.workspace(workspace_id), EVALUATION_JOB, evaluation_id)


def _lock_root(tx: Transaction, scope: Scope, run: Run) -> None:
    """Lock the root of `run`. Commits that lock it first cannot deadlock within the tree."""
    if tx.for_update:
        sql = f"SELECT 1 FROM runs WHERE id = ? AND {IN_SCOPE}{tx.for_update}"
        tx.fetch_all(sql, (run.root_run_id, *scope.row))


def _update_parent(tx: Transaction, scope: Scope, child_step: RunStep) -> None:
    parent = get_snapshot(tx, scope, child_step.run.parent_run_id or "", lock=True)
    step = run_trees.apply_child_step(parent, child_step)
    if step.after != replace(parent, revision=step.after.revision):
        save_step(tx, scope, step)
    if run_trees.requires_wake(step):
        job_rows.wake_job(tx, scope, RUN_JOB, parent.run.id)


def decide_approval(
    tx: Transaction, scope: Scope, run_id: str, decision: ApprovalDecision, decided_by: str
) -> Run:
    """Apply `decision`, made by `decided_by`, to a call of `run_id` or of a descendant.

    Wakes the job of the run that made the call, and returns the run `run_id`.
    """
    snapshot = get_snapshot(tx, scope, run_id, lock=True)
    if (caller_run_id := get_call_run_id(decision.call_id)) != run_id:
        with suppress(NotFound):
            descendant = get_snapshot(tx, scope, caller_run_id, lock=True)
            if descendant.parent and run_id in descendant.parent.run_ids:
                snapshot = descendant
    step = commands.apply_approval_decision(snapshot, decision, decided_by, tx.now_datetime)
    save_step(tx, scope, step)
    job_rows.wake_job(tx, scope, RUN_JOB, step.run.id)
    return step.run if step.run.id == run_id else get_run(tx, scope, run_id)


def submit_tool_results(
    tx: Transaction,
    scope: Scope,
    run_id: str,
    results: Sequence[ClientToolResult],
    declaration: ClientToolOptions | None,
) -> Run:
    """Record the client's `results` and any new `declaration`, wake the job and return the run."""
    snapshot = get_snapshot(tx, scope, run_id, lock=True)
    step = client_results.apply_client_results(snapshot, results, declaration, tx.now_datetime)
    save_step(tx, scope, step)
    job_rows.wake_job(tx, scope, RUN_JOB, run_id)
    return step.run


def cancel_run(tx: Transaction, scope: Scope, run_id: str) -> Run:
    """Cancel and return `run_id`. If it cannot end immediately, its job is woken to end it."""
    snapshot = get_snapshot(tx, scope, run_id, lock=True)
    step = commands.cancel_run(snapshot, tx.now_datetime)
    if not step:
        return snapshot.run
    save_step(tx, scope, step)
    if step.has_ended:
        job_rows.revoke_job(tx, scope, step.run.job_kind, run_id)
        budgets.charge_unsettled_turn(tx, scope, run_id)
    else:
        job_rows.wake_job(tx, scope, step.run.job_kind, run_id)
    return step.run


def fail_dead_run(tx: Transaction, job: Job, reason: str) -> None:
    """Fail the run of the dead-lettered `job`, citing `reason`, unless it has ended."""
    step = RunStep(get_snapshot(tx, job.scope, job.key, lock=True), tx.now_datetime)
    if not step.has_ended:
        message = f"The run was given up after failing repeatedly ({reason}). See the server's log."
        step.end_run("failed", RunError("internal", message))
        save_step(tx, job.scope, step)
        budgets.charge_unsettled_turn(tx, job.scope, job.key)


def _append_events(tx: Transaction, scope: Scope, step: RunStep) -> None:
    run, entries = step.run, step.entries
    event_rows.append_entries(tx, scope, run.id, entries)
    types = [entry.event.type for entry in entries]
    if SUMMARIZED_EVENT in types:
        _publish_summary(tx, scope, run, entries[types.index(SUMMARIZED_EVENT)].event)
    notice = msgspec.json.encode(RunNotice(run.id, run.status, run.last_sequence, types))
    tx.publish_on_commit(scope, run.id, notice)
    tx.publish_on_commit(scope, RUNS_TOPIC, notice)
    tx.publish_on_commit(scope.shared, RUNS_TOPIC, notice)


def _announce_events(tx: Transaction, scope: Scope, step: RunStep) -> None:
    """Enqueue the webhooks of `step`, and wake the chat or the flow that waits for its run."""
    run, entries = step.run, step.entries
    webhook_events = [entry.event for entry in entries if entry.event.type in _WEBHOOK_EVENT_TYPES]
    if run.parent_run_id:  # The root announces the approvals of its tree.
        webhook_events = [event for event in webhook_events if event.type.startswith("run.")]
    for event in webhook_events:
        data = run if event.type.startswith("run.") else {"run_id": run.id, **event.data}
        outbox.enqueue_webhook_event(tx, scope, event.type, run.id, data)
    delay_started = run.delay and not step.before.run.delay
    concerns_chat = webhook_events or delay_started or run.pending_tool_calls
    if (
        run.conversation_id
        and not run.parent_run_id
        and (
            concerns_chat
            or any(item.event.type == run_trees.CHILD_WAITING_EVENT for item in entries)
        )
    ):
        job_rows.wake_job(tx, scope, CONVERSATION_JOB, run.conversation_id)
    if step.after.flow_execution_id and step.has_ended:
        job_rows.wake_job(tx, scope, EXECUTION_JOB, step.after.flow_execution_id)


def _publish_summary(tx: Transaction, scope: Scope, run: Run, event: Event) -> None:
    """Make the summary in `event` the one that later runs load, unless an erasure forbids that."""
    if event.data["text"]:
        tx.execute(
            f"UPDATE runs SET summary_sequence = ? WHERE id = ? AND {IN_SCOPE} "
            "AND COALESCE(summary_sequence, 1) <> 0",
            (event.sequence, run.id, *scope.row),
        )
