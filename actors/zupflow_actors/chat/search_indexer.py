"""The task that keeps the inbox's search index current."""

import trio

from zupflow import logs
from zupflow.core.errors import UnavailableError
from zupflow.services.context import Services
from zupflow.services.inbox import search

_MIN_INTERVAL_SECONDS = 60


async def index_conversations_periodically(services: Services) -> None:
    """Index the conversations that have changed, until cancelled.

    This is not a job, since waking one would add a write to every chat step. A search indexes the
    latest changes itself, so the interval only bounds the work that is left to it.
    """
    while True:
        await trio.sleep(max(_MIN_INTERVAL_SECONDS, services.settings.poll_seconds))
        try:
            await search.index_all_workspaces(services)
        except UnavailableError:
            logs.warning("inbox.indexing_postponed")
        except Exception as error:
            logs.log_crash("inbox.indexing_crashed", error)
