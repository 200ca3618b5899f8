"""The replay store."""

from zupflow.adapters.sql.agents.store import find_version
from zupflow.adapters.sql.engine.database import Database
from zupflow.adapters.sql.engine.decorators import AuditTarget, SqlStore, audited_write, long_read
from zupflow.adapters.sql.engine.records import SCOPE_COLUMNS, with_workspaces
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.evaluations import rows
from zupflow.adapters.sql.runs import run_history, run_steps, snapshot_codec
from zupflow.adapters.sql.runs.event_rows import load_entries
from zupflow.adapters.sql.tables import MODELS
from zupflow.adapters.sql.tenancy.admission import AdmissionController
from zupflow.core.agents.records import Agent
from zupflow.core.errors import Conflict, Forbidden, NotFound, ValidationError
from zupflow.core.evaluations.recordings import (
    NewReplay,
    Recording,
    build_recording,
    list_run_agents,
)
from zupflow.core.formats import json_codec
from zupflow.core.ids import RunId
from zupflow.core.runs.records import Run, Snapshot
from zupflow.core.runs.step import RunStep
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller

_MAX_SUMMARY_CHARACTERS = 200


class SqlReplayStore(SqlStore):
    """The SQL implementation of `ReplayStore`."""

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._admission = AdmissionController()

    @long_read
    def record_run(self, tx: Transaction, scope: Scope, run_id: RunId) -> Recording:
        snapshot = get_recordable_snapshot(tx, scope, run_id)
        scope = scope.workspace(snapshot.run.workspace_id)
        agents = [get_version(tx, scope, *key) for key in list_run_agents(snapshot)]
        max_characters = max(agent.history_characters for agent in agents)
        return build_recording(
            snapshot,
            load_entries(tx, scope, snapshot.run),
            run_history.load_history(tx, scope, snapshot, max_characters),
            {agent.id: agent.context_template for agent in agents},
        )

    @audited_write("run.replayed", target=AuditTarget.RESULT, load_result=run_steps.get_run)
    def create_replay(
        self, tx: Transaction, caller: Caller, run_id: RunId, new: NewReplay, recording: Recording
    ) -> Run:
        scope = caller.scope
        agent_id, version = list_run_agents(get_recordable_snapshot(tx, scope, run_id, True))[0]
        agent = get_version(tx, scope, agent_id, new.agent_version or version)
        if new != NewReplay():
            require_inspection(caller, agent)
        if new.model_id:
            MODELS.get(tx, scope.shared, new.model_id)
        self._admission.admit_run(tx, scope)
        recording.overrides = new.overrides
        return insert_replay(tx, scope, agent.id, agent.version, recording)

    @long_read
    def find_recording(self, tx: Transaction, scope: Scope, run_id: str) -> Recording | None:
        return rows.find_recording(tx, scope, run_id)


def get_recordable_snapshot(
    tx: Transaction, scope: Scope, run_id: str, lock: bool = False
) -> Snapshot:
    """Return the snapshot of `run_id` in `scope` or its workspaces. `lock` excludes its erasure.

    Raises `NotFound`, or `Conflict` if the run cannot be replayed.
    """
    condition, params = with_workspaces(scope)
    sql = f"SELECT body FROM runs WHERE id = ? AND {condition}{tx.for_update if lock else ''}"
    if not (body := tx.fetch_value(sql, (run_id, *params))):
        raise NotFound("run", run_id, scope)
    snapshot = snapshot_codec.decode_snapshot(body)
    if (run := snapshot.run).is_replay:
        raise Conflict("This run is a replay. Use the run or the case that it replays.")
    if not run.agent_version:
        raise Conflict("This run is a step of a flow, and has no agent.")
    if not run.ended_at:
        raise Conflict(f"This run is {run.status}. Wait until it has ended.")
    if not run.last_sequence:
        raise Conflict("This run's transcript is past its retention.")
    return snapshot


def get_version(
    tx: Transaction, scope: Scope, agent_id: str, version: int, field: str = "agent_version"
) -> Agent:
    """Return `agent_id` at `version`, or raise `ValidationError` for `field`."""
    if agent := find_version(tx, scope, agent_id, version):
        return agent
    raise ValidationError.from_field(field, f"The agent has no version {version}.")


def require_inspection(caller: Caller, agent: Agent) -> None:
    """Raise `Forbidden` unless `caller` may read `agent`, which a changed agent could reveal."""
    if not caller.can_inspect(agent.workspace_id):
        raise Forbidden(
            "This agent serves every workspace. To change or evaluate it, use a key that is not "
            "limited to one workspace."
        )


def insert_replay(
    tx: Transaction,
    scope: Scope,
    agent_id: str,
    agent_version: int,
    recording: Recording,
    evaluation_id: str | None = None,
) -> Run:
    """Queue and return a run that reads `recording`. It has no session and no conversation."""
    run = Run(
        id=tx.new_id(RunId),
        workspace_id=scope.workspace_id,
        agent_id=agent_id,
        agent_version=agent_version,
        summary=recording.queued["input"][:_MAX_SUMMARY_CHARACTERS],
        user=recording.user,
        context=recording.context,
        replay_of=recording.origin.run_id if recording.origin else None,
        evaluation_id=evaluation_id,
        created_at=tx.now_datetime,
    )
    assert run.is_replay
    snapshot = Snapshot(
        run=run,
        position=recording.position,
        session_agent_id=recording.session_agent_id,
        output_retries=recording.output_retries,
    )
    step = RunStep(snapshot, tx.now_datetime)
    step.emit_event("run.queued", recording.queued, recording.queued_private)
    run_steps.insert_run(tx, scope, step)
    columns = rows.build_origin_columns(recording)
    columns |= {"run_id": run.id, "body": json_codec.encode(recording)}
    tx.execute(
        f"INSERT INTO recordings ({SCOPE_COLUMNS}, {', '.join(columns)}) "
        f"VALUES (?, ?, ?{', ?' * len(columns)})",
        (*scope.row, *columns.values()),
    )
    return step.run
