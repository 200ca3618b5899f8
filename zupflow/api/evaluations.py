"""Routes for replays, datasets and evaluations."""

from zupflow.api.framework.routing import Routes, get_org_and_workspace_paths
from zupflow.api.runs import RUN, WaitQuery, wait_if_requested
from zupflow.core.evaluations import datasets
from zupflow.core.evaluations.checks import validate_checks
from zupflow.core.evaluations.datasets import (
    Case,
    CaseChange,
    CaseId,
    CaseImport,
    Dataset,
    DatasetChange,
    DatasetId,
    ImportCounts,
    NewCase,
    NewDataset,
)
from zupflow.core.evaluations.recordings import NewReplay
from zupflow.core.evaluations.records import (
    Evaluation,
    EvaluationId,
    EvaluationQuery,
    EvaluationResult,
    NewEvaluation,
    ResultQuery,
)
from zupflow.core.evaluations.reports import EvaluationReport
from zupflow.core.ids import RunId
from zupflow.core.records import Page, PageQuery
from zupflow.core.runs.records import Run
from zupflow.core.tenancy.access import Caller
from zupflow.services.context import Services

routes = Routes("evaluations")
_DATASET = "/datasets/{dataset_id}"
_CASE = f"{_DATASET}/cases/{{case_id}}"
_EVALUATION = "/evaluations/{evaluation_id}"


@routes.post(f"{RUN}/replays", role="developer", status=201)
async def create_replay(
    services: Services, caller: Caller, run_id: RunId, body: NewReplay, query: WaitQuery
) -> Run:
    """Replay an ended run. Its calls get the recorded results, and none is executed."""
    recording = await services.stores.replays.record_run(caller.scope, run_id)
    run = await services.stores.replays.create_replay(caller, run_id, body, recording)
    return await wait_if_requested(services, caller, run, query)


@routes.post(*get_org_and_workspace_paths("/datasets"), role="developer", status=201)
async def create_dataset(services: Services, caller: Caller, body: NewDataset) -> Dataset:
    """Create a dataset. One of the organization can have cases from every workspace."""
    await services.cpu.run(caller.scope, "evaluation", validate_checks, body.checks)
    return await services.stores.datasets.create_dataset(caller, body)


@routes.get(*get_org_and_workspace_paths("/datasets"), role="viewer")
async def list_datasets(services: Services, caller: Caller, query: PageQuery) -> Page[Dataset]:
    """List datasets. A workspace's list has the organization's, unless the key is limited to it."""
    return await services.stores.datasets.list_datasets(caller, query)


@routes.get(*get_org_and_workspace_paths(_DATASET), role="viewer")
async def get_dataset(services: Services, caller: Caller, dataset_id: DatasetId) -> Dataset:
    """Return a dataset."""
    return await services.stores.datasets.get_dataset(caller, dataset_id)


@routes.patch(*get_org_and_workspace_paths(_DATASET), role="developer")
async def update_dataset(
    services: Services, caller: Caller, dataset_id: DatasetId, body: DatasetChange
) -> Dataset:
    """Update the fields of a dataset that the body contains."""
    await services.cpu.run(caller.scope, "evaluation", validate_checks, body.checks or [])
    return await services.stores.datasets.update_dataset(caller, dataset_id, body)


@routes.delete(*get_org_and_workspace_paths(_DATASET), role="developer")
async def delete_dataset(services: Services, caller: Caller, dataset_id: DatasetId) -> None:
    """Delete a dataset and its cases."""
    await services.stores.datasets.delete_dataset(caller, dataset_id)


@routes.post(*get_org_and_workspace_paths(f"{_DATASET}/cases"), role="developer", status=201)
async def create_case(
    services: Services, caller: Caller, dataset_id: DatasetId, body: NewCase
) -> Case:
    """Add a case, either copied from the run `run_id` or declared by `input`."""
    stores = services.stores
    await stores.datasets.get_dataset(caller, dataset_id)
    await services.cpu.run(caller.scope, "evaluation", datasets.validate_case, body)
    recording = await stores.replays.record_run(caller.scope, body.run_id) if body.run_id else None
    return await stores.datasets.create_case(caller, dataset_id, body, recording)


