"""The overview page, with run statistics and alerts, and the workspace switcher's search."""

from collections import Counter
from datetime import UTC, datetime

from quart import Response

from zupflow.api import agents, runs
from zupflow.api.tenancy import controls, tenants
from zupflow.console.charts import Chart, build_chart
from zupflow.console.formats import abbreviate_number, format_duration, format_number
from zupflow.console.names import resolve_names
from zupflow.console.rendering import render_template
from zupflow.console.request_context import RequestContext
from zupflow.console.routing import Pages
from zupflow.core.records import Json
from zupflow.core.runs.activity import (
    HOUR_SECONDS,
    MAX_COUNTED_RUNS,
    RunBacklog,
    RunCounts,
    estimate_percentile,
)

pages = Pages()

_MAX_ALERTS = 5  # of each kind
_RANGES = {"24 hours": (24, 1), "7 days": (28, 6), "30 days": (30, 24)}  # periods, hours in each


@pages("/overview")
async def show_overview(context: RequestContext) -> Json:
    """Show charts for the selected time range, and the items that need attention."""
    range_name = context.args["range"] if context.args.get("range") in _RANGES else "24 hours"
    failed_runs = await context.call(runs.list_runs, query={"status": "failed", "limit": 5})
    stores = context.services.stores
    backlog = await stores.activity.get_backlog(context.scope)
    installations = await stores.installations.list_failing(context.scope, _MAX_ALERTS + 1)
    handoff_counts = await stores.flow_sessions.count_handoffs(context.scope)
    handoffs = Counter(handoff_counts).most_common(_MAX_ALERTS)
    ids: list[tuple[str | None, str | None]] = [
        (run.workspace_id, run.agent_id) for run in failed_runs.data
    ]
    ids += [(installation.workspace_id, installation.app_id) for installation in installations]
    ids += [(workspace_id, None) for workspace_id, _ in handoffs]
    return {
        "ranges": _RANGES,
        "range_name": range_name,
        "max_counted_runs": MAX_COUNTED_RUNS,
        "charts": await _build_charts(context, backlog, *_RANGES[range_name]),
        "failed_runs": failed_runs.data,
        "changed_apps": await stores.tools.list_changed_apps(context.scope),
        "failing_installations": installations[:_MAX_ALERTS],
        "has_more_installations": len(installations) > _MAX_ALERTS,
        "handoffs": handoffs,
        "handoff_count": sum(handoff_counts.values()),
        "names": await resolve_names(context, ids),
        "dead_jobs": await context.call(controls.list_dead_jobs),
        "is_new": not (await context.call(agents.list_agents, query={"limit": 1})).data,
    }


async def _build_charts(
    context: RequestContext, backlog: RunBacklog, period_count: int, period_hours: int
) -> list[Chart]:
    now = context.services.clock.now()
    first_hour = (int(now // HOUR_SECONDS) // period_hours - period_count + 1) * period_hours
    run_counts = await context.services.stores.activity.list_run_counts(
        context.scope, first_hour, period_hours
    )
    periods: list[list[RunCounts]] = [
        [counts for counts in run_counts if counts.period == index] for index in range(period_count)
    ]
    start_times = (
        datetime.fromtimestamp((first_hour + index * period_hours) * HOUR_SECONDS, UTC)
        for index in range(period_count)
    )
    period_labels = [
        f"{start_time:%b %d}" if period_hours == 24 else f"{start_time:%b %d, %H:%M}"
        for start_time in start_times
    ]

    def sum_by_period(name: str) -> list[float]:
        return [sum(getattr(counts, name) for counts in period) for period in periods]

    ended_counts, failed_counts, token_counts = (
        sum_by_period("runs"),
        sum_by_period("failed"),
        sum_by_period("tokens"),
    )
    latency = {
        name: [estimate_percentile(period, quantile) or 0 for period in periods]
        for name, quantile in (("95th percentile", 0.95), ("Median", 0.5))
    }
    # By Little's law, the time that runs spent queued in a period gives its mean depth.
    queue_depths = [
        round(seconds / (period_hours * HOUR_SECONDS), 2)
        for seconds in sum_by_period("queued_seconds")
    ]
    queue_depths[-1] = max(queue_depths[-1], backlog.queued)
    failure_rate = f"{sum(failed_counts) / (sum(ended_counts) or 1):.1%} of runs"
    median, p95 = (
        format_duration(estimate_percentile(run_counts, 0.5)),
        format_duration(estimate_percentile(run_counts, 0.95)),
    )
    return [
        build_chart(
            "Runs",
            format_number(int(sum(ended_counts))),
            "ended",
            period_labels,
            {"Runs": ended_counts},
            abbreviate_number,
        ),
        build_chart(
            "Failures",
            format_number(int(sum(failed_counts))),
            failure_rate,
            period_labels,
            {"Failed": failed_counts},
            abbreviate_number,
        ),
        build_chart(
            "Latency", median, f"median, 95% within {p95}", period_labels, latency, format_duration
        ),
        build_chart(
            "Tokens",
            abbreviate_number(sum(token_counts)),
            "in and out",
            period_labels,
            {"Tokens": token_counts},
            abbreviate_number,
        ),
        build_chart(
            "Queue depth",
            format_number(backlog.queued),
            "now",
            period_labels,
            {"Queued": queue_depths},
            abbreviate_number,
        ),
    ]


@pages("/switch")
async def search_workspaces(context: RequestContext) -> Response:
    """Return the workspaces that match `q`, as an HTML fragment for the switcher."""
    query = {"q": context.args.get("q", ""), "limit": 8}
    page = await context.call(tenants.list_workspaces, query=query)
    section = context.args.get("section", "")
    path = f"/{section if section.isalpha() else 'overview'}"
    return await render_template("switch.html", context=context, page=page, path=path)
