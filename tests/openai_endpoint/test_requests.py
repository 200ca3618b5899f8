"""Validation, retries and text streaming of the OpenAI-compatible endpoint."""

import random
from datetime import UTC, datetime

import pytest
import trio

from zupflow.core.agents.turns import Completion
from zupflow.core.runs.chat_completions import RESTART_NOTICE, AppendOnlyTextStream
from zupflow.core.runs.records import Delta, Event
from zupflow.ports.models import ProviderError
from zupflow.testing import ApiError

HELLO = {"role": "user", "content": "Hello"}
IMAGE = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}


async def post_completion(zf, headers=(), **fields):
    body = {"model": "Assistant", "messages": [HELLO], **fields}
    return await zf.ws.request(
        "POST", "/openai/v1/chat/completions", json=body, headers=dict(headers)
    )


@pytest.mark.parametrize(
    ("fields", "invalid_field"),
    [
        (
            {"tools": [{"function": {"name": "f"}}], "tool_choice": {"function": {"name": "g"}}},
            "tool_choice",
        ),
        ({"functions": [{"name": "f"}], "function_call": {"name": "f"}}, "function_call"),
        ({"tool_choice": "none"}, "tool_choice"),
        ({"n": 2}, "n"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema.schema"),
        ({"modalities": ["audio"]}, "modalities"),
        ({"logprobs": True}, "logprobs"),
        ({"user": "u" * 201}, "user"),
        ({"messages": []}, "messages"),
        ({"messages": [HELLO, {"role": "assistant", "content": "Hi"}]}, "messages"),
        ({"messages": [HELLO, {"role": "user", "content": " "}]}, "messages"),
        ({"messages": [{"role": "tool", "content": "x"}, HELLO]}, "messages[0].tool_call_id"),
        ({"messages": [{"role": "function", "content": "x"}, HELLO]}, "messages[0].role"),
        ({"tools": [{"function": {"name": "a b"}}]}, "tools[0].function.name"),
        ({"messages": [IMAGE]}, "messages[0].content"),
    ],
)
async def test_unsupported_field_is_rejected_by_name(zf, fields, invalid_field):
    await zf.agent()
    response = await post_completion(zf, **fields)
    assert (response.status_code, list(response.json()["error"]["fields"])) == (
        400,
        [invalid_field],
    )
    assert (await zf.ws.get("/runs"))["data"] == []


async def test_stop_reasons_and_errors_use_openai_codes(zf):
    await zf.agent()
    zf.model.script(Completion("It beg", stop="length"))
    assert (await post_completion(zf)).json()["choices"][0]["finish_reason"] == "length"
    zf.model.script(ProviderError("context_too_long", "Too long."))
    response = await post_completion(zf)
    assert (response.status_code, response.json()["error"]["code"]) == (
        400,
        "context_length_exceeded",
    )


async def test_retry_reuses_only_recent_run_of_same_request(zf):
    async def get_run_id(retries, user="u7"):
        return (await post_completion(zf, {"x-stainless-retry-count": retries}, user=user)).json()[
            "id"
        ]

    await zf.agent()
    first, second = await get_run_id("0"), await get_run_id("0")
    await zf.restart()
    assert await get_run_id("1") == second != first
    assert await get_run_id("1", user="another") != second
    await zf.advance(901)
    assert await get_run_id("1") != second


async def test_retry_without_user_neither_reuses_nor_repeats_run(zf):
    retry = {"x-stainless-retry-count": "1"}
    await zf.agent()
    first = await post_completion(zf, retry)  # Its first attempt never arrived.
    retry_response = await post_completion(zf, retry)
    assert (first.status_code, retry_response.status_code) == (200, 424)
    assert retry_response.json()["error"]["code"] == "ambiguous_retry"
    assert first.json()["id"] not in retry_response.text
    assert len((await zf.ws.get("/runs"))["data"]) == 1
    await zf.advance(901)
    assert (await post_completion(zf, retry)).json()["id"] != first.json()["id"]


async def test_users_under_one_safety_identifier_do_not_share_a_retry(zf):
    await zf.agent()
    retry = {"x-stainless-retry-count": "1"}
    responses = [
        await post_completion(zf, retry, safety_identifier="shop", user=user) for user in "ab"
    ]
    assert len({response.json()["id"] for response in responses}) == 2


async def test_idempotency_key_replays_response(zf):
    await zf.agent()
    headers = {"Idempotency-Key": "k", "x-stainless-retry-count": "0"}
    assert (await post_completion(zf, headers)).json() == (
        await post_completion(zf, headers)
    ).json()


async def test_timeout_is_retryable_only_for_client_with_retry_count(zf):
    async def respond_slowly(turn):
        await trio.sleep(800)
        return "Done."

    async def send_request(name, headers):
        responses[name] = await post_completion(zf, headers, user="u7")

    responses = {}
    await zf.agent()
    zf.model.script(respond_slowly)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(send_request, "plain", {})
        nursery.start_soon(send_request, "official", {"x-stainless-retry-count": "0"})
        await zf.advance(900)
    assert {response.json()["error"]["code"] for response in responses.values()} == {
        "run_unfinished"
    }
    retried = {name: response.headers["x-should-retry"] for name, response in responses.items()}
    assert retried == {"plain": "false", "official": "true"}
    retry_response = await post_completion(zf, {"x-stainless-retry-count": "1"}, user="u7")
    assert retry_response.json()["id"] == responses["official"].headers["x-request-id"]


async def test_history_with_session_id_is_rejected(zf):
    with pytest.raises(ApiError, match="history"):
        await zf.run(await zf.agent(), history=[{"role": "user", "text": "Hi"}], session_id="s")


def build_message_event(text):
    return Event(1, "message.assistant", {"turn": 1, "text": text}, datetime.now(UTC))


def encode_stream(*items):
    return "".join(map(AppendOnlyTextStream().encode_item, items))


def test_lost_deltas_and_repeated_attempts_do_not_change_text():
    text, rng = "abcdefghijklmnopqrstuvwxyz", random.Random(7)
    for _ in range(300):
        deltas = []
        for _ in range(rng.randint(0, 3)):
            step = rng.randint(1, 5)
            starts = range(0, rng.randint(0, len(text)), step)
            deltas += [
                Delta(1, offset, text[offset : offset + step])
                for offset in starts
                if rng.random() > 0.1
            ]
        assert encode_stream(*deltas, build_message_event(text)) == text


def test_retried_turn_with_different_text_gets_restart_notice():
    items = (
        Delta(1, 0, "It is red"),
        Delta(1, 0, "It is "),
        Delta(1, 6, "blue"),
        build_message_event("It is blue."),
    )
    assert encode_stream(*items) == f"It is red{RESTART_NOTICE}It is blue."
