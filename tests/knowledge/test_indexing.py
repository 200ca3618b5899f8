import io
import zipfile

import pytest
import trio

from tests.support.files import list_file_names, upload
from tests.support.knowledge import BaseClient, build_sections, create_embedding_model
from tests.support.rows import count_rows
from zupflow.ports.outbound import Response
from zupflow.testing import ApiError
from zupflow_actors.runtime.job_context import DeadLetter
from zupflow_actors.runtime.job_runner import JobRunner

TABLES = ("knowledge_documents", "knowledge_texts", "knowledge_chunks")


def block_embedding(web, word):
    """Block the requests that contain `word`, until the returned event is set."""
    released = trio.Event()

    async def wait_for_release(texts):
        if word in " ".join(texts):
            await released.wait()

    web.on_embed = wait_for_release
    return released


@pytest.mark.both_databases
@pytest.mark.repeat_writes
async def test_old_version_is_searchable_until_indexing_resumes_after_a_crash(zf, web, hybrid_base):
    await hybrid_base.put("manual", "The old dog manual.", metadata={"audience": "staff"})
    released = block_embedding(web, "number70.")
    document = await hybrid_base.put("manual", build_sections(80), metadata={"audience": "all"})
    assert (document["status"], document["progress"]) == ("indexing", 0.8)
    await zf.restart()
    [passage] = (await hybrid_base.search("item dog", limit=50))["data"]
    assert (passage["text"], passage["metadata"]) == ("The old dog manual.", {"audience": "staff"})

    released.set()
    document = await hybrid_base.read(document)
    assert (document["status"], document["chunk_count"]) == ("ready", 80)
    assert len(web.embedded_texts) == len(set(web.embedded_texts)) == 82
    assert await count_rows(zf, "knowledge_chunks") == 80
    assert "dog" not in str(await hybrid_base.search("dog", limit=50))


async def test_only_changed_chunks_are_embedded_again(web, hybrid_base):
    first = await hybrid_base.put("manual", build_sections(40))
    web.embedded_texts.clear()
    second = await hybrid_base.put("manual", "# New\nA boat.\n" + build_sections(40))
    assert web.embedded_texts == ["New\nA boat."]
    assert (second["id"], second["chunk_count"]) == (first["id"], 41)


@pytest.mark.parametrize("action", ["replace", "delete"])
async def test_change_during_indexing_supersedes_the_attempt(zf, web, hybrid_base, action):
    released = block_embedding(web, "number70.")
    document = await hybrid_base.put("manual", build_sections(80))
    await (
        hybrid_base.put("manual", "A boat.")
        if action == "replace"
        else hybrid_base.delete(document)
    )
    released.set()
    await zf.settle()
    passages = (await hybrid_base.search("item boat"))["data"]
    assert [passage["text"] for passage in passages] == ["A boat."] * (action == "replace")
    assert await count_rows(zf, "knowledge_chunks") == len(passages)


async def test_provider_outage_is_retried_and_a_rejected_key_fails(zf, web, hybrid_base):
    async def respond_with_status(texts):
        return Response(status, {}, b"{}")

    web.on_embed, status = respond_with_status, 503
    document = await hybrid_base.put("manual", "A boat.")
    assert (document["status"], document["error"]["code"]) == ("indexing", "provider_error")
    status = 401
    await zf.advance(5)
    [document] = await hybrid_base.list_documents(status="failed")
    assert document["error"]["code"] == "key_refused"
    web.on_embed = None
    await zf.ws.post(f"{hybrid_base.path}/documents/{document['id']}/reindex")
    assert (await hybrid_base.read(document))["status"] == "ready"


async def test_endless_outage_fails_the_document(zf, web, hybrid_base):
    async def fail_last_batch(texts):
        return Response(503, {}, b"{}") if "number70." in " ".join(texts) else None

    web.on_embed = fail_last_batch
    document = await hybrid_base.put("manual", build_sections(80))
    await zf.advance(hours=2)
    assert (await hybrid_base.read(document))["error"]["code"] == "provider_error"
    assert (await zf.ws.get(hybrid_base.path))["document_counts"]["failed"] == 1


async def test_rejected_batch_is_split_and_a_rejected_text_is_truncated(web, hybrid_base):
    async def reject_large_input(texts):
        return Response(413, {}, b"{}") if len(texts) > 10 or len(texts[0]) > 500 else None

    web.on_embed = reject_large_input
    document = await hybrid_base.put("manual", "boat " * 200 + "\n" + build_sections(30))
    assert (document["status"], len(web.embedded_texts)) == ("ready", 31)


