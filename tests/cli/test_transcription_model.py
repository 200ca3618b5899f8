"""The transcription model of an agent and of a connection in a manifest."""

from tests.support.manifests import write_manifest


async def test_transcription_model_is_resolved_by_name(cli, tmp_path):
    cli.env["OPENAI_API_KEY"], file = "sk-0123", tmp_path / "zupflow.yaml"
    model = {"provider": "openai", "api_key": "${OPENAI_API_KEY}"}
    models = {"fast": model | {"name": "scripted"}, "speech": model | {"name": "listener"}}
    reference = {"transcription_model": "speech"}
    agents = {"A": {"model": "fast", "instructions": "Help."} | reference}
    connections = {"site": {"provider": "web", "agents": ["A"]} | reference}
    write_manifest(file, models=models, agents=agents, connections=connections)
    await cli("apply", file)
    model_ids = {item["name"]: item["id"] for item in (await cli.zf.org.get("/models"))["data"]}
    for api, path in ((cli.zf.org, "/agents"), (cli.zf.ws, "/connections")):
        (record,) = (await api.get(path))["data"]
        assert record["transcription_model_id"] == model_ids["listener"]
    assert (await cli("apply", file)).stdout == "Nothing to change.\n"
