"""Routes for budgets and usage."""

from collections.abc import AsyncIterator

from msgspec import structs
from quart import Response

from zupflow.api.framework.routing import WS, Routes, get_org_and_workspace_paths
from zupflow.core.formats.csv_text import format_csv
from zupflow.core.records import Page, build_record
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller
from zupflow.core.tenancy.budgets import Budget, BudgetBalance, BudgetStatus
from zupflow.core.tenancy.usage import UsageFilter, UsageQuery, UsageRow
from zupflow.services.context import Services

routes = Routes("usage")

_CSV_PAGE_SIZE = 1000


@routes.get(*get_org_and_workspace_paths("/budget"), role="viewer")
async def get_budget(services: Services, caller: Caller) -> BudgetStatus:
    """Return the budget and the amounts spent in its current period."""
    return await services.stores.usage.get_budget_status(caller.scope)


@routes.put(*get_org_and_workspace_paths("/budget"), role="admin")
async def set_budget(services: Services, caller: Caller, body: Budget) -> BudgetStatus:
    """Set the budget. Under the organization, this sets the default for its workspaces."""
    return await services.stores.controls.set_budget(caller, body)


@routes.delete(*get_org_and_workspace_paths("/budget"), role="admin")
async def delete_budget(services: Services, caller: Caller) -> None:
    """Remove the budget that was set at this level."""
    await services.stores.controls.delete_budget(caller)


@routes.get(f"{WS}/users/{{user}}/budget", role="viewer")
async def get_user_budget(services: Services, caller: Caller, user: str) -> BudgetBalance:
    """Return the limits on one user, and the amounts that the user has spent in this period."""
    return await services.stores.usage.get_user_balance(caller.scope, user)


@routes.get(*get_org_and_workspace_paths("/usage"), role="viewer")
async def list_usage(services: Services, caller: Caller, query: UsageQuery) -> Page[UsageRow]:
    """List usage and cost, with a row for each day, workspace, agent and model, or `group_by`."""
    return await services.stores.usage.list_usage(caller.scope, query)


@routes.get(*get_org_and_workspace_paths("/usage.csv"), role="viewer")
async def download_usage(services: Services, caller: Caller, query: UsageFilter) -> Response:
    """Download all rows of the usage list as CSV."""
    page_query = build_record(UsageQuery, query, limit=_CSV_PAGE_SIZE)
    first_page = await services.stores.usage.list_usage(caller.scope, page_query)
    response = Response(
        _stream_csv(services, caller.scope, page_query, first_page),
        content_type="text/csv; charset=utf-8",
        headers={"Content-Disposition": 'attachment; filename="usage.csv"'},
    )
    response.timeout = 3600
    return response


async def _stream_csv(
    services: Services, scope: Scope, query: UsageQuery, page: Page[UsageRow]
) -> AsyncIterator[bytes]:
    yield format_csv([(*UsageRow.__struct_fields__, "workspace_external_id")])
    while True:
        workspace_ids = {row.workspace_id for row in page.data if row.workspace_id}
        external_ids = await services.stores.usage.get_external_ids(scope, sorted(workspace_ids))
        yield format_csv(
            (*structs.astuple(row), external_ids.get(row.workspace_id or "")) for row in page.data
        )
        if not page.next_cursor:
            return
        query = structs.replace(query, cursor=page.next_cursor)
        page = await services.stores.usage.list_usage(scope, query)
