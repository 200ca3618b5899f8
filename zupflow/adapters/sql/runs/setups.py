"""The store that loads a run's setup, and keeps the toolset that the run was first offered."""

from collections.abc import Iterable, Iterator

import msgspec

from zupflow.adapters.sql import secrets
from zupflow.adapters.sql.agents.store import find_version
from zupflow.adapters.sql.engine.decorators import SqlStore, long_read, read, write
from zupflow.adapters.sql.engine.records import IN_SCOPE, SCOPE_COLUMNS, with_shared
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.runs import revisions
from zupflow.adapters.sql.tables import APPS, GRANTS, INSTALLATIONS, MODEL_CONNECTIONS, MODELS
from zupflow.adapters.sql.tenancy import pauses
from zupflow.adapters.sql.tenancy.admission import load_controls
from zupflow.adapters.sql.tenancy.tenants import WORKSPACES
from zupflow.adapters.sql.tools.registry import list_installation_tools
from zupflow.core.agents.records import AgentOverrides, Grant
from zupflow.core.formats import json_codec
from zupflow.core.runs.setup import GrantedInstallation, ModelSetup, RunSetup, Toolset
from zupflow.core.scope import Scope
from zupflow.core.tools.apps import App, Target
from zupflow.core.tools.unavailable_tools import find_unavailable_tools


class SqlSetupStore(SqlStore):
    @read
    def load_setup(
        self,
        tx: Transaction,
        scope: Scope,
        grantee_id: str,
        agent_version: int,
        overrides: AgentOverrides | None = None,
    ) -> RunSetup:
        # Read the revision first, so that everything else is at least as new.
        revision = revisions.get_current_revision(tx, scope)
        agent = find_version(tx, scope, grantee_id, agent_version)
        if agent and overrides:
            agent = overrides.apply_to(agent)
        model_ids = (agent.model_id, *agent.fallback_model_ids) if agent else ()
        grants, apps = _load_grants(tx, scope, grantee_id)
        granted_names = {name for grant in grants for name in grant.tools}
        granted_targets = [
            GrantedInstallation(
                target, list_installation_tools(tx, scope, target, granted_names), matching_grants
            )
            for target, matching_grants in _find_targets(tx, scope, grants, apps)
        ]
        tools_by_installation = [
            (granted_target.target.installation, granted_target.tools)
            for granted_target in granted_targets
        ]
        workspace = WORKSPACES.get(tx, scope, scope.workspace_id)
        return RunSetup(
            revision=revision,
            external_id=workspace.external_id,
            workspace_name=workspace.name,
            installations=granted_targets,
            warnings=find_unavailable_tools(apps, grants, tools_by_installation),
            budgeted=any(controls.budget for controls in load_controls(tx, scope)),
            paused=pauses.get_paused_app_ids(tx, scope),
            agent=agent,
            models=list(load_models(tx, scope.shared, model_ids)),
        )

    @write
    def save_toolset(self, tx: Transaction, scope: Scope, toolset: Toolset) -> None:
        tx.execute(
            f"INSERT INTO toolsets ({SCOPE_COLUMNS}, hash, body) VALUES (?, ?, ?, ?, ?) "
            "ON CONFLICT DO NOTHING",
            (*scope.row, toolset.hash, json_codec.encode(toolset)),
        )

    @long_read
    def get_toolset(self, tx: Transaction, scope: Scope, digest: str) -> Toolset:
        sql = f"SELECT body FROM toolsets WHERE hash = ? AND {IN_SCOPE}"
        return msgspec.json.decode(tx.fetch_value(sql, (digest, *scope.row)), type=Toolset)


def list_granted_targets(
    tx: Transaction, scope: Scope, grantee_id: str
) -> Iterator[tuple[Target, list[Grant]]]:
    """Yield each installation that `grantee_id` may use, with the grants that cover it."""
    return _find_targets(tx, scope, *_load_grants(tx, scope, grantee_id))


def load_models(tx: Transaction, scope: Scope, model_ids: Iterable[str]) -> Iterator[ModelSetup]:
    """Yield each of `model_ids` that still exists, with its connection and that one's key."""
    for model_id in model_ids:
        model = MODELS.find(tx, scope, model_id)
        if model and (connection := MODEL_CONNECTIONS.find(tx, scope, model.connection_id)):
            yield ModelSetup(model, connection, secrets.find_secret(tx, scope, connection.id))


def _load_grants(tx: Transaction, scope: Scope, grantee_id: str) -> tuple[list[Grant], list[App]]:
    grants = GRANTS.list_records(tx, scope, with_shared, grantee_id=grantee_id)
    app_ids = sorted({grant.app_id for grant in grants})
    return grants, [app for app_id in app_ids if (app := APPS.find(tx, scope.shared, app_id))]


def _find_targets(
    tx: Transaction, scope: Scope, grants: list[Grant], apps: list[App]
) -> Iterator[tuple[Target, list[Grant]]]:
    for app in apps:
        for installation in INSTALLATIONS.list_records(tx, scope, with_shared, app_id=app.id):
            if matching_grants := [
                grant for grant in grants if grant.covers_installation(installation)
            ]:
                target = Target(scope.workspace(installation.workspace_id), app, installation)
                yield target, matching_grants
