"""Evaluations, and the result of each of their runs."""

from datetime import datetime
from typing import Annotated, Literal, NewType

from msgspec import Meta, Struct

from zupflow.core import ids
from zupflow.core.agents.turns import Usage
from zupflow.core.evaluations.checks import CheckResult
from zupflow.core.evaluations.datasets import CaseId, DatasetId
from zupflow.core.evaluations.recordings import NewReplay
from zupflow.core.formats.money import Amount, parse_amount
from zupflow.core.ids import AgentId, ModelId, RunId, WorkspaceId
from zupflow.core.records import ApiInput, Name, PageQuery, VersionNumber
from zupflow.core.runs.records import Run, RunError

EvaluationId = NewType("EvaluationId", str)
ids.register_prefix(EvaluationId, "eval")

EVALUATION_JOB = "evaluation"
MAX_REPETITIONS = 20
MAX_CONCURRENCY = 32

# These are the agent's own behaviour. Any other error says nothing about the agent's quality.
_AGENT_ERROR_CODES = frozenset({"turn_limit", "invalid_output", "context_template_failed"})
# These would recur in every run.
FATAL_ERROR_CODES = frozenset({"budget_exceeded", "model_not_priced"})

EvaluationStatus = Literal["running", "completed", "failed", "cancelled"]
Variant = Literal["candidate", "baseline"]
ResultStatus = Literal["running", "passed", "failed", "error"]


class EvaluationBudget(ApiInput):
    """The usage of runs and grading at which an evaluation stops."""

    tokens: Annotated[int, Meta(ge=1)] | None = None
    cost: Amount | None = None

    def is_spent(self, usage: Usage) -> bool:
        """Return whether `usage` has reached either limit."""
        if self.tokens and usage.total_tokens >= self.tokens:
            return True
        return bool(self.cost) and parse_amount(usage.cost or "0") >= parse_amount(self.cost or "")


class NewEvaluation(NewReplay, kw_only=True):
    audit = ("dataset_id", "agent_id", "agent_version", "model_id")  # type: ignore[assignment]

    dataset_id: DatasetId
    agent_id: AgentId
    baseline_version: VersionNumber | None = None  # which this evaluation also runs
    baseline_id: EvaluationId | None = None  # a completed evaluation of the same dataset
    repetitions: Annotated[int, Meta(ge=1, le=MAX_REPETITIONS)] = 1
    tolerance: Annotated[float, Meta(ge=0, lt=1)] = 0  # the drop in a case's pass rate to ignore
    concurrency: Annotated[int, Meta(ge=1, le=MAX_CONCURRENCY)] = 4
    budget: EvaluationBudget | None = None
    grader_model_id: ModelId | None = None  # by default the model of the agent's live version
    run_workspace_id: WorkspaceId | None = None  # runs the cases that belong to no workspace


class Evaluation(NewEvaluation, kw_only=True, forbid_unknown_fields=False):
    id: EvaluationId
    workspace_id: str | None  # null when it belongs to the organization
    status: EvaluationStatus = "running"
    error: RunError | None = None
    run_count: int  # that it makes in all
    finished_count: int = 0
    usage: Usage = Usage()
    created_at: datetime
    ended_at: datetime | None = None

    @property
    def variants(self) -> tuple[Variant, ...]:
        """The versions of the agent that it runs."""
        return ("baseline", "candidate") if self.baseline_version else ("candidate",)


class EvaluationQuery(PageQuery):
    dataset_id: Name | None = None
    agent_id: Name | None = None


class EvaluationResult(Struct, kw_only=True):
    """The outcome of one repetition of a case."""

    run_id: RunId
    workspace_id: str
    case_id: CaseId
    variant: Variant
    repetition: int  # from 1
    status: ResultStatus = "running"
    checks: list[CheckResult] = []
    error: RunError | None = None  # of the run or of the grader
    divergence_count: int = 0


class ResultQuery(PageQuery):
    case_id: Name | None = None
    variant: Variant | None = None
    status: ResultStatus | None = None


class Grade(Struct, frozen=True):
    """The final `result` of a run, and the `usage` of that run and of its grading."""

    result: EvaluationResult
    usage: Usage


def classify_run_failure(run: Run) -> tuple[ResultStatus, RunError]:
    """Return the result status and the error for `run`, which has failed or was cancelled."""
    error = run.error or RunError("cancelled", "The run was cancelled.")
    return "failed" if error.code in _AGENT_ERROR_CODES else "error", error
