"""Pages for datasets, their cases, and evaluations."""

import msgspec

from zupflow.api import agents, evaluations, models
from zupflow.console.formats import build_choices
from zupflow.console.forms import Submission, read_form
from zupflow.console.names import resolve_names
from zupflow.console.request_context import RequestContext, format_scope_segment
from zupflow.console.routing import ActionResult, Pages
from zupflow.core.errors import ValidationError
from zupflow.core.evaluations.records import Evaluation, NewEvaluation
from zupflow.core.formats import documents
from zupflow.core.formats.yaml_text import to_yaml
from zupflow.core.records import Json

pages = Pages()

_DATASET_PATH = "/evaluations/datasets/<dataset_id>"
_LIST_FIELDS = ("checks", "tool_results")  # which the forms hold as YAML
_MAX_RECENT_EVALUATIONS = 10
_MAX_LISTED_CASES = 300


def _format_list(items: object) -> str:
    """Return `items` as a YAML list, or an empty string if there are none."""
    values = msgspec.to_builtins(items)
    lines = to_yaml({"items": values}).splitlines()[1:] if values else []
    return "\n".join(line.removeprefix("  ") for line in lines)


def _read_body(form: Submission, *text_fields: str) -> Json:
    """Return the `text_fields` of `form`, and its lists. Raises `ValidationError` for bad YAML."""
    body: Json = {name: form.get(name) for name in text_fields}
    for name in _LIST_FIELDS:
        if name in form.values:
            try:
                body[name] = documents.read_document(form.get(name).strip() or "[]").value
            except documents.DocumentError as error:
                raise ValidationError.from_field(name, error.message) from None
    return body


async def _resolve_evaluation_names(
    context: RequestContext, records: list[Evaluation]
) -> dict[str, str]:
    ids = (
        (item.workspace_id, record_id)
        for item in records
        for record_id in (item.dataset_id, item.agent_id, item.model_id, item.grader_model_id)
    )
    return await resolve_names(context, ids)


async def _load_evaluation_list(context: RequestContext, **query: str) -> Json:
    """Return the variables of a list of evaluations, with the organization's recent ones."""
    own_query = query | {"cursor": context.args["cursor"]} if "cursor" in context.args else query
    limited_query = query | {"limit": _MAX_RECENT_EVALUATIONS}
    page = await context.call(
        evaluations.list_evaluations, query=limited_query if query else own_query
    )
    records = list(page.data)
    if context.scope.workspace_id and "cursor" not in context.args:
        shared = context.scope.shared
        records += (
            await context.call(evaluations.list_evaluations, within=shared, query=limited_query)
        ).data
    return {
        "evaluation_page": page,
        "evaluations": sorted(records, key=lambda item: item.id, reverse=True),
        "names": await _resolve_evaluation_names(context, records),
        "shared_segment": format_scope_segment(context.scope.shared),
    }


@pages("/evaluations")
async def show_evaluations(context: RequestContext) -> Json:
    """Show the datasets, and a page of evaluations."""
    datasets = await context.list_all(evaluations.list_datasets)
    return {"datasets": datasets} | await _load_evaluation_list(context)


show_evaluations.offers(evaluations.create_dataset, "", "/evaluations/datasets/{0.id}")


@pages(_DATASET_PATH)
async def show_dataset(context: RequestContext, dataset_id: str) -> Json:
    """Show `dataset_id` with a page of its cases and its recent evaluations."""
    dataset = await context.call(evaluations.get_dataset, dataset_id=dataset_id)
    return {
        "dataset": dataset,
        "settings": msgspec.to_builtins(dataset) | {"checks": _format_list(dataset.checks)},
        "page": await context.list_page(evaluations.list_cases, dataset_id=dataset_id),
        "agents": build_choices(await context.list_all(agents.list_agents)),
        "models": build_choices(await context.list_all(models.list_models)),
    } | await _load_evaluation_list(context, dataset_id=dataset_id)


show_dataset.offers(evaluations.delete_dataset, "The dataset is deleted.", "/evaluations")


@show_dataset.register_action(evaluations.update_dataset)
async def update_dataset(context: RequestContext, dataset_id: str) -> ActionResult:
    """Save the dataset's name, description and checks."""
    body, scope = _read_body(context.submission, "name", "description"), context.target_scope
    await context.call(evaluations.update_dataset, within=scope, body=body, dataset_id=dataset_id)
    return ActionResult("The dataset is saved.")


