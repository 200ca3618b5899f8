"""The store that erases a run or a user at a caller's request."""

from contextlib import suppress

from zupflow.adapters.sql.chat import chat_erasure
from zupflow.adapters.sql.engine.decorators import AuditTarget, SqlStore, audited_write
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.evaluations.erasure import erase_run_copies
from zupflow.adapters.sql.maintenance import erasure, exports
from zupflow.adapters.sql.runs import run_history, run_steps
from zupflow.core.errors import NotFound
from zupflow.core.ids import RunId
from zupflow.core.maintenance import UserErasure
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller


class SqlErasureStore(SqlStore):
    """The SQL implementation of `ErasureStore`."""

    @audited_write("run.deleted", target="run_id")
    def delete_run(self, tx: Transaction, caller: Caller, run_id: RunId) -> None:
        # A child's input and output are also in its parent's events.
        root_run_id = run_steps.get_run(tx, caller.scope, run_id).root_run_id
        run_ids = _lock_retry_chain(tx, caller.scope, root_run_id or run_id)
        run_history.erase_later_summaries(tx, caller.scope, run_ids)
        for snapshot in [run_steps.get_snapshot(tx, caller.scope, other) for other in run_ids]:
            erase_run_copies(tx, caller.scope, snapshot)
        erasure.erase_runs(tx, caller.scope, run_ids)
        exports.invalidate_exports(tx, caller.scope)
        tx.record_erasure()

    @audited_write("user.deleted", target=AuditTarget.TENANT)
    def delete_user(self, tx: Transaction, caller: Caller, request: UserErasure) -> None:
        if not chat_erasure.erase_user(tx, caller.scope, request.user):
            raise NotFound("user", scope=caller.scope)
        exports.invalidate_exports(tx, caller.scope)
        tx.record_erasure()


def _lock_retry_chain(tx: Transaction, scope: Scope, run_id: RunId) -> list[RunId]:
    """Return `run_id` and the ids of the runs linked to it by retries, which copy its messages."""
    requested_run = run_steps.get_snapshot(tx, scope, run_id, lock=True).run
    run_ids = [run_id]
    for link_field in ("retry_of", "retried_as"):
        run = requested_run
        with suppress(NotFound):  # Retention may have deleted the oldest runs of the chain.
            while linked_id := getattr(run, link_field):
                run = run_steps.get_snapshot(tx, scope, linked_id, lock=True).run
                run_ids.append(run.id)
    return run_ids
