"""The grant store: the tools that an agent or a flow may call."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import asdict

from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    read,
)
from zupflow.adapters.sql.engine.records import (
    RecordTable,
    add_filters,
    with_shared,
    with_workspaces,
)
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.tables import AGENTS, APPS, FLOWS, GRANTS, INSTALLATIONS
from zupflow.adapters.sql.tools.tool_policies import load_policy
from zupflow.core import limits
from zupflow.core.agents.records import Grant, GrantChange, NewGrant, validate_granted_tools
from zupflow.core.errors import NotFound, ValidationError
from zupflow.core.ids import AppId, GrantId
from zupflow.core.records import Page, PageQuery, apply_patch, build_record
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller

_GRANTEE_TABLES: Mapping[str, RecordTable[Any]] = {"agent": AGENTS, "flow": FLOWS}
"""The tables of grantees, by ID prefix."""


class SqlGrantStore(SqlStore):
    """A grant created in a workspace applies only there, even if its agent is shared."""

    @audited_write("grant.created", target=AuditTarget.RESULT, setup=True)
    def create_grant(
        self, tx: Transaction, caller: Caller, grantee_id: str, new: NewGrant
    ) -> Grant:
        scope = caller.scope
        _require_grantee(tx, scope, grantee_id)
        if (
            len(GRANTS.list_records(tx, scope, grantee_id=grantee_id))
            >= limits.MAX_GRANTS_PER_AGENT
        ):
            raise ValidationError(
                f"The limit of {limits.MAX_GRANTS_PER_AGENT} grants per agent or flow is reached. "
                "Merge some of them."
            )
        grant = build_record(
            Grant,
            new,
            id=tx.new_id(GrantId),
            grantee_id=grantee_id,
            app_id=_resolve_app_id(tx, scope, new),
            created_at=tx.now_datetime,
        )
        return GRANTS.insert(tx, scope, _validate_grant(tx, caller, grant))

    @read
    def get_grant(self, tx: Transaction, scope: Scope, grantee_id: str, grant_id: GrantId) -> Grant:
        return _require_grant_owner(GRANTS.get(tx, scope, grant_id, with_shared), grantee_id)

    @long_read
    def list_grants(
        self, tx: Transaction, scope: Scope, grantee_id: str, query: PageQuery
    ) -> Page[Grant]:
        _require_grantee(tx, scope, grantee_id)
        return GRANTS.list_page(tx, scope, query, with_shared, grantee_id=grantee_id)

    @audited_write("grant.updated", target=AuditTarget.RESULT, setup=True)
    def update_grant(
        self, tx: Transaction, caller: Caller, grantee_id: str, grant_id: GrantId, edit: GrantChange
    ) -> Grant:
        grant = apply_patch(
            _require_grant_owner(GRANTS.get(tx, caller.scope, grant_id), grantee_id), edit
        )
        return GRANTS.update(tx, caller.scope, _validate_grant(tx, caller, grant))

    @audited_write("grant.deleted", target="grantee_id", setup=True)
    def delete_grant(
        self, tx: Transaction, caller: Caller, grantee_id: str, grant_id: GrantId
    ) -> None:
        grant = _require_grant_owner(GRANTS.get(tx, caller.scope, grant_id), grantee_id)
        # This grant may require approval for calls that another grant allows.
        _check_app_access(tx, caller, grant)
        GRANTS.delete(tx, caller.scope, grant_id)


def delete_grantee_grants(tx: Transaction, scope: Scope, grantee_id: str) -> None:
    """Delete the grants of `grantee_id` in `scope` and, for an environment, in its workspaces."""
    condition, params = add_filters(with_workspaces(scope), grantee_id=grantee_id)
    tx.execute(f"DELETE FROM grants WHERE {condition}", params)


def _require_grantee(tx: Transaction, scope: Scope, grantee_id: str) -> None:
    _GRANTEE_TABLES.get(grantee_id.partition("_")[0], AGENTS).get(
        tx, scope, grantee_id, with_shared
    )


def _require_grant_owner(grant: Grant, grantee_id: str) -> Grant:
    if grant.grantee_id != grantee_id:
        raise NotFound("grant", grant.id)
    return grant


def _resolve_app_id(tx: Transaction, scope: Scope, new: NewGrant) -> AppId:
    if new.app_id and not new.installation_id:
        return new.app_id
    if new.installation_id and not new.app_id:
        return INSTALLATIONS.get(tx, scope, new.installation_id, with_shared).app_id
    raise ValidationError.from_field("app_id", "Give either app_id or installation_id.")


def _check_app_access(tx: Transaction, caller: Caller, grant: Grant) -> None:
    if APPS.get(tx, caller.scope.shared, grant.app_id).shared:
        # Otherwise a customer would control the use of the organization's credential.
        caller.require_unconfined("grant a shared app, or change its grants")


def _validate_grant(tx: Transaction, caller: Caller, grant: Grant) -> Grant:
    _check_app_access(tx, caller, grant)
    policy = load_policy(tx, caller.scope, grant.app_id)
    validate_granted_tools(
        asdict(grant), [tool for tool in grant.tools if policy.get_level(tool) == "deny"]
    )
    return grant
