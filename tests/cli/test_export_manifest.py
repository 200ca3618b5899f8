"""`zupflow export-manifest` round-trips with `zupflow apply`."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.openapi.test_interfaces import DOCUMENT
from tests.support.commands import CommandRunner
from tests.support.flows import build_linear_flow, build_node
from tests.support.manifests import SECRETS, write_manifest
from zupflow.core.formats.documents import read_document
from zupflow.manifests.reading import SECTIONS


async def test_exported_manifest_has_no_secret_and_recreates_the_environment(cli, file):
    await cli.json("apply", file)
    text = (await cli("export-manifest")).stdout
    assert not any(secret in text for secret in SECRETS.values())
    for name in re.findall(r"\$\{(\w+)\}", text):
        source = "OPENAI_API_KEY" if name.endswith("API_KEY") else "TELEGRAM_TOKEN"
        cli.env[name] = SECRETS["SHOP_TOKEN" if name == "SHOP_TOKEN" else source]
    exported = file.with_name("exported.yaml")
    exported.write_text(text)
    assert (await cli("apply", exported, "--prune")).stdout == "Nothing to change.\n"

    empty = file.with_name("empty.yaml")
    empty.write_text("".join(f"{key} {{}}\n" for key in re.findall(r"(?m)^\w+:", text)))
    await cli.json("apply", empty, "--prune")
    assert (await cli("export-manifest")).stdout == "{}\n"
    await cli.json("apply", exported)
    assert (await cli("apply", file, "--prune")).stdout == "Nothing to change.\n"


async def populate_environment(cli, file):
    """Apply the example manifest, and add the other sections' resources through the API."""
    zf, org = cli.zf, cli.zf.org
    await cli("apply", file)
    connection = await org.post(
        "/model-connections",
        name="local",
        provider="openai_compatible",
        base_url="https://a.example",
    )
    for name in ("chat", "embeddings"):
        await org.post("/models", connection_id=connection["id"], name=name, context_tokens=1000)
    await org.post(
        "/apps", key="api", name="API", openapi=DOCUMENT, base_url="https://b.example", shared=True
    )
    base = await org.post("/knowledge-bases", name="help")
    path = f"/knowledge-bases/{base['id']}/documents"
    upload = await org.request(
        "POST", "/files", params={"name": "a:b.md"}, content=b"Refunds take five days."
    )
    await org.post(
        path, external_id="../42", file_id=upload.json()["id"], title="Refunds", metadata={"v": "2"}
    )
    await org.post(path, external_id="page", url="https://c.example/", refresh_seconds=None)
    search = build_node("a", "search_knowledge", knowledge_base="help", variable="found")
    flow = await org.post("/flows", key="search", definition=build_linear_flow(search))
    await org.post(f"/flows/{flow['id']}/publish")
    await zf.ws.post("/queues", name="Billing")
    await zf.ws.post("/segments", name="Buyers", condition='"buyer" in contact.tags')
    await zf.ws.post("/saved-replies", name="Thanks", text="Thank you!")
    dataset = await org.post("/datasets", name="a/b", checks=[{"type": "turns", "max": 3}])
    path = f"/datasets/{dataset['id']}/cases"
    await org.post(
        path,
        input="Grüße\n# 1",
        history=[{"role": "user", "text": "Hi"}],
        tool_results=[{"tool": "look_up_order", "result": {"total": 1.5}}],
        checks=[{"type": "text", "contains": "no"}],
    )
    [agent] = (await org.get("/agents"))["data"]
    await org.post(path, run_id=(await zf.run(agent, "A customer's words"))["id"])


