"""`python -m bench.retrieval FILE...`: nDCG@10 of knowledge search on files in SQuAD's format.

Each paragraph is a document, without its article's title. A question has one relevant document,
whose rank is that of its best chunk. Requests go through the API of a node in this process.
"""

import argparse
import json
import math
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import trio

from bench.system import start_harness
from tests.support.knowledge import BaseClient, create_embedding_model
from tests.support.postgres import PostgresCluster, build_postgres_settings

CUTOFF = 10


def load_collection(path):
    """Return the distinct paragraphs of `path`, and each question with its paragraph's index."""
    indexes, questions = {}, []
    for article in json.loads(Path(path).read_text("utf-8-sig"))["data"]:
        for paragraph in article["paragraphs"]:
            index = indexes.setdefault(paragraph["context"], len(indexes))
            questions += [
                (item["question"], str(index))
                for item in paragraph["qas"]
                if not item.get("is_impossible")
            ]
    return list(indexes), questions


async def wait_until_indexed(base):
    while await base.list_documents(status="indexing"):
        await trio.sleep(0.5)
    assert not (failed := await base.list_documents(status="failed")), failed[0]["error"]


async def measure_ndcg(base, questions, expected_mode):
    total = 0
    for question, relevant_id in questions:
        results = await base.search(question, limit=3 * CUTOFF)
        assert results["mode"] == expected_mode, results["warnings"]
        ranking = list(dict.fromkeys(item["external_id"] for item in results["data"]))[:CUTOFF]
        if relevant_id in ranking:
            total += 1 / math.log2(ranking.index(relevant_id) + 2)
    return total / len(questions)


async def measure_collection(paragraphs, questions, settings, embeddings_url):
    """Return the nDCG of keyword search and, with `embeddings_url`, of hybrid search."""
    async with start_harness(**settings, outbound_allow=("127.0.0.1",)) as zf:
        base = await BaseClient.create(zf)
        for index, text in enumerate(paragraphs):
            await zf.ws.post(f"{base.path}/documents", external_id=str(index), text=text)
        await wait_until_indexed(base)
        scores = [await measure_ndcg(base, questions, "keyword")]
        if embeddings_url:
            model_id = await create_embedding_model(zf, "all-MiniLM-L6-v2", embeddings_url)
            await zf.ws.patch(base.path, embedding_model_id=model_id)
            await wait_until_indexed(base)
            scores.append(await measure_ndcg(base, questions, "hybrid"))
        return scores


@contextmanager
def start_embedding_server():
    command = [sys.executable, "-m", "bench.embedding_server"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip() or sys.exit("The embedding server failed.")
        finally:
            process.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--keywords-only", action="store_true", help="Use no embedding model.")
    parser.add_argument("--embeddings-url", help="A running endpoint on 127.0.0.1.")
    parser.add_argument("--database", choices=("SQLite", "PostgreSQL"), help="By default, both.")
    options = parser.parse_args()
    databases = [options.database] if options.database else ["SQLite", "PostgreSQL"]
    with ExitStack() as stack:
        url = options.embeddings_url
        if not (url or options.keywords_only):
            url = stack.enter_context(start_embedding_server())
        if "PostgreSQL" in databases:
            cluster = stack.enter_context(PostgresCluster.start_temporary())
        print(
            "| File | Paragraphs | Questions | Database | Keyword | Hybrid |\n" + "| --- " * 6 + "|"
        )
        for path in options.files:
            paragraphs, questions = load_collection(path)
            for database in databases:
                settings = {}
                if database == "PostgreSQL":
                    settings = build_postgres_settings(stack.enter_context(cluster.database()))
                scores = trio.run(measure_collection, paragraphs, questions, settings, url)
                cells = path.name, len(paragraphs), len(questions), database
                row = " | ".join([*map(str, cells), *(f"{score:.4f}" for score in scores)])
                print(f"| {row} |", flush=True)


if __name__ == "__main__":
    main()
