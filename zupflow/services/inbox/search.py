"""Listing and searching the inbox, and keeping its search index current."""

import trio
from msgspec.structs import replace

from zupflow.core.inbox.records import InboxEntry, InboxQuery
from zupflow.core.records import Page
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller
from zupflow.services.context import Services

_MAX_BATCHES_BEFORE_SEARCH = 25
_BATCHES_PER_LISTING = 200  # after which other workspaces that have changed join in
_IDLE_RATIO = 3  # of the pause after a background batch to the batch's duration


async def list_entries(services: Services, caller: Caller, query: InboxQuery) -> Page[InboxEntry]:
    """Return the page `query`. A search first indexes the most recently changed conversations."""
    store, scope = services.stores.operator_inbox, caller.scope
    if query.q and await store.has_unindexed(scope):
        for _ in range(_MAX_BATCHES_BEFORE_SEARCH):
            if not await store.index_conversations(scope):
                break
    if query.assignee == "me":
        query = replace(query, assignee=caller.actor)
    return await store.list_entries(scope, query)


async def index_all_workspaces(services: Services) -> None:
    """Index every outdated conversation. Workspaces take turns, one batch at a time."""
    store = services.stores.operator_inbox
    while scopes := await store.list_unindexed_scopes():
        for _ in range(_BATCHES_PER_LISTING):
            scopes = [scope for scope in scopes if await _index_batch(services, scope)]
        if not scopes:
            return


async def _index_batch(services: Services, scope: Scope) -> bool:
    """Index one batch of `scope`, and return whether more remain.

    It then pauses, since a live reply would otherwise wait for a batch at each of its commits.
    """
    started_at = trio.current_time()
    has_more = await services.stores.operator_inbox.index_conversations(scope)
    await trio.sleep(_IDLE_RATIO * (trio.current_time() - started_at))
    return has_more
