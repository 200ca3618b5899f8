"""The inbox's first page and search, with 100,000 conversations and with 1,000."""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.measuring import BenchmarkRow, measure_median_ms, run_isolated
from zupflow.adapters.sql.engine import catalog
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.core.chat.channels import Author
from zupflow.main import SystemClock
from zupflow.testing import Chat, Harness

BASELINE_COUNT = 1000
CONVERSATION_COUNT = int(os.environ.get("CONVERSATIONS", "100000"))

_RARE_COUNT = 5
_COPY_BATCH_SIZE = 5000
# Each is copied for a fifth of the conversations. A connection without agents leaves them waiting.
_TEXTS = (
    "Hello, my order is late",
    "Hello, I need a refund",
    "Hello, where is my invoice?",
    "Hello, please cancel my order",
    "Hello, the login fails",
)
_QUERIES = {
    "first page": ("/inbox", {}),
    "first page of waiting conversations": ("/inbox", {"status": "waiting"}),
    "first page of a queue": ("/inbox", {"status": "waiting", "queue": "billing"}),
    "counts": ("/inbox-summary", {}),
    "search for a common word": ("/inbox", {"q": "hello"}),
    "search for a rare word": ("/inbox", {"q": "chargeback"}),
    "search for a common and a rare word": ("/inbox", {"q": "hello chargeback"}),
    "search for two common words": ("/inbox", {"q": "order late"}),
    "search for a common and a less common word": ("/inbox", {"q": "hello refund"}),
    "search for two common words with no match": ("/inbox", {"q": "refund invoice"}),
    "search for a name": ("/inbox", {"q": "visitor"}),
}
_ID_COLUMNS = ("id", "conversation_id", "contact_id", "recency", "source_id", "indexed_through")


def _copy_conversation(ids: tuple[str, str], first: int, last: int, tx: Transaction) -> None:
    """Copy the rows of the conversation and contact `ids`, once for each number in a range."""
    conversation_id, contact_id = ids
    for table, column, value in (
        ("contacts", "id", contact_id),
        ("conversations", "id", conversation_id),
        ("messages", "conversation_id", conversation_id),
        ("conversation_terms", "conversation_id", conversation_id),
    ):
        columns = catalog.get_tables()[table].columns
        expressions = {name: name for name in columns}
        expressions |= {name: f"{name} || suffix" for name in _ID_COLUMNS if name in columns}
        for name in {"recency", "source_id", "indexed_through"} & {*columns}:
            expressions[name] = f"'msg_0' || suffix || SUBSTR({name}, 5)"  # interleaves the copies
        if table == "messages":
            expressions["id"] = "'msg_0' || suffix || SUBSTR(id, 5)"
        if "body" in columns:
            expressions["body"] = (
                f"REPLACE(REPLACE(body, '{conversation_id}', '{conversation_id}' || suffix), "
                f"'{contact_id}', '{contact_id}' || suffix)"
            )
        tx.execute(
            "WITH RECURSIVE numbers (number) AS "
            f"(SELECT {first} UNION ALL SELECT number + 1 FROM numbers WHERE number < {last}) "
            f"INSERT INTO {table} ({', '.join(columns)}) SELECT {', '.join(expressions.values())} "
            "FROM (SELECT CAST(1000000 + number AS TEXT) AS suffix FROM numbers) AS suffixes "
            f"CROSS JOIN {table} WHERE workspace_id = (SELECT id FROM workspaces) AND {column} = ?",
            (value,),
        )


async def _populate(zf: Harness, count: int) -> None:
    """Store `count` conversations. A few arrive as messages, and SQL copies their rows."""
    chat = await Chat.connect(zf)
    await zf.ws.post("/queues", name="billing")
    for index, text in enumerate([*["Hello, a chargeback"] * _RARE_COUNT, *_TEXTS]):
        await chat.say(text, Author(f"U{index}", f"Visitor {index}", team_id="T1"))
    user_ids = [f"U{_RARE_COUNT + index}" for index in range(len(_TEXTS))]
    await zf.ws.post(f"/inbox/{chat.conversation_id(f'D{user_ids[0]}')}/assign", queue="billing")
    await zf.ws.get("/inbox", q="hello")
    copy_count = (count - _RARE_COUNT) // len(_TEXTS) - 1
    for user_id in user_ids:
        ids = chat.conversation_id(f"D{user_id}"), chat.contact_id(user_id)
        for first in range(1, copy_count + 1, _COPY_BATCH_SIZE):
            last = min(first + _COPY_BATCH_SIZE - 1, copy_count)
            await zf.node.database.write(partial(_copy_conversation, ids, first, last), None)


async def measure_inbox(count: int) -> dict[str, float]:
    """Return the median milliseconds of each of `_QUERIES`, with `count` conversations."""
    with tempfile.TemporaryDirectory() as directory:
        settings = {"database": str(Path(directory) / "zupflow.db")}
        async with Harness.start(settings, clock=SystemClock()) as zf:
            await _populate(zf, count)
            timings = {}
            for name, (path, query) in _QUERIES.items():
                send_request = partial(zf.ws.get, path, **query)
                entries = (await send_request()).get("data")
                expected_count = 0 if "no match" in name else _RARE_COUNT if "rare" in name else 50
                assert entries is None or len(entries) == expected_count, (name, len(entries))
                assert all(entry["preview"] for entry in entries or ())
                timings[name] = await measure_median_ms(send_request, 21)
            return timings


def run_benchmarks() -> Iterator[BenchmarkRow]:
    baseline = run_isolated("bench.inbox:measure_inbox", count=BASELINE_COUNT)
    for name, ms in run_isolated("bench.inbox:measure_inbox", count=CONVERSATION_COUNT).items():
        description = f"Inbox, {name}, {CONVERSATION_COUNT:,} conversations"
        baseline_name = f"{BASELINE_COUNT:,} conversations"
        yield BenchmarkRow(description, "ms", ms, baseline_name, baseline[name], at_most=3)
