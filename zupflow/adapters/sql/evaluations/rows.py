"""The tables of this package, and the row operations that run erasure and the inspector need."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from zupflow.adapters.sql.engine.records import IN_SCOPE, RecordTable
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.core.evaluations.datasets import Case, Dataset
from zupflow.core.evaluations.recordings import Recording
from zupflow.core.evaluations.records import Evaluation, EvaluationResult
from zupflow.core.formats import json_codec
from zupflow.core.records import Json
from zupflow.core.scope import Scope

DATASETS = RecordTable("datasets", Dataset, "dataset")
CASES = RecordTable(
    "dataset_cases", Case, "case", columns=("dataset_id", "name"), search=("id", "name", "run_id")
)
EVALUATIONS = RecordTable(
    "evaluations",
    Evaluation,
    "evaluation",
    columns=("dataset_id", "agent_id"),
    search=("id", "dataset_id", "agent_id"),
)

decode_recording = msgspec.json.Decoder(Recording).decode
decode_result = msgspec.json.Decoder(EvaluationResult).decode


def build_origin_columns(recording: Recording) -> Json:
    """Return the values of the columns by which erasure finds a copy of `recording`."""
    if not (origin := recording.origin):
        return {}
    names = "root_run_id", "session_id", "conversation_id", "contact_id"
    return {name: getattr(origin, name) for name in names} | {"position": recording.position}


def find_recording(tx: Transaction, scope: Scope, run_id: str) -> Recording | None:
    """Return the recording that the replay `run_id` reads, or None."""
    sql = f"SELECT body FROM recordings WHERE run_id = ? AND {IN_SCOPE}"
    body = tx.fetch_value(sql, (run_id, *scope.row))
    return decode_recording(body) if body else None


def list_replay_ids(tx: Transaction, scope: Scope, run_ids: Sequence[str]) -> list[str]:
    """Return the ids of the replays of `run_ids`, except those that belong to an evaluation."""
    condition = f"replay_source IN ({', '.join('?' * len(run_ids))}) AND {IN_SCOPE}"
    sql = f"SELECT id FROM {tx.hint_index('runs', 'runs_of_replay_source')} WHERE {condition}"
    return sorted(run_id for (run_id,) in tx.fetch_all(sql, (*run_ids, *scope.row)))


def erase_replay_content(tx: Transaction, scope: Scope, run_ids: Sequence[str]) -> None:
    """Delete the recordings of `run_ids`, and the text in their results. Pass or fail remains."""
    where = f"WHERE run_id IN ({', '.join('?' * len(run_ids))}) AND {IN_SCOPE}"
    params = (*run_ids, *scope.row)
    if not tx.fetch_all(f"DELETE FROM recordings {where} RETURNING run_id", params):
        return
    for (body,) in tx.fetch_all(
        f"SELECT body FROM evaluation_results {where}{tx.for_update}", params
    ):
        result = decode_result(body)
        result.checks = [replace(check, message="") for check in result.checks]
        result.error = result.error and replace(result.error, message="")
        tx.execute(
            "UPDATE evaluation_results SET body = ?, checks = '[]' "
            f"WHERE run_id = ? AND {IN_SCOPE}",
            (json_codec.encode(result), result.run_id, *scope.row),
        )
