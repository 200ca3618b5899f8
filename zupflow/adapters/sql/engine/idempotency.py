"""Idempotency records. They hold a store's result, which never contains a decrypted secret."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from zupflow.adapters.sql.engine.records import IN_SCOPE, SCOPE_COLUMNS
from zupflow.adapters.sql.engine.transaction import Row, Transaction
from zupflow.core import limits
from zupflow.core.errors import Conflict, NotFound
from zupflow.core.formats import json_codec
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller

ResultLoader = Callable[[Transaction, Scope, str], object]
"""Loads a result by its id, or raises `NotFound`."""

_QUOTED_ID = re.compile(r'"([a-z]+_[0-9a-f]{26})"')
_RECORD_CONDITION = f"{IN_SCOPE} AND key = ? AND action = ?"
_DELETE_SUBJECTS = f"DELETE FROM idempotency_subjects WHERE {_RECORD_CONDITION}"


def list_unexpired_records(tx: Transaction, caller: Caller) -> list[Row]:
    """Return the `(action, result, fingerprint)` rows of the idempotency key of `caller`.

    Raises:
        Conflict: The key was used for a request with another fingerprint.
    """
    if not caller.idempotency or caller.idempotency.replace_record:
        return []
    rows = tx.fetch_all(
        "SELECT action, result, fingerprint FROM idempotency "
        f"WHERE {IN_SCOPE} AND key = ? AND expires_at > ?",
        (*caller.scope.row, caller.idempotency.key, tx.now),
    )
    if any(fingerprint != caller.idempotency.fingerprint for *_, fingerprint in rows):
        raise Conflict(
            "This Idempotency-Key was used for a different request. Use a new key.",
            code="idempotency_conflict",
        )
    return rows


def load_record(tx: Transaction, caller: Caller, action: str) -> list[str]:
    """Lock the idempotency key of `caller`, and return the stored result of `action` in a list.

    The list is empty if there is no record. Raises `Conflict` like `list_unexpired_records`.
    """
    assert caller.idempotency
    tx.acquire_lock(f"idempotency/{caller.scope.tenant}/{caller.idempotency.key}")
    rows = list_unexpired_records(tx, caller)
    return [result for recorded_action, result, _ in rows if recorded_action == action]


def replay_result(
    tx: Transaction,
    scope: Scope,
    stored: str,
    model_type: Any,
    load_result: ResultLoader | None = None,
) -> Any:
    """Decode `stored` as `model_type` or, given `load_result`, load the record that it names.

    Raises:
        Conflict: The result has been erased.
    """
    if stored and not load_result:
        return msgspec.json.decode(stored, type=model_type)
    if stored and load_result:
        with suppress(NotFound):
            return load_result(tx, scope, msgspec.json.decode(stored))
    raise Conflict(
        "The request with this Idempotency-Key was executed, and its result has since been erased. "
        "To execute it again, use a new Idempotency-Key.",
        code="result_erased",
    )


def save_record(tx: Transaction, caller: Caller, action: str, result: object) -> None:
    """Store `result` of `action` under the caller's idempotency key, indexed by the IDs in it."""
    assert caller.idempotency
    record_key = (*caller.scope.row, caller.idempotency.key, action)
    encoded_result, expires_at = json_codec.encode(result), tx.now + limits.IDEMPOTENCY_SECONDS
    tx.execute(
        f"""INSERT INTO idempotency ({SCOPE_COLUMNS}, key, action, fingerprint, result, expires_at)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT ({SCOPE_COLUMNS}, key, action) DO UPDATE SET fingerprint = excluded.fingerprint,
            result = excluded.result, expires_at = excluded.expires_at""",
        (*record_key, caller.idempotency.fingerprint, encoded_result, expires_at),
    )
    if isinstance(result, str):
        return  # A bare ID, as stored for every run, has nothing to erase.
    subject_ids = set(_QUOTED_ID.findall(encoded_result)) - {caller.scope.workspace_id}
    tx.execute(_DELETE_SUBJECTS, record_key)  # The key may have had an earlier result.
    tx.execute_many(
        f"INSERT INTO idempotency_subjects ({SCOPE_COLUMNS}, key, action, subject_id, expires_at) "
        "VALUES (?, ?, ?, ?, ?, ?, ?)",
        [(*record_key, subject_id, expires_at) for subject_id in sorted(subject_ids)],
    )


def erase_results(tx: Transaction, scope: Scope, subject_id: str) -> None:
    """Erase the results in `scope` that contain the ID `subject_id`.

    Their records remain, so that a replay is rejected instead of executed again.
    """
    record_keys = sorted(
        tx.fetch_all(
            f"SELECT {SCOPE_COLUMNS}, key, action FROM idempotency_subjects "
            f"WHERE subject_id = ? AND {IN_SCOPE}",
            (subject_id, *scope.row),
        )
    )
    tx.execute_many(f"UPDATE idempotency SET result = '' WHERE {_RECORD_CONDITION}", record_keys)
    tx.execute_many(_DELETE_SUBJECTS, record_keys)
