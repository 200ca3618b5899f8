"""The parts of a run's page that replay the run, and add it to a dataset."""

from zupflow.api import evaluations, models, runs
from zupflow.console.formats import build_choices
from zupflow.console.request_context import RequestContext
from zupflow.console.routing import ActionResult
from zupflow.core.records import Json
from zupflow.core.runs.records import Run

_FIRST_DATASET_NAME = "Regressions"
_MAX_LISTED_REPLAYS = 5


async def load_replay_variables(context: RequestContext, run: Run) -> Json | None:
    """Return the datasets, models and latest replays for `run`, or None if it has no recording."""
    if run.is_replay or not (run.ended_at and run.agent_version and run.last_sequence):
        return None
    query = {"replay_of": run.id, "limit": _MAX_LISTED_REPLAYS}
    return {
        "datasets": build_choices(await context.list_all(evaluations.list_datasets)),
        "models": build_choices(await context.list_all(models.list_models)),
        "replays": (await context.call(runs.list_runs, query=query)).data,
    }


async def add_to_dataset(context: RequestContext, run_id: str) -> ActionResult:
    """Copy `run_id` to the selected dataset, or else to a new one, and show the case."""
    if not (dataset_id := context.submission.get("dataset_id")):
        body = {"name": _FIRST_DATASET_NAME}
        scope = context.scope.shared
        dataset_id = (await context.call(evaluations.create_dataset, within=scope, body=body)).id
    case = await context.call(
        evaluations.create_case, body={"run_id": run_id}, dataset_id=dataset_id
    )
    url = context.build_url(f"/evaluations/datasets/{dataset_id}/cases/{case.id}")
    return ActionResult("The run is now a case. Its checks say what a good answer does.", url)