@show_dataset.register_action(evaluations.create_case)
async def create_case(context: RequestContext, dataset_id: str) -> ActionResult:
    """Add a declared case."""
    body, scope = _read_body(context.submission, "input"), context.target_scope
    body["name"] = context.submission.get("name").strip() or None
    await context.call(evaluations.create_case, within=scope, body=body, dataset_id=dataset_id)
    return ActionResult("The case is added.")


@show_dataset.register_action(evaluations.import_cases)
async def import_cases(context: RequestContext, dataset_id: str) -> ActionResult:
    """Import the pasted cases, and report the counts."""
    counts = await context.submit_form(evaluations.import_cases, dataset_id=dataset_id)
    return ActionResult(
        f"Cases: {counts.created} added, {counts.updated} replaced, {counts.unchanged} unchanged."
    )


@show_dataset.register_action(evaluations.create_evaluation)
async def create_evaluation(context: RequestContext, dataset_id: str) -> ActionResult:
    """Start an evaluation. The form's baseline is the live version, an evaluation, or none."""
    form = context.submission
    body = read_form(form, NewEvaluation) | {"dataset_id": dataset_id}
    agent = await context.call(agents.get_agent, agent_id=form.get("agent_id"))
    if form.get("_baseline") == "live":
        body["baseline_version"] = agent.version
    elif form.get("_baseline"):
        body["baseline_id"] = form.get("_baseline")
    evaluation = await context.call(evaluations.create_evaluation, body=body)
    return ActionResult(url=context.build_url(f"/evaluations/{evaluation.id}"))


@pages(f"{_DATASET_PATH}/cases/<case_id>")
async def show_case(context: RequestContext, dataset_id: str, case_id: str) -> Json:
    """Show `case_id` in a form."""
    case = await context.call(evaluations.get_case, dataset_id=dataset_id, case_id=case_id)
    lists = await context.services.cpu.run(
        context.scope,
        "evaluation",
        lambda: {name: _format_list(getattr(case, name)) for name in _LIST_FIELDS},
    )
    return {
        "dataset": await context.call(evaluations.get_dataset, dataset_id=dataset_id),
        "case": case,
        "values": {"name": case.name, "input": case.input} | lists,
    }


@show_case.register_action(evaluations.update_case)
async def update_case(context: RequestContext, **path: str) -> ActionResult:
    """Save the case's name, input, checks and tool results."""
    body = _read_body(context.submission, "name", "input")
    await context.call(
        evaluations.update_case, within=context.target_scope, body=body, query=None, **path
    )
    return ActionResult("The case is saved.")


@show_case.register_action(evaluations.delete_case)
async def delete_case(context: RequestContext, **path: str) -> ActionResult:
    """Delete the case, and return to its dataset."""
    await context.submit_form(evaluations.delete_case, **path)
    url = context.build_url(f"/evaluations/datasets/{path['dataset_id']}")
    return ActionResult("The case is deleted.", url)


@pages("/evaluations/<evaluation_id>")
async def show_evaluation(context: RequestContext, evaluation_id: str) -> Json:
    """Show the progress and the report of `evaluation_id`."""
    evaluation = await context.call(evaluations.get_evaluation, evaluation_id=evaluation_id)
    report = await context.call(evaluations.get_evaluation_report, evaluation_id=evaluation_id)
    verdict = context.args.get("verdict")
    cases = [case for case in report.cases if verdict in (None, case.verdict)]
    return {
        "evaluation": evaluation,
        "report": report,
        "cases": cases[:_MAX_LISTED_CASES],
        "hidden_count": max(0, len(cases) - _MAX_LISTED_CASES),
        "names": await _resolve_evaluation_names(context, [evaluation]),
    }


show_evaluation.offers(evaluations.cancel_evaluation, "The evaluation is cancelled.")
show_evaluation.offers(evaluations.delete_evaluation, "The evaluation is deleted.", "/evaluations")


@pages("/evaluations/<evaluation_id>/cases/<case_id>")
async def show_case_results(context: RequestContext, evaluation_id: str, case_id: str) -> Json:
    """Show each run of `case_id` in `evaluation_id`, with the results of its checks."""
    context.args["case_id"] = case_id
    report = await context.call(evaluations.get_evaluation_report, evaluation_id=evaluation_id)
    return {
        "evaluation": await context.call(evaluations.get_evaluation, evaluation_id=evaluation_id),
        "case": next((case for case in report.cases if case.case_id == case_id), None),
        "page": await context.list_page(
            evaluations.list_evaluation_results, "case_id", evaluation_id=evaluation_id
        ),
    }
