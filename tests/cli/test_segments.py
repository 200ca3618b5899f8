"""Segments in a manifest."""

import yaml

from tests.support.manifests import write_manifest


async def test_segments_are_applied_exported_and_pruned(cli, tmp_path):
    file, segments = tmp_path / "zupflow.yaml", {"VIP": {"condition": '"vip" in contact.tags'}}
    write_manifest(file, segments=segments)
    await cli("apply", file)
    assert (await cli("apply", file)).stdout == "Nothing to change.\n"
    assert yaml.safe_load((await cli("export-manifest")).stdout)["segments"] == segments
    write_manifest(file, segments={"Large": {"condition": "contact.seats > 5"}})
    await cli("apply", file, "--prune")
    assert [item["name"] for item in (await cli.zf.ws.get("/segments"))["data"]] == ["Large"]
