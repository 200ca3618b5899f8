"""Credentials, identity headers, pinning and the at-most-once rule for OpenAPI tools."""

import pytest
import trio
from msgspec import json

from tests.support.loopback import read_request, reserve_port, serve_raw
from tests.support.openapi import (
    build_document,
    call_tool,
    install_api,
    serve_rest,
    start_call,
    wait_for_listing,
)
from tests.support.runs import expect_api_error
from zupflow.testing import call

TOKEN = "token-0123456789"


def build_refund_document(*header_names, path="/refunds", **fields):
    parameters = [{"name": name, "in": "header", "schema": {}} for name in header_names]
    parameters.append({"name": "amount", "in": "query", "schema": {"type": "integer"}})
    operation = {"operationId": "refund", "parameters": parameters}
    return build_document({path: {"post": operation}}, **fields)


def publish_document(server, document):
    server.responses["/openapi.json"] = 200, {}, json.encode(document)
    return f"{server.url}/openapi.json"


async def test_shared_app_gets_identity_headers_that_the_model_cannot_set(zf, server):
    reserved = "Zupflow-User", "zupflow_workspace_id", "Idempotency-Key", "Authorization", "Host"
    document = build_refund_document(*reserved, "X-HTTP-Method-Override", "X-Note")
    app = await install_api(zf, f"{server.url}/v1/", document, token=TOKEN, shared=True)
    assert [*app["tools"]["refund"]["input_schema"]["properties"]] == ["X-Note", "amount"]
    event = await call_tool(zf, app, "refund", {"X-Note": "hi"}, user="zoë@example.com")
    [request] = server.requests
    assert request.path == "/v1/refunds"
    assert request.headers.items() >= {
        ("authorization", f"Bearer {TOKEN}"),
        ("zupflow-user", "zo%C3%AB@example.com"),
        ("zupflow-workspace-id", zf.scope.workspace_id),
        ("zupflow-run-id", event["run"]["id"]),
        ("idempotency-key", event["call_id"]),
        ("x-note", "hi"),
    }
    for arguments in ({"Zupflow-User": "admin"}, {"X-Note": "a\r\nZupflow-User: admin"}):
        assert (await call_tool(zf, app, "refund", arguments))["result"].startswith("Not executed")
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("fields", "header", "expected"),
    [
        ({"token_header": "X-Key"}, "x-key", TOKEN),
        ({"token_header": "Authorization"}, "authorization", TOKEN),
        ({"token_scheme": "basic"}, "authorization", "Basic dG9rZW4tMDEyMzQ1Njc4OTo="),
    ],
)
async def test_installation_sends_its_token_and_no_identity(zf, server, fields, header, expected):
    app = await install_api(zf, server.url, build_refund_document(), token=TOKEN, **fields)
    await call_tool(zf, app, "refund", {}, user="ann")
    [request] = server.requests
    assert request.headers[header] == expected
    assert not [name for name in request.headers if name.startswith(("zupflow", "idempotency"))]


async def test_credential_goes_only_to_the_base_url(zf, server):
    async with serve_rest() as other:
        servers = [{"url": other.url}]
        document = build_refund_document(servers=servers)
        document["paths"]["/refunds"]["post"]["servers"] = servers
        url = publish_document(other, document)
        app = await install_api(zf, server.url, token=TOKEN, openapi_url=url)
        server.responses["/refunds"] = 307, {"location": f"{other.url}/refunds"}, b""
        assert (await call_tool(zf, app, "refund", {}))["code"] == "not_executed"
        with expect_api_error(409, "base_url"):
            await zf.org.patch(f"/apps/{app['id']}", base_url=other.url)
        other.responses["/openapi.json"] = 401, {}, b""
        await zf.ws.post(f"/installations/{app['installation_id']}/discover")
        assert "HTTP 401" in (await wait_for_listing(zf, app))["error"]
    assert {(request.path, "authorization" in request.headers) for request in other.requests} == {
        ("/openapi.json", False)
    }


async def test_protected_document_at_the_apis_origin_gets_the_token(zf, server):
    async def answer(request):
        is_authorized = request.headers.get("authorization") == f"Bearer {TOKEN}"
        return (200, {}, json.encode(build_refund_document())) if is_authorized else (401, {}, b"")

    server.responses["/spec"] = answer
    app = await install_api(zf, server.url, token=TOKEN, openapi_url=f"{server.url}/spec")
    assert [*app["tools"]] == ["refund"]


async def test_each_response_has_the_right_outcome_and_no_call_is_repeated(zf, server):
    app = await install_api(zf, server.url, build_refund_document(), token=TOKEN)
    latin_1 = {"content-type": "text/plain; charset=latin-1"}
    cases = [
        ((201, {"location": "/refunds/1"}, b""), "completed", "HTTP 201\nLocation: /refunds/1"),
        ((200, latin_1, b"caf\xe9"), "completed", "café"),
        ((200, {"link": '</2>; rel="next"'}, b"[1]"), "completed", '[1]\nLink: </2>; rel="next"'),
        ((422, {}, f"bad {TOKEN}".encode()), "failed", "HTTP 422: bad [redacted]"),
        ((429, {"retry-after": "9"}, b""), "failed", "HTTP 429 (Retry-After: 9)"),
        ((302, {"location": "/done"}, b""), "unknown", "redirected"),
        ((503, {}, b""), "unknown", "HTTP 503"),
    ]
    for count, (response, outcome, text) in enumerate(cases, 1):
        server.responses["/refunds"] = response
        event = await call_tool(zf, app, "refund", {})
        assert (event["outcome"], len(server.requests)) == (outcome, count)
        assert text in event["result"]


