"""Providers whose requests or responses differ from the reference formats."""

import json
import re

import pytest
import trio
from msgspec.structs import replace

from tests.models.test_formats import (
    CHAT,
    TURN,
    build_call_delta,
    build_next_turn,
    complete_turn,
    get_provider_error,
)
from tests.models.test_runs import create_agent, create_connection, run_agent
from tests.support.provider_formats import ModelOutput, build_chunk
from tests.support.providers import RawResponse
from zupflow.core.agents.turns import ToolSpec, Usage
from zupflow.core.runs.drafts import TENTATIVE_DRAFT


def stream_text(text, chunk_size=100, finish_reason="stop"):
    starts = range(0, len(text), chunk_size)
    chunks = [build_chunk(content=text[start : start + chunk_size]) for start in starts]
    return RawResponse(events=[*chunks, build_chunk(finish_reason)])


@pytest.mark.parametrize("chunk_size", [1, 5, 100])
@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Check first.</think>\n\nIt ships Friday.", "It ships Friday."),
        ("</think>It ships Friday.", "It ships Friday."),
        ("Use `a`.</think>Write </think>", "Write </think>"),
        ("The tag is `</think>`.", None),
        ("```\n</think>\n```", None),
        ("Put it in <think> and </think>.", None),
        ("1 </thin 2 <", None),
    ],
)
async def test_reasoning_opened_by_template_is_excluded_from_text(
    provider, chunk_size, content, expected
):
    completion = await complete_turn(provider, CHAT, stream_text(content, chunk_size))
    assert completion.text == (expected or content)


async def test_reasoning_is_withheld_once_the_template_is_known_to_open_the_tag(provider):
    response = stream_text("Check first.</think>Friday.", 3)
    await complete_turn(provider, CHAT, response)
    chunks = []
    await provider.model.complete(provider.access(CHAT), TURN, chunks.append)
    assert "".join(chunks) == "Friday."

    truncated = await complete_turn(
        provider, CHAT, stream_text("Check fir", finish_reason="length")
    )
    assert (truncated.text, truncated.stop) == ("", "length")
    assert (
        await complete_turn(provider, CHAT, stream_text("No reasoning."))
    ).text == "No reasoning."


async def read_final_chunks(provider, text, kind=CHAT, turn=TURN):
    """Return the chunks of `text` that an append-only client gets before the turn ends."""
    provider.script(stream_text(text, 4))
    chunks = []
    await provider.model.complete(provider.access(kind), turn, chunks.append)
    return [] if chunks[0] is TENTATIVE_DRAFT else chunks


async def test_vendor_model_streams_first_response_and_keeps_closing_tag(provider):
    text, turn = "It ends with </think> there.", replace(TURN, model="openai/gpt-x")
    chunks = await read_final_chunks(provider, text, "openrouter", turn)
    assert len(chunks) == 7 and "".join(chunks) == text


async def test_a_model_that_reasons_intermittently_does_not_stream_reasoning_as_final(provider):
    for text in ("Check first.</think>Friday.", "Yes.", "No.", "Yes."):
        await complete_turn(provider, CHAT, stream_text(text))
    assert "Check" not in "".join(await read_final_chunks(provider, "Check first.</think>Friday."))


@pytest.mark.parametrize("model", ["DeepSeek-R1-Distill-8B", "qwq:32b", "Qwen3-4B-Thinking-2507"])
async def test_truncated_first_response_of_a_reasoning_model_is_not_its_answer(provider, model):
    response, turn = stream_text("Check fir", finish_reason="length"), replace(TURN, model=model)
    completion = await complete_turn(provider, CHAT, response, turn=turn)
    assert (completion.text, completion.stop) == ("", "length")

    assert await read_final_chunks(provider, "It ships", turn=turn) == ["It ships"]
    assert await read_final_chunks(provider, "It ships", turn=turn) == ["It s", "hips"]


async def test_untagged_response_to_a_tool_result_does_not_affect_responses_to_a_user(provider):
    first = await complete_turn(provider, CHAT, ModelOutput(calls=[("refund", {})]))
    await complete_turn(provider, CHAT, stream_text("Refunded."), turn=build_next_turn(first))
    assert "Check" not in "".join(await read_final_chunks(provider, "Check first.</think>Friday."))


async def test_responses_with_reasoning_turned_off_do_not_affect_other_options(provider):
    turn = replace(TURN, options={"chat_template_kwargs": {"enable_thinking": False}})
    await complete_turn(provider, CHAT, stream_text("Yes."), turn=turn)
    assert await read_final_chunks(provider, "It ships", turn=turn) == ["It s", "hips"]
    assert "Check" not in "".join(await read_final_chunks(provider, "Check first.</think>Friday."))


