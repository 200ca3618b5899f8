"""Rereading a caller's role inside the transaction that depends on it."""

from zupflow.adapters.sql.engine.records import IN_ENVIRONMENT, RecordTable
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.core.errors import Forbidden, Unauthenticated
from zupflow.core.tenancy.access import SYSTEM_ACTOR, ApiKey, Caller, Role, require_role
from zupflow.core.tenancy.members import Member

API_KEYS = RecordTable("api_keys", ApiKey, "API key")
MEMBERS = RecordTable(
    "members",
    Member,
    "member",
    columns=["issuer", "subject", "email", "role"],
    search=["id", "name", "email"],
)
_SELECT_API_KEY = f"SELECT body FROM api_keys WHERE id = ? AND {IN_ENVIRONMENT}"


def check_role(tx: Transaction, caller: Caller) -> Role:
    """Return the current role of `caller`.

    Raises `Forbidden` if it is below `caller.needs` or the member was removed, and
    `Unauthenticated` if the API key is revoked or expired.
    """
    role = _get_current_role(tx, caller)
    require_role(role, caller.needs)
    return role


def _get_current_role(tx: Transaction, caller: Caller) -> Role:
    if caller.actor == SYSTEM_ACTOR:
        return caller.role
    if caller.is_member:
        member = MEMBERS.find(tx, caller.scope.organization, caller.actor)
        if not member:
            raise Forbidden("You are no longer a member of this organization.")
        return member.role
    rows = tx.fetch_cached(_SELECT_API_KEY, (caller.actor, *caller.scope.row[:2]))
    key = API_KEYS.decode(rows[0][0]) if rows else None
    if not key or not key.is_active_at(tx.now):
        raise Unauthenticated("This API key has been revoked or has expired.")
    return key.role
