"""The counters of each agent version's outcomes, cost and feedback."""

from zupflow.adapters.sql.engine.records import SCOPE_COLUMNS, paginate, with_workspaces
from zupflow.adapters.sql.engine.transaction import Row, Transaction
from zupflow.core.agents.releases import VersionResults
from zupflow.core.feedback import Feedback
from zupflow.core.formats.money import UNITS_PER_MICRODOLLAR, format_amount, parse_amount
from zupflow.core.records import Page, PageQuery
from zupflow.core.runs.records import Snapshot
from zupflow.core.scope import Scope

_RUN_COUNTERS = (
    *("runs", "failed", "cancelled", "tokens", "unpriced_runs", "cost_micros", "cost_remainder"),
    "seconds",
)
_FEEDBACK_COUNTERS = ("feedback_up", "feedback_down")


def _build_upsert(counters: tuple[str, ...]) -> str:
    key = f"{SCOPE_COLUMNS}, agent_id, version, shard"
    sums = ", ".join(f"{name} = version_results.{name} + excluded.{name}" for name in counters)
    return (
        f"INSERT INTO version_results ({key}, {', '.join(counters)}) "
        f"VALUES (?, ?, ?, ?, ?, ?{', ?' * len(counters)}) ON CONFLICT ({key}) DO UPDATE SET {sums}"
    )


_UPSERT_RUN, _UPSERT_FEEDBACK = _build_upsert(_RUN_COUNTERS), _build_upsert(_FEEDBACK_COUNTERS)


def count_ended_run(tx: Transaction, scope: Scope, snapshot: Snapshot, shard: str) -> None:
    """Count the run in `snapshot`, with its descendants' usage, in the counter row `shard`."""
    run = snapshot.run
    if run.agent_version:
        usage = run.usage + run.descendant_usage if run.descendant_usage else run.usage
        tokens = usage.input_tokens + usage.output_tokens
        cost = divmod(parse_amount(usage.cost), UNITS_PER_MICRODOLLAR) if usage.cost else (0, 0)
        outcome = 1, int(run.status == "failed"), int(run.status == "cancelled")
        tx.increment_counters(
            _UPSERT_RUN,
            (*scope.row, run.agent_id, run.agent_version, shard),
            (*outcome, tokens, int(tokens > 0 and not usage.cost), *cost, snapshot.worked_seconds),
        )


def count_feedback(tx: Transaction, scope: Scope, feedback: Feedback, amount: int) -> None:
    """Add `amount`, which is 1 or -1, to the counter of the rating in `feedback`."""
    if feedback.agent_version:
        key = *scope.row, feedback.agent_id, feedback.agent_version, ""
        amounts = (amount, 0) if feedback.rating == "up" else (0, amount)
        tx.increment_counters(_UPSERT_FEEDBACK, key, amounts)


def list_results(
    tx: Transaction, scope: Scope, agent_id: str, query: PageQuery
) -> Page[VersionResults]:
    """Return the page `query` of the totals of `agent_id` in `scope` and its workspaces."""
    condition, params = with_workspaces(scope)
    counters = (*_FEEDBACK_COUNTERS, *_RUN_COUNTERS)
    totals = (
        f"(SELECT version, '' AS search, {', '.join(f'SUM({name}) AS {name}' for name in counters)}"
        f" FROM version_results WHERE {condition} AND agent_id = ? GROUP BY version) AS totals"
    )
    where, columns = ("1 = 1", (*params, agent_id)), ", ".join(counters)
    return paginate(
        tx, totals, where, query, _build_results, columns=columns, key="version", numeric=True
    )


def _build_results(row: Row) -> VersionResults:
    up, down, runs, failed, cancelled, tokens, unpriced_runs, micros, remainder = map(int, row[:9])
    return VersionResults(
        version=row[10],
        runs=runs,
        completed=runs - failed - cancelled,
        failed=failed,
        cancelled=cancelled,
        feedback_up=up,
        feedback_down=down,
        tokens=tokens,
        cost=None if unpriced_runs else format_amount(micros * UNITS_PER_MICRODOLLAR + remainder),
        seconds=row[9],
    )
