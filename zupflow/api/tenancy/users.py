"""The route that erases an end user's data."""

from zupflow.api.framework.routing import WS, Routes
from zupflow.core.maintenance import UserErasure
from zupflow.core.tenancy.access import Caller
from zupflow.services.context import Services

routes = Routes("users")


@routes.delete(f"{WS}/users/{{user}}", role="developer")
async def delete_user(services: Services, caller: Caller, user: str) -> None:
    """Permanently erase the runs, sessions, schedules and chat contacts that have this `user`."""
    await services.stores.erasures.delete_user(caller, UserErasure(user))
