"""The evaluation store: what callers create and read."""

from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    read,
)
from zupflow.adapters.sql.engine.records import (
    IN_ENVIRONMENT,
    add_filters,
    paginate,
    with_shared,
    with_workspaces,
)
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.evaluations import datasets, progress, replays
from zupflow.adapters.sql.evaluations.rows import EVALUATIONS, decode_result
from zupflow.adapters.sql.jobs import job_rows
from zupflow.adapters.sql.tables import AGENTS, MODELS
from zupflow.adapters.sql.tenancy.tenants import WORKSPACES
from zupflow.core.errors import Conflict, ValidationError
from zupflow.core.evaluations.datasets import CaseId
from zupflow.core.evaluations.records import (
    EVALUATION_JOB,
    Evaluation,
    EvaluationId,
    EvaluationQuery,
    EvaluationResult,
    NewEvaluation,
    ResultQuery,
)
from zupflow.core.evaluations.reports import (
    CaseReport,
    EvaluationReport,
    ResultCounts,
    build_report,
)
from zupflow.core.ids import ModelId
from zupflow.core.records import Page, build_record
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller

_COUNT_RESULTS = f"""
    SELECT case_id, case_hash, status, COUNT(*), MAX(has_rubric) FROM evaluation_results
    WHERE evaluation_id = ? AND variant = ? AND {IN_ENVIRONMENT}
    GROUP BY case_id, case_hash, status ORDER BY case_id"""


class SqlEvaluationStore(SqlStore):
    """The SQL implementation of `EvaluationStore`."""

    @audited_write("evaluation.created", target=AuditTarget.RESULT)
    def create_evaluation(self, tx: Transaction, caller: Caller, new: NewEvaluation) -> Evaluation:
        scope = caller.scope
        datasets.get_dataset(tx, caller, new.dataset_id)
        agent = AGENTS.get(tx, scope, new.agent_id, with_shared)
        replays.require_inspection(caller, agent)
        condition, params = add_filters(
            datasets.select_visible_cases(scope), dataset_id=new.dataset_id
        )
        sql = f"SELECT COUNT(*), MAX(id) FROM dataset_cases WHERE {condition}"
        [(case_count, last_case_id)] = tx.fetch_all(sql, params)
        evaluation = build_record(
            Evaluation,
            new,
            id=tx.new_id(EvaluationId),
            workspace_id=scope.workspace_id or None,
            agent_version=new.agent_version or agent.version,
            grader_model_id=new.grader_model_id or agent.model_id,
            run_workspace_id=_get_run_workspace_id(tx, scope, new),
            run_count=0,
            created_at=tx.now_datetime,
        )
        evaluation.run_count = case_count * new.repetitions * len(evaluation.variants)
        _validate_models(tx, scope, evaluation)
        _validate_baseline(tx, scope, evaluation)
        if not case_count:
            raise ValidationError.from_field("dataset_id", "The dataset has no cases.")
        job_rows.wake_job(tx, scope, EVALUATION_JOB, evaluation.id)
        return EVALUATIONS.insert(
            tx, scope, evaluation, last_case_id=last_case_id, current_case_id="", started_count=0
        )

    @read
    def get_evaluation(
        self, tx: Transaction, scope: Scope, evaluation_id: EvaluationId
    ) -> Evaluation:
        return EVALUATIONS.get(tx, scope, evaluation_id)

    @long_read
    def list_evaluations(
        self, tx: Transaction, scope: Scope, query: EvaluationQuery
    ) -> Page[Evaluation]:
        return EVALUATIONS.list_page(
            tx, scope, query, dataset_id=query.dataset_id, agent_id=query.agent_id
        )

    @audited_write("evaluation.cancelled", target=AuditTarget.RESULT)
    def cancel_evaluation(
        self, tx: Transaction, caller: Caller, evaluation_id: EvaluationId
    ) -> Evaluation:
        evaluation = EVALUATIONS.get(tx, caller.scope, evaluation_id, lock=True)
        if evaluation.status == "running":
            progress.end_evaluation(tx, caller.scope, evaluation, "cancelled")
            job_rows.revoke_job(tx, caller.scope, EVALUATION_JOB, evaluation_id)
        return evaluation

    @audited_write("evaluation.deleted", target="evaluation_id")
    def delete_evaluation(
        self, tx: Transaction, caller: Caller, evaluation_id: EvaluationId
    ) -> None:
        EVALUATIONS.delete(tx, caller.scope, evaluation_id)
        job_rows.wake_job(tx, caller.scope, EVALUATION_JOB, evaluation_id)

    @long_read
    def list_results(
        self, tx: Transaction, scope: Scope, evaluation_id: EvaluationId, query: ResultQuery
    ) -> Page[EvaluationResult]:
        EVALUATIONS.get(tx, scope, evaluation_id)
        where = add_filters(
            with_workspaces(scope),
            evaluation_id=evaluation_id,
            case_id=query.case_id,
            variant=query.variant,
            status=query.status,
        )
        return paginate(
            tx,
            tx.hint_index("evaluation_results", "evaluation_results_of_evaluation"),
            where,
            query,
            lambda row: decode_result(row[0]),
            key="run_id",
            ascending=True,
        )

    @long_read
    def get_report(
        self, tx: Transaction, scope: Scope, evaluation_id: EvaluationId
    ) -> EvaluationReport:
        evaluation = EVALUATIONS.get(tx, scope, evaluation_id)
        condition, params = add_filters(
            datasets.select_visible_cases(scope), dataset_id=evaluation.dataset_id
        )
        name_rows = tx.fetch_all(f"SELECT id, name FROM dataset_cases WHERE {condition}", params)
        names: dict[str, str] = {row[0]: row[1] for row in name_rows}
        if evaluation.baseline_id:
            baseline, _ = _count_results(tx, scope, evaluation.baseline_id, "candidate")
        else:
            baseline, _ = _count_results(tx, scope, evaluation_id, "baseline")
        candidate, rubric_case_ids = _count_results(tx, scope, evaluation_id, "candidate")
        cases = [
            CaseReport(
                case_id=case_id,
                name=names.get(case_id),
                candidate=counts,
                baseline=baseline.get((case_id, case_hash)),
                model_labelled=case_id in rubric_case_ids,
            )
            for (case_id, case_hash), counts in candidate.items()
        ]
        return build_report(
            cases, evaluation.tolerance, is_complete=evaluation.status == "completed"
        )


