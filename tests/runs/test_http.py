import json

import httpx
import pytest
import trio

from tests.support.runs import Gate, expect_api_error, refund
from zupflow.core.runs.records import RUNS_TOPIC
from zupflow.testing import Api, ApiError, call

STREAM = {"Accept": "text/event-stream"}


def parse_sse_frames(text):
    blocks = [block for block in text.split("\n\n") if block and not block.startswith(":")]
    return [dict(line.split(": ", 1) for line in block.split("\n")) for block in blocks]


async def test_wait_returns_when_run_needs_approval_and_when_it_ends(zf):
    zf.model.script(call("refund", order=7), "Done.")
    agent = await zf.agent(await zf.app(refund, level="approve"))
    run = await zf.ws.post(f"/agents/{agent['id']}/runs?wait=55", input="Refund")
    call_id = run["pending_approvals"][0]["call_id"]
    path = f"/runs/{run['id']}/approvals?wait=55"
    assert (await zf.ws.post(path, call_id=call_id, decision="approved"))["output"] == "Done."
    with expect_api_error(400, "wait"):
        await zf.ws.get(f"/runs/{run['id']}", wait=56)


async def test_stream_delivers_deltas_in_order_resumes_and_closes(zf):
    gate = Gate("One two three")
    zf.model.script(gate.slow)
    run = await zf.run(await zf.agent())
    path, responses = f"/runs/{run['id']}/events", []

    async def read_stream():
        responses.append(await zf.ws.request("GET", path, headers=STREAM))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(read_stream)
        await zf.advance(40)
        gate.opened.set()
    assert responses[0].headers["x-accel-buffering"] == "no"
    assert responses[0].text.count(": heartbeat") == 2
    seen = parse_sse_frames(responses[0].text)
    assert [frame["event"] for frame in seen] == [
        *("run.queued", "run.started"),
        *["message.delta"] * 3,
        *("message.assistant", "run.completed"),
    ]
    assert (
        "".join(json.loads(frame["data"])["data"]["text"] for frame in seen[2:5]) == "One two three"
    )
    for last, expected in [("2", ["3", "4"]), ("4", [])]:
        resumed = await zf.ws.request("GET", path, headers=STREAM | {"Last-Event-ID": last})
        assert [frame["id"] for frame in parse_sse_frames(resumed.text)] == expected


async def test_stream_disconnect_does_not_affect_run(zf):
    gate = Gate()
    zf.model.script(gate.slow)
    agent = await zf.agent()
    async with httpx.AsyncClient(base_url=await zf.listen(), trust_env=False, timeout=60) as http:
        headers = STREAM | {"Authorization": f"Bearer {zf.ws.key}"}
        path = f"{zf.ws.path}/agents/{agent['id']}/runs"
        async with http.stream("POST", path, json={"input": "Hi"}, headers=headers) as stream:
            assert b"run.queued" in await anext(stream.aiter_bytes())
        gate.opened.set()
        run = await Api(http, stream.headers["location"], zf.ws.key).get(wait=5)
    assert run["status"] == "completed"


async def test_run_events_are_published_in_workspace_and_environment(zf):
    agent, workspace_notices, environment_notices = await zf.agent(), [], []
    bus = zf.services.bus
    with (
        bus.subscribe(zf.scope, RUNS_TOPIC, workspace_notices.append),
        bus.subscribe(zf.scope.shared, RUNS_TOPIC, environment_notices.append),
    ):
        run = await zf.run(agent)
    assert workspace_notices == environment_notices
    published = [kind for notice in workspace_notices for kind in json.loads(notice)[3]]
    assert published == [event["type"] for event in await zf.events(run)]


async def test_idempotency_key_starts_one_run_and_returns_secret_once(zf):
    agent, key = await zf.agent(), {"Idempotency-Key": "order-7"}
    path = f"/agents/{agent['id']}/runs?wait=5"
    first = await zf.ws.request("POST", path, json={"input": "Hi", "user": "a"}, headers=key)
    repeated = await zf.ws.request("POST", path, json={"user": "a", "input": "Hi"}, headers=key)
    other = await zf.ws.request("POST", path, json={"input": "Other"}, headers=key)
    assert (first.json(), len(zf.model.turns), other.status_code) == (repeated.json(), 1, 409)
    new = {"name": "Backend", "role": "viewer"}
    created = [
        (await zf.org.request("POST", "/api-keys", json=new, headers=key)).json() for _ in "12"
    ]
    assert created[0]["secret"] and created[1] == created[0] | {"secret": None}


@pytest.mark.parametrize(
    ("body", "field", "hint"),
    [
        (b'{"inpt": "Hi"}', "inpt", "Did you mean `input`?"),
        (b"{}", "input", "required"),
        (b"", "input", "required"),
        (b'{"input": 7}', "input", "Expected `str`"),
        (b'{"input": "  "}', "input", "blank"),
        (b"[]", "body", "Expected `object`"),
        (b'{"input": "Hi", "context": %s1%s}' % (b'{"a":' * 99, b"}" * 99), "context", "nesting"),
        (b'{"input": "Hi", "context": {"a": %s' % (b"[" * 200_000), None, "nesting"),
        (b'{"input": "Hi",', None, "valid JSON"),
        (b'{"input": "\xff"}', None, "UTF-8"),
    ],
    ids=range(10),
)
async def test_invalid_input_names_field_and_changes_nothing(zf, body, field, hint):
    agent = await zf.agent()
    response = await zf.ws.request("POST", f"/agents/{agent['id']}/runs", content=body)
    error = response.json()["error"]
    assert response.status_code == 400 and hint in error["message"]
    assert list(error["fields"]) == ([field] if field else [])
    assert (await zf.ws.get("/runs"))["data"] == []


async def test_nul_lone_surrogates_and_byte_order_mark_are_accepted(zf):
    agent = await zf.agent()
    body = rb'{"input": "a\u0000b \ud800 \ud83d\ude00 \\u0000", "session_id": "\u0000"}'
    path = f"/agents/{agent['id']}/runs?wait=5"
    run = (await zf.ws.request("POST", path, content=b"\xef\xbb\xbf" + body)).json()
    assert run["output"] == "You said: a\ufffdb \ufffd \U0001f600 \\u0000"
    assert (await zf.ws.request("GET", "/runs/%00")).status_code == 404
    assert (await zf.ws.request("GET", "/runs?q=%00&cursor=%ed%a0%80")).status_code == 200


async def test_oversized_body_and_unknown_route_use_standard_error_format(zf):
    with expect_api_error(413):
        await zf.org.post("/workspaces", name="x" * 5_000_000)
    with expect_api_error(404):
        await zf.ws.get("/nothing")
    with expect_api_error(405):
        await zf.ws.delete("/runs")
    with expect_api_error(400, "statsu"):
        await zf.ws.get("/runs", statsu="failed")


@pytest.mark.parametrize(
    ("field", "value", "hint"),
    [("key", "my shop", "40 letters"), ("name", " ", "blank"), ("token", "a\nb", "one line")],
)
async def test_malformed_text_field_gets_readable_error(zf, field, value, hint):
    app = {"key": "a", "name": "A", "mcp_url": "https://a.example", "auth": "token", "token": "t"}
    with pytest.raises(ApiError) as exception_info:
        await zf.org.post("/apps", shared=True, **app | {field: value})
    assert hint in exception_info.value.error["fields"][field]
