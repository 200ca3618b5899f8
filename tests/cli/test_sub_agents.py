"""Sub-agents in a manifest."""

from tests.support.manifests import write_manifest

MODELS = {"fast": {"provider": "openai", "api_key": "${OPENAI_API_KEY}", "name": "scripted"}}


def build_agent(*sub_agent_names):
    sub_agents = [{"agent": name, "name": "next", "mode": "handoff"} for name in sub_agent_names]
    return {"model": "fast", "instructions": "Help.", "sub_agents": sub_agents}


async def test_sub_agents_are_resolved_by_name_in_any_order(cli, tmp_path):
    cli.env["OPENAI_API_KEY"], file = "sk-0123", tmp_path / "zupflow.yaml"
    write_manifest(file, models=MODELS, agents={"A": build_agent("B"), "B": build_agent()})
    await cli("apply", file, "--dry-run")
    await cli("apply", file)
    agents = {agent["name"]: agent for agent in (await cli.zf.org.get("/agents"))["data"]}
    assert agents["A"]["sub_agents"][0]["agent_id"] == agents["B"]["id"]
    assert (await cli("apply", file)).stdout == "Nothing to change.\n"
    write_manifest(file, models=MODELS, agents={"A": build_agent(), "B": build_agent("A")})
    assert len((await cli.json("apply", file))["changes"]) == 2


async def test_cycle_and_unknown_agent_are_reported_before_any_write(cli, tmp_path):
    cli.env["OPENAI_API_KEY"], file = "sk-0123", tmp_path / "zupflow.yaml"
    agents = {"A": build_agent("B"), "B": build_agent("A"), "C": build_agent("Nobody")}
    write_manifest(file, models=MODELS, agents=agents)
    errors = (await cli("apply", file, status=2)).stderr
    assert "A → B → A" in errors
    assert "agents.C.sub_agents.0.agent: The manifest has no agent `Nobody`" in errors
    assert (await cli.zf.org.get("/agents"))["data"] == []
