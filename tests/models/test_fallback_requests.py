"""What the HTTP adapters do for a fallback: the idle timeout, and other providers' tool calls."""

import json
from contextlib import asynccontextmanager

import pytest
import trio

from tests.support.canned import SSE_HEADERS
from tests.support.models import create_model
from tests.support.provider_formats import format_sse
from tests.support.providers import MODEL, RawResponse
from zupflow.core.agents.turns import AssistantMessage, ModelCall, ToolMessage, Turn, UserMessage
from zupflow.testing import Harness

FOREIGN_HISTORY = [
    UserMessage("Find it"),
    AssistantMessage("", [ModelCall("toolu_0123456789", "look_up", {})]),
    ToolMessage("toolu_0123456789", "look_up", "Found."),
]


class SlowOutbound:
    """Streams the model's name, after the delays that the name lists: `BEFORE/DURING` seconds."""

    status, headers = 200, SSE_HEADERS

    def check(self, url):
        pass

    @asynccontextmanager
    async def stream(self, request):
        self.model = json.loads(request.body)["model"]
        yield self

    async def __aiter__(self):
        for seconds, delta in zip(
            self.model.split("/"), ({}, {"content": self.model}), strict=True
        ):
            await trio.sleep(int(seconds))
            yield format_sse([{"choices": [{"delta": delta}]}]).encode()
        yield format_sse(["[DONE]"]).encode()


@pytest.mark.parametrize(
    ("names", "expected", "seconds"),
    [
        (["500/0", "0/0"], "0/0", 16),
        (["1/500", "0/0"], "0/0", 17),
        (["14/14", "0/0"], "14/14", 29),
        (["100/100"], "100/100", 201),
    ],
)
async def test_silent_response_is_abandoned_for_a_fallback(clock, names, expected, seconds):
    async with Harness.start(model=None, outbound=SlowOutbound()) as zf:
        connection = await zf.org.post("/model-connections", provider="openrouter", api_key="key")
        first, *others = [await create_model(zf, name, connection["id"]) for name in names]
        run = await zf.run(await zf.agent(model_id=first, fallback_model_ids=others))
        await zf.advance(seconds)
        assert (await zf.read(run))["output"] == expected


async def send_after_rejection(provider, kind, message, **fields):
    """Return the request that follows a 400 with `message`."""
    provider.script(RawResponse({"error": {"message": message}}, 400), "Done.")
    turn = Turn(model=MODEL, instructions="", messages=FOREIGN_HISTORY, **fields)
    assert (await provider.model.complete(provider.access(kind), turn, [].append)).text == "Done."
    return provider.requests[-1]


async def test_foreign_call_id_is_replaced_if_rejected(provider):
    message = "Tool call id was toolu_0123456789 but must be a-z, A-Z, 0-9, with a length of 9."
    _, answer, result = (await send_after_rejection(provider, "openrouter", message))["messages"]
    assert answer["tool_calls"][0]["id"] == result["tool_call_id"]
    assert result["tool_call_id"].isalnum() and len(result["tool_call_id"]) == 9


async def test_foreign_call_gets_a_placeholder_signature_if_required(provider):
    message = "Function call is missing a thought_signature in functionCall parts."
    _, answer, _ = (await send_after_rejection(provider, "openai_compatible", message))["messages"]
    assert answer["tool_calls"][0]["extra_content"]["google"]["thought_signature"]


async def test_thinking_is_turned_off_if_required_of_a_foreign_call(provider):
    message = "messages.1.content.0.type: Expected `thinking` or `redacted_thinking`."
    options = {"thinking": {"type": "enabled", "budget_tokens": 2000}}
    assert "thinking" not in await send_after_rejection(
        provider, "anthropic", message, options=options
    )


class ReasoningOutbound(SlowOutbound):
    """Announces reasoning, and answers after as many seconds as the model's name says."""

    async def __aiter__(self):
        added = {"type": "response.output_item.added", "item": {"type": "reasoning"}}
        yield format_sse([added]).encode()
        await trio.sleep(int(self.model))
        text = {"type": "response.output_text.delta", "delta": self.model}
        yield format_sse([text, {"type": "response.completed", "response": {}}]).encode()


@pytest.mark.parametrize(("name", "expected"), [("100", "100"), ("500", "0")])
async def test_announced_reasoning_may_be_silent_for_longer(clock, name, expected):
    async with Harness.start(model=None, outbound=ReasoningOutbound()) as zf:
        first, second = [await create_model(zf, item) for item in (name, "0")]
        run = await zf.run(await zf.agent(model_id=first, fallback_model_ids=[second]))
        await zf.advance(121)
        assert (await zf.read(run))["output"] == expected
