"""The tree of runs that a run's page shows."""

from collections import defaultdict
from collections.abc import Iterator

from zupflow.api import runs
from zupflow.console.request_context import RequestContext
from zupflow.core import limits
from zupflow.core.records import Page
from zupflow.core.runs.records import Run

TreeRow = tuple[int, Run]
"""A run and its depth below the root."""


async def load_run_tree(context: RequestContext, run: Run) -> list[TreeRow]:
    """Return the tree that `run` is part of, in depth-first order, or [] if it is in none."""
    query = {"root_run_id": run.root_run_id or run.id, "limit": limits.MAX_PAGE_SIZE}
    children_by_parent: dict[str | None, list[Run]] = defaultdict(list)
    page: Page[Run] = await context.call(runs.list_runs, query=query)
    descendants = page.data
    while page.next_cursor:  # The root's `max_turns` bounds the size of the tree.
        page = await context.call(runs.list_runs, query=query | {"cursor": page.next_cursor})
        descendants += page.data
    if not descendants:
        return []
    for descendant in reversed(descendants):
        children_by_parent[descendant.parent_run_id].append(descendant)

    def list_rows(parent: Run, depth: int) -> Iterator[TreeRow]:
        yield depth, parent
        for child in children_by_parent[parent.id]:
            yield from list_rows(child, depth + 1)

    root = await context.call(runs.get_run, run_id=run.root_run_id) if run.root_run_id else run
    return list(list_rows(root, 0))
