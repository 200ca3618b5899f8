import json
import re

from tests.support.flows import build_linear_flow, build_message_node, build_node
from tests.support.manifests import (
    SECRETS,
    list_audit_actions,
    replace_in_file,
    write_manifest,
)
from zupflow.testing import Api


async def test_all_errors_are_reported_with_line_numbers_before_any_write(cli, file):
    replace_in_file(
        file,
        ("${OPENAI_API_KEY}", "sk-in-the-file"),
        ("${SHOP_TOKEN}", "${NOT_SET}"),
        ("amount > 50", "amount >"),
        ("model: main", "model: mian"),
        ("    flows: [welcome]", "    flwos: [welcome]"),
        ("0 9 * * mon-fri", "every day"),
    )
    replace_in_file(file.with_name("welcome.yaml"), ("type: send_message", "type: send_mesage"))
    before, process_result = (
        await list_audit_actions(cli),
        await cli("apply", file, "--json", status=2),
    )
    locations = [
        (error["line"], error["path"]) for error in json.loads(process_result.stdout)["faults"]
    ]
    assert locations == [
        (9, "nodes[1].type"),
        (6, "models.main.api_key"),
        (13, "apps.shop.token"),
        (17, "apps.shop.rules[0].when"),
        (21, "agents.Support.model"),
        (39, "connections.Telegram.flwos"),
        (44, "schedules.Morning report.cron"),
    ]
    assert "Did you mean `main`?" in process_result.stderr
    assert "sk-in-the-file" not in process_result.output
    assert await list_audit_actions(cli) == before


async def test_server_dependent_errors_are_reported_before_any_write(cli, file):
    await cli("apply", file)
    replace_in_file(
        file,
        ("your-model", "another-model"),
        ("https://shop", "http://shop"),
        ("shared: true", "shared: false"),
    )
    before, result = await list_audit_actions(cli), await cli.json("apply", file, status=2)
    errors = {error["line"]: error["message"] for error in result["faults"]}
    assert "cannot change" in errors[12]
    assert "ZUPFLOW_OUTBOUND_ALLOW" in str(result["faults"])
    assert await list_audit_actions(cli) == before


async def test_file_and_server_errors_are_reported_together(cli, file):
    await cli("apply", file)
    replace_in_file(
        file,
        ("https://shop", "http://shop"),
        ("shared: true", "shared: false"),
        ("model: main", "model: mian"),
    )
    before, result = await list_audit_actions(cli), await cli.json("apply", file, status=2)
    paths = {error["path"] for error in result["faults"]}
    assert paths == {"apps.shop.mcp_url", "apps.shop.shared", "agents.Support.model"}
    assert await list_audit_actions(cli) == before


async def test_token_rejected_by_provider_is_reported_at_its_line_before_any_write(cli, file):
    cli.zf.channels["telegram"].revoked.add(SECRETS["TELEGRAM_TOKEN"])
    for model_name in ("first", "second"):  # for a new connection, and then for an existing one
        file.write_text(re.sub(r"(?m)^    name: .*", f"    name: {model_name}", file.read_text()))
        before, result = await list_audit_actions(cli), await cli.json("apply", file, status=2)
        assert [detail["line"] for detail in result["faults"]] == [37]
        await cli("apply", file, "--dry-run", TELEGRAM_TOKEN="1:good")
        assert await list_audit_actions(cli) == before
        await cli("apply", file, TELEGRAM_TOKEN="1:good")


async def test_bot_that_is_connected_in_another_workspace_is_reported_before_any_write(cli, file):
    credentials = {"bot_token": SECRETS["TELEGRAM_TOKEN"]}
    workspace = await cli.zf.org.post("/workspaces", name="Other")
    other = Api(cli.zf.http, f"/v1/workspaces/{workspace['id']}", cli.env["ZUPFLOW_API_KEY"])
    await other.post("/connections", provider="telegram", credentials=credentials)
    before, result = await list_audit_actions(cli), await cli.json("apply", file, status=2)
    [error] = result["faults"]
    assert error["path"].endswith(".credentials")
    assert "already has a connection" in error["message"]
    assert await list_audit_actions(cli) == before


async def test_references_schedules_and_imports_are_checked_before_any_write(cli, file):
    model = {"provider": "anthropic", "name": "claude", "api_key": "${OPENAI_API_KEY}"}
    connection = {"provider": "telegram", "credentials": {"bot_token": "${TELEGRAM_TOKEN}"}}
    nodes = {
        "ambiguous": build_node("a", "route", model="claude", routes=["sales"], input="Hi"),
        "missing": build_node("a", "search_knowledge", knowledge_base="none", variable="found"),
        "greeting": build_message_node("a", "Hi"),
    }
    sub_agents = [{"agent": "B", "name": "next"}]
    write_manifest(
        file,
        models={"main": model, "copy": model},
        apps={
            "shop": {
                "openapi": {"openapi": "3.1.0", "paths": {"/a": {"get": {}}}},
                "base_url": "https://shop.example",
                "bound_arguments": {"customer_id": "user"},
            }
        },
        knowledge_bases={
            "help": {"embedding_model": "main", "documents": [{"external_id": "a", "file": "a.md"}]}
        },
        agents={
            "A": {"model": "main", "instructions": "", "sub_agents": sub_agents},
            "B": {"model": "main", "instructions": ""},
        },
        flows={key: {"definition": build_linear_flow(node)} for key, node in nodes.items()},
        connections={"first": connection, "second": connection},
        schedules={
            "past": {"agent": "A", "input": "Hi", "run_at": "2001-01-01T00:00:00Z"},
            "no contact": {"flow": "greeting", "cron": "0 9 * * *"},
            "unknown contact": {"flow": "greeting", "cron": "0 9 * * *", "contact_id": "x"},
        },
    )
    before, result = await list_audit_actions(cli), await cli.json("apply", file, status=2)
    assert [error["path"] for error in result["faults"]] == [
        "apps.shop.bound_arguments",
        "knowledge_bases.help.embedding_model",
        "knowledge_bases.help.documents[0].file",
        "flows.ambiguous.definition.nodes[0].config.model",
        "flows.missing.definition.nodes[0].config.knowledge_base",
        "connections.second.credentials",
        "schedules.past.run_at",
        "schedules.no contact.contact_id",
        "schedules.unknown contact.contact_id",
    ]
    assert await list_audit_actions(cli) == before


async def test_count_limit_is_checked_before_any_write(cli, file):
    write_manifest(file, knowledge_bases={f"base {index}": {} for index in range(101)})
    assert "The limit is 100." in (await cli("apply", file, status=2)).stderr
    assert (await cli.zf.org.get("/knowledge-bases"))["data"] == []
