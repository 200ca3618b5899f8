"""A real server is killed with SIGKILL while it replaces documents."""

import sqlite3
from contextlib import closing

import trio
from quart import request
from quart_trio import QuartTrio

from tests.support.knowledge import BaseClient, build_sections, create_embedding_model, embed_text
from tests.support.loopback import serve_app
from tests.support.nodes import wait_until
from zupflow.testing.process import serve_process

DOCUMENT_COUNT, CHUNK_COUNT = 3, 100


async def test_sigkill_leaves_no_document_stuck_duplicated_or_half_visible(tmp_path):
    provider, blocked_marker = QuartTrio("embeddings"), None
    blocked_sender, blocked_requests = trio.open_memory_channel(100)

    @provider.post("/v1/embeddings")
    async def embed_texts():
        texts = (await request.get_json())["input"]
        if blocked_marker and blocked_marker in " ".join(texts):
            await blocked_sender.send(None)
            await trio.sleep_forever()
        return {"data": [{"embedding": embed_text(text)} for text in texts]}

    async def put_documents(word):
        for index in range(DOCUMENT_COUNT):
            text = build_sections(CHUNK_COUNT, word)
            await server.ws.post(f"{base.path}/documents", external_id=f"doc{index}", text=text)

    async def is_indexed():
        return not await base.list_documents(status="indexing")

    async def list_first_chunks():
        passages = (await base.search("number0", limit=50))["data"]
        return [passage["text"] for passage in passages if "number0." in passage["text"]]

    async with serve_app(provider) as url, serve_process(tmp_path) as server:
        model_id = await create_embedding_model(server, base_url=f"{url}/v1")
        base = await BaseClient.create(server, embedding_model_id=model_id)
        await put_documents("old")
        await wait_until(is_indexed)
        blocked_marker = "number70."
        await put_documents("new")
        for _ in range(DOCUMENT_COUNT):
            await blocked_requests.receive()
        await server.kill()
        blocked_marker = "number99."
        await server.start()
        for _ in range(DOCUMENT_COUNT):
            await blocked_requests.receive()
        assert await list_first_chunks() == ["About old number0."] * DOCUMENT_COUNT
        await server.kill()
        blocked_marker = None
        await server.start()
        await wait_until(is_indexed)
        assert await list_first_chunks() == ["About new number0."] * DOCUMENT_COUNT
        assert len(await base.list_documents(status="ready")) == DOCUMENT_COUNT
    with closing(sqlite3.connect(tmp_path / "zupflow.db")) as database:
        [(row_count,)] = database.execute("SELECT COUNT(*) FROM knowledge_chunks")
    assert row_count == DOCUMENT_COUNT * CHUNK_COUNT
