"""The stored form of a run's snapshot and events."""

import random
from datetime import UTC, datetime, timedelta

import msgspec
from msgspec.structs import asdict

from zupflow.adapters.sql.runs import event_rows, snapshot_codec
from zupflow.core.agents.turns import Usage
from zupflow.core.runs.records import Event, Run, Snapshot, StoredEvent
from zupflow.testing import call

RUN_ID = f"run_{7:026x}"
CALL_ID = f"call_{7:026x}_1_0"
START = datetime(2027, 1, 9, tzinfo=UTC)
TEXTS = ["", "/", '"\\/', '\\"/1_0', CALL_ID, f'"{CALL_ID}', "\x01é退", "long " * 500]


def generate_event_data(generator):
    text = generator.choice(TEXTS)
    arguments = generator.choice([{}, {}, {text: [text, 1.5]}])
    usage = generator.choice([Usage(3, 4, cost="0.5"), msgspec.to_builtins(Usage(1))])
    tool_call = {"call_id": CALL_ID, "app": "", "tool": "t", "arguments": arguments}
    turn = {"turn": 1, "model": text, "model_id": None, "prices": None, "text": text}
    calls = [tool_call, tool_call | {"kind": "client"}]
    start = {"installation_id": "ins", "attempt": 1, "rule": "level", "reason": text}
    return generator.choice(
        [
            ("run.queued", {"input": text}),
            ("run.queued", {"input": text, "usage": [1], "calls": [[2]]}),
            (
                "run.completed",
                {"output": text, "stop_reason": "end", "error": None, "usage": usage},
            ),
            ("message.assistant", turn | {"calls": calls, "usage": usage, "duration_ms": 0}),
            ("tool_call.started", tool_call | start),
            ("run.cancelled", {}),
        ]
    )


async def test_generated_events_are_read_back_unchanged_from_any_sequence(zf):
    generator, entries, created_at = random.Random(1), [], START
    for sequence in range(1, 301):
        created_at += timedelta(microseconds=generator.choice([0, 0, generator.getrandbits(40)]))
        event = Event(sequence, *generate_event_data(generator), created_at)
        entries.append(StoredEvent(event, generator.choice([None, None, [sequence]])))
    database, organization_id = zf.node.database, zf.scope.organization_id
    await database.write(
        lambda tx: event_rows.append_entries(tx, zf.scope, RUN_ID, entries), organization_id
    )

    def read_events(tx):
        rows = tx.fetch_all(
            f"{event_rows.SELECT_OF_RUN} ORDER BY sequence", (RUN_ID, *zf.scope.row)
        )
        pages = [event_rows.load_event_page(tx, zf.scope, RUN_ID, n, n + 3) for n in range(60)]
        return rows, pages

    rows, pages = await database.read(read_events, organization_id)
    assert len(rows) < len(entries)
    assert msgspec.json.encode(event_rows.decode_rows(rows)) == msgspec.json.encode(entries)
    expected_pages = [[entry.event for entry in entries[n : n + 3]] for n in range(60)]
    assert msgspec.json.encode(pages) == msgspec.json.encode(expected_pages)


