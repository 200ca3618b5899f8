"""Liveness and readiness probes."""

from msgspec import Struct

from zupflow.api.framework.routing import Routes
from zupflow.core.errors import UnavailableError
from zupflow.services.context import Services

routes = Routes("health")


class Health(Struct):
    status: str = "ok"


@routes.get("/health", role=None)
async def health() -> Health:
    """Return 200 while the process is running."""
    return Health()


@routes.get("/ready", role=None)
async def ready(services: Services) -> Health:
    """Return 200 if the database responds and the server is not shutting down, or else 503."""
    if services.closing.is_set():
        raise UnavailableError("The server is shutting down.")
    await services.stores.workspaces.find_scope("")
    return Health()
