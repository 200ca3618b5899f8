"""The inspector's request, compared with what a stand-in for each model API received."""

import json

import pytest

from tests.models.test_runs import create_connection, parametrize_providers, run_agent
from tests.support.provider_formats import ModelOutput
from tests.support.providers import MODEL, RawResponse
from tests.support.runs import list_event_data


def export(order: int):
    """Export an order."""
    return f"Order {order}: " + "é" * 5000


def refund(order: int):
    return "Refunded."


def read_text(content):
    if isinstance(content, list):
        return "".join(block.get("text", "") for block in content)
    return content or ""


def flatten_inspected(request):
    """Return the model, the instructions, the tools, and the conversation as a flat list."""
    items = []
    for message in request["messages"]:
        if message["role"] == "tool":
            items.append(("result", message["tool_call_id"], message["content"]))
        elif message["content"]:
            items.append((message["role"], message["content"]))
        items += [("call", *call.values()) for call in message.get("tool_calls", ())]
    tools = [tuple(tool.values()) for tool in request["tools"]]
    return request["model"], request["instructions"], tools, merge_user_items(items)


def flatten_received(body):
    """Return the same as `flatten_inspected`, for a request body in any of the three formats."""
    instructions, items = read_text(body.get("instructions") or body.get("system")), []
    for message in body.get("messages") or body["input"]:
        role, content = message.get("role"), message.get("content")
        if role == "system":
            instructions = read_text(content)
        elif role == "tool":
            items.append(("result", message["tool_call_id"], read_text(content)))
        elif message.get("type") == "function_call":
            arguments = json.loads(message["arguments"])
            items.append(("call", message["call_id"], message["name"], arguments))
        elif message.get("type") == "function_call_output":
            items.append(("result", message["call_id"], read_text(message["output"])))
        elif role:
            blocks = content if isinstance(content, list) else [{"text": content}]
            items += filter(None, (flatten_block(role, block) for block in blocks))
        for call in message.get("tool_calls", ()):
            function = call["function"]
            items.append(("call", call["id"], function["name"], json.loads(function["arguments"])))
    tools = [
        (tool["name"], tool.get("description", ""), tool.get("parameters") or tool["input_schema"])
        for tool in (tool.get("function", tool) for tool in body.get("tools", ()))
    ]
    return body["model"], instructions, tools, merge_user_items(items)


def flatten_block(role, block):
    if block.get("type") == "tool_use":
        return "call", block["id"], block["name"], block["input"]
    if block.get("type") == "tool_result":
        return "result", block["tool_use_id"], read_text(block["content"])
    return block.get("text") and (role, block["text"])


def merge_user_items(items):
    """Join consecutive user messages, as formats do whose roles must alternate."""
    merged = []
    for item in items:
        if merged and merged[-1][0] == item[0] == "user":
            item = "user", f"{merged.pop()[1]}\n\n{item[1]}"
        merged.append(item)
    return merged


async def inspect_runs(zf, runs):
    requests = [
        await zf.ws.get(f"/runs/{run['id']}/turns/{turn}/request")
        for run in runs
        for turn in range(1, run["turns"] + 1)
    ]
    assert all(request["exact"] for request in requests)
    return requests


async def create_model(zf, provider, kind, name=MODEL, **fields):
    connection = await create_connection(zf, provider, kind)
    return await zf.org.post("/models", connection_id=connection["id"], name=name, **fields)


@parametrize_providers
async def test_requests_match_after_compaction_a_restart_and_later_edits(live, provider, kind):
    model = await create_model(live, provider, kind, context_tokens=3000, max_output_tokens=200)
    app = await live.app(export, refund)
    await live.org.patch(f"/apps/{app['id']}/tool-levels", levels={"refund": "approve"})
    agent = await live.agent(app, model_id=model["id"], instructions="Be brief. " * 120)
    runs = []
    for order in range(4):
        # A summary request takes the next response too, and can use only one without calls.
        provider.script("Noted. " * 250)
        runs.append(await run_agent(live, agent, session_id="s"))
        provider.script(ModelOutput("Looking…", [("export", {"order": order})], "sig"), "Done.")
        runs.append(await run_agent(live, agent, session_id="s"))
    provider.script(ModelOutput("", [("refund", {"order": 7})]), "It is refunded.")
    waiting_run = await run_agent(live, agent, session_id="s")
    await live.restart()
    await live.decide(waiting_run)
    runs.append(await live.ws.get(f"/runs/{waiting_run['id']}", wait=50))

    await live.org.patch(f"/agents/{agent['id']}", instructions="Other.", history_characters=10)
    await live.org.patch(f"/models/{model['id']}", name="model-a", context_tokens=9000)
    await live.org.patch(f"/apps/{app['id']}/tool-levels", levels={"export": "deny"})
    await live.ws.patch(name="Renamed")
    requests = await inspect_runs(live, runs)

    received = [flatten_received(body) for body in provider.requests]
    assert list(map(flatten_inspected, requests)) == [request for request in received if request[2]]
    assert requests[-1]["summary"] and any(request["compaction"] for request in requests)
    provider.check_requests(kind)


async def test_a_request_names_the_fallback_model_that_answered(live, provider):
    first = await create_model(live, provider, "openai")
    fallback = await create_model(live, provider, "anthropic", "model-c")
    agent = await live.agent(
        await live.app(export), model_id=first["id"], fallback_model_ids=[fallback["id"]]
    )
    error_response = RawResponse(
        {"error": {"message": "Incorrect key", "code": "invalid_api_key"}}, 401
    )
    provider.script(ModelOutput("", [("export", {"order": 7})], "sig"), error_response, "Done.")

    requests = await inspect_runs(live, [await run_agent(live, agent)])

    assert [request["model"] for request in requests] == [MODEL, "model-c"]
    assert flatten_inspected(requests[1]) == flatten_received(provider.requests[2])


@pytest.mark.parametrize("kind", ["anthropic", "openrouter"])
async def test_users_with_different_contexts_share_the_cached_instructions(live, provider, kind):
    model = await create_model(live, provider, kind, "anthropic/claude")
    fields = {"instructions": "Be brief. " * 120, "context_template": "Serve {{ user }}."}
    run = await run_agent(live, await live.agent(model_id=model["id"], **fields), user="ada")

    [body] = provider.requests
    shared, context = body.get("system") or body["messages"][0]["content"]
    assert shared["text"] == fields["instructions"] and shared["cache_control"]
    assert context == {"type": "text", "text": "\n\nServe ada."}
    assert not await list_event_data(live, run, "model.failed")