def test_stored_row_of_every_layout_decodes_to_the_same_events():
    """Databases hold such rows. Never edit this one: append a layout instead."""
    body = """[1799452800500000, [0, "Hi"], [1, 7],
        [3, 1, "gpt", "model_1", null, "Wait.", [["\\/1_0", "shop", "find", {"n": 1}]],
            [1, 2, 3, 4, "0.5"], 8],
        [4, 0, "ins_1", 1, "level", "Allowed."],
        [4, "\\/1_0", "shop", "find", {"n": 1}, "ins_1", 2, "level", "Allowed."],
        [5, "\\/1_0", "shop", "find", "{}", 9],
        [2, "Done.", "end", null, [1, 2, 3, 4, "0.5"]], ["other", {"key": []}]]"""
    tool = {"call_id": CALL_ID, "app": "shop", "tool": "find"}
    tool_call = tool | {"arguments": {"n": 1}}
    started = tool_call | {"installation_id": "ins_1", "rule": "level", "reason": "Allowed."}
    usage = {"input_tokens": 1, "output_tokens": 2, "cached_tokens": 3}
    usage |= {"cache_write_tokens": 4, "cost": "0.5"}
    turn = {"turn": 1, "model": "gpt", "model_id": "model_1", "prices": None, "text": "Wait."}
    expected_events = [
        ("run.queued", {"input": "Hi"}),
        ("run.started", {"agent_version": 7}),
        ("message.assistant", turn | {"calls": [tool_call], "usage": usage, "duration_ms": 8}),
        ("tool_call.started", started | {"attempt": 1}),
        ("tool_call.started", started | {"attempt": 2}),
        ("tool_call.completed", tool | {"result": "{}", "duration_ms": 9}),
        ("run.completed", {"output": "Done.", "stop_reason": "end", "error": None, "usage": usage}),
        ("other", {"key": []}),
    ]
    created_at = START + timedelta(seconds=0.5)
    assert event_rows.decode_rows([(RUN_ID, 4, body, '["private"]')]) == [
        StoredEvent(Event(sequence, *event, created_at), ["private"] if sequence == 4 else None)
        for sequence, event in enumerate(expected_events, 4)
    ]


def test_fields_absent_from_a_stored_snapshot_decode_to_the_same_defaults():
    """Rows omit these values, so changing a default would change every stored run."""
    required_fields = {"id": RUN_ID, "workspace_id": "ws", "agent_id": "a", "agent_version": 1}
    required_fields |= {"summary": "Hi", "created_at": "2027-01-09T00:00:00Z"}
    required_call_fields = {"id": CALL_ID, "tool": "find", "arguments": {}}
    body = msgspec.json.encode({"run": required_fields, "calls": [required_call_fields]})
    snapshot = snapshot_codec.decode_snapshot(body)

    def get_truthy_fields(record):
        return {name: value for name, value in asdict(record).items() if value}

    run, [pending_call] = snapshot.run, snapshot.calls
    assert get_truthy_fields(snapshot) == {"run": run, "calls": [pending_call]}
    assert get_truthy_fields(run.usage) == {}
    run_fields = {"status": "queued", "usage": run.usage, "created_at": START}
    assert get_truthy_fields(run) == required_fields | run_fields
    call_fields = {"id": CALL_ID, "tool": "find", "kind": "app", "status": "new"}
    assert get_truthy_fields(pending_call) == call_fields
    # The types of these fields have a second falsy value.
    assert [run.output, run.output_json, run.context, run.session_id, run.user] == [None] * 5
    assert [run.usage.cost, snapshot.output_retries, pending_call.fault] == [None] * 3


def test_snapshot_omits_defaults_and_keeps_falsy_values():
    run = Run(
        id=RUN_ID, workspace_id="ws", agent_id="", agent_version=0, summary="", created_at=START
    )
    assert "null" not in snapshot_codec.encode_snapshot(Snapshot(run=run))
    for value in (None, False, 0, [], {}, ""):
        snapshot = Snapshot(run=msgspec.structs.replace(run, output_json=value, context={}))
        decoded = snapshot_codec.decode_snapshot(snapshot_codec.encode_snapshot(snapshot))
        assert msgspec.json.encode(decoded) == msgspec.json.encode(snapshot)


async def test_each_event_of_a_run_with_a_tool_call_has_a_layout(zf):
    def look_up():
        return "Shipped."

    zf.model.script(call("look_up"), "It has shipped.")
    await zf.run(await zf.agent(await zf.app(look_up)))
    rows = await zf.node.database.read(lambda tx: tx.fetch_all("SELECT body FROM run_events"), None)
    packed_events = [event for (body,) in rows for event in msgspec.json.decode(body)[1:]]
    assert {event[0] for event in packed_events} == set(range(6))
