"""How the commands report granted tools that are unavailable."""

import json

import pytest


def refund_order(amount: int) -> str:
    return "refunded"


@pytest.mark.parametrize("is_shared", [False, True])
async def test_apply_doctor_and_run_report_a_misspelled_tool(cli, tmp_path, is_shared):
    cli.zf.tools.add("shop", refund_order)
    path = tmp_path / "zupflow.json"

    def write_manifest(tool_name):
        app = {"mcp_url": "https://shop.example/mcp", "auth": "none", "shared": is_shared}
        agent = {
            "model": "main",
            "instructions": "Help.",
            "grants": {"shop": {"tools": [tool_name]}},
        }
        model = {"provider": "openai", "name": "scripted", "api_key": "${MODEL_KEY}"}
        sections = {"models": {"main": model}, "apps": {"shop": app}, "agents": {"Support": agent}}
        path.write_text(json.dumps(sections))

    cli.env["MODEL_KEY"] = "sk-first-0123"
    write_manifest("refund_ordr")
    expected = "The closest to refund_ordr is refund_order."
    [warning] = (await cli.json("apply", path))["warnings"]
    assert (warning["subject"], warning["code"]) == ("agent Support", "tool_not_found")
    assert expected in (await cli("apply", path)).stderr
    assert expected in (await cli("doctor", status=1)).stdout
    assert (await cli("run", "Support", "Hi")).stderr.count(expected) == 1

    write_manifest("refund_order")
    assert (await cli.json("apply", path))["warnings"] == []
    await cli("doctor")


async def test_api_and_apply_report_ineffective_rules(cli, tmp_path):
    cli.zf.tools.add("shop", refund_order)
    rules = [
        {"tool": "refund_order", "when": "amount > 50", "level": "deny"},
        {"tool": "refund_order", "when": "amount>50", "level": "deny"},
        {"tool": "refund_order", "when": "amount > 9"},
        {"tool": "refund_order", "when": "amuont > 9", "level": "deny"},
        {"tool": "refund", "when": "amount > 9"},
    ]
    app = {"mcp_url": "https://shop.example/mcp", "auth": "none", "rules": rules}
    grants = {"shop": {"tools": ["refund_order"]}}
    agent = {"model": "main", "instructions": "Help.", "grants": grants}
    model = {"provider": "openai", "name": "scripted", "api_key": "${MODEL_KEY}"}
    path = tmp_path / "zupflow.json"
    sections = {"models": {"main": model}, "apps": {"shop": app}, "agents": {"Support": agent}}
    path.write_text(json.dumps(sections))
    cli.env["MODEL_KEY"] = "sk-first-0123"

    result = await cli.json("apply", path)
    subjects = [warning["subject"] for warning in result["warnings"]]
    assert subjects == [f"app shop, rules[{index}]" for index in (1, 2, 3, 4)]
    assert (await cli.json("apply", path))["changes"] == []
    assert "no tool named refund" in (await cli("doctor")).stdout

    [saved_app] = (await cli.zf.org.get("/apps"))["data"]
    levels_path = f"/apps/{saved_app['id']}/tool-levels"
    policy = await cli.zf.org.patch(levels_path, levels={"refund_order": "allow"})
    fields = [(warning["index"], warning["field"]) for warning in policy["warnings"]]
    assert fields == [(1, "when"), (3, "when"), (4, "tool")]
    assert await cli.zf.org.get(levels_path) == policy
