"""The latency of knowledge search: in a large base, and beside many other workspaces.

Texts have Zipf-distributed words and vectors are random. Documents are indexed through the API,
and an embedding provider in this process stands in for the model.
"""

import itertools
import sqlite3
import statistics
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from random import Random

import numpy as np
import trio

from bench.measuring import BenchmarkRow, run_isolated
from tests.support.knowledge import BaseClient, create_embedding_model
from tests.support.postgres import (
    PostgresCluster,
    build_postgres_settings,
    find_postgres_bin_directory,
)
from zupflow.main import Parts
from zupflow.ports.embeddings import Embeddings
from zupflow.testing import Harness
from zupflow.tuning import tune_process

DIMENSIONS = 384
CHUNKS_PER_DOCUMENT = 1000
SMALL_BASE_CHUNK_COUNT = 100
WORDS_PER_CHUNK = 100
WORDS_PER_QUERY = 6
QUERY_COUNT = 200
VOCABULARY = [f"w{index}" for index in range(50_000)]
CUMULATIVE_WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(VOCABULARY) + 1)))
STOP_WORD_COUNT = 100  # Queries lack the most frequent words, which would slow FTS5 the most.


class RandomEmbeddings:
    async def embed_texts(self, access, model, texts):
        return Embeddings([create_vector(text).tobytes() for text in texts], len(texts))


def create_vector(text):
    vector = np.random.default_rng(zlib.crc32(text.encode())).standard_normal(DIMENSIONS, "f4")
    return vector / np.linalg.norm(vector)


def create_chunks(rng, count):
    return [
        " ".join(rng.choices(VOCABULARY, cum_weights=CUMULATIVE_WEIGHTS, k=WORDS_PER_CHUNK))
        for _ in range(count)
    ]


def create_queries(rng, chunks):
    """Return queries that each have some of the words of one of `chunks`."""
    candidates = (
        [word for word in rng.choice(chunks).split() if int(word[1:]) >= STOP_WORD_COUNT]
        for _ in range(QUERY_COUNT)
    )
    return [" ".join(rng.sample(words, WORDS_PER_QUERY)) for words in candidates]


async def create_base(zf, api, model_id, chunks):
    base = await BaseClient.create(zf, api, embedding_model_id=model_id)
    for start in range(0, len(chunks), CHUNKS_PER_DOCUMENT):
        group = enumerate(chunks[start : start + CHUNKS_PER_DOCUMENT])
        text = "\n".join(f"# {index}\n{chunk}" for index, chunk in group)
        await api.post(f"{base.path}/documents", external_id=str(start), text=text)
    return base


async def wait_until_ready(base):
    while (counts := (await base.api.get(base.path))["document_counts"])["indexing"]:
        await trio.sleep(0.5)
    assert not counts["failed"]


async def measure_search_ms(base, queries):
    """Return the duration of the first of `queries`, which loads the base, and the median."""
    durations = []
    for query in queries:
        started_at = time.perf_counter()
        results = await base.search(query)
        durations.append((time.perf_counter() - started_at) * 1000)
        assert results["mode"] == "hybrid" and len(results["data"]) == 10
    return durations[0], statistics.median(durations)


def measure_baseline_ms(chunks, queries):
    """Return the median duration of a bare FTS5 query plus a bare matrix-vector product."""
    matrix = np.array([create_vector(chunk) for chunk in chunks])
    durations = []
    with tempfile.TemporaryDirectory() as directory:
        database = sqlite3.connect(Path(directory, "fts.db"))
        database.execute("CREATE VIRTUAL TABLE chunks USING fts5(text, tokenize = porter)")
        with database:
            database.executemany("INSERT INTO chunks VALUES (?)", zip(chunks))
        sql = "SELECT rowid FROM chunks WHERE chunks MATCH ? ORDER BY rank LIMIT 10"
        for query in queries:
            vector, started_at = create_vector(query), time.perf_counter()
            database.execute(sql, [query.replace(" ", " OR ")]).fetchall()
            matrix @ vector
            durations.append((time.perf_counter() - started_at) * 1000)
        database.close()
    return statistics.median(durations)


def start_harness(settings):
    tune_process()
    return Harness.start(settings, clock=Parts().clock, inline=False, embeddings=RandomEmbeddings())


async def measure_large_base(chunk_count=100_000, **settings):
    rng = Random(0)
    chunks = create_chunks(rng, chunk_count)
    queries = create_queries(rng, chunks)
    async with start_harness(settings) as zf:
        base = await create_base(zf, zf.ws, await create_embedding_model(zf), chunks)
        await wait_until_ready(base)
        first_ms, median_ms = await measure_search_ms(base, queries)
    return first_ms, median_ms, measure_baseline_ms(chunks, queries)


async def measure_neighbours(workspace_count=1000, chunks_per_workspace=10, **settings):
    """Return the median search time of a base with 100 chunks, alone and beside other bases."""
    rng = Random(0)
    chunks = create_chunks(rng, SMALL_BASE_CHUNK_COUNT)
    queries = create_queries(rng, chunks)
    async with start_harness(settings) as zf:
        model_id = await create_embedding_model(zf)
        base = await create_base(zf, zf.ws, model_id, chunks)
        await wait_until_ready(base)
        _, alone_ms = await measure_search_ms(base, queries)
        neighbours = [
            await create_base(
                zf, await zf.workspace(), model_id, create_chunks(rng, chunks_per_workspace)
            )
            for _ in range(workspace_count)
        ]
        for neighbour in neighbours:
            await wait_until_ready(neighbour)
            await neighbour.search(queries[0])
        return alone_ms, (await measure_search_ms(base, queries))[1]


def measure_database(name, create_settings) -> Iterator[BenchmarkRow]:
    first_ms, median_ms, baseline_ms = run_isolated(
        "bench.knowledge:measure_large_base", **create_settings()
    )
    description = f"Hybrid search of 100,000 chunks, {name}"
    yield BenchmarkRow(description, "ms", median_ms, "FTS5 and numpy", baseline_ms, at_most=2)
    yield BenchmarkRow(f"The first such search after a start, {name}", "ms", first_ms)
    alone_ms, beside_ms = run_isolated("bench.knowledge:measure_neighbours", **create_settings())
    description = f"Search of 100 chunks beside 1,000 workspaces of 10, {name}"
    yield BenchmarkRow(description, "ms", beside_ms, "Alone", alone_ms, at_most=1.5)


def run_benchmarks() -> Iterator[BenchmarkRow]:
    yield from measure_database("SQLite", dict)
    if find_postgres_bin_directory():
        with PostgresCluster.start_temporary(durable=True) as cluster, ExitStack() as stack:
            yield from measure_database(
                "PostgreSQL",
                lambda: build_postgres_settings(stack.enter_context(cluster.database())),
            )
