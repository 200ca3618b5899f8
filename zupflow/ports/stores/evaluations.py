"""The ports for replays, datasets and evaluations."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from zupflow.core.evaluations import datasets, records
from zupflow.core.evaluations.checks import Check
from zupflow.core.evaluations.datasets import Case, CaseId, Dataset, DatasetId, NewCase
from zupflow.core.evaluations.recordings import NewReplay, Recording
from zupflow.core.evaluations.records import Evaluation, EvaluationId, EvaluationResult
from zupflow.core.evaluations.reports import EvaluationReport
from zupflow.core.ids import ModelId, RunId
from zupflow.core.jobs import Job
from zupflow.core.records import Page, PageQuery
from zupflow.core.runs.records import Run, StoredEvent
from zupflow.core.runs.setup import ModelSetup
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller


class ReplayStore(Protocol):
    """Replays, which are runs with a recording and a job kind of their own."""

    async def record_run(self, scope: Scope, run_id: RunId) -> Recording:
        """Return the recording of `run_id`, which an environment's `scope` finds in any workspace.

        Raises `Conflict` if the run is unfinished, is a replay, has no agent or has no transcript.
        """

    async def create_replay(
        self, caller: Caller, run_id: RunId, new: NewReplay, recording: Recording
    ) -> Run:
        """Queue and return a replay of `run_id` from its `recording`, with the changes in `new`.

        Raises `Forbidden` if `caller` may not read the agent that it changes, and `RateLimited` at
        the workspace's `max_queued_runs`.
        """

    async def find_recording(self, scope: Scope, run_id: str) -> Recording | None:
        """Return the recording that the replay `run_id` reads, or None if it was erased."""


class DatasetStore(Protocol):
    """Datasets and their cases.

    A workspace sees the organization's datasets, unless the caller is confined to it. A case that
    is copied from a run belongs to that run's workspace, and no other workspace sees it.
    """

    async def create_dataset(self, caller: Caller, new: datasets.NewDataset) -> Dataset:
        """Store and return a dataset."""

    async def get_dataset(self, caller: Caller, dataset_id: DatasetId) -> Dataset:
        """Return the dataset `dataset_id`."""

    async def list_datasets(self, caller: Caller, query: PageQuery) -> Page[Dataset]:
        """Return a page of datasets."""

    async def update_dataset(
        self, caller: Caller, dataset_id: DatasetId, change: datasets.DatasetChange
    ) -> Dataset:
        """Apply `change` to `dataset_id`, and return the dataset."""

    async def delete_dataset(self, caller: Caller, dataset_id: DatasetId) -> None:
        """Delete `dataset_id` and its cases. Its evaluations remain."""

    async def create_case(
        self, caller: Caller, dataset_id: DatasetId, new: NewCase, recording: Recording | None
    ) -> Case:
        """Store and return a case. `recording` is that of `new.run_id`.

        Raises `Conflict` if its name is taken or the dataset is full.
        """

    async def import_cases(
        self, caller: Caller, dataset_id: DatasetId, cases: Sequence[NewCase], prune: bool
    ) -> datasets.ImportCounts:
        """Create or replace all declared `cases` by name. `prune` deletes other declared ones."""

    async def get_case(self, caller: Caller, dataset_id: DatasetId, case_id: CaseId) -> Case:
        """Return the case `case_id`."""

    async def list_cases(
        self, caller: Caller, dataset_id: DatasetId, query: PageQuery
    ) -> Page[Case]:
        """Return a page of the cases of `dataset_id`."""

    async def update_case(
        self, caller: Caller, dataset_id: DatasetId, case_id: CaseId, change: datasets.CaseChange
    ) -> Case:
        """Apply `change` to `case_id`, and return the case."""

    async def delete_case(self, caller: Caller, dataset_id: DatasetId, case_id: CaseId) -> None:
        """Delete the case `case_id`."""


class EvaluationStore(Protocol):
    """Evaluations and their results, as callers see them."""

    async def create_evaluation(self, caller: Caller, new: records.NewEvaluation) -> Evaluation:
        """Store and return an evaluation of the dataset's current cases, and enqueue its job."""

    async def get_evaluation(self, scope: Scope, evaluation_id: EvaluationId) -> Evaluation:
        """Return the evaluation `evaluation_id`."""

    async def list_evaluations(
        self, scope: Scope, query: records.EvaluationQuery
    ) -> Page[Evaluation]:
        """Return a page of the evaluations that match `query`."""

    async def cancel_evaluation(self, caller: Caller, evaluation_id: EvaluationId) -> Evaluation:
        """Cancel `evaluation_id` and its runs, unless it has ended, and return it."""

    async def delete_evaluation(self, caller: Caller, evaluation_id: EvaluationId) -> None:
        """Delete `evaluation_id`. Its job then erases its runs and results."""

    async def list_results(
        self, scope: Scope, evaluation_id: EvaluationId, query: records.ResultQuery
    ) -> Page[EvaluationResult]:
        """Return a page of the results of `evaluation_id` that match `query`."""

    async def get_report(self, scope: Scope, evaluation_id: EvaluationId) -> EvaluationReport:
        """Return the comparison of `evaluation_id` with its baseline, from its results so far."""


class UngradedRun(Struct):
    """A run of an evaluation that has ended. `run` and `recording` are None if it was erased."""

    result: EvaluationResult
    checks: list[Check]
    run: Run | None
    entries: list[StoredEvent]
    recording: Recording | None


class EvaluationJobStore(Protocol):
    """The steps of an evaluation's job. A write without a valid lease raises `LeaseLostError`."""

    async def load_ungraded_runs(self, job: Job) -> tuple[Evaluation | None, list[UngradedRun]]:
        """Return the job's evaluation, or None if it was deleted, and the runs to grade."""

    async def find_grader(self, scope: Scope, model_id: ModelId) -> ModelSetup | None:
        """Return the model `model_id` with its connection, or None if it was deleted."""

    async def save_grade(self, job: Job, grade: records.Grade) -> None:
        """Store `grade`, unless its run has one or the evaluation has ended."""

    async def advance_evaluation(self, job: Job) -> bool:
        """Start one run, or erase a batch of a deleted evaluation's runs, and return True.

        If there is neither to do, end a finished evaluation, release `job` and return False.
        """
