"""Queues and saved replies in a manifest."""

from tests.support.manifests import write_manifest


async def test_queues_and_saved_replies_are_created_updated_and_pruned(cli, tmp_path):
    file = tmp_path / "zupflow.yaml"
    write_manifest(file, queues={"billing": {}}, saved_replies={"Greeting": {"text": "Hello"}})
    await cli("apply", file)
    assert [queue["name"] for queue in (await cli.zf.ws.get("/queues"))["data"]] == ["billing"]
    assert (await cli("apply", file)).stdout == "Nothing to change.\n"
    write_manifest(file, queues={}, saved_replies={"Greeting": {"text": "Hi"}})
    await cli("apply", file, "--prune")
    assert (await cli.zf.ws.get("/queues"))["data"] == []
    assert [reply["text"] for reply in (await cli.zf.ws.get("/saved-replies"))["data"]] == ["Hi"]
