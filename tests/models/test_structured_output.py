"""Output schemas: validation, retries, the providers' native modes and typed clients."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import httpx
import msgspec
import openai
import pydantic
import pytest

from tests.support.models import create_model
from tests.support.provider_formats import ModelOutput
from tests.support.providers import KEY, MODEL, PROVIDERS, RawResponse
from tests.support.runs import list_event_data
from zupflow.client import AsyncZupflow, OutputError, parse_output
from zupflow.core.agents.turns import Completion
from zupflow.testing import ApiError, Harness, call

SCHEMA = {
    "type": "object",
    "properties": {"order": {"type": "integer", "minimum": 1}},
    "required": ["order"],
}
VALID, INVALID = '{"order": 7}', '{"order": 0}'


def look_up(order: int = 1):
    return "Found."


@pytest.mark.parametrize("text", [VALID, f"```json\n{VALID}\n```", f"\ufeffHere it is: {VALID}."])
async def test_json_is_extracted_from_the_answer(zf, text):
    zf.model.script(text)
    run = await zf.run(await zf.agent(output_schema=SCHEMA))
    assert (run["output"], run["output_json"], run["turns"]) == (VALID, {"order": 7}, 1)
    assert '"minimum":1' in zf.model.turns[0].instructions


@pytest.mark.both_databases
async def test_invalid_answer_is_requested_again_and_omitted_from_history(zf):
    agent = await zf.agent(await zf.app(look_up, level="approve"), output_schema={"type": "array"})
    zf.model.script(INVALID, call("look_up"), VALID)
    run = await zf.run(agent, session_id="s", output_schema=SCHEMA)
    await zf.restart()
    assert (await zf.decide(run))["output_json"] == {"order": 7}
    assert "order: 0 is less than the minimum of 1" in zf.model.turns[-1].messages[2].text

    zf.model.script("[]")
    assert (await zf.run(agent, "Next", session_id="s"))["output_json"] == []
    texts = [message.text for message in zf.model.turns[-1].messages]
    assert texts == ["Hello", "", "Found.", VALID, "Next"]


@pytest.mark.parametrize(
    ("reply", "fields", "turn_count"),
    [
        (INVALID, {}, 3),
        ("", {}, 3),
        ('{"order": NaN}', {"output_retries": 0}, 1),
        ('[{"order": 7}, {"order"', {"max_turns": 2}, 2),
        (Completion(VALID, stop="length"), {}, 3),
        (Completion("No.", stop="refusal"), {}, 1),
    ],
)
async def test_run_fails_after_its_retries_and_can_be_retried(zf, reply, fields, turn_count):
    zf.model.script(reply)
    run = await zf.run(await zf.agent(**fields), output_schema=SCHEMA)
    assert (run["error"]["code"], run["turns"]) == ("invalid_output", turn_count)
    assert run["output"] is run["output_json"] is None
    events = await list_event_data(zf, run, "output.invalid")
    assert [event["will_retry"] for event in events] == [True] * (turn_count - 1) + [False]
    zf.model.script(VALID)
    retry = await zf.read(await zf.ws.post(f"/runs/{run['id']}/retry"))
    assert retry["output_json"] == {"order": 7}


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "objekt"},
        {"$ref": "https://schemas.example/order.json"},
        {"pattern": "^(?!a)"},
        {"description": "x" * 70_000},
    ],
)
async def test_unusable_schema_is_rejected(zf, schema):
    agent = await zf.agent()
    for request in (
        lambda: zf.run(agent, output_schema=schema),
        lambda: zf.org.patch(f"/agents/{agent['id']}", output_schema=schema),
    ):
        with pytest.raises(ApiError, match=r"400.*output_schema"):
            await request()


async def run_with_provider(zf, provider, kind, *apps, schema=SCHEMA, **model_fields):
    connection = await zf.org.post(
        "/model-connections", provider=kind, api_key=KEY, base_url=provider.url
    )
    model_id = await create_model(zf, MODEL, connection["id"], **model_fields)
    agent = await zf.agent(*apps, model_id=model_id, output_schema=schema)
    run = await zf.ws.post(f"/agents/{agent['id']}/runs?wait=50", input="Which order?")
    assert run["output_json"] == {"order": 7}
    provider.check_requests(kind)


def get_native_format(request):
    containers = request.get("text", {}), request.get("output_config", {})
    chat_format = request.get("response_format", {}).get("json_schema")
    return chat_format or containers[0].get("format") or containers[1].get("format")


@pytest.mark.parametrize("kind", PROVIDERS)
async def test_native_mode_is_used_and_the_original_schema_is_enforced(live, provider, kind):
    provider.script(INVALID, VALID)
    options = {"output_config": {"effort": "low"}} if kind == "anthropic" else {}
    await run_with_provider(live, provider, kind, options=options)
    request, _ = provider.requests
    schema = get_native_format(request)["schema"]
    assert schema["additionalProperties"] is False and schema["required"] == ["order"]
    if kind == "anthropic":
        assert request["output_config"]["effort"] == "low"
        assert schema["properties"]["order"] == {"type": "integer"}
    else:
        assert get_native_format(request)["strict"]


@pytest.mark.parametrize("kind", ["openai", "anthropic"])
async def test_free_form_object_is_not_closed(live, provider, kind):
    provider.script(VALID)
    await run_with_provider(live, provider, kind, schema={"type": "object"})
    expected = {
        "type": "json_schema",
        "name": "output",
        "schema": {"type": "object"},
        "strict": False,
    }
    assert get_native_format(provider.requests[0]) == (expected if kind == "openai" else None)


@pytest.mark.parametrize("kind", ["openai", "anthropic", "openai_compatible"])
async def test_rejected_native_mode_is_removed(live, provider, kind):
    provider.script(RawResponse({"error": {"message": "Unavailable for this model."}}, 400), VALID)
    await run_with_provider(live, provider, kind)
    assert [bool(get_native_format(request)) for request in provider.requests] == [True, False]


async def test_compatible_server_can_call_tools_before_it_is_constrained(live, provider):
    provider.script(ModelOutput("", [("look_up", {})]), "It is order 7.", VALID)
    await run_with_provider(live, provider, "openai_compatible", await live.app(look_up))
    modes = [(bool(get_native_format(r)), r.get("tool_choice")) for r in provider.requests]
    assert modes == [(False, None), (False, None), (True, "none")]


@dataclass
class DataclassRefund:
    amount: Decimal
    day: date


class StructRefund(msgspec.Struct):
    amount: Decimal
    day: date


class PydanticRefund(pydantic.BaseModel):
    amount: Decimal
    day: date


def create_client(zf):
    http = httpx.AsyncClient(transport=httpx.ASGITransport(zf.node.app))
    return AsyncZupflow(zf.ws.key, "http://zupflow.test", http=http)


@pytest.mark.parametrize("refund_type", [DataclassRefund, StructRefund, PydanticRefund])
async def test_client_returns_an_instance_of_the_type(zf, refund_type):
    agent, runs = await zf.agent(), create_client(zf).runs
    text = '{"amount": "19.90", "day": "2030-03-01"}'
    expected = refund_type(amount=Decimal("19.90"), day=date(2030, 3, 1))
    zf.model.script(text.replace("2030-03-01", "tomorrow"), text)
    assert await runs.parse(agent["id"], refund_type, "Refund?", user="ann") == expected
    zf.model.script(f"[{text}]")
    assert await runs.parse(agent["id"], list[refund_type], "Refunds?") == [expected]


async def test_client_raises_for_a_run_without_output(zf):
    agent, runs = await zf.agent(await zf.app(look_up, level="approve")), create_client(zf).runs
    zf.model.script("No.")
    with pytest.raises(OutputError, match="not valid JSON") as caught:
        await runs.parse(agent["id"], list[int], "Orders?")
    assert caught.value.code == "invalid_output"
    zf.model.script(call("look_up"), "[7]")
    with pytest.raises(OutputError, match="waiting_for_approval") as caught:
        await runs.parse(agent["id"], list[int], "Orders?")
    run = caught.value.run
    await runs.decide(run.id, run.pending_approvals[0].call_id, "approved")
    assert parse_output(await runs.wait(run.id), list[int]) == [7]


async def test_openai_endpoint_returns_only_the_validated_answer():
    class Order(pydantic.BaseModel):
        order: int = pydantic.Field(ge=1)

    async with Harness.start() as zf:
        await zf.agent()
        zf.model.script(INVALID, f"```json\n{VALID}\n```")
        url = f"{await zf.listen()}{zf.ws.path}/openai/v1"
        http = openai.DefaultAsyncHttpxClient(trust_env=False)
        request = {"model": "Assistant", "messages": [{"role": "user", "content": "Order?"}]}
        async with openai.AsyncOpenAI(base_url=url, api_key=zf.ws.key, http_client=http) as client:
            completions = client.chat.completions
            response = await completions.parse(**request, response_format=Order)
            assert response.choices[0].message.parsed == Order(order=7)
            async with completions.stream(**request, response_format=Order) as stream:
                assert (await stream.get_final_completion()).choices[0].message.content == VALID
            zf.model.script("Text", INVALID)
            response = await completions.create(**request, response_format={"type": "json_object"})
            assert response.choices[0].message.content == INVALID
