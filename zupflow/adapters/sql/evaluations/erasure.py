"""Erasing the cases and replays that were copied from an erased run, chat or user.

Retention does not use this: a case outlives the run that it was copied from.
"""

from zupflow.adapters.sql.engine.records import IN_SCOPE
from zupflow.adapters.sql.engine.transaction import Params, Transaction
from zupflow.adapters.sql.maintenance import erasure
from zupflow.core.runs.records import Snapshot
from zupflow.core.scope import Scope

_RUN_BATCH_SIZE = 200


def erase_user_cases(tx: Transaction, scope: Scope, user: str) -> int:
    """Delete the cases of `user`, and return their number. Its replays are among its runs."""
    sql = f"DELETE FROM dataset_cases WHERE {IN_SCOPE} AND user_id = ? RETURNING id"
    return len(tx.fetch_all(sql, (*scope.row, user)))


def erase_run_copies(tx: Transaction, scope: Scope, snapshot: Snapshot) -> None:
    """Erase the copies of the root run `snapshot`, and those that have it in their history."""
    erase_copies(tx, scope, "root_run_id = ?", [snapshot.run.id])
    if session_id := snapshot.run.session_id:
        erase_copies(tx, scope, "session_id = ? AND position > ?", [session_id, snapshot.position])


def erase_copies(tx: Transaction, scope: Scope, condition: str, params: Params) -> None:
    """Erase the cases and replays whose origin columns satisfy `condition` with `params`."""
    where, params = f"WHERE {IN_SCOPE} AND {condition}", (*scope.row, *params)
    tx.execute(f"DELETE FROM dataset_cases {where}", params)
    run_ids = sorted(
        row[0] for row in tx.fetch_all(f"SELECT run_id FROM recordings {where}", params)
    )
    for start in range(0, len(run_ids), _RUN_BATCH_SIZE):
        erasure.erase_runs(tx, scope, run_ids[start : start + _RUN_BATCH_SIZE])
