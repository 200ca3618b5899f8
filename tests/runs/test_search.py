"""`?q=` on runs: the index changes which rows are read, and never what is found."""

import random

import pytest

from tests.support.rows import count_rows
from zupflow.adapters.sql.runs import run_steps
from zupflow.adapters.sql.runs.search import buckets, candidates, indexer, ngrams, segments
from zupflow.core.ids import RunId
from zupflow.core.maintenance import Retention
from zupflow.core.runs.records import NewRun
from zupflow.core.runs.step import RunStep

WORDS = [
    "Refund",
    "refunds",
    "parcel",
    "50%_off!",
    "Straße",
    "возврат",
    "请帮我退款",
    "a",
    "订单A17",
]


@pytest.fixture(autouse=True)
def small_segments(monkeypatch):
    monkeypatch.setattr(indexer, "SMALL_SEGMENT_RUNS", 6)
    monkeypatch.setattr(indexer, "LARGE_SEGMENT_RUNS", 24)
    monkeypatch.setattr(indexer, "BLOCK_RUNS", 2)
    monkeypatch.setattr(indexer, "_READ_BATCH_SIZE", 10)
    monkeypatch.setattr(indexer, "_WRITE_BATCH_SIZE", 5)


async def store_runs(zf, texts, scope=None, run_id=None):
    """Store a completed run for each of `texts`, and return their IDs."""
    scope = scope or zf.scope
    agent_id = (await zf.agent())["id"]

    def insert_runs(tx):
        run_ids = []
        for text in texts:
            first_step = run_steps.build_first_step(
                tx, scope, agent_id, NewRun(text), run_id=run_id
            )
            run_steps.insert_run(tx, scope, first_step)
            step = RunStep(first_step.after, tx.now_datetime)
            step.end_run("completed")
            run_steps.save_step(tx, scope, step)
            run_ids.append(step.run.id)
        tx.execute("DELETE FROM jobs WHERE kind = 'run'")
        return run_ids

    return await zf.node.database.write(insert_runs, scope.organization_id)


async def update_index(zf, seconds=41):
    await zf.advance(seconds)
    await zf.services.stores.maintenance.index_runs()


async def search_ids(api, q, **query):
    run_ids = []
    while True:
        page = await api.get("/runs", q=q, **query)
        run_ids += [run["id"] for run in page["data"]]
        if not page["next_cursor"]:
            return run_ids
        query["cursor"] = page["next_cursor"]


async def count_candidates(zf, word):
    """Return the number of runs that a search for `word` reads."""

    def count_runs(tx):
        return sum(
            tx.fetch_value("SELECT COUNT(*) FROM runs WHERE id >= ? AND id < ?", id_range)
            for id_ranges in candidates.iterate_ranges(tx, zf.scope, [word], None)
            for id_range in id_ranges
        )

    return await zf.node.database.read(count_runs, zf.scope.organization_id)


@pytest.mark.both_databases
async def test_search_finds_exactly_the_runs_that_contain_every_word(zf, monkeypatch):
    monkeypatch.setattr(candidates, "_RANGE_BATCH_SIZE", 2)
    monkeypatch.setattr(candidates, "_MAX_BLOCK_RANGES", 6)
    monkeypatch.setattr(ngrams, "_MAX_SELECTIVE_BLOCKS", 8)
    generator, texts = random.Random(1), {}
    other_workspace = await zf.workspace()
    other_scope, other_ids = zf.scope.workspace((await other_workspace.get())["id"]), set()
    for scope in [zf.scope, other_scope] * 3:
        batch = [
            " ".join([*generator.sample(WORDS, 2), f"#{generator.getrandbits(24)}"])
            for _ in range(13)
        ]
        run_ids = await store_runs(zf, batch, scope)
        texts |= zip(run_ids, map(str.casefold, batch), strict=True)
        other_ids.update(run_ids if scope == other_scope else ())
        await update_index(zf)
    assert await count_rows(zf, "run_search_segments", "is_large = 1") == 3

    queries = [
        "absent",
        "REFUNDS parcel",
        "退款",
        "单a1",
        "%_",
        "strasse",
        " ",
        min(texts),
        "run_" + "0" * 4,
    ]
    queries += [run_id[-6:] for run_id in generator.sample(sorted(texts), 3)]
    for text in generator.sample(sorted(texts.values()), 25):
        start = generator.randrange(len(text))
        queries.append(text[start : start + generator.randint(2, 12)])
    for q in queries:
        expected = [
            run_id
            for run_id, text in sorted(texts.items(), reverse=True)
            if all(w in text or (len(w) >= 6 and w in run_id) for w in q.casefold().split())
        ]
        assert await search_ids(zf.org, q, limit=20) == expected, q
        own_ids = await search_ids(zf.ws, q, limit=9, scan_limit=15)
        assert own_ids == [run_id for run_id in expected if run_id not in other_ids], q


