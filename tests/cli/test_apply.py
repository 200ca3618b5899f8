import json

import click
import pytest

from tests.support.flows import build_linear_flow, build_message_node, build_node
from tests.support.manifests import (
    SECRETS,
    list_audit_actions,
    replace_in_file,
    summarize_changes,
    write_manifest,
)
from zupflow.core.formats.documents import read_document
from zupflow.main import call
from zupflow.manifests import reading
from zupflow.manifests.entries import ManifestError
from zupflow.testing import Chat


async def test_example_manifest_creates_working_agent_and_is_idempotent(cli, file):
    before = await list_audit_actions(cli)
    planned = await cli.json("apply", file, "--dry-run")
    assert await list_audit_actions(cli) == before
    assert summarize_changes(await cli.json("apply", file)) == summarize_changes(planned)
    before = await list_audit_actions(cli)
    assert (await cli("apply", file, "--prune")).stdout == "Nothing to change.\n"
    assert await list_audit_actions(cli) == before
    cli.zf.model.script(call("refund_order", amount=80), "Done.")
    [approval] = (await cli.json("run", "Support", "Refund it", status=3))["pending_approvals"]
    assert approval["reason"] == "Large refunds need a person."


async def test_changed_secret_is_detected_and_never_printed(cli, file):
    replace_in_file(
        file, ("https://shop.example.com/mcp", "https://shop.example.com/${SHOP_TOKEN}")
    )
    outputs = [await cli("apply", file, "--dry-run"), await cli("apply", file, "--json")]
    new_secrets = {name: f" {value}-new\r\n" for name, value in SECRETS.items()}
    for options in (["--dry-run"], ["--dry-run", "--json"], ["--json"]):
        outputs.append(await cli("apply", file, *options, **new_secrets))
    assert summarize_changes(json.loads(outputs[-1].stdout)) == [
        "update model connection main",
        "update app shop",
        "update connection Telegram",
    ]
    assert not [secret for secret in SECRETS.values() for item in outputs if secret in item.output]
    assert summarize_changes(await cli.json("apply", file, **new_secrets)) == []
    replace_in_file(file, ("https://shop", "http://shop"))
    assert SECRETS["SHOP_TOKEN"] not in (await cli("apply", file, status=2)).output


async def test_secret_check_requires_admin_of_same_scope(cli, file):
    await cli("apply", file)
    [connection] = (await cli.zf.org.get("/model-connections"))["data"]
    check_body = {"name": connection["id"], "secret": SECRETS["OPENAI_API_KEY"]}
    assert (await cli.zf.org.post("/checks/secret", **check_body))["ok"]
    assert not (await cli.zf.ws.post("/checks/secret", **check_body))["ok"]
    key = await cli.zf.org.post("/api-keys", name="Developer", role="developer")
    await cli("apply", file, status=4, ZUPFLOW_API_KEY=key["secret"])


async def test_dry_run_prints_line_diff(cli, file):
    await cli("apply", file)
    replace_in_file(file, ("before you refund it", "first"), ("0 9 *", "0 8 *"))
    rendered = click.unstyle((await cli("apply", file, "--dry-run")).stdout)
    assert (
        "      -Look an order up before you refund it.\n      +Look an order up first." in rendered
    )
    assert 'cron: "0 9 * * mon-fri" → "0 8 * * mon-fri"' in rendered
    assert rendered.endswith("2 to update.\n")


async def test_one_time_schedule_is_applied_once(cli, file):
    cron_line = next(line.strip() for line in file.read_text().splitlines() if "cron:" in line)
    await cli("apply", file)
    replace_in_file(file, (cron_line, "run_at: 2090-06-01T09:00:00+02:00"))
    assert summarize_changes(await cli.json("apply", file)) == ["update schedule Morning report"]
    assert summarize_changes(await cli.json("apply", file)) == []
    (schedule,) = (await cli.zf.ws.get("/schedules"))["data"]
    assert (schedule["cron"], schedule["next_tick_at"]) == (None, "2090-06-01T07:00:00Z")