@pytest.mark.both_databases
async def test_model_change_reindexes_every_document_from_its_chunks(zf, web, base):
    for index in range(55):
        await base.put(f"doc{index}", f"Filler number{index}")
    document = await base.put_file("cars.txt", b"An automobile needs fuel.")
    await zf.ws.delete(f"/files/{document['file_id']}")
    model_id = await create_embedding_model(zf)
    for change_model in (
        lambda: zf.ws.patch(base.path, embedding_model_id=model_id),
        lambda: zf.org.patch(f"/models/{model_id}", name="successor"),
    ):
        web.embedded_texts.clear()
        await change_model()
        await zf.settle()
        assert len(web.embedded_texts) == len(await base.list_documents(status="ready")) == 56
        assert (await base.find_ids("car"))[0] == "cars.txt"
    with pytest.raises(ApiError, match="Knowledge bases use"):
        await zf.org.delete(f"/models/{model_id}")


@pytest.mark.both_databases
@pytest.mark.parametrize("target", ["document", "base", "workspace"])
async def test_deletion_removes_every_row(zf, base, target):
    document = await base.put("manual", build_sections(320))
    assert await base.find_ids("number319") == ["manual"]
    paths = {"document": f"{base.path}/documents/{document['id']}", "base": base.path}
    await zf.ws.delete(paths.get(target, ""))
    await zf.settle()
    assert [await count_rows(zf, table) for table in TABLES] == [0, 0, 0]


async def test_erasing_a_user_removes_the_documents_made_from_their_files(zf, base):
    shared = await BaseClient.create(zf, zf.org)
    file = await upload(zf.ws, "cv.txt", b"Ada's resume", user="ada")
    for client in (base, shared):
        assert (await client.put("cv", file_id=file["id"]))["status"] == "ready"
    await base.put_file("other.txt", b"Bob's resume", user="bob")
    assert len(await base.find_ids("resume")) == 2
    await zf.ws.delete("/users/ada")
    assert (await base.find_ids("resume"), await shared.find_ids("resume")) == (["other.txt"], [])
    assert await count_rows(zf, "knowledge_chunks") == 1


@pytest.mark.both_databases
async def test_erasure_follows_the_file_of_the_searchable_version(zf, base):
    for name in ("failed.txt", "replaced.txt"):
        await base.put_file(name, b"Ada's resume", user="ada")
    assert (await base.put_file("failed.txt", b"%PDF-"))["status"] == "failed"
    await base.put("replaced.txt", "A resume template")
    await zf.ws.delete("/users/ada")
    assert await base.find_ids("resume") == ["replaced.txt"]
    assert await count_rows(zf, "knowledge_chunks") == 1


@pytest.mark.both_databases
async def test_deleting_a_workspace_removes_shared_documents_made_from_its_files(zf):
    shared, workspace = await BaseClient.create(zf, zf.org), await zf.workspace()
    for name, api, query in (
        ("of_user", workspace, {"user": "ada"}),
        ("of_workspace", workspace, {}),
        ("of_other_workspace", zf.ws, {}),
        ("of_organization", zf.org, {}),
    ):
        await shared.put(name, file_id=(await upload(api, "a.txt", b"A resume", **query))["id"])
    reader = BaseClient(zf, zf.ws, shared.id)
    assert len(await reader.find_ids("resume")) == 4
    await workspace.delete("")
    assert sorted(await reader.find_ids("resume")) == ["of_organization", "of_other_workspace"]
    assert await count_rows(zf, "knowledge_chunks") == 2


async def test_only_an_owned_file_is_deleted_with_its_document(zf, base):
    for name in ("owned.txt", "borrowed.txt"):
        file = await upload(zf.ws, name, b"Text")
        await base.delete(await base.put(name, file_id=file["id"], owns_file=name == "owned.txt"))
    assert await list_file_names(zf.ws) == ["borrowed.txt"]


async def test_export_contains_documents_and_chunks(zf, base):
    await base.put("manual", "The refund takes five days.")
    export = await zf.ws.post("/exports")
    await zf.settle()
    response = await zf.ws.request("GET", f"/exports/{export['id']}/download")
    archive = zipfile.ZipFile(io.BytesIO(response.content))
    assert b'"external_id":"manual"' in archive.read("knowledge_documents.jsonl")
    assert b"five days" in archive.read("knowledge_chunks.jsonl")


@pytest.mark.parametrize(
    "fields",
    [{}, {"text": " "}, {"text": "a", "url": "https://a.example"}, {"url": "ftp://a.example/"}],
)
async def test_document_needs_exactly_one_valid_source(zf, base, fields):
    with pytest.raises(ApiError, match="400"):
        await zf.ws.post(f"{base.path}/documents", external_id="a", **fields)


async def test_dead_job_fails_the_document_until_it_is_requeued(zf, base, monkeypatch):
    async def dead_letter_job(runner, kind, job_context):
        return DeadLetter("crashed")

    with monkeypatch.context() as patch:
        patch.setattr(JobRunner, "_attempt_job", dead_letter_job)
        document = await base.put("manual", "A boat.")
    assert (document["status"], document["error"]["code"]) == ("failed", "job_dead")
    [job] = (await zf.org.get("/dead-jobs"))["data"]
    await zf.org.post(f"/dead-jobs/{job['id']}/requeue")
    assert (await base.read(document))["status"] == "ready"
