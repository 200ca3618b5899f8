"""Detecting why an active connection may leave messages unanswered."""

from zupflow.core.chat.connection_warnings import ConnectionWarning
from zupflow.core.chat.connections import Connection
from zupflow.core.chat.web_chat import ADDRESS_HOLDER_PREFIX, ANONYMOUS_PREFIX
from zupflow.core.errors import NotFound
from zupflow.core.scope import Scope
from zupflow.services.context import Services


async def list_warnings(
    services: Services, scope: Scope, connection: Connection
) -> list[ConnectionWarning]:
    """Return the current setup problems of `connection`, then the daily limits it has reached."""
    warnings = []
    if not connection.posts_replies and not connection.allowed_origins:
        message = "No origin is allowed, so the widget works on no page. Add your site's origin."
        warnings.append(ConnectionWarning("no_origin", message))
    flow_ids = connection.referenced_flow_ids
    if not flow_ids and not connection.agent_ids:
        message = "No agent or flow answers here. Choose an agent or a default flow."
        warnings.append(ConnectionWarning("no_responder", message))
    agents = await services.stores.conversations.list_candidates(scope, connection.agent_ids)
    if len(agents) < len(connection.agent_ids):
        message = "One of its agents was deleted. Remove it, or choose another."
        warnings.append(ConnectionWarning("agent_deleted", message))
    for flow_id in flow_ids:
        if warning := await _check_flow(services, scope, flow_id):
            warnings.append(warning)
    if connection.allow_anonymous:
        warnings += await _check_anonymous_limits(services, scope, connection)
    return warnings


async def _check_flow(services: Services, scope: Scope, flow_id: str) -> ConnectionWarning | None:
    try:
        flow = await services.stores.flows.get_flow(scope, flow_id)
    except NotFound:
        message = "One of its flows was deleted. Remove it, or choose another."
        return ConnectionWarning("flow_deleted", message)
    if not flow.version:
        message = f"The flow “{flow.name}” is a draft, so nothing starts it. Publish it."
        return ConnectionWarning("flow_unpublished", message)
    if not flow.enabled:
        message = f"The flow “{flow.name}” is disabled, so nothing starts it. Enable it."
        return ConnectionWarning("flow_disabled", message)
    return None


async def _check_anonymous_limits(
    services: Services, scope: Scope, connection: Connection
) -> list[ConnectionWarning]:
    store, warnings = services.stores.web_chat, []
    limit = connection.anonymous_messages_per_day
    count, resets_at = await store.count_exhausted(scope, connection.id, ANONYMOUS_PREFIX, limit)
    if count:
        message = (
            f"Anonymous visitors have reached their daily limit of {limit} messages. "
            "Further messages are refused."
        )
        warnings.append(ConnectionWarning("anonymous_limit_reached", message, resets_at))
    limit, prefix = connection.anonymous_messages_per_address, ADDRESS_HOLDER_PREFIX
    count, resets_at = await store.count_exhausted(scope, connection.id, prefix, limit)
    if count:
        subject = "One network address has" if count == 1 else f"{count} network addresses have"
        message = (
            f"{subject} reached the daily limit of {limit} anonymous messages. Behind a reverse "
            "proxy, all visitors share one address unless ZUPFLOW_TRUSTED_PROXIES is set."
        )
        warnings.append(ConnectionWarning("address_limit_reached", message, resets_at))
    return warnings
