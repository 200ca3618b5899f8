"""The store behind an evaluation's job: starting its runs, saving grades, and ending it."""

from contextlib import suppress

import msgspec
from msgspec.structs import replace

from zupflow.adapters.sql.engine.decorators import SqlStore, long_read, read, write
from zupflow.adapters.sql.engine.records import (
    IN_ENVIRONMENT,
    IN_SCOPE,
    SCOPE_COLUMNS,
    build_search_text,
    with_shared,
)
from zupflow.adapters.sql.engine.transaction import Row, Transaction
from zupflow.adapters.sql.evaluations import datasets, replays, rows
from zupflow.adapters.sql.evaluations.rows import CASES, DATASETS, EVALUATIONS
from zupflow.adapters.sql.jobs import job_rows
from zupflow.adapters.sql.maintenance import erasure
from zupflow.adapters.sql.runs import run_steps, setups
from zupflow.adapters.sql.runs.event_rows import load_entries
from zupflow.adapters.sql.tenancy.tenants import WORKSPACES
from zupflow.core.errors import NotFound
from zupflow.core.evaluations.checks import Check, RubricCheck
from zupflow.core.evaluations.datasets import build_case_recording, compute_case_hash
from zupflow.core.evaluations.records import (
    FATAL_ERROR_CODES,
    Evaluation,
    EvaluationResult,
    EvaluationStatus,
    Grade,
)
from zupflow.core.formats import json_codec
from zupflow.core.ids import ModelId
from zupflow.core.jobs import Job, format_dead_letter_error
from zupflow.core.runs.records import RunError
from zupflow.core.runs.setup import ModelSetup
from zupflow.core.scope import Scope
from zupflow.ports.stores.evaluations import UngradedRun

_ERASURE_BATCH_SIZE = 50
_RECHECK_SECONDS = 60  # Deleting a workspace removes its runs without waking this job.
_OF_EVALUATION = f"FROM evaluation_results WHERE evaluation_id = ? AND {IN_ENVIRONMENT}"
_BUDGET_SPENT = RunError("budget_exceeded", "The evaluation has spent its budget.")
_STOPPED = RunError("cancelled", "The evaluation ended before this run was graded.")
_decode_checks = msgspec.json.Decoder(list[Check]).decode


class SqlEvaluationJobStore(SqlStore):
    """The SQL implementation of `EvaluationJobStore`."""

    @long_read
    def load_ungraded_runs(
        self, tx: Transaction, job: Job
    ) -> tuple[Evaluation | None, list[UngradedRun]]:
        if not (evaluation := EVALUATIONS.find(tx, job.scope, job.key)):
            return None, []
        ungraded_runs = []
        for body, checks in _list_running(tx, job.scope, job.key):
            result, run = rows.decode_result(body), None
            scope = job.scope.workspace(result.workspace_id)
            with suppress(NotFound):
                run = run_steps.get_run(tx, scope, result.run_id)
            if not run or run.ended_at:
                entries = load_entries(tx, scope, run) if run else []
                recording = rows.find_recording(tx, scope, result.run_id)
                ungraded_runs.append(
                    UngradedRun(result, _decode_checks(checks), run, entries, recording)
                )
        return evaluation, ungraded_runs

    @read
    def find_grader(self, tx: Transaction, scope: Scope, model_id: ModelId) -> ModelSetup | None:
        return next(setups.load_models(tx, scope.shared, [model_id]), None)

    @write
    def save_grade(self, tx: Transaction, job: Job, grade: Grade) -> None:
        job_rows.assert_lease(tx, job)
        evaluation = EVALUATIONS.find(tx, job.scope, job.key, lock=True)
        if not (evaluation and _finish_result(tx, job.scope, grade.result)):
            return
        evaluation.finished_count += 1
        evaluation.usage += grade.usage
        if (error := grade.result.error) and error.code in FATAL_ERROR_CODES:
            end_evaluation(tx, job.scope, evaluation, "failed", error)
        else:
            EVALUATIONS.update(tx, job.scope, evaluation)

    @write
    def advance_evaluation(self, tx: Transaction, job: Job) -> bool:
        evaluation = EVALUATIONS.find(tx, job.scope, job.key, lock=True)
        if not evaluation:
            has_progressed = _erase_result_batch(tx, job)
        else:
            has_progressed = evaluation.status == "running" and _start_or_end(
                tx, job.scope, evaluation
            )
        if has_progressed:
            job_rows.assert_lease(tx, job)
        elif evaluation and evaluation.status == "running":
            job_rows.release_lease(tx, job, tx.now + _RECHECK_SECONDS, progressed=True)
        else:
            job_rows.complete_job(tx, job)
        return has_progressed


