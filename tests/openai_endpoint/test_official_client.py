"""The OpenAI-compatible endpoint, called by the official client over a socket."""

import openai
import pytest
import trio
from openai.types import Model
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from zupflow.core.agents.turns import AssistantMessage, Completion, UserMessage
from zupflow.ports.models import ProviderError
from zupflow.testing import Harness, call

HELLO = [{"role": "user", "content": "Hello"}]
parametrize_streaming = pytest.mark.parametrize("stream", [False, True])


def refund(order):
    return "Refunded."


@pytest.fixture
async def live():
    async with Harness.start() as zf:
        url = f"{await zf.listen()}{zf.ws.path}/openai/v1"
        http = openai.DefaultAsyncHttpxClient(trust_env=False)
        async with openai.AsyncOpenAI(base_url=url, api_key=zf.ws.key, http_client=http) as client:
            zf.client = client
            yield zf


async def create_chat_completion(zf, stream=False, model="Assistant", messages=HELLO, **fields):
    """Return the response text, and the completion or its last chunk."""
    create = zf.client.chat.completions.create
    response = await create(model=model, messages=messages, stream=stream, **fields)
    if not stream:
        return ChatCompletion.model_validate(response.to_dict()).choices[
            0
        ].message.content, response
    chunks = [ChatCompletionChunk.model_validate(item.to_dict()) async for item in response]
    return "".join(item.choices[0].delta.content or "" for item in chunks if item.choices), chunks[
        -1
    ]


async def list_runs(zf):
    return (await zf.ws.get("/runs"))["data"]


@parametrize_streaming
async def test_agent_calls_tools_and_returns_completion(live, stream):
    live.model.script(Completion("One moment.", [call("refund", order=7)]), "It is refunded.")
    agent = await live.agent(await live.app(refund))
    ignored = {"temperature": 0.2, "max_tokens": 5, "seed": None, "n": 1}
    ignored["tools"] = [{"type": "function", "function": {"name": "get_current_timestamp"}}]

    text, last = await create_chat_completion(
        live, stream, agent["id"], user="u7", stream_options={"include_usage": True}, **ignored
    )

    assert text == ("One moment.\n\n" if stream else "") + "It is refunded."
    assert (last.model, last.usage.total_tokens) == (agent["id"], 15)
    assert [(run["id"], run["user"]) for run in await list_runs(live)] == [(last.id, "u7")]
    assert len(live.tools.calls) == 1


async def test_text_streams_before_completion_without_duplicates_on_retry(live):
    text_received, attempts = trio.Event(), []

    async def complete(access, turn, on_text):
        await listening.wait()
        attempts.append(turn)
        on_text("It is ")
        if len(attempts) == 1:
            await text_received.wait()
            raise ProviderError("provider_error", "Lost.", transient=True)
        on_text("done.")
        return Completion("It is done.")

    listening, live.model.complete, text = trio.Event(), complete, ""
    await live.agent()
    create = live.client.chat.completions.create
    async for chunk in await create(model="Assistant", messages=HELLO, stream=True):
        await live.settle()
        listening.set()
        if text := text + (chunk.choices[0].delta.content or ""):
            text_received.set()
    assert (text, len(attempts)) == ("It is done.", 2)


async def test_history_is_sent_with_agent_instructions(live):
    await live.agent(history_characters=20)
    messages = [
        {"role": "system", "content": "The user is in Graz."},
        {"role": "user", "content": "An old question"},
        {"role": "assistant", "content": "Old"},
        {"role": "user", "content": [{"type": "text", "text": "I am Ada"}]},
        {"role": "assistant", "content": "Hi Ada"},
        {"role": "assistant", "content": None},
        {"role": "user", "content": "Who am I?"},
    ]
    await create_chat_completion(live, messages=messages)
    turn = live.model.turns[-1]
    assert turn.instructions.startswith("Be brief.\n\nContext of this conversation")
    assert list(turn.messages) == [
        UserMessage("[Note from the chat application]\nThe user is in Graz."),
        UserMessage("I am Ada"),
        AssistantMessage("Hi Ada"),
        UserMessage("Who am I?"),
    ]


