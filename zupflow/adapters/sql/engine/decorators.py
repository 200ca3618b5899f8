"""Decorators that turn a function over a `Transaction` into an async store method.

The first argument after the transaction identifies the tenant: a `Scope`, a `Caller` or a `Job`.
The `across_tenants` variants mark the few operations that have no single tenant.
"""

from collections.abc import Callable, Coroutine
from enum import Enum, auto
from functools import wraps
from inspect import signature
from typing import Any, Concatenate, ParamSpec, TypeVar, get_type_hints

from zupflow.adapters.sql.engine import idempotency, preconditions
from zupflow.adapters.sql.engine.database import Database
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.runs import revisions
from zupflow.adapters.sql.tenancy import audit_log, roles
from zupflow.core.tenancy.access import Caller

P = ParamSpec("P")
T = TypeVar("T")
S = TypeVar("S", bound="SqlStore")

MethodBody = Callable[Concatenate[S, Transaction, P], T]
StoreMethod = Callable[Concatenate[S, P], Coroutine[Any, Any, T]]


class SqlStore:
    """The base class of every store whose methods use these decorators."""

    def __init__(self, database: Database) -> None:
        self.database = database


def _wrap_method(body: Any, access: str, *, tenant_scoped: bool, **options: bool) -> Any:
    # It returns the database's coroutine, since awaiting it here would add a frame to each resume.
    @wraps(body)
    def call_method(store: SqlStore, *args: Any, **kwargs: Any) -> Any:
        def run_body(tx: Transaction) -> Any:
            return body(store, tx, *args, **kwargs)

        organization_id = args[0].organization_id if tenant_scoped else None
        if access == "read":
            return store.database.read(run_body, organization_id, **options)
        workspace_id = getattr(args[0], "scope", args[0]).workspace_id if tenant_scoped else ""
        return store.database.write(run_body, organization_id, workspace_id=workspace_id)

    return call_method


def read(body: MethodBody[S, P, T]) -> StoreMethod[S, P, T]:
    """Decorate a read of a few rows by key."""
    return _wrap_method(body, "read", tenant_scoped=True)  # type: ignore[no-any-return]


def long_read(body: MethodBody[S, P, T]) -> StoreMethod[S, P, T]:
    """Decorate a read that may be slow, such as a list or a search."""
    return _wrap_method(body, "read", tenant_scoped=True, long=True)  # type: ignore[no-any-return]


def write(body: MethodBody[S, P, T]) -> StoreMethod[S, P, T]:
    """Decorate a write that the system initiates, with no role check or audit entry."""
    return _wrap_method(body, "write", tenant_scoped=True)  # type: ignore[no-any-return]


def read_across_tenants(body: MethodBody[S, P, T]) -> StoreMethod[S, P, T]:
    """Like `read`, with access to every organization's rows."""
    return _wrap_method(body, "read", tenant_scoped=False)  # type: ignore[no-any-return]


def long_read_across_tenants(body: MethodBody[S, P, T]) -> StoreMethod[S, P, T]:
    """Like `long_read`, with access to every organization's rows."""
    return _wrap_method(body, "read", tenant_scoped=False, long=True)  # type: ignore[no-any-return]


def write_across_tenants(body: MethodBody[S, P, T]) -> StoreMethod[S, P, T]:
    """Like `write`, with access to every organization's rows."""
    return _wrap_method(body, "write", tenant_scoped=False)  # type: ignore[no-any-return]


class AuditTarget(Enum):
    """An audit entry's target that is not a parameter of the store method."""

    RESULT = auto()
    """The `id` of the record that the method returns."""
    TENANT = auto()
    """The caller's workspace or environment, as `Scope.tenant` names it."""


def _create_target_getter(body: Any, target: AuditTarget | str) -> Callable[..., Any]:
    """Return a function that gets `target` from the caller, result and arguments of `body`."""
    if target is AuditTarget.RESULT:
        return lambda caller, result, args, kwargs: result.id
    if target is AuditTarget.TENANT:
        return lambda caller, result, args, kwargs: caller.scope.tenant
    names = list(signature(body).parameters)[3:]  # after `self`, `tx` and `caller`
    if target not in names:
        raise TypeError(f"Audit target {target!r} is not a parameter of {body.__qualname__}.")
    index = names.index(target)
    return lambda caller, result, args, kwargs: (
        (args[index] if index < len(args) else kwargs[target]) or caller.scope.tenant
    )


def audited_write(
    action: str,
    *,
    target: AuditTarget | str,
    setup: bool = False,
    load_result: idempotency.ResultLoader | None = None,
) -> Callable[[MethodBody[S, P, T]], StoreMethod[S, P, T]]:
    """Decorate a write that a `Caller` requests.

    Its transaction also checks the caller's role and `precondition`, the latter under a lock that
    is held until the commit, and writes the audit entry and the idempotency record.

    Args:
        action: The audit entry's action, such as `agent.created`.
        target: The audit entry's target: an `AuditTarget`, or the name of the parameter that holds
            its ID. An empty ID stands for the caller's tenant.
        setup: Whether the write changes what runs are set up from. Such writes are serialized in
            an environment, and every run that depends on them reloads its setup.
        load_result: Loads the result by ID for a replay. With it, the idempotency record holds
            only that ID, so that erasing the result leaves no copy of it.

    Raises:
        TypeError: `target` names no parameter of the decorated method.
    """

    def decorate_method(body: Any) -> Any:
        return_type = get_type_hints(body)["return"]
        get_target = _create_target_getter(body, target)

        @wraps(body)
        def run_audited(
            store: SqlStore, tx: Transaction, caller: Caller, *args: Any, **kwargs: Any
        ) -> Any:
            roles.check_role(tx, caller)
            if caller.idempotency and (
                stored_results := idempotency.load_record(tx, caller, action)
            ):
                return idempotency.replay_result(
                    tx, caller.scope, stored_results[0], return_type, load_result
                )
            if setup:
                revisions.begin_setup_change(tx, caller.scope)
            if caller.precondition:
                preconditions.enforce_precondition(tx, caller.scope, caller.precondition)
            result = body(store, tx, caller, *args, **kwargs)
            target_id = get_target(caller, result, args, kwargs)
            audit_log.write_entry(tx, caller, action, target_id, args)
            if caller.idempotency:
                idempotency.save_record(tx, caller, action, result.id if load_result else result)
            return result

        return _wrap_method(run_audited, "write", tenant_scoped=True)

    return decorate_method