@pytest.mark.parametrize(
    "message",
    [
        "This model's maximum prompt length is 32768 but the request contains 40000 tokens.",
        "The decoder prompt (length 40000) is longer than the maximum model length of 32768.",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 32768.",
        "Input is too long for requested model.",
        "Please reduce the length of the messages or completion.",
        "Range of input length should be [1, 32768]",
        "Your request exceeded model token limit: 32768",
        "The input token count is 40000 but model only supports up to 32768.",
    ],
)
async def test_a_context_overflow_is_recognized_from_its_message(provider, message):
    assert (
        await get_provider_error(provider, CHAT, RawResponse({"error": message}, 400))
    ).code == "context_too_long"


async def read_stream(zf, path, body):
    """Return the JSON frames of a streamed POST. The run starts only once the stream is open."""
    responses = []

    async def send_request():
        headers = {"Accept": "text/event-stream"}
        responses.append(await zf.ws.request("POST", path, headers=headers, json=body))

    await zf.ws.post("/pause")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(send_request)
        await zf.settle()
        await zf.ws.post("/resume")
    return [json.loads(line) for line in re.findall("^data: ({.*)", responses[0].text, re.M)]


async def test_a_run_stream_retracts_reasoning(live, provider):
    provider.script(stream_text("Check first.</think>It ships Friday.", 12))
    agent, _ = await create_agent(live, provider, CHAT)

    frames = await read_stream(live, f"/agents/{agent['id']}/runs", {"input": "When?"})

    assert [frame["data"] for frame in frames if frame["type"] == "message.delta"] == [
        {"turn": 1, "offset": 0, "text": "Check first.", "tentative": True},
        {"turn": 1, "offset": 0, "text": ""},
        {"turn": 1, "offset": 0, "text": "It s"},
        {"turn": 1, "offset": 4, "text": "hips Friday."},
    ]
    assert frames[-1]["data"]["output"] == "It ships Friday."


@pytest.mark.parametrize("reasoning", ["", "Check first.</think>"])
async def test_openai_stream_excludes_reasoning(live, provider, reasoning):
    provider.script(stream_text(f"{reasoning}It ships Friday.", 6))
    agent, _ = await create_agent(live, provider, CHAT)
    messages = [{"role": "user", "content": "When?"}]
    body = {"model": agent["id"], "messages": messages, "stream": True}
    for _ in range(2):
        frames = await read_stream(live, "/openai/v1/chat/completions", body)
        chunks = [frame["choices"][0]["delta"].get("content", "") for frame in frames]
        assert "".join(chunks) == "It ships Friday."


@pytest.mark.parametrize(
    ("finish_reason", "expected"),
    [
        ("model_length", "length"),
        ("yet_to_come", "length"),
        ("SAFETY", "refusal"),
        ("eos", "end"),
    ],
)
async def test_only_known_finish_reason_is_complete_response(provider, finish_reason, expected):
    events = [
        build_chunk(content="It", tool_calls=[build_call_delta("refund", "{}")]),
        build_chunk(finish_reason),
    ]
    completion = await complete_turn(provider, CHAT, RawResponse(events=events))
    assert completion.stop == expected
    assert bool(completion.calls[0].fault) == (expected != "end")


@pytest.mark.parametrize(
    "response",
    [
        stream_text("It sh", finish_reason="abort"),
        stream_text("It sh", finish_reason="insufficient_system_resource"),
        RawResponse({"error": {"type": "invalid_request_error", "code": "tool_use_failed"}}, 400),
        RawResponse(
            events=[{"error": {"type": "invalid_request_error", "code": "tool_use_failed"}}]
        ),
    ],
)
async def test_a_failed_generation_is_retryable(provider, response):
    error = await get_provider_error(provider, CHAT, response)
    assert (error.code, error.transient, error.generation_failed) == ("provider_error", True, True)


async def test_reasoning_tokens_that_are_only_in_the_total_are_counted(provider):
    usage = {"prompt_tokens": 20, "completion_tokens": 424, "total_tokens": 1016}
    events = [build_chunk("stop", content="Hi") | {"usage": usage}]
    assert (await complete_turn(provider, CHAT, RawResponse(events=events))).usage == Usage(20, 996)


async def test_earlier_calls_get_ids_and_a_role_order_that_mistral_accepts(live, provider):
    calls = [("look_up", {"order": 7}), ("look_up", {"order": 8})]
    provider.script(
        ModelOutput(calls=calls), RawResponse({"error": {"type": "insufficient_quota"}}, 429), "Hi"
    )
    agent, _ = await create_agent(live, provider, CHAT)
    await run_agent(live, agent, session_id="s")

    await run_agent(live, agent, session_id="s")

    messages = provider.requests[-1]["messages"]
    call_ids = [call["id"] for call in messages[2]["tool_calls"]]
    assert len(set(call_ids)) == 2 and all(
        re.fullmatch("[a-zA-Z0-9]{9}", call_id) for call_id in call_ids
    )
    assert [message["tool_call_id"] for message in messages[3:5]] == call_ids
    assert [message["role"] for message in messages[4:]] == ["tool", "assistant", "user"]


