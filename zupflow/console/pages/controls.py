"""Pages for budgets, limits, pauses and dead jobs."""

from datetime import date

from quart import Response

from zupflow.api import models
from zupflow.api.tenancy import controls, tenants
from zupflow.api.tenancy import usage as usage_routes
from zupflow.console.names import resolve_names
from zupflow.console.request_context import RequestContext
from zupflow.console.routing import Pages
from zupflow.core.records import Json
from zupflow.core.runs.records import Run
from zupflow.core.scope import Scope
from zupflow.core.tenancy.budgets import Budget, BudgetStatus, get_period_start
from zupflow.ports.clock import to_datetime

pages = Pages()


@pages("/budgets")
async def show_budgets(context: RequestContext) -> Json:
    """Show the budget, limits and usage of the current scope."""
    budget = await context.call(usage_routes.get_budget)
    period_start = _get_period_start(context, budget)
    group = context.args.get("group_by") or None
    query = {"cursor": context.args.get("cursor") or None, "group_by": group}
    usage = await context.call(
        usage_routes.list_usage, query=query | {"since": str(period_start) if group else None}
    )
    limits_cost = (budget.cost, budget.user_cost) != (None, None)
    all_models = await context.list_all(models.list_models) if limits_cost else []
    return {
        "budget": budget,
        "default_thresholds": Budget().thresholds,
        "unpriced_models": [model.name for model in all_models if not model.prices],
        "refused_run": await _find_refused_run(context, context.scope, budget),
        "period_start": period_start,
        "total": await context.services.stores.usage.sum_usage(context.scope, period_start),
        "limits": await context.call(controls.get_limits),
        "page": usage,
        "names": await resolve_names(
            context, ((row.workspace_id, row.agent_id) for row in usage.data)
        ),
    }


show_budgets.offers(usage_routes.set_budget, "The budget is set.")
show_budgets.offers(usage_routes.delete_budget, "The budget is removed.")
show_budgets.offers(controls.set_limits, "The limits are set.")
show_budgets.offers(controls.delete_limits, "The limits are back to their defaults.")


@pages("/budgets/usage.csv")
async def download_usage(context: RequestContext) -> Response:
    """Return the usage that the query selects, as CSV."""
    filters: Json = {
        name: context.args[name] for name in ("group_by", "since") if name in context.args
    }
    response: Response = await context.call(usage_routes.download_usage, query=filters)
    return response


@pages("/budgets/workspaces", "workspace_budgets")
async def list_workspace_budgets(context: RequestContext) -> Json:
    """Show the budget and usage of each workspace in a page of workspaces."""
    workspaces = await context.list_page(tenants.list_workspaces)
    store = context.services.stores.usage
    rows = {}
    for workspace in workspaces.data:
        scope = context.scope.workspace(workspace.id)
        budget = await store.get_budget_status(scope)
        period_start = _get_period_start(context, budget)
        usage = await store.sum_usage(scope, period_start)
        budget.spent = usage.input_tokens + usage.output_tokens
        rows[workspace.id] = budget, usage.cost, await _find_refused_run(context, scope, budget)
    return {"page": workspaces, "rows": rows}


def _get_period_start(context: RequestContext, budget: BudgetStatus) -> date:
    """Return the first UTC day of the budget's period, or of the month if there is no budget."""
    today = to_datetime(context.services.clock.now()).date()
    return get_period_start(budget.period or "month", today)


async def _find_refused_run(
    context: RequestContext, scope: Scope, budget: BudgetStatus
) -> Run | None:
    """Return the newest run of the workspace `scope` that `budget` refused in this period."""
    if not scope.workspace_id or not budget.period:
        return None
    period_start = _get_period_start(context, budget)
    return await context.services.stores.runs.find_budget_refusal(scope, period_start)


@pages("/controls", "controls")
async def show_controls(context: RequestContext) -> Json:
    """Show the pauses and a page of dead jobs."""
    pauses = (await context.call(controls.list_pauses, query={"limit": 100})).data
    dead_jobs = await context.list_page(controls.list_dead_jobs)
    ids = [
        (pause.workspace_id, record_id)
        for pause in pauses
        for record_id in (pause.app_id, pause.paused_by)
    ]
    names = await resolve_names(
        context, [*ids, *((job.workspace_id, None) for job in dead_jobs.data)]
    )
    return {"pauses": pauses, "page": dead_jobs, "names": names}


show_controls.offers(controls.pause, "Paused. New work is accepted, and waits.")
show_controls.offers(controls.resume, "Resumed.")
show_controls.offers(controls.resume_app, "Calls to the app go on.")
show_controls.offers(controls.requeue_dead_job, "The job is queued again.")
show_controls.offers(controls.discard_dead_job, "The job is discarded.")
