"""The store of budgets, limits and pauses."""

from typing import get_args

import msgspec
from msgspec.structs import replace

from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    read,
    write,
    write_across_tenants,
)
from zupflow.adapters.sql.engine.records import (
    SCOPE_COLUMNS,
    paginate,
    with_shared,
    with_workspaces,
)
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.runs import revisions, run_steps
from zupflow.adapters.sql.tables import APPS
from zupflow.adapters.sql.tenancy import audit_log, budgets, pauses
from zupflow.adapters.sql.tenancy.admission import load_controls
from zupflow.core.formats import json_codec
from zupflow.core.jobs import Job
from zupflow.core.records import Page, PageQuery
from zupflow.core.runs import commands
from zupflow.core.scope import Environment, Scope
from zupflow.core.tenancy.access import Caller
from zupflow.core.tenancy.budgets import Budget, BudgetStatus
from zupflow.core.tenancy.controls import ControlSettings, Limits, Pause


class SqlControlStore(SqlStore):
    @read
    def get_controls(self, tx: Transaction, scope: Scope) -> ControlSettings:
        return load_controls(tx, scope)[0]

    @audited_write("budget.set", target=AuditTarget.TENANT, setup=True)
    def set_budget(self, tx: Transaction, caller: Caller, budget: Budget) -> BudgetStatus:
        budget.validate_fields()
        _update_controls(tx, caller, "budget", budget)
        return budgets.get_budget_status(tx, caller.scope)

    @audited_write("budget.deleted", target=AuditTarget.TENANT, setup=True)
    def delete_budget(self, tx: Transaction, caller: Caller) -> None:
        _update_controls(tx, caller, "budget", None)

    @audited_write("limits.set", target=AuditTarget.TENANT, setup=True)
    def set_limits(self, tx: Transaction, caller: Caller, limits: Limits) -> None:
        _update_controls(tx, caller, "limits", limits)

    @audited_write("limits.deleted", target=AuditTarget.TENANT, setup=True)
    def delete_limits(self, tx: Transaction, caller: Caller) -> None:
        _update_controls(tx, caller, "limits", None)

    @audited_write("pause.began", target="app_id", setup=True)
    def create_pause(self, tx: Transaction, caller: Caller, app_id: str) -> Pause:
        _check_pausable(tx, caller, app_id)
        return pauses.create_pause(tx, caller.scope, app_id, caller.actor)

    @audited_write("pause.ended", target="app_id", setup=True)
    def delete_pause(self, tx: Transaction, caller: Caller, app_id: str) -> None:
        _check_pausable(tx, caller, app_id)
        pauses.delete_pause(tx, caller.scope, app_id)

    @long_read
    def list_pauses(self, tx: Transaction, scope: Scope, query: PageQuery) -> Page[Pause]:
        return paginate(
            tx,
            "(SELECT *, workspace_id || '/' || app_id AS search FROM pauses) AS listed",
            (with_shared if scope.workspace_id else with_workspaces)(scope),
            query,
            lambda row: msgspec.json.decode(row[0], type=Pause),
            key="search",
            ascending=True,
        )

    @read
    def is_paused(self, tx: Transaction, scope: Scope) -> bool:
        return pauses.is_paused(tx, scope)

    @write
    def suspend_job(self, tx: Transaction, job: Job, app_id: str = "") -> None:
        pauses.suspend_job(tx, job, app_id)

    @write_across_tenants
    def pause_after_restore(self, tx: Transaction) -> None:
        for (organization_id,) in tx.fetch_all("SELECT id FROM organizations ORDER BY id"):
            for environment in get_args(Environment):
                caller = Caller(Scope(organization_id, environment))
                revisions.begin_setup_change(tx, caller.scope)
                pauses.create_pause(tx, caller.scope, "", caller.actor)
                audit_log.write_entry(tx, caller, "database.restored", organization_id)
        for run_id, *row in tx.fetch_all(
            f"SELECT id, {SCOPE_COLUMNS} FROM runs WHERE ended_at IS NULL"
        ):
            scope = Scope(*row)
            snapshot = run_steps.get_snapshot(tx, scope, run_id, lock=True)
            run_steps.save_step(tx, scope, commands.mark_restored(snapshot, tx.now_datetime))

    @write_across_tenants
    def resume_all_environments(self, tx: Transaction) -> int:
        rows = tx.fetch_all(
            f"SELECT {SCOPE_COLUMNS} FROM pauses WHERE workspace_id = '' AND app_id = ''"
        )
        for scope in [Scope(*row) for row in sorted(rows)]:
            revisions.begin_setup_change(tx, scope)
            pauses.delete_pause(tx, scope, "")
            audit_log.write_entry(tx, Caller(scope), "pause.ended", scope.organization_id)
        return len(rows)


def _check_pausable(tx: Transaction, caller: Caller, app_id: str) -> None:
    caller.require_unconfined("pause or resume it")
    if app_id:
        APPS.get(tx, caller.scope, app_id)


def _update_controls(
    tx: Transaction, caller: Caller, field: str, value: Budget | Limits | None
) -> None:
    caller.require_unconfined(f"change its {field}")
    scope = caller.scope
    controls = replace(load_controls(tx, scope)[0], **{field: value})
    tx.execute(
        f"INSERT INTO controls ({SCOPE_COLUMNS}, body) VALUES (?, ?, ?, ?) "
        f"ON CONFLICT ({SCOPE_COLUMNS}) DO UPDATE SET body = excluded.body",
        (*scope.row, json_codec.encode(controls)),
    )
    tx.invalidate_cache(scope, "controls")
