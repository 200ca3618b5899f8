"""Memories: how the simulated model saves them, and the check that each is written once."""

import sqlite3
from collections import Counter

import msgspec

from tests.simulation.history import Json, ObservedHistory
from tests.simulation.simulator import Simulator


def create_memory_calls(simulator: Simulator, tools: list[Json]) -> list[Json]:
    """Return calls that each save a unique text, or [] if `tools` has no `save_memory`."""
    if not any(tool["function"]["name"] == "save_memory" for tool in tools):
        return []
    calls = []
    for index in range(simulator.choose(1, 2)):
        text = f"fact{simulator.next_tick()}"
        arguments = msgspec.json.encode({"text": text}).decode()
        function = {"name": "save_memory", "arguments": arguments}
        calls.append({"index": index, "id": f"lookup-{text}", "function": function})
    return calls


def get_memory_texts(run: Json) -> dict[str, str]:
    """Return the text of each `save_memory` call of `run`, by call id."""
    return {
        call["call_id"]: call["arguments"]["text"]
        for event in run["events"]
        if event["type"] == "message.assistant"
        for call in event["data"]["calls"]
        if "text" in call["arguments"]
    }


def check_memories(
    simulator: Simulator, history: ObservedHistory, connection: sqlite3.Connection, runs: list[Json]
) -> None:
    """Each completed call has one memory, unless a client deleted it. No other memory exists.

    An equal text is stored once, so a repeated write shows as a deleted memory that is back.
    """
    expected = Counter[tuple[str, str, str]]()
    for run in runs:
        texts = get_memory_texts(run)
        for data in (e["data"] for e in run["events"] if e["type"] == "tool_call.completed"):
            if data["call_id"] in texts and not data.get("inherited"):
                expected[run["workspace_id"], run["user"], texts[data["call_id"]]] += 1
    simulator.counts["memories saved"] += expected.total()
    expected -= Counter(key for key in expected if key[2] in history.deleted_memories)
    stored = Counter(
        connection.execute("SELECT workspace_id, user_id, body ->> 'text' FROM memories")
    )
    simulator.check_invariant(
        stored == expected,
        5,
        f"Memories are missing: {expected - stored}. Unexpected: {stored - expected}.",
    )
