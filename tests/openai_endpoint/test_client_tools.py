"""A request's `tools`, called through the official client."""

import openai
import pytest

from tests.openai_endpoint.test_official_client import HELLO, list_runs, live, refund  # noqa: F401
from zupflow.core.agents.turns import Completion, Usage
from zupflow.testing import call

TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}
    for name in ("open_page", "read_selection")
]


@pytest.fixture
def server(live):  # noqa: F811
    return live


async def complete_chat(server, messages, stream=False, **fields):
    completions, fields = server.client.chat.completions, {"tools": TOOLS} | fields
    if not stream:
        return await completions.create(model="Assistant", messages=messages, **fields)
    options = {"stream_options": {"include_usage": True}}
    async with completions.stream(model="Assistant", messages=messages, **options | fields) as sse:
        return await sse.get_final_completion()


def append_results(completion, text):
    message = completion.choices[0].message
    results = [
        {"role": "tool", "tool_call_id": item.id, "content": text} for item in message.tool_calls
    ]
    return [*HELLO, message.to_dict(), *results]


@pytest.mark.parametrize("stream", [False, True])
async def test_tool_messages_continue_same_run_once(server, stream):
    calls = [call("refund", order=7), call("open_page", path="/"), call("read_selection")]
    server.model.script(Completion("One moment.", calls, usage=Usage(100, 1)), "Done.")
    await server.agent(await server.app(refund))

    first = await complete_chat(server, HELLO, stream)
    [choice] = first.choices
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", "One moment.")
    assert [
        (item.function.name, item.function.arguments) for item in choice.message.tool_calls
    ] == [
        ("open_page", '{"path":"/"}'),
        ("read_selection", "{}"),
    ]
    messages = append_results(first, "ok")
    with pytest.raises(openai.BadRequestError, match="has no tool message"):
        await complete_chat(server, messages[:-1], stream)
    for _ in range(2):
        second = await complete_chat(server, messages, stream)
        assert (second.id, second.choices[0].message.content) == (first.id, "Done.")
        assert (first.usage.total_tokens, second.usage.total_tokens) == (101, 15)
    with pytest.raises(openai.BadRequestError, match="not waiting"):
        await complete_chat(server, append_results(first, "another result"), stream)
    assert len(await list_runs(server)) == len(server.tools.calls) == 1


async def test_tool_choice_selects_offered_tools_for_each_request(server):
    server.model.script(call("open_page"), "Done.")
    await server.agent()
    forced = {"type": "function", "function": {"name": "open_page"}}
    first = await complete_chat(server, HELLO, tool_choice=forced)
    await complete_chat(server, append_results(first, "ok"), tool_choice="none")
    offers = [[tool.name for tool in turn.tools] for turn in server.model.turns]
    assert offers == [["open_page"], []]
    assert [turn.requires_tool_call for turn in server.model.turns] == [True, False]


async def test_results_of_calls_from_elsewhere_start_new_run(server):
    await server.agent()
    tool_call = {"id": "x1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    messages = [
        *HELLO,
        {"role": "assistant", "content": None, "tool_calls": [tool_call]},
        {"role": "tool", "tool_call_id": "x1", "content": "18 degrees"},
    ]
    await complete_chat(server, messages)
    texts = [message.text for message in server.model.turns[0].messages]
    assert texts == ["Hello", "[Result of the tool call f({})]\n18 degrees"]


@pytest.mark.parametrize("stream", [False, True])
async def test_tool_loop_with_several_rounds_and_a_later_question(server, stream):
    await server.agent()
    server.model.script(lambda turn: next(replies))
    replies = iter([call("open_page"), call("open_page"), "Done.", call("read_selection"), "Read."])
    messages, answers = [], []
    for question in ("Open it twice.", "Read it."):
        messages.append({"role": "user", "content": question})
        while True:
            message = (await complete_chat(server, messages, stream)).choices[0].message
            messages.append(message.model_dump() if stream else message)
            if not message.tool_calls:
                break
            messages += [
                {"role": "tool", "tool_call_id": item.id, "name": item.function.name, "content": ""}
                for item in message.tool_calls
            ]
        answers.append(message.content)
    assert (answers, len(await list_runs(server))) == (["Done.", "Read."], 2)


async def test_user_message_after_tool_results_reaches_the_model_with_them(server):
    await server.agent()
    server.model.script(lambda turn: next(replies))
    replies = iter([call("open_page"), "Done."])
    messages = append_results(await complete_chat(server, HELLO), "Page 7")
    completion = await complete_chat(server, [*messages, {"role": "user", "content": "Be brief."}])
    assert completion.choices[0].message.content == "Done."
    text = " ".join(message.text for message in server.model.turns[-1].messages)
    assert "Page 7" in text and "Be brief." in text