def _list_running(tx: Transaction, scope: Scope, evaluation_id: str) -> list[Row]:
    sql = f"SELECT body, checks {_OF_EVALUATION} AND status = 'running' ORDER BY run_id"
    return tx.fetch_all(sql, (evaluation_id, *scope.row[:2]))


def _start_or_end(tx: Transaction, scope: Scope, evaluation: Evaluation) -> bool:
    """Start the next run and return True, or else end `evaluation` if none is in progress."""
    running_count = len(_list_running(tx, scope, evaluation.id))
    if running_count >= evaluation.concurrency:
        return False
    next_case = _find_next_case(tx, scope, evaluation)
    error = None
    if next_case and evaluation.budget and evaluation.budget.is_spent(evaluation.usage):
        error = _BUDGET_SPENT
    elif next_case:
        try:
            _start_run(tx, scope, evaluation, *next_case)
        except NotFound as missing:
            error = RunError(missing.code, missing.message)
        else:
            return True
    if not running_count:
        evaluation.run_count = evaluation.run_count if error else evaluation.finished_count
        if not (error or DATASETS.find(tx, scope, evaluation.dataset_id, with_shared)):
            error = RunError("not_found", "The dataset was deleted during the evaluation.")
        end_evaluation(tx, scope, evaluation, "failed" if error else "completed", error)
    return False


def _find_next_case(
    tx: Transaction, scope: Scope, evaluation: Evaluation
) -> tuple[str, int] | None:
    """Return the id of the case to run next, and the number of its runs that have started."""
    [(last_case_id, current_case_id, started_count)] = tx.fetch_all(
        "SELECT last_case_id, current_case_id, started_count FROM evaluations "
        f"WHERE id = ? AND {IN_SCOPE}",
        (evaluation.id, *scope.row),
    )
    is_case_started = started_count >= evaluation.repetitions * len(evaluation.variants)
    condition, params = datasets.select_visible_cases(scope)
    case_id = tx.fetch_value(
        f"SELECT id FROM dataset_cases WHERE dataset_id = ? AND {condition} "
        f"AND id {'>' if is_case_started else '>='} ? AND id <= ? "
        f"ORDER BY id LIMIT 1{tx.for_update}",
        (evaluation.dataset_id, *params, current_case_id, last_case_id),
    )
    return (case_id, started_count if case_id == current_case_id else 0) if case_id else None


def _start_run(
    tx: Transaction, scope: Scope, evaluation: Evaluation, case_id: str, started_count: int
) -> None:
    """Queue the next run of `case_id`. Raises `NotFound`, before any write, without a workspace."""
    [(body, stored)] = tx.fetch_all(
        f"SELECT body, recording FROM dataset_cases WHERE id = ? AND {IN_ENVIRONMENT}",
        (case_id, *scope.row[:2]),
    )
    case, dataset = CASES.decode(body), DATASETS.get(tx, scope, evaluation.dataset_id, with_shared)
    run_scope = scope.workspace(case.workspace_id or evaluation.run_workspace_id or "")
    WORKSPACES.get(tx, run_scope, run_scope.workspace_id)
    repetition_index, variant_index = divmod(started_count, len(evaluation.variants))
    variant, version = evaluation.variants[variant_index], evaluation.baseline_version
    recording = build_case_recording(case, rows.decode_recording(stored) if stored else None)
    recording.started_at = recording.started_at or evaluation.created_at
    if variant == "candidate":
        recording.overrides, version = evaluation.overrides, evaluation.agent_version
    assert version
    run = replays.insert_replay(
        tx, run_scope, evaluation.agent_id, version, recording, evaluation.id
    )
    result = EvaluationResult(
        run_id=run.id,
        workspace_id=run_scope.workspace_id,
        case_id=case.id,
        variant=variant,
        repetition=repetition_index + 1,
    )
    checks = [*dataset.checks, *case.checks]
    tx.execute(
        f"INSERT INTO evaluation_results ({SCOPE_COLUMNS}, run_id, evaluation_id, case_id, "
        "case_hash, variant, status, has_rubric, checks, search, body) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, 'running', ?, ?, ?, ?)",
        (
            *(*run_scope.row, run.id, evaluation.id, case.id, compute_case_hash(case, checks)),
            *(variant, int(any(isinstance(check, RubricCheck) for check in checks))),
            *(json_codec.encode(checks), build_search_text(run.id, case.id)),
            json_codec.encode(result),
        ),
    )
    tx.execute(
        "UPDATE evaluations SET current_case_id = ?, started_count = ? "
        f"WHERE id = ? AND {IN_SCOPE}",
        (case_id, started_count + 1, evaluation.id, *scope.row),
    )