@pytest.mark.parametrize("has_directory", [False, True])
async def test_every_section_round_trips_into_an_empty_environment(cli, file, has_directory):
    await populate_environment(cli, file)
    (directory := file.with_name("export")).mkdir()
    exported = directory / "zupflow.yaml"
    options = ["--output-directory", directory] if has_directory else []
    result = await cli("export-manifest", *options)
    if not has_directory:
        exported.write_text(result.stdout, "utf-8")
    assert "1 cases of the dataset a/b are omitted" in result.stderr
    assert ("1 documents of the knowledge base help" in result.stderr) != has_directory
    assert "LOCAL_API_KEY (optional)" in result.stderr
    manifest = read_document(exported.read_bytes()).value
    assert manifest.keys() == {*SECTIONS.values()}
    cli.env["MAIN_API_KEY"] = SECRETS["OPENAI_API_KEY"]
    cli.env["TELEGRAM_BOT_TOKEN"] = SECRETS["TELEGRAM_TOKEN"]
    assert (await cli.json("apply", exported, "--prune"))["changes"] == []

    async with CommandRunner.start() as target:
        target.env = cli.env | target.env | {"LOCAL_API_KEY": "local-key"}
        await target("apply", exported)
        assert (await target.json("apply", exported, "--prune"))["changes"] == []
        expected, actual = [await runner.json("export-manifest") for runner in (cli, target)]
        assert actual == expected
        [local] = (await target.zf.org.get("/model-connections", q="local"))["data"]
        assert (await target.zf.org.post("/checks/secret", name=local["id"], secret="local-key"))[
            "ok"
        ]
        await target.zf.settle()
        [base] = (await target.zf.org.get("/knowledge-bases"))["data"]
        search_results = await target.zf.org.post(
            f"/knowledge-bases/{base['id']}/search", query="refunds"
        )
        assert [(item["external_id"], item["metadata"]) for item in search_results["data"]] == (
            [("../42", {"v": "2"})] if has_directory else []
        )


async def test_flow_references_are_exported_by_name(cli):
    agent = await cli.zf.agent(name="Support")
    definition = build_linear_flow(build_node("a", "agent", agent=agent["id"], input="Hi"))
    flow = await cli.zf.org.post("/flows", key="main", definition=definition)
    await cli.zf.org.post(f"/flows/{flow['id']}/publish")
    [node] = (await cli.json("export-manifest"))["flows"]["main"]["definition"]["nodes"]
    assert node["config"] == {"agent": "Support", "input": "Hi"}


async def test_invalid_agent_fields_are_reported_before_the_first_write(cli, file):
    model = {"provider": "openai", "name": "gpt", "api_key": "${OPENAI_API_KEY}"}
    agent = {
        "model": "main",
        "instructions": "Be brief.",
        "fallback_models": ["main"],
        "context_template": "{{ user",
        "output_schema": {"type": "nothing"},
    }
    write_manifest(file, models={"main": model}, agents={"Support": agent})
    errors = (await cli("apply", file, status=2)).stderr
    for field in ("fallback_models", "context_template", "output_schema"):
        assert f"agents.Support.{field}" in errors
    assert (await cli.zf.org.get("/model-connections"))["data"] == []


async def test_harness_runs_the_agent_of_a_loaded_manifest(zf, tmp_path):
    model = {"provider": "openai", "name": "gpt", "api_key": "${OPENAI_API_KEY}"}
    agent = {"model": "main", "instructions": "Be brief."}
    write_manifest(
        path := tmp_path / "zupflow.json", models={"main": model}, agents={"Support": agent}
    )
    loaded = await zf.load_manifest(path)
    assert (await zf.run(loaded["agents"]["Support"]))["status"] == "completed"


async def test_one_time_schedule_is_not_exported_after_its_tick(zf):
    agent = await zf.agent()
    for name, hours in (("past", 1), ("pending", 3)):
        run_at = datetime.fromtimestamp(zf.services.clock.now(), UTC) + timedelta(hours=hours)
        await zf.ws.post(
            "/schedules", name=name, agent_id=agent["id"], input="Hi", run_at=run_at.isoformat()
        )
    await zf.advance(hours=2)
    manifest = await CommandRunner(zf, await zf.listen()).json("export-manifest")
    assert list(manifest["schedules"]) == ["pending"]