async def test_deletion_requires_prune_and_is_limited_to_listed_sections(cli, file):
    await cli("apply", file)
    write_manifest(file, agents={}, schedules={})
    assert summarize_changes(await cli.json("apply", file)) == [
        "keep schedule Morning report",
        "keep agent Support",
    ]
    await cli("apply", file, "--prune", "--dry-run")
    assert (await cli.zf.org.get("/agents"))["data"]
    await cli("apply", file, "--prune")
    assert not (await cli.zf.org.get("/agents"))["data"]
    assert (await cli.zf.org.get("/models"))["data"]
    write_manifest(file, models={}, apps={}, flows={}, connections={})
    assert len(summarize_changes(await cli.json("apply", file, "--prune"))) == 5
    assert summarize_changes(await cli.json("apply", file, "--prune")) == []


async def test_prune_of_resource_in_use_fails_before_any_write(cli, file):
    await cli.zf.agent()
    write_manifest(
        file,
        models={},
        flows={"a": {"definition": build_linear_flow(build_message_node("a", "A"))}},
    )
    assert "still used by Assistant" in (await cli("apply", file, "--prune", status=1)).stderr
    assert not (await cli.zf.org.get("/flows"))["data"]


@pytest.mark.parametrize("dependent", ["agent", "knowledge base"])
async def test_prune_of_fallback_or_embedding_model_fails_before_any_write(cli, file, dependent):
    main = {"provider": "openai", "name": "main", "api_key": "${OPENAI_API_KEY}"}
    write_manifest(file, models={"main": main, "spare": main | {"name": "spare"}})
    ids = (await cli.json("apply", file))["ids"]
    if dependent == "agent":
        models = {"model_id": ids["model/main"], "fallback_model_ids": [ids["model/spare"]]}
        await cli.zf.ws.post("/agents", name="Dependent", instructions="", **models)
    else:
        model_id = ids["model/spare"]
        await cli.zf.ws.post("/knowledge-bases", name="Dependent", embedding_model_id=model_id)
    write_manifest(file, models={"main": main}, queues={"billing": {}})
    assert "still used by Dependent" in (await cli("apply", file, "--prune", status=1)).stderr
    assert not (await cli.zf.ws.get("/queues"))["data"]


async def test_removed_field_is_reset_to_default(cli, file):
    app = {"mcp_url": "https://shop.example/mcp", "auth": "token", "token": "${SHOP_TOKEN}"}
    write_manifest(
        file, apps={"shop": app | {"levels": {"refund_order": "allow"}, "timeout_seconds": 5}}
    )
    assert "create installation shop" in summarize_changes(await cli.json("apply", file))
    assert summarize_changes(await cli.json("apply", file)) == []
    write_manifest(file, apps={"shop": app})
    app_id = (await cli.json("apply", file, SHOP_TOKEN="other"))["ids"]["app/shop"]
    assert (await cli.zf.org.get(f"/apps/{app_id}"))["timeout_seconds"] == 300
    policy = await cli.zf.org.get(f"/apps/{app_id}/tool-levels")
    assert policy["levels"] == {"refund_order": "approve"}
    assert (await cli.zf.ws.get("/installations"))["data"][0]["credential_version"] == 2
    write_manifest(file, apps={})
    assert summarize_changes(await cli.json("apply", file, "--prune")) == ["delete app shop"]


async def test_model_with_new_provider_is_replaced_in_its_agents(cli, file):
    await cli("apply", file)
    replace_in_file(file, ("provider: openai", "provider: anthropic"))
    result = await cli.json("apply", file, "--prune")
    [agent] = (await cli.zf.org.get("/agents"))["data"]
    [model] = (await cli.zf.org.get("/models"))["data"]
    assert agent["model_id"] == model["id"] == result["ids"]["model/main"]


