"""Upload, download, quota, export and erasure of files."""

import hashlib
import io
import zipfile

import pytest
import trio

from tests.support.files import count_objects, create_image, download, list_file_names, upload
from zupflow.core.files.records import MAX_FILE_BYTES, MAX_UPLOAD_SECONDS, FileId
from zupflow.services.files.storage import iterate_chunks

pytestmark = pytest.mark.both_databases


async def test_file_larger_than_the_request_limit_is_downloaded_unchanged(zf):
    content = bytes(range(256)) * 20_000
    file = await upload(zf.ws, "C:\\data\\Übersicht.bin", iterate_chunks(content))
    assert (file["name"], file["size"]) == ("Übersicht.bin", len(content))
    assert file["sha256"] == hashlib.sha256(content).hexdigest()
    assert await download(zf.ws, file["id"]) == content
    await zf.ws.delete(f"/files/{file['id']}")
    assert await count_objects(zf) == 0
    assert (await zf.ws.get("/file-usage"))["used_bytes"] == 0


async def test_media_type_follows_the_signature_then_the_declaration_then_the_name(zf):
    for name, content, declared_type, expected in [
        ("photo.jpg", create_image(), "image/jpeg", "image/png"),
        ("data", b"a,b", "Text/CSV; charset=utf-8", "text/csv"),
        ("data.CSV", b"a,b", "application/x-www-form-urlencoded", "text/csv"),
        ("script.py", b"print()", None, "text/plain"),
        ("data", b"\x00\x01", None, "application/octet-stream"),
    ]:
        assert (await upload(zf.ws, name, content, declared_type))["content_type"] == expected


async def test_active_content_is_downloaded_as_an_inert_attachment(zf):
    for content_type in ("text/html", "image/svg+xml", "text/javascript"):
        file = await upload(zf.ws, 'a"\r\nX: 1.html', b"<script></script>", content_type)
        headers = (await zf.ws.request("GET", f"/files/{file['id']}/download")).headers
        assert headers["content-type"] == "application/octet-stream"
        assert headers["content-disposition"].startswith('attachment; filename="a_X: 1.html"')
        assert "sandbox" in headers["content-security-policy"]
        assert headers["x-content-type-options"] == "nosniff"


async def test_rejected_upload_names_its_cause_and_stores_nothing(zf):
    await zf.ws.put("/limits", max_storage_bytes=10)
    await upload(zf.ws, "first", b"123456")
    for content, headers, expected_status, expected_text in [
        (b"", {}, 400, "empty"),
        (b"12345", {}, 413, "quota_exceeded"),
        (iterate_chunks(b"12345"), {}, 413, "quota_exceeded"),
        (b"1", {"Content-Length": str(MAX_FILE_BYTES + 1)}, 413, "50 MB"),
        (b"1", {"Content-Type": "multipart/form-data; boundary=a"}, 400, "--data-binary"),
    ]:
        response = await zf.ws.request("POST", "/files?name=a", content=content, headers=headers)
        assert response.status_code == expected_status and expected_text in response.text
    assert await count_objects(zf) == 1


async def test_concurrent_uploads_do_not_exceed_the_quota(zf):
    async def try_upload():
        await zf.ws.request("POST", "/files?name=a", content=b"1234")

    await zf.ws.put("/limits", max_storage_bytes=10)
    async with trio.open_nursery() as nursery:
        for _ in range(6):
            nursery.start_soon(try_upload)
    assert await zf.ws.get("/file-usage") == {"used_bytes": 8, "max_storage_bytes": 10}
    assert await count_objects(zf) == 2


async def test_repeated_idempotency_key_stores_one_file_even_if_the_quota_is_full(zf):
    await zf.ws.put("/limits", max_storage_bytes=3)
    first, repeated, changed = [
        await zf.ws.request(
            "POST", "/files?name=a", content=content, headers={"Idempotency-Key": "key"}
        )
        for content in (b"one", b"one", b"two")
    ]
    assert first.json() == repeated.json()
    assert changed.json()["error"]["code"] == "idempotency_conflict"
    assert await count_objects(zf) == 1


async def test_content_without_a_record_is_deleted_after_a_crash(zf):
    file_id = zf.services.ids.generate_id(FileId)
    await zf.services.stores.files.begin_upload(zf.scope, file_id)
    await zf.services.objects.put(zf.scope, file_id, iterate_chunks(b"orphan"))
    stored = await upload(zf.ws, "stored", b"stored")
    await zf.restart()
    await zf.advance(2 * MAX_UPLOAD_SECONDS + 1)
    assert await count_objects(zf) == 1
    assert await download(zf.ws, stored["id"]) == b"stored"


async def test_export_contains_the_records_and_the_content(zf):
    file = await upload(zf.ws, "notes.txt", b"Exported")
    export = await zf.ws.post("/exports")
    await zf.settle()
    response = await zf.ws.request("GET", f"/exports/{export['id']}/download")
    archive = zipfile.ZipFile(io.BytesIO(response.content))
    assert archive.read(f"files/{file['id']}/notes.txt") == b"Exported"
    assert file["sha256"].encode() in archive.read("files.jsonl")


async def test_erasing_a_user_and_then_the_workspace_erases_their_files(zf):
    await upload(zf.ws, "of Ada", b"1", user="ada")
    await upload(zf.ws, "of Bo", b"2", user="bo")
    await upload(zf.org, "shared", b"3")
    await zf.ws.delete("/users/ada")
    assert (await list_file_names(zf.ws), await count_objects(zf)) == (["of Bo"], 2)
    await zf.ws.delete()
    assert (await list_file_names(zf.org), await count_objects(zf)) == (["shared"], 1)