def _finish_result(tx: Transaction, scope: Scope, result: EvaluationResult) -> bool:
    """Store the final `result`, and return False if its run already has one."""
    run_scope = scope.workspace(result.workspace_id)
    key = result.run_id, *run_scope.row
    sql = f"SELECT 1 FROM recordings WHERE run_id = ? AND {IN_SCOPE}{tx.for_update}"
    if not tx.fetch_one(sql, key):  # The run was erased, and the messages may quote it.
        result = replace(result, checks=[replace(check, message="") for check in result.checks])
    return bool(
        tx.fetch_all(
            "UPDATE evaluation_results SET status = ?, ended_at = ?, checks = '[]', body = ? "
            f"WHERE run_id = ? AND {IN_SCOPE} AND status = 'running' RETURNING run_id",
            (result.status, tx.now, json_codec.encode(result), *key),
        )
    )


def end_evaluation(
    tx: Transaction,
    scope: Scope,
    evaluation: Evaluation,
    status: EvaluationStatus,
    error: RunError | None = None,
) -> None:
    """Give the locked `evaluation` its final `status` and `error`, and cancel its runs."""
    for body, _ in _list_running(tx, scope, evaluation.id):
        result = rows.decode_result(body)
        with suppress(NotFound):
            run = run_steps.cancel_run(tx, scope.workspace(result.workspace_id), result.run_id)
            evaluation.usage += run.usage
        _finish_result(tx, scope, replace(result, status="error", error=_STOPPED))
    evaluation.status, evaluation.error, evaluation.ended_at = status, error, tx.now_datetime
    EVALUATIONS.update(tx, scope, evaluation)
    sql = f"UPDATE evaluations SET ended_at = ? WHERE id = ? AND {IN_SCOPE}"
    tx.execute(sql, (tx.now, evaluation.id, *scope.row))


def fail_dead_evaluation(tx: Transaction, job: Job, reason: str) -> None:
    """Fail the evaluation of the dead-lettered `job`, citing `reason`, unless it has ended."""
    evaluation = EVALUATIONS.find(tx, job.scope, job.key, lock=True)
    if evaluation and evaluation.status == "running":
        error = RunError("internal", format_dead_letter_error(job.kind, reason))
        end_evaluation(tx, job.scope, evaluation, "failed", error)


def _erase_result_batch(tx: Transaction, job: Job) -> bool:
    """Erase some results and runs of the deleted evaluation, and return whether there were any."""
    sql = f"SELECT workspace_id, run_id {_OF_EVALUATION} LIMIT {_ERASURE_BATCH_SIZE}"
    keys = sorted(tx.fetch_all(sql, (job.key, *job.scope.row[:2])))
    for workspace_id, run_id in keys:
        scope = job.scope.workspace(workspace_id)
        sql = f"DELETE FROM evaluation_results WHERE run_id = ? AND {IN_SCOPE}"
        tx.execute(sql, (run_id, *scope.row))
        erasure.erase_runs(tx, scope, [run_id])
        tx.record_erasure()
    return bool(keys)