async def test_changed_subflow_republishes_its_callers(cli, file):
    def write_flows(text):
        credential = {"secret": "${SHOP_TOKEN}", "origin": "https://Shop.example/"}
        outer = {"definition": build_linear_flow(build_node("go", "subflow", flow="inner"))}
        inner = {
            "definition": build_linear_flow(build_message_node("say", text)),
            "credentials": {"shop": credential},
        }
        write_manifest(file, flows={"outer": outer, "inner": inner})

    write_flows("Old")
    await cli("apply", file)
    assert summarize_changes(await cli.json("apply", file)) == []
    write_flows("New")
    planned = await cli.json("apply", file, "--dry-run", SHOP_TOKEN="other")
    result = await cli.json("apply", file, SHOP_TOKEN="other")
    assert summarize_changes(planned) == summarize_changes(result)
    assert "update credential inner/shop" in summarize_changes(result)
    chat = await Chat.connect(cli.zf, default_flow_id=result["ids"]["flow/outer"])
    assert await chat.say("Hi") == ["New"]


async def test_manifest_is_independent_of_bom_line_endings_and_syntax(cli, file):
    replace_in_file(file, ("Support", "Поддержка 茶"), ("tea shop.", "tea shop. مرحبا 🍵"))
    await cli("apply", file)
    flow = file.with_name("welcome.yaml")
    texts = {item: item.read_text() for item in (file, flow)}
    for encode in (
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        lambda text: f"---\n{text}\n\n".encode(),
        lambda text: json.dumps(read_document(text).value, indent="\t").encode(),
    ):
        for item, text in texts.items():
            item.write_bytes(encode(text))
        assert summarize_changes(await cli.json("apply", file)) == []
    file.write_bytes(texts[file].encode("utf-16"))
    assert "Save the file as UTF-8." in (await cli("apply", file, status=2)).stderr


@pytest.mark.parametrize(
    "text",
    [
        "- a",
        "agents: [a]",
        "agents: {a: text}",
        "agents: {a: {grants: [x], model: {}}}",
        "apps: {a b: {levels: {x: [1]}, rules: [{tool: 1}]}}",
        "flows: {a: {definition: 3}}",
        "flows: {a: {file: missing.yaml}}",
        "flows: {a: {definition: {start: a, nodes: [{id: a, type: subflow, config: {flow: a}}]}}}",
        "connections: {a: {provider: slack, credentials: x}}",
        "schedules: {a: {cron: '@daily'}}",
    ],
)
def test_malformed_manifest_raises_manifest_error(tmp_path, text):
    (file := tmp_path / "zupflow.yaml").write_text(f"\n{text}")
    with pytest.raises(ManifestError) as raised:
        reading.read_manifest(reading.load_file(file), {})
    assert {error.line for error in raised.value.errors} == {2}


OAUTH_CLIENT = {
    "client_id": "${CLIENT_ID}",
    "client_secret": "${CLIENT_SECRET}",
    "authorization_url": "https://id.example.com/authorize",
    "token_url": "https://id.example.com/token",
    "scopes": ["orders.read"],
}


def write_crm_manifest(cli, file, client, auth="oauth2"):
    cli.env |= {"CLIENT_ID": "id-2468", "CLIENT_SECRET": "hush-1357"}
    app = {"mcp_url": "https://crm.example.com/mcp", "auth": auth, "oauth_client": client}
    write_manifest(file, apps={"crm": app})


