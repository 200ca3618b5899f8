"""Files, knowledge bases, memories, OpenAPI documents and the erasure of a user."""

from functools import partial
from itertools import count

import trio

from bench.wide.cases import BenchmarkCases, TimedOperation
from bench.wide.remote import RemoteStubServer, generate_text
from bench.wide.runs import complete_run, prepare_console_page
from zupflow.core.records import Json
from zupflow.testing import Harness

cases = BenchmarkCases()


async def _upload_text(zf: Harness, content: bytes) -> str:
    headers = {"content-type": "text/plain"}
    response = await zf.ws.request("POST", "/files?name=a.txt", content=content, headers=headers)
    return str(response.raise_for_status().json()["id"])


@cases("HTTP: uploading and downloading {} MB", 4, 40, "MB")
async def prepare_transfer(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    content = generate_text(1000).encode() * size

    async def run_once() -> None:
        path = f"/files/{await _upload_text(zf, content)}"
        assert len((await zf.ws.request("GET", f"{path}/download")).content) == len(content)
        await zf.ws.delete(path)

    return run_once


@cases("HTTP: a run with {} text files", 2, 20, "file")
async def prepare_run_files(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    file_ids = [await _upload_text(zf, generate_text(5 + n / 10).encode()) for n in range(size)]
    return partial(complete_run, zf, await remote.create_agent(zf), file_ids=file_ids)


async def _index_documents(zf: Harness, base_path: str, texts: list[str]) -> None:
    for number, text in enumerate(texts):
        await zf.ws.post(f"{base_path}/documents", external_id=f"d{number}", text=text)
    while (await zf.ws.get(f"{base_path}/documents", status="indexing", limit=1))["data"]:
        await trio.sleep(0.1)
    assert not (await zf.ws.get(f"{base_path}/documents", status="failed"))["data"]


def _prepare_indexing(zf: Harness, texts: list[str]) -> TimedOperation:
    numbers = count()

    async def run_once() -> None:
        base = await zf.ws.post("/knowledge-bases", name=f"Help {next(numbers)}")
        await _index_documents(zf, f"/knowledge-bases/{base['id']}", texts)

    return run_once


@cases("Knowledge: indexing a document of {} kB", 100, 1000, "kB")
async def prepare_large_text(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    return _prepare_indexing(zf, [generate_text(size)])


@cases("Knowledge: indexing {} documents of 3 kB", 30, 300, "document")
async def prepare_many_texts(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    return _prepare_indexing(zf, [generate_text(3)] * size)


async def _create_base(zf: Harness, document_count: int) -> str:
    base_id = str((await zf.ws.post("/knowledge-bases", name="Help"))["id"])
    await _index_documents(zf, f"/knowledge-bases/{base_id}", [generate_text(3)] * document_count)
    return base_id


@cases("Knowledge: a run that searches {} documents", 30, 300)
async def prepare_agent_search(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    remote.calls, remote.tool_name = 1, "search_knowledge"
    remote.arguments, remote.deltas = '{"query": "order 7"}', ["It left on time [1]."]
    model_id = (await remote.create_agent(zf))["model_id"]
    fields = {"name": "Help", "instructions": "Cite.", "model_id": model_id}
    agent = await zf.ws.post("/agents", knowledge_base_ids=[await _create_base(zf, size)], **fields)

    async def run_once() -> None:
        assert (await complete_run(zf, agent))["citations"]

    return run_once


@cases("Console: a knowledge base of {} documents", 60, 600)
async def prepare_base_page(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    return await prepare_console_page(zf, f"/knowledge/{await _create_base(zf, size)}")


@cases("HTTP: a run for a user with {} memories", 50, 500, "memory")
async def prepare_memories(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    agent = await remote.create_agent(zf)
    await zf.org.patch(f"/agents/{agent['id']}", memory=True)
    for number in range(size):
        await zf.ws.post("/memories", user="u7", text=f"Ordered teapot {number} as a present.")
    return partial(complete_run, zf, agent, user="u7")


@cases("HTTP: creating and erasing a user's {} runs", 30, 300, "run")
async def prepare_erasure(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    agent = await remote.create_agent(zf)

    async def run_once() -> None:
        for _ in range(size):
            await complete_run(zf, agent, user="u7")
        await zf.ws.delete("/users/u7")
        while (await zf.ws.get("/runs", user="u7", limit=1))["data"]:
            await trio.sleep(0.1)

    return run_once


def _build_document(operation_count: int) -> Json:
    order = {"type": "object", "properties": {name: {"type": "string"} for name in "abcdefgh"}}
    operation = {
        "description": generate_text(0.2),
        "parameters": [{"name": "id", "in": "path", "schema": {"type": "string"}}],
        "requestBody": {
            "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Order"}}}
        },
    }
    paths = {f"/orders{n}/{{id}}": {"post": operation} for n in range(operation_count)}
    return {"openapi": "3.1.0", "paths": paths, "components": {"schemas": {"Order": order}}}


@cases("HTTP: importing an OpenAPI document of {} operations", 50, 500, "operation")
async def prepare_openapi(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    fields = {"openapi": _build_document(size), "base_url": remote.url, "auth": "none"}
    numbers = count()

    async def run_once() -> None:
        key = f"shop{next(numbers)}"
        remote.app_id = (await zf.org.post("/apps", key=key, name=key, **fields))["id"]
        await remote.install_app(zf.ws)

    return run_once