def _count_results(
    tx: Transaction, scope: Scope, evaluation_id: str, variant: str
) -> tuple[dict[tuple[CaseId, str], ResultCounts], set[CaseId]]:
    """Return the counts by case id and case hash, and the ids of the cases that have a rubric."""
    counts: dict[tuple[CaseId, str], ResultCounts] = {}
    rubric_case_ids = set()
    for case_id, case_hash, status, count, has_rubric in tx.fetch_all(
        _COUNT_RESULTS, (evaluation_id, variant, *scope.row[:2])
    ):
        setattr(counts.setdefault((case_id, case_hash), ResultCounts()), status, count)
        if has_rubric:
            rubric_case_ids.add(case_id)
    return counts, rubric_case_ids


def _get_run_workspace_id(tx: Transaction, scope: Scope, new: NewEvaluation) -> str:
    """Return the workspace of `scope`, or else the requested one, or else the oldest."""
    if scope.workspace_id:
        if new.run_workspace_id not in (None, scope.workspace_id):
            raise ValidationError.from_field("run_workspace_id", "Must be this workspace.")
        return scope.workspace_id
    if new.run_workspace_id:
        return WORKSPACES.get(tx, scope, new.run_workspace_id, with_workspaces).id
    sql = f"SELECT MIN(id) FROM workspaces WHERE {IN_ENVIRONMENT}"
    if not (workspace_id := tx.fetch_value(sql, scope.row[:2])):
        raise Conflict("An evaluation's runs need a workspace. Create one first.")
    return str(workspace_id)


def _validate_models(tx: Transaction, scope: Scope, evaluation: Evaluation) -> None:
    """Raise unless the versions and models exist, with prices if the budget is a cost."""
    agent = replays.get_version(tx, scope, evaluation.agent_id, evaluation.agent_version or 0)
    model_ids: list[ModelId | None] = [evaluation.model_id or agent.model_id]
    if version := evaluation.baseline_version:
        model_ids.append(
            replays.get_version(tx, scope, agent.id, version, "baseline_version").model_id
        )
    for model_id in (*model_ids, evaluation.grader_model_id):
        model = MODELS.get(tx, scope.shared, model_id or "")
        if evaluation.budget and evaluation.budget.cost and not model.prices:
            message = f"The model {model.name} has no prices. Set them, or limit tokens instead."
            raise ValidationError.from_field("budget.cost", message)


def _validate_baseline(tx: Transaction, scope: Scope, evaluation: Evaluation) -> None:
    if not evaluation.baseline_id:
        return
    baseline = EVALUATIONS.get(tx, scope, evaluation.baseline_id)
    if evaluation.baseline_version:
        raise ValidationError.from_field("baseline_id", "Cannot be combined with baseline_version.")
    if (baseline.dataset_id, baseline.status) != (evaluation.dataset_id, "completed"):
        message = "Must be a completed evaluation of the same dataset."
        raise ValidationError.from_field("baseline_id", message)