async def test_oauth_client_is_idempotent_and_its_secret_is_never_printed(cli, file):
    write_crm_manifest(cli, file, OAUTH_CLIENT)
    outputs = [await cli("apply", file, "--dry-run"), await cli("apply", file, "--json")]
    assert summarize_changes(json.loads(outputs[-1].stdout)) == [
        "create app crm",
        "create oauth client crm",
    ]
    [app] = (await cli.zf.org.get("/apps"))["data"]
    path, before = f"/apps/{app['id']}/oauth-client", await list_audit_actions(cli)
    assert (await cli("apply", file, "--prune")).stdout == "Nothing to change.\n"
    assert await list_audit_actions(cli) == before

    write_crm_manifest(cli, file, OAUTH_CLIENT | {"scopes": []})
    for secret, changed in (("hush-1357", ["scopes"]), ("hush-newer", ["client_secret"])):
        outputs += [
            await cli("apply", file, option, CLIENT_SECRET=secret)
            for option in ("--dry-run", "--json")
        ]
        assert [
            list(reported_change["fields"])
            for reported_change in json.loads(outputs[-1].stdout)["changes"]
        ] == [changed]
        services, scope = cli.zf.services, cli.zf.scope.shared
        client = await services.stores.oauth_clients.find_configured_client(scope, app["id"])
        assert (client.client_id, client.scopes) == ("id-2468", [])
        assert await services.vault.read_secret(scope, client.secret_name(app["id"])) == secret
    rendered = "".join(output.stdout + output.stderr for output in outputs)
    assert "hush" not in rendered and "id-2468" not in rendered

    write_crm_manifest(cli, file, OAUTH_CLIENT | {"client_secret": None})
    assert "would erase" in (await cli("apply", file, status=2)).stderr
    write_crm_manifest(cli, file, None)
    assert summarize_changes(await cli.json("apply", file)) == ["keep oauth client crm"]
    assert summarize_changes(await cli.json("apply", file, "--prune")) == [
        "delete oauth client crm"
    ]
    assert (await cli.zf.org.request("GET", path)).status_code == 404


@pytest.mark.parametrize(
    ("change", "auth", "expected_message"),
    [
        ({"client_secret": "plain"}, "oauth2", "Keep secrets out of the file"),
        ({"client_secret": "${UNSET}"}, "oauth2", "Set UNSET"),
        ({"client_id": None}, "oauth2", "required"),
        ({"scope": ["a"]}, "oauth2", "`scopes`"),
        ({"token_url": None}, "oauth2", "or neither"),
        ({"token_url": None, "authorization_url": None}, "oauth2", "Give an issuer"),
        ({"token_url": "http://id.example.com/token"}, "oauth2", "OUTBOUND_ALLOW"),
        ({}, "none", "needs no OAuth client"),
    ],
)
async def test_invalid_oauth_client_changes_nothing(cli, file, change, auth, expected_message):
    write_crm_manifest(cli, file, OAUTH_CLIENT | change, auth)
    stderr = " ".join((await cli("apply", file, status=2)).stderr.split())
    assert expected_message in stderr and "apps.crm.oauth_client" in stderr
    assert (await cli.zf.org.get("/apps"))["data"] == []


async def test_prices_fallbacks_and_output_schema_are_applied(cli, file):
    access = {"provider": "openai", "api_key": "${OPENAI_API_KEY}"}
    models = {
        "main": access | {"name": "big", "prices": {"input": 0.0000005, "output": 10}},
        "spare": access | {"name": "small"},
    }
    agent = {"model": "main", "instructions": "", "output_schema": {"type": "object"}}
    write_manifest(file, models=models, agents={"Support": agent | {"fallback_models": ["spare"]}})
    await cli("apply", file)
    assert (await cli("apply", file)).stdout == "Nothing to change.\n"
    stored = {model["name"]: model for model in (await cli.zf.org.get("/models"))["data"]}
    assert stored["big"]["prices"] == {"input": "0.0000005", "output": "10"}
    stored_agent = await cli.zf.ws.get("/agents/Support")
    assert stored_agent["fallback_model_ids"] == [stored["small"]["id"]]
    assert stored_agent["output_schema"] == agent["output_schema"]
    write_manifest(file, models={"main": models["main"]}, agents={"Support": agent})
    assert "delete model small" in summarize_changes(await cli.json("apply", file, "--prune"))
