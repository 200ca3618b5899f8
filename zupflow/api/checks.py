"""Routes that check a secret, a URL or chat credentials without changing anything."""

import hmac
from collections.abc import Awaitable

from zupflow.api.framework.routing import ORG, WS, Routes, get_org_and_workspace_paths
from zupflow.core.chat.connections import ConnectionId
from zupflow.core.checks import (
    ConnectionChangeCheck,
    NewConnectionCheck,
    SecretCheck,
    UrlCheck,
    Verdict,
)
from zupflow.core.errors import Conflict, ValidationError
from zupflow.core.tenancy.access import Caller
from zupflow.services import urls
from zupflow.services.chat import connections
from zupflow.services.context import Services

routes = Routes("checks")


@routes.post(*get_org_and_workspace_paths("/checks/secret"), role="admin")
async def check_secret(services: Services, caller: Caller, body: SecretCheck) -> Verdict:
    """Return whether `secret` equals the stored secret called `name`. Changes nothing."""
    owner_id, _, credential_name = body.name.partition("/")
    stored = None
    if owner_id.startswith("conn_"):
        credentials = await connections.load_credentials(services, caller.scope, owner_id)
        stored = credentials.get(credential_name)
    stored = stored or await services.vault.read_secret(caller.scope, body.name) or ""
    return Verdict(hmac.compare_digest(stored.encode(), body.secret.strip().encode()))


@routes.post(f"{ORG}/checks/url", role="developer")
async def check_url(services: Services, body: UrlCheck) -> Verdict:
    """Return whether the server's outbound rules allow `url`. No request is sent to it."""
    try:
        urls.check_url(services, "url", body.url)
    except ValidationError as error:
        return _build_failure(error)
    return Verdict(True)


@routes.post(f"{WS}/checks/connection", role="developer")
async def check_new_connection(
    services: Services, caller: Caller, body: NewConnectionCheck
) -> Verdict:
    """Return whether the provider accepts `credentials`, and their bot is free. Stores nothing."""
    return await _run_check(connections.check_new_credentials(services, caller.scope, body))


@routes.post(f"{WS}/connections/{{connection_id}}/check", role="developer")
async def check_connection_change(
    services: Services, caller: Caller, connection_id: ConnectionId, body: ConnectionChangeCheck
) -> Verdict:
    """Return whether an update to these `credentials` would succeed. Stores nothing."""
    return await _run_check(
        connections.check_changed_credentials(
            services, caller.scope, connection_id, body.credentials
        )
    )


async def _run_check(check: Awaitable[None]) -> Verdict:
    try:
        await check
    except ValidationError as error:
        return _build_failure(error)
    except Conflict as error:
        return Verdict(False, error.message, "credentials")
    return Verdict(True)


def _build_failure(error: ValidationError) -> Verdict:
    field, reason = next(iter(error.fields.items()))
    return Verdict(False, reason, field)
