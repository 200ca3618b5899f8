"""Grading one ended run of an evaluation against its case's checks."""

import trio
from msgspec.structs import replace

from zupflow.core.agents.turns import Usage
from zupflow.core.evaluations import rubrics
from zupflow.core.evaluations.checks import CheckResult, RubricCheck, evaluate_check
from zupflow.core.evaluations.recordings import Recording, list_requested_calls
from zupflow.core.evaluations.records import Evaluation, Grade, classify_run_failure
from zupflow.core.jobs import compute_backoff
from zupflow.core.records import Json
from zupflow.core.runs.records import RunError, StoredEvent
from zupflow.core.runs.transcript import Transcript
from zupflow.core.scope import Scope
from zupflow.core.tenancy.budgets import BudgetError
from zupflow.ports.models import ProviderAccess, ProviderError
from zupflow.ports.stores.evaluations import UngradedRun
from zupflow.services.agents.metering import complete_metered
from zupflow.services.context import Services

_MAX_GRADER_ATTEMPTS = 5
_MAX_INVALID_GRADES = 2
_MAX_RETRY_SECONDS = 60
_ERASED = RunError("erased", "The run was erased before it was graded.")
_INVALID_GRADE = RunError("invalid_grade", "The grader's answer had no score from 1 to 5.")


async def grade_run(
    services: Services, scope: Scope, evaluation: Evaluation, ungraded: UngradedRun
) -> Grade:
    """Return the grade of `ungraded`. A grader that fails makes it an `error`, and never a pass."""
    run, recording, result = ungraded.run, ungraded.recording, ungraded.result
    if not (run and recording):
        return Grade(replace(result, status="error", error=_ERASED), Usage())
    result = replace(result, divergence_count=len(run.divergences), checks=[])
    if run.status != "completed":
        result.status, result.error = classify_run_failure(run)
        return Grade(result, run.usage)
    scope, calls = scope.workspace(result.workspace_id), list_requested_calls(ungraded.entries)
    grader = _RubricGrader(services, scope, evaluation)
    for check in ungraded.checks:
        if not isinstance(check, RubricCheck):
            result.checks.append(
                await services.cpu.run(scope, "evaluation", evaluate_check, check, run, calls)
            )
        elif not result.error:
            messages = await services.cpu.run(
                scope, "evaluation", _describe_run, recording, ungraded.entries
            )
            outcome = await grader.grade_messages(check, messages)
            if isinstance(outcome, RunError):
                result.error = outcome
            else:
                result.checks.append(outcome)
    if not all(check.passed for check in result.checks):
        result.status = "failed"
    else:
        result.status = "error" if result.error else "passed"
    return Grade(result, run.usage + grader.usage)


def _describe_run(recording: Recording, entries: list[StoredEvent]) -> list[Json]:
    transcript = Transcript(recording.history, recording.position)
    transcript.extend(entries)
    return rubrics.describe_transcript(transcript)


class _RubricGrader:
    """Requests grades from an evaluation's grader model, and sums their `usage`."""

    def __init__(self, services: Services, scope: Scope, evaluation: Evaluation) -> None:
        self._services, self._scope, self._evaluation = services, scope, evaluation
        self.usage = Usage()

    async def grade_messages(
        self, check: RubricCheck, messages: list[Json]
    ) -> CheckResult | RunError:
        services, scope, evaluation = self._services, self._scope, self._evaluation
        assert evaluation.grader_model_id
        setup = await services.stores.evaluation_jobs.find_grader(scope, evaluation.grader_model_id)
        if not setup:
            return RunError("model_unavailable", "The grader's model has been deleted.")
        api_key = await services.vault.decrypt(setup.api_key) if setup.api_key else None
        access = ProviderAccess(setup.connection.provider, api_key, setup.connection.base_url)
        turn = rubrics.build_grading_turn(setup.model, check, messages)
        failure_count = invalid_count = 0
        while invalid_count < _MAX_INVALID_GRADES:
            try:
                completion = await complete_metered(
                    services, scope, setup.model, access, turn, evaluation.agent_id
                )
            except (ProviderError, BudgetError) as error:
                failure_count += 1
                is_transient = (
                    error.transient
                    if isinstance(error, ProviderError)
                    else error.code == "budget_reserved"
                )
                if not is_transient or failure_count == _MAX_GRADER_ATTEMPTS:
                    return RunError(error.code, f"The grader failed. {error.message}")
                delay = error.retry_after or compute_backoff(
                    failure_count, services.random.random()
                )
                await trio.sleep(min(delay, _MAX_RETRY_SECONDS))
                continue
            self.usage += completion.usage
            if check_result := rubrics.read_grade(check, setup.model, completion):
                return check_result
            invalid_count += 1
        return _INVALID_GRADE