@parametrize_streaming
async def test_pending_approval_is_reported_in_response(live, stream):
    live.model.script(call("refund", order=7), "Done.")
    await live.agent(await live.app(refund, level="approve"))

    text, last = await create_chat_completion(live, stream)

    assert "approval to use `refund`" in text
    assert (last.zupflow["status"], live.tools.calls) == ("waiting_for_approval", [])
    assert (await live.decide({"id": last.id, **last.zupflow}))["output"] == "Done."


@parametrize_streaming
async def test_failed_run_is_non_retryable_error(live, stream):
    live.model.script(call("refund", order=7), ProviderError("billing", "No credit."))
    await live.agent(await live.app(refund))
    with pytest.raises(openai.APIError, match="No credit") as caught:
        await create_chat_completion(live, stream)
    assert caught.value.code == "billing"
    assert len(await list_runs(live)) == len(live.tools.calls) == 1


async def test_retry_after_lost_response_reuses_run(live):
    live.model.script(call("refund", order=7), "Done.")
    await live.agent(await live.app(refund))
    request_ids = []

    async def fail_first_response(response):
        request_ids.append(response.headers["x-request-id"])
        if len(request_ids) == 1:
            response.status_code, response.headers["retry-after-ms"] = 502, "1"

    live.client._client.event_hooks["response"].append(fail_first_response)
    assert (await create_chat_completion(live, user="u7"))[0] == "Done."
    assert (request_ids, len(live.tools.calls)) == ([request_ids[0]] * 2, 1)

    await create_chat_completion(live, user="u7")  # A request that is not a retry starts a new run.
    assert len(live.tools.calls) == 2


async def test_agents_are_listed_and_resolved_by_name(live):
    shared, first, second = [await live.agent(name=name) for name in ("Shop", "Twin", "twin")]
    own = await live.ws.post("/agents", name="Shop", instructions="", model_id=shared["model_id"])
    other = await live.workspace()
    hidden = await other.post("/agents", name="X", instructions="", model_id=shared["model_id"])

    listed = [
        Model.model_validate(item.to_dict()) for item in (await live.client.models.list()).data
    ]

    assert {model.id: model.agent_id for model in listed} == {
        "Shop": own["id"],
        **{agent["id"]: agent["id"] for agent in (shared, first, second)},
    }
    assert (await live.client.models.retrieve(" shop")).agent_id == own["id"]
    with pytest.raises(openai.BadRequestError, match=first["id"]):
        await create_chat_completion(live, model="Twin")
    for name in ("X", hidden["id"], "Sho"):
        with pytest.raises(openai.NotFoundError) as caught:
            await create_chat_completion(live, model=name)
        assert caught.value.code == "model_not_found"
    with pytest.raises(openai.AuthenticationError):
        await live.client.with_options(api_key="wrong").models.list()


@parametrize_streaming
@pytest.mark.parametrize("error_code", ["run_cancelled", "run_unfinished"])
async def test_cancellation_or_shutdown_is_non_retryable_error(live, stream, error_code):
    async def block_forever(turn):
        turn_started.set()
        await trio.sleep_forever()

    async def interrupt_run():
        await turn_started.wait()
        await live.settle()
        if error_code == "run_cancelled":
            await live.ws.post(f"/runs/{(await list_runs(live))[0]['id']}/cancel")
        else:
            await live.node.shut_down()

    async def record_request(request):
        sent.append(request)

    turn_started, sent = trio.Event(), []
    live.client._client.event_hooks["request"].append(record_request)
    live.model.script(block_forever)
    await live.agent()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(interrupt_run)
        with pytest.raises(openai.APIError) as raised:
            await create_chat_completion(live, stream)
        nursery.cancel_scope.cancel()
    assert (raised.value.code, len(sent)) == (error_code, 1)