async def test_deepseek_gets_the_reasoning_of_earlier_runs(live, provider):
    def build_response(reasoning, **delta):
        return RawResponse(
            events=[build_chunk(reasoning_content=reasoning), build_chunk("stop", **delta)]
        )

    def get_sent_reasoning():
        messages = provider.requests[-1]["messages"]
        return [
            message.get("reasoning_content")
            for message in messages
            if message["role"] == "assistant"
        ]

    call = build_call_delta("shop__look_up", '{"order": 7}', id="a")
    rejection = "The `reasoning_content` in the thinking mode must be passed back to the API."
    provider.script(
        build_response("First.", tool_calls=[call]),
        build_response("Second.", content="It cost 30."),
        "No reasoning.",
        RawResponse({"error": {"message": rejection}}, 400),
        "Hello.",
    )
    agent, _ = await create_agent(live, provider, CHAT)
    await run_agent(live, agent, session_id="s")
    await run_agent(live, agent, session_id="s")
    assert get_sent_reasoning() == ["First.", "Second."]

    assert (await run_agent(live, agent, session_id="s"))["output"] == "Hello."
    assert get_sent_reasoning() == ["First.", "Second.", "(not recorded)"]


@pytest.mark.parametrize(
    ("budget_tokens", "expected_thinking"), [(10**6, 10_000), (9000, 4000), (2000, None)]
)
async def test_a_thinking_budget_fits_within_any_token_budget(
    live,
    provider,
    budget_tokens,
    expected_thinking,
):
    options = {"thinking": {"type": "enabled", "budget_tokens": 10_000}}
    connection = await create_connection(live, provider, "anthropic")
    fields = {"connection_id": connection["id"], "name": "model-b", "options": options}
    model = await live.org.post("/models", **fields)
    agent = await live.agent(model_id=model["id"], context_template="", instructions="x" * 970)
    await live.ws.put("/budget", tokens=budget_tokens)

    assert (await run_agent(live, agent))["status"] == "completed"

    [request] = provider.requests
    if expected_thinking:
        assert request["thinking"]["budget_tokens"] == pytest.approx(expected_thinking, abs=50)
        assert request["thinking"]["budget_tokens"] < request["max_tokens"] <= budget_tokens
    else:
        assert "thinking" not in request


async def test_anthropic_models_get_cache_breakpoints_through_openrouter(provider):
    first = await complete_turn(provider, "openrouter", ModelOutput(calls=[("refund", {})]))
    assert b"cache_control" not in provider.sent[-1]

    await complete_turn(
        provider, "openrouter", turn=replace(build_next_turn(first), model="anthropic/claude-x")
    )

    system, question, _, result = provider.requests[-1]["messages"]
    for message, text in [(system, "Be brief."), (question, "Hi"), (result, "Done.")]:
        part = {"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}
        assert message["content"] == [part]


async def test_property_names_that_anthropic_rejects_are_aliased_and_restored(provider):
    row = {"type": "object", "properties": {"名前": {"type": "string"}}}
    properties = {
        "$filter": {"type": "string"},
        "filter": {"$ref": "#/properties/$filter"},
        "properties": {"type": "array", "items": row},
    }
    schema = {"type": "object", "properties": properties, "required": ["$filter"]}
    turn = replace(TURN, tools=[ToolSpec("query", "", schema)])
    await complete_turn(provider, "anthropic", turn=turn)
    sent = provider.requests[-1]["tools"][0]["input_schema"]
    filter_alias, *unchanged = sent["properties"]
    [name_alias] = sent["properties"]["properties"]["items"]["properties"]
    assert all(re.fullmatch("[a-zA-Z0-9_.-]{1,64}", name) for name in (filter_alias, name_alias))
    assert (unchanged, sent["required"]) == (["filter", "properties"], [filter_alias])
    assert sent["properties"]["filter"] == {"$ref": f"#/properties/{filter_alias}"}

    aliased = {filter_alias: "a", "filter": "b", "properties": [{name_alias: "c"}]}
    completion = await complete_turn(
        provider, "anthropic", ModelOutput(calls=[("query", aliased)]), turn=turn
    )
    expected = {"$filter": "a", "filter": "b", "properties": [{"名前": "c"}]}
    assert completion.calls[0].arguments == expected

    await complete_turn(
        provider, "anthropic", turn=replace(build_next_turn(completion), tools=turn.tools)
    )
    assert provider.requests[-1]["messages"][1]["content"][0]["input"] == aliased
    await complete_turn(provider, "openai", turn=turn)
    assert provider.requests[-1]["tools"][0]["parameters"]["required"] == ["$filter"]
