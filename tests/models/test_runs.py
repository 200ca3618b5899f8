"""End-to-end runs through the HTTP model adapters and a socket."""

import json
from itertools import pairwise

import pytest
from pydantic import ValidationError

from tests.support import provider_formats as formats
from tests.support.provider_formats import ModelOutput
from tests.support.providers import KEY, MODEL, PROVIDERS, RawResponse
from zupflow.testing import ApiError

parametrize_providers = pytest.mark.parametrize("kind", PROVIDERS)


def look_up(order: int):
    return f"Order {order} cost 30 €."


def refund(order: int):
    return "Refunded."


async def create_connection(zf, provider, kind, key=KEY):
    return await zf.org.post(
        "/model-connections", provider=kind, api_key=key, base_url=provider.url
    )


async def create_agent(zf, provider, kind, **model_fields):
    connection = await create_connection(zf, provider, kind)
    model = await zf.org.post("/models", connection_id=connection["id"], name=MODEL, **model_fields)
    app = await zf.app(look_up, refund)
    return await zf.agent(app, model_id=model["id"]), app


async def run_agent(zf, agent, **fields):
    return await zf.ws.post(f"/agents/{agent['id']}/runs?wait=50", input="Refund it", **fields)


@parametrize_providers
async def test_each_request_has_previous_request_as_prefix_across_restart(live, provider, kind):
    provider.script(
        ModelOutput("Looking…", [("look_up", {"order": 7}), ("look_up", {"order": 8})], "sig-1"),
        ModelOutput("", [("refund", {"order": 7})], "sig-2"),
        "It is refunded.",
    )
    agent, app = await create_agent(live, provider, kind, max_output_tokens=2000)
    await live.org.patch(f"/apps/{app['id']}/tool-levels", levels={"refund": "approve"})

    waiting_run = await run_agent(live, agent, session_id="s")
    await live.restart()
    await live.decide(waiting_run)
    finished_run = await live.ws.get(f"/runs/{waiting_run['id']}", wait=50)

    assert (finished_run["status"], finished_run["output"]) == ("completed", "It is refunded.")
    assert finished_run["usage"] == {
        "input_tokens": 300,
        "output_tokens": 60,
        "cached_tokens": 180,
        "cache_write_tokens": 30 if kind in ("anthropic", "openai") else 0,
        "cost": None,
    }
    assert [tool_call.tool for tool_call in live.tools.calls] == ["look_up", "look_up", "refund"]
    assert len(provider.sent) == 3
    for earlier, later in pairwise(provider.sent):
        assert later.startswith(earlier.removesuffix(b"]}"))
    assert all(part.encode() in provider.sent[2] for part in ("sig-1", "sig-2", "8 cost 30 €"))
    assert "sig-1" not in json.dumps(await live.events(finished_run))

    await run_agent(live, agent, session_id="s")
    assert b"It is refunded." in provider.sent[3]
    assert b"sig-" not in provider.sent[3]
    provider.check_requests(kind)


@parametrize_providers
async def test_truncated_or_invalid_arguments_are_not_executed_or_replayed(live, provider, kind):
    provider.script(
        ModelOutput(calls=[("refund", {"order": 7}), ("refund", '{"order": 71')], cut=True),
        ModelOutput(calls=[("refund", "{'order': 72}"), ("refund", "[73]"), ("no.such tool", {})]),
        "Sorry.",
    )
    agent, _ = await create_agent(live, provider, kind)

    finished_run = await run_agent(live, agent)

    assert (finished_run["output"], live.tools.calls) == ("Sorry.", [])
    last_request = provider.sent[-1]
    assert (last_request.count(b"cut off"), last_request.count(b"not a complete JSON object")) == (
        2,
        2,
    )
    assert not any(fragment in last_request for fragment in (b": 71", b": 72", b"[73]", b"no.such"))
    provider.check_requests(kind)


async def test_transient_error_is_retried_and_billing_error_is_not(live, provider):
    provider.script(
        RawResponse({"error": {"code": "rate_limit_exceeded"}}, 429, {"retry-after-ms": "10"}),
        "Hello.",
        RawResponse({"error": {"type": "insufficient_quota"}}, 429),
    )
    agent, _ = await create_agent(live, provider, "openai")
    assert (await run_agent(live, agent))["output"] == "Hello."
    assert (await run_agent(live, agent))["error"]["code"] == "billing"
    assert len(provider.sent) == 3


@parametrize_providers
async def test_listing_models_validates_connection_key(live, provider, kind):
    connection = await create_connection(live, provider, kind, "sk-wrong-0123456789")
    path = f"/model-connections/{connection['id']}"
    with pytest.raises(ApiError) as caught:
        await live.org.get(f"{path}/models")
    assert (caught.value.status, caught.value.error["code"]) == (424, "key_refused")

    await live.org.patch(path, api_key=f" {KEY}\n")
    listed = (await live.org.get(f"{path}/models"))["data"]
    assert [(model["name"], model["retires_on"]) for model in listed] == [
        ("model-a", None),
        ("model-b", None),
        ("model-c", "2031-01-14"),
    ]


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("responses", {"input": [{"type": "function_call_output", "outcome": ""}]}),
        ("completions", {"messages": [{"role": "tool", "content": "no id"}]}),
        ("completions", {"messages": [], "max_token": 1}),
        ("messages", {"max_tokens": 1, "messages": [{"role": "user", "content": [{"type": "x"}]}]}),
    ],
)
def test_sdk_type_check_rejects_invalid_request(route, body):
    with pytest.raises(ValidationError):
        formats.check_request(route, {"model": "m", "stream": True, **body})
