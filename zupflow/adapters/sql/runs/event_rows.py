"""The rows of `run_events`, each of which holds one or more consecutive events of a commit.

The `sequence` and `private` columns belong to a row's first event, and its other events have no
private data. `body` is a JSON array: the microseconds since the time in the run's ID, followed by
the events. An event is `[type, data]`, or the index of one of `_LAYOUTS` followed by the values of
its data. In a row that release 0.1.0 wrote, `body` is one `Event` as a JSON object.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import astuple

from zupflow.adapters.sql.engine.records import IN_SCOPE, SCOPE_COLUMNS, fetch_page_rows
from zupflow.adapters.sql.engine.transaction import AppendOnlyTable, Row, Transaction
from zupflow.core import ids
from zupflow.core.agents.turns import Usage
from zupflow.core.formats import json_codec
from zupflow.core.records import Json
from zupflow.core.runs.records import Event, Run, StoredEvent
from zupflow.core.scope import Scope

COLUMNS = "run_id, sequence, body, private"
SELECT_OF_RUN = f"SELECT {COLUMNS} FROM run_events WHERE run_id = ? AND {IN_SCOPE}"

# A longer row holds one event, so that a query can skip long tool results by the row's length.
_MAX_SHARED_ROW_CHARACTERS = 2000
_TABLE = AppendOnlyTable("run_events", f"{SCOPE_COLUMNS}, {COLUMNS}")
_CALL_KEYS = ("call_id", "app", "tool", "arguments")
_CALL_SLICE = slice(len(_CALL_KEYS))
_CALL_EVENT = "tool_call.started"
# Each is an event type and the keys of its data. Stored rows refer to them: only append.
_LAYOUTS = (
    ("run.queued", "input"),
    ("run.started", "agent_version"),
    ("run.completed", "output", "stop_reason", "error", "usage"),
    (
        "message.assistant",
        *("turn", "model", "model_id", "prices", "text", "calls", "usage", "duration_ms"),
    ),
    (_CALL_EVENT, *_CALL_KEYS, "installation_id", "attempt", "rule", "reason"),
    ("tool_call.completed", "call_id", "app", "tool", "result", "duration_ms"),
)
_LAYOUT_INDEXES = {layout: index for index, layout in enumerate(_LAYOUTS)}
# Replaces the start of the run's own call IDs. The JSON encoder never escapes a slash.
_CALL_ID_MARKER = '"\\/'
_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)
_decode_released_event = msgspec.json.Decoder(Event).decode


def append_entries(
    tx: Transaction, scope: Scope, run_id: str, entries: Sequence[StoredEvent]
) -> None:
    """Insert `entries`, the consecutive events of one step of `run_id`."""
    groups: list[list[StoredEvent]] = []
    shared_time = None
    for entry in entries:
        if entry.private or entry.event.created_at != shared_time:
            groups.append([entry])
            shared_time = entry.event.created_at
        else:
            groups[-1].append(entry)
    rows: list[Row] = []
    for group in groups:
        rows += _build_rows(scope, run_id, group)
    tx.append_rows(_TABLE, rows)


def update_row(tx: Transaction, scope: Scope, run_id: str, entries: Sequence[StoredEvent]) -> None:
    """Overwrite the public data of `entries`, which are all the events of one row of `run_id`."""
    tx.execute(
        f"UPDATE run_events SET body = ? WHERE run_id = ? AND {IN_SCOPE} AND sequence = ?",
        (_encode_body(run_id, entries), run_id, *scope.row, entries[0].event.sequence),
    )


def load_entries(tx: Transaction, scope: Scope, run: Run) -> list[StoredEvent]:
    """Return the events of `run` up to its `last_sequence`, in order."""
    sql = f"{SELECT_OF_RUN} AND sequence <= ? ORDER BY sequence"
    return decode_rows(tx.fetch_all(sql, (run.id, *scope.row, run.last_sequence)))


def load_event_page(
    tx: Transaction, scope: Scope, run_id: str, after: int, until: int
) -> list[Event]:
    """Return the events with `after < sequence <= until`, or as many as fit `MAX_PAGE_BYTES`."""
    if after >= until:
        return []
    sql = (
        f"SELECT run_id, sequence, body, NULL FROM run_events WHERE run_id = ? AND {IN_SCOPE} "
        "AND sequence >= (SELECT MAX(sequence) FROM run_events WHERE run_id = ? AND sequence <= ?) "
        "AND sequence <= ? ORDER BY sequence"
    )
    rows, _ = fetch_page_rows(tx, sql, (run_id, *scope.row, run_id, after + 1, until), "body")
    return [entry.event for entry in decode_rows(rows) if after < entry.event.sequence <= until]


def decode_rows(rows: Iterable[Row]) -> list[StoredEvent]:
    """Return the events of `rows`, which have `COLUMNS`."""
    entries = []
    for run_id, sequence, body, private_json in rows:
        private = private_json and msgspec.json.decode(private_json)
        if body[0] == "{":
            entries.append(StoredEvent(_decode_released_event(body), private))
            continue
        call_id_start, id_microseconds = _parse_run_id(run_id)
        offset, *packed_events = msgspec.json.decode(body.replace(_CALL_ID_MARKER, call_id_start))
        created_at = _EPOCH + (id_microseconds + offset) * _MICROSECOND
        for event_type, data in _unpack_events(packed_events):
            entries.append(StoredEvent(Event(sequence, event_type, data, created_at), private))
            sequence, private = sequence + 1, None
    return entries


def _build_rows(scope: Scope, run_id: str, entries: Sequence[StoredEvent]) -> list[Row]:
    """Return one row for `entries` or, if its body would be too long, one row for each."""
    body = _encode_body(run_id, entries)
    if entries[1:] and len(body) > _MAX_SHARED_ROW_CHARACTERS:
        return [row for entry in entries for row in _build_rows(scope, run_id, [entry])]
    first = entries[0]
    private_json = json_codec.encode(first.private) if first.private else None
    return [(*scope.row, run_id, first.event.sequence, body, private_json)]


def _encode_body(run_id: str, entries: Sequence[StoredEvent]) -> str:
    call_id_start, id_microseconds = _parse_run_id(run_id)
    offset = (entries[0].event.created_at - _EPOCH) // _MICROSECOND - id_microseconds
    body = json_codec.encode([offset, *_pack_events(entries)])
    return body.replace(call_id_start, _CALL_ID_MARKER)


@lru_cache(1024)
def _parse_run_id(run_id: str) -> tuple[str, int]:
    """Return the JSON text that starts the call IDs of `run_id`, and its time in microseconds."""
    return f'"call_{run_id.removeprefix("run_")}_', ids.get_id_milliseconds(run_id) * 1000


def _pack_events(entries: Sequence[StoredEvent]) -> list[object]:
    """Return the packed events. A call that an earlier event lists is replaced by its index."""
    packed_events: list[object] = []
    calls: list[object] = []
    for entry in entries:
        event_type, data = entry.event.type, entry.event.data
        layout = (event_type, *data)
        if layout not in _LAYOUT_INDEXES:
            packed_events += [(event_type, data)]
            continue
        if "usage" in data and type(data["usage"]) is Usage:
            data = data | {"usage": astuple(data["usage"])}
        if "calls" in data:
            calls = [[*call.values()] if (*call,) == _CALL_KEYS else call for call in data["calls"]]
            data = data | {"calls": calls}
        values = [*data.values()]
        if event_type == _CALL_EVENT and values[_CALL_SLICE] in calls:
            values[_CALL_SLICE] = [calls.index(values[_CALL_SLICE])]
        packed_events += [(_LAYOUT_INDEXES[layout], *values)]
    return packed_events


def _unpack_events(packed_events: Iterable[list[Any]]) -> Iterator[tuple[str, Json]]:
    """Yield the type and the data of each of `packed_events`."""
    calls: list[Any] = []
    for type_or_index, *values in packed_events:
        if type(type_or_index) is str:
            yield type_or_index, values[0]
            continue
        event_type, *keys = _LAYOUTS[type_or_index]
        if event_type == _CALL_EVENT and type(values[0]) is int:
            values[:1] = calls[values[0]]
        data = dict(zip(keys, values, strict=True))
        if "usage" in data:
            data["usage"] = _unpack_object(Usage.__struct_fields__, data["usage"])
        if "calls" in data:
            calls = data["calls"]
            data["calls"] = [_unpack_object(_CALL_KEYS, call) for call in calls]
        yield event_type, data


def _unpack_object(keys: Sequence[str], value: object) -> object:
    return dict(zip(keys, value, strict=False)) if type(value) is list else value
