import json

import pytest
import trio

from tests.support.files import list_file_names
from tests.support.knowledge import BaseClient
from zupflow.testing import call


@pytest.fixture
def directory(tmp_path):
    files = {"refunds.md": "Five days.", "more/shipping.txt": "Free.", "logo.png": "x", ".env": "x"}
    for name, text in files.items():
        path = tmp_path / "help" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return tmp_path / "help"


async def test_sync_uploads_changes_and_deletes_only_its_own_documents(cli, directory):
    result = await cli.json("knowledge", "sync", directory)
    assert (result["indexed"], result["skipped"]) == (2, 1)
    base = BaseClient(cli.zf, cli.zf.ws, result["knowledge_base_id"])
    await base.put("manual", "Added through the API.")

    (directory / "more/shipping.txt").unlink()
    (directory / "broken.pdf").write_text("%PDF-1.4")
    outcome = await cli("knowledge", "sync", directory, status=1)
    assert "broken.pdf: The PDF is damaged" in outcome.stderr
    assert "1 unchanged, 1 deleted, 1 skipped, 1 failed" in outcome.stdout

    (directory / "broken.pdf").unlink()
    (directory / "refunds.md").write_text("Ten days.")
    assert (await cli.json("knowledge", "sync", directory))["indexed"] == 1
    documents = await base.list_documents()
    assert sorted(document["external_id"] for document in documents) == ["manual", "refunds.md"]
    assert await list_file_names(cli.zf.ws) == ["refunds.md"]
    assert "Ten days." in (await cli("knowledge", "search", "help", "days")).stdout

    (directory / "refunds.md").unlink()
    await cli("knowledge", "sync", directory, status=2)
    assert await base.list_documents() == documents


async def test_manifest_fills_a_base_from_which_the_agent_cites(cli, directory):
    manifest = {
        "models": {"main": {"provider": "openai", "name": "scripted", "api_key": "${KEY}"}},
        "knowledge_bases": {"help": {"directory": "help"}},
        "agents": {"support": {"model": "main", "instructions": "", "knowledge_bases": ["help"]}},
    }
    file = directory.parent / "zupflow.yaml"
    await trio.Path(file).write_text(json.dumps(manifest))
    cli.env["KEY"] = "sk-test"
    assert "help/refunds.md" in (await cli("apply", file)).stdout
    assert (await cli("apply", file, "--prune")).stdout == "Nothing to change.\n"
    cli.zf.model.script(call("search_knowledge", query="days"), "Five [1].")
    assert "[1] refunds.md" in (await cli("run", "support", "How long?")).stdout

    (directory / "refunds.md").unlink()
    [change] = (await cli.json("apply", file, "--prune"))["changes"]
    assert (change["action"], change["name"]) == ("delete", "help/refunds.md")