@routes.post(*get_org_and_workspace_paths(f"{_DATASET}/import"), role="developer")
async def import_cases(
    services: Services, caller: Caller, dataset_id: DatasetId, body: CaseImport
) -> ImportCounts:
    """Create or replace cases by name from YAML or JSON Lines. An error imports none."""
    await services.stores.datasets.get_dataset(caller, dataset_id)
    cases = await services.cpu.run(caller.scope, "evaluation", datasets.parse_cases, body.text)
    return await services.stores.datasets.import_cases(caller, dataset_id, cases, body.prune)


@routes.get(*get_org_and_workspace_paths(f"{_DATASET}/cases"), role="viewer")
async def list_cases(
    services: Services, caller: Caller, dataset_id: DatasetId, query: PageQuery
) -> Page[Case]:
    """List a dataset's cases. A workspace does not see those of other workspaces."""
    return await services.stores.datasets.list_cases(caller, dataset_id, query)


@routes.get(*get_org_and_workspace_paths(_CASE), role="viewer")
async def get_case(
    services: Services, caller: Caller, dataset_id: DatasetId, case_id: CaseId
) -> Case:
    """Return a case."""
    return await services.stores.datasets.get_case(caller, dataset_id, case_id)


@routes.patch(*get_org_and_workspace_paths(_CASE), role="developer")
async def update_case(
    services: Services, caller: Caller, dataset_id: DatasetId, case_id: CaseId, body: CaseChange
) -> Case:
    """Update the fields of a case that the body contains."""
    await services.cpu.run(
        caller.scope,
        "evaluation",
        datasets.validate_case_parts,
        body.tool_results or [],
        body.checks or [],
    )
    return await services.stores.datasets.update_case(caller, dataset_id, case_id, body)


@routes.delete(*get_org_and_workspace_paths(_CASE), role="developer")
async def delete_case(
    services: Services, caller: Caller, dataset_id: DatasetId, case_id: CaseId
) -> None:
    """Delete a case."""
    await services.stores.datasets.delete_case(caller, dataset_id, case_id)


@routes.post(*get_org_and_workspace_paths("/evaluations"), role="developer", status=201)
async def create_evaluation(services: Services, caller: Caller, body: NewEvaluation) -> Evaluation:
    """Start an evaluation of an agent on a dataset. Its runs are replays, and execute no call."""
    return await services.stores.evaluations.create_evaluation(caller, body)


@routes.get(*get_org_and_workspace_paths("/evaluations"), role="viewer")
async def list_evaluations(
    services: Services, caller: Caller, query: EvaluationQuery
) -> Page[Evaluation]:
    """List the evaluations that were started in this workspace or organization."""
    return await services.stores.evaluations.list_evaluations(caller.scope, query)


@routes.get(*get_org_and_workspace_paths(_EVALUATION), role="viewer")
async def get_evaluation(
    services: Services, caller: Caller, evaluation_id: EvaluationId
) -> Evaluation:
    """Return an evaluation, with its progress and usage."""
    return await services.stores.evaluations.get_evaluation(caller.scope, evaluation_id)


@routes.get(*get_org_and_workspace_paths(f"{_EVALUATION}/report"), role="viewer")
async def get_evaluation_report(
    services: Services, caller: Caller, evaluation_id: EvaluationId
) -> EvaluationReport:
    """Compare an evaluation with its baseline, case by case and with a confidence interval."""
    return await services.stores.evaluations.get_report(caller.scope, evaluation_id)


@routes.get(*get_org_and_workspace_paths(f"{_EVALUATION}/results"), role="viewer")
async def list_evaluation_results(
    services: Services, caller: Caller, evaluation_id: EvaluationId, query: ResultQuery
) -> Page[EvaluationResult]:
    """List the result of each of an evaluation's runs, with its checks, oldest first."""
    return await services.stores.evaluations.list_results(caller.scope, evaluation_id, query)


@routes.post(*get_org_and_workspace_paths(f"{_EVALUATION}/cancel"), role="developer")
async def cancel_evaluation(
    services: Services, caller: Caller, evaluation_id: EvaluationId
) -> Evaluation:
    """Cancel an evaluation and its unfinished runs."""
    return await services.stores.evaluations.cancel_evaluation(caller, evaluation_id)


@routes.delete(*get_org_and_workspace_paths(_EVALUATION), role="developer")
async def delete_evaluation(
    services: Services, caller: Caller, evaluation_id: EvaluationId
) -> None:
    """Delete an evaluation, and erase its runs and results."""
    await services.stores.evaluations.delete_evaluation(caller, evaluation_id)
