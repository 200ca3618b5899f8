"""Finding the granted tools that runs in a workspace would lack, for `apply` and `doctor`."""

import time
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal

from msgspec import Struct

from zupflow.client import Zupflow
from zupflow.core.agents.records import Grant
from zupflow.core.runs.records import WarningCode
from zupflow.core.tools.apps import App, Installation
from zupflow.core.tools.unavailable_tools import find_unavailable_tools

_MAX_GRANTEES = 1000  # of each kind
_POLL_SECONDS = 0.1


class GrantWarning(Struct):
    subject: str  # such as "agent Support"
    code: WarningCode | Literal["ineffective_rule"]
    message: str


def find_grant_warnings(
    client: Zupflow, grantee_ids: Iterable[str] | None = None, *, listing_timeout: float = 0
) -> Iterator[GrantWarning]:
    """Yield what the agents and flows of `client`'s workspace are granted and cannot use.

    It also yields the rules of the granted apps that cannot work. `grantee_ids` limits it to those
    agents and flows. It waits up to `listing_timeout` seconds for pending installations to list
    their tools. Raises `ZupflowError`.
    """
    selected_ids = None if grantee_ids is None else set(grantee_ids)
    grantees = list(_list_grants(client, selected_ids))
    app_ids = {grant.app_id for _, grants in grantees for grant in grants}
    apps = [app for app in client.apps.list() if app.id in app_ids] if app_ids else []
    installed = [
        (installation, list(client.installations.tools(installation.id)))
        for installation in _wait_for_listings(client, apps, listing_timeout)
    ]
    for subject, grants in grantees:
        for warning in find_unavailable_tools(apps, grants, installed):
            yield GrantWarning(subject, warning.code, warning.message)
    for app in apps:
        for rule_warning in client.apps.levels(app.id).warnings:
            subject = f"app {app.key}, rules[{rule_warning.index}]"
            yield GrantWarning(subject, "ineffective_rule", rule_warning.message)


def _wait_for_listings(client: Zupflow, apps: list[App], timeout: float) -> list[Installation]:
    """Return the installations of `apps`, once none is pending or after `timeout` seconds."""
    deadline, app_ids = time.monotonic() + timeout, {app.id for app in apps}
    shared_ids = [app.installation_id for app in apps if app.installation_id]
    while True:
        installations = [item for item in client.installations.list() if item.app_id in app_ids]
        installations += map(client.installations.get, shared_ids)
        is_pending = any(installation.status == "pending" for installation in installations)
        if not is_pending or time.monotonic() >= deadline:
            return installations
        time.sleep(_POLL_SECONDS)


def _list_grants(
    client: Zupflow, selected_ids: set[str] | None
) -> Iterator[tuple[str, list[Grant]]]:
    for agent in islice(client.agents.list(), _MAX_GRANTEES):
        if selected_ids is None or agent.id in selected_ids:
            yield f"agent {agent.name}", list(client.agent_grants.list(agent.id))
    for flow in islice(client.flows.list(), _MAX_GRANTEES):
        if selected_ids is None or flow.id in selected_ids:
            yield f"flow {flow.key}", list(client.flow_grants.list(flow.id))
