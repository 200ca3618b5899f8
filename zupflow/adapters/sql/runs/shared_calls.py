"""Pending approvals of calls that would use the organization's own credential."""

from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.tables import APPS
from zupflow.core.runs.records import Run
from zupflow.core.scope import Scope


def get_restricted_call_ids(tx: Transaction, scope: Scope, run: Run) -> set[str]:
    """Return the IDs of the pending calls of `run` that only the organization may approve.

    These are the calls to shared apps, unless the grant lets the requester confirm them.
    """
    pending_approvals = [
        pending for pending in run.pending_approvals if not pending.requester_confirms
    ]
    shared_app_keys = {
        app.key
        for key in {pending.app for pending in pending_approvals}
        for app in APPS.list_records(tx, scope.shared, key=key)
        if app.shared
    }
    return {pending.call_id for pending in pending_approvals if pending.app in shared_app_keys}