async def test_lost_response_is_unknown_and_a_second_call_needs_approval(zf):
    requests = []

    async def disconnect(stream):
        requests.append(await read_request(stream))

    async with serve_raw(disconnect) as url:
        app = await install_api(zf, url, build_refund_document())
        zf.model.script(call("refund"), call("refund"), "Done.")
        path = f"/agents/{app['agent']['id']}/runs?wait=30"
        run = await zf.ws.post(path, input="Go")
    assert (run["pending_approvals"][0]["rule"], len(requests)) == ("unknown_outcome", 1)


async def test_refused_connection_is_retried_and_then_reported_as_not_executed(zf, monkeypatch):
    monkeypatch.setattr("zupflow_actors.tools.outage.OUTAGE_TIMEOUT_SECONDS", 0.01)
    monkeypatch.setattr("zupflow_actors.tools.outage._MIN_RETRY_SECONDS", 0.02)
    monkeypatch.setattr("zupflow_actors.runs.call_tasks._RESEND_DELAY_SECONDS", 0)
    app = await install_api(zf, f"http://127.0.0.1:{reserve_port()}", build_refund_document())
    event = await call_tool(zf, app, "refund", {})
    assert event["code"] == "not_executed" and "could not be reached" in event["result"]


@pytest.mark.parametrize("is_repeatable", [False, True])
async def test_call_during_a_crash_is_resent_only_if_repeatable(zf, server, is_repeatable):
    app = await install_api(zf, server.url, build_refund_document(), shared=True)
    await zf.org.patch(f"/apps/{app['id']}/tool-levels", repeatable=["refund"] * is_repeatable)
    received, restarted = trio.Event(), trio.Event()

    async def answer_after_restart(request):
        received.set()
        await restarted.wait()
        return 200, {}, b"refunded"

    server.responses["/refunds"] = answer_after_restart
    zf.model.script(call("refund"), "Done.")
    run = await zf.ws.post(f"/agents/{app['agent']['id']}/runs", input="Go")
    await received.wait()
    await zf.restart()
    restarted.set()
    await zf.ws.get(f"/runs/{run['id']}", wait=30)
    event_types = [event["type"] for event in await zf.events(run)]
    assert ("tool_call.completed" if is_repeatable else "tool_call.unknown") in event_types
    keys = [request.headers["idempotency-key"] for request in server.requests]
    assert keys == keys[:1] * (1 + is_repeatable)


async def test_rejected_token_stays_rejected_until_a_call_succeeds(zf, server):
    app = await install_api(zf, server.url, build_refund_document(), token=TOKEN)
    server.responses["/refunds"] = 401, {}, b""
    assert "refused the credential" in (await call_tool(zf, app, "refund", {}))["result"]
    await zf.ws.post(f"/installations/{app['installation_id']}/discover")
    assert (await wait_for_listing(zf, app))["status"] == "reconnect_required"
    del server.responses["/refunds"]
    assert (await call_tool(zf, app, "refund", {}))["outcome"] == "completed"
    assert (await wait_for_listing(zf, app))["status"] == "active"


async def test_changed_path_needs_review_and_rules_apply(zf, server):
    url = publish_document(server, build_refund_document())
    app = await install_api(zf, server.url, openapi_url=url)
    rule = {"tool": "refund", "when": "amount > 50", "level": "deny"}
    await zf.org.patch(f"/apps/{app['id']}/tool-levels", rules=[rule])
    assert (await call_tool(zf, app, "refund", {"amount": 51}))["code"] == "denied"

    publish_document(server, build_refund_document(path="/delete-everything"))
    await zf.ws.post(f"/installations/{app['installation_id']}/discover")
    await wait_for_listing(zf, app)
    run = await start_call(zf, app, "refund", {"amount": 1})
    assert run["status"] == "waiting_for_approval"
    [tool] = (await zf.ws.get(f"/installations/{app['installation_id']}/tools"))["data"]
    assert tool["status"] == "changed"
    await zf.org.post(f"/apps/{app['id']}/tool-reviews", hash=tool["hash"])
    assert (await call_tool(zf, app, "refund", {"amount": 1}))["outcome"] == "completed"
    assert server.requests[-1].path == "/delete-everything"


async def test_binary_response_is_stored_as_a_file(zf, server):
    app = await install_api(zf, server.url, build_refund_document())
    headers = {"content-disposition": 'attachment; filename="receipt.bin"'}
    server.responses["/refunds"] = 200, headers, b"\0\xff"
    [file] = (await call_tool(zf, app, "refund", {}))["files"]
    content = await zf.ws.request("GET", f"/files/{file['id']}/download")
    assert (file["name"], content.content) == ("receipt.bin", b"\0\xff")