@pytest.mark.both_databases
async def test_rare_word_reads_one_block_and_the_unindexed_runs(zf):
    run_ids = await store_runs(zf, ["Zebedee", *["Where is my order?"] * 31])
    assert await count_candidates(zf, "zebedee") == 32
    await zf.advance(41)
    await zf.restart()
    await zf.advance(1)
    assert await count_candidates(zf, "absent") == 2
    assert await count_candidates(zf, "zebedee") == 4
    assert await search_ids(zf.ws, "zebedee") == run_ids[:1]
    page = await zf.ws.get("/runs", q="order", scan_limit=5)
    assert (len(page["data"]), page["next_cursor"]) == (5, run_ids[-5])


@pytest.mark.both_databases
async def test_run_that_is_inserted_with_an_old_id_is_found_before_and_after_the_rebuild(zf):
    old_id = zf.services.ids.generate_id(RunId)
    await store_runs(zf, ["Where is my order?"] * 13)
    await update_index(zf)
    await store_runs(zf, ["Zebedee"], run_id=old_id)
    assert await search_ids(zf.ws, "zebedee") == [old_id]
    await update_index(zf, seconds=0)
    assert await search_ids(zf.ws, "zebedee") == [old_id]
    assert await count_candidates(zf, "zebedee") == 3


@pytest.mark.both_databases
@pytest.mark.parametrize("cause", ["request", "transcript retention", "workspace deletion"])
async def test_hashes_of_erased_text_leave_the_index(zf, cause):
    other_workspace = await zf.workspace()
    other_scope = zf.scope.workspace((await other_workspace.get())["id"])
    [run_id] = await store_runs(zf, ["Zebedee"], other_scope)
    await zf.advance(100)
    run_ids = await store_runs(zf, ["Where is my order?"] * 12)
    await update_index(zf)
    assert await count_candidates(zf, "zebedee") == 3
    if cause == "request":
        await other_workspace.delete(f"/runs/{run_id}")
    elif cause == "workspace deletion":
        await other_workspace.delete()
    else:
        retention = Retention(runs=None, transcripts=100 / 86_400, audit=None, deliveries=None)
        await zf.services.stores.maintenance.delete_expired_rows(retention)
    await zf.settle()
    assert await search_ids(zf.org, "zebedee") == []

    await update_index(zf, segments.ERASURE_DELAY_SECONDS + 1)
    assert await count_candidates(zf, "zebedee") == 1
    assert await search_ids(zf.org, "order") == run_ids[::-1]
    for table in ("run_search_blocks", "run_search_buckets"):
        condition = "segment_id NOT IN (SELECT id FROM run_search_segments WHERE state = 'active')"
        assert await count_rows(zf, table, condition) == 0


@pytest.mark.both_databases
async def test_interrupted_build_is_not_searched_and_is_repeated_after_its_lease(zf, monkeypatch):
    async def fail_activation(*arguments):
        raise RuntimeError("interrupted")

    run_ids = await store_runs(zf, ["Zebedee", *["Where is my order?"] * 6])
    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        patch.setattr(indexer.RunSearchIndexer, "_activate_segment", fail_activation)
        await update_index(zf)
    await update_index(zf)
    assert await count_candidates(zf, "absent") == 7
    await update_index(zf, seconds=120)
    assert await count_candidates(zf, "absent") == 1
    assert await count_rows(zf, "run_search_blocks") == 3
    assert await search_ids(zf.ws, "zebedee") == run_ids[:1]


async def test_run_that_is_created_after_a_clock_rollback_is_found(zf, monkeypatch):
    await store_runs(zf, ["Where is my order?"] * 3)
    await zf.advance(100)
    await store_runs(zf, ["Where is my order?"] * 4)
    await update_index(zf)
    assert await count_candidates(zf, "absent") == 1
    await zf.kill()
    clock_now = zf.parts.clock.now
    monkeypatch.setattr(zf.parts.clock, "now", lambda: clock_now() - 90)
    await zf.boot()
    run_ids = await store_runs(zf, ["Zebedee"])
    assert await search_ids(zf.ws, "zebedee") == run_ids
    await update_index(zf, seconds=0)
    await update_index(zf, seconds=200)
    assert await count_candidates(zf, "absent") == 2
    assert await search_ids(zf.ws, "zebedee") == run_ids


def test_stored_bucket_keeps_its_format():
    """A change to the hashes needs a migration that empties the index, or runs would be missed."""
    bucket = bytes.fromhex(
        "0090a11801901a2201c8272200187f2e01e0ff6000287a87004817890088b897"
        "00145ab200b01db50030efc60168afda00bcf2e0"
    )
    assert buckets.build_buckets([("run_0a", "refund"), ("run_0b", "退款单")], 1) == [bucket]
    for word, block_number in {"refund": 0, "fun": 0, "退款": 1, "run_0b": 1}.items():
        [ngram_hash] = ngrams.list_query_hashes([word], 1)
        assert ngrams.find_blocks(bucket, ngram_hash) == {block_number}
    assert ngrams.hash_ngram([*b"refund"]) >> ngrams.BUCKET_SHIFT == 290_037_264
