"""A rule-based chat completions endpoint that replaces a language model in the demo."""

import json
import re
import secrets

from quart import Response, request
from quart_trio import QuartTrio

from zupflow.core.records import Json

_ORDER_ID = re.compile(r"\d+")
_PREFERENCE = re.compile(r"I prefer ([^.]+)")
_REMEMBERED_PREFERENCE = re.compile(r"Prefers ([^.]+)")
_FIRST_PASSAGE = re.compile(r"\[1].*\n(.+)")

app = QuartTrio(__name__)


@app.get("/v1/models")
async def list_models() -> Json:
    """List the single demo model."""
    return {"object": "list", "data": [{"id": "demo", "object": "model"}]}


@app.post("/v1/chat/completions")
async def create_completion() -> Response:
    """Stream the next message or tool call as one chunk."""
    request_body = await request.get_json()
    messages = request_body["messages"]
    tools = [tool["function"]["name"] for tool in request_body.get("tools", [])]
    is_support = "agent__billing" in tools
    delta = (_answer_as_support if is_support else _answer_as_billing)(messages, tools)
    finish_reason = "tool_calls" if "tool_calls" in delta else "stop"
    choice = {"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": finish_reason}
    chunk = {"id": "demo", "object": "chat.completion.chunk", "model": "demo", "choices": [choice]}
    stream = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
    return Response(stream, content_type="text/event-stream")


def _answer_as_support(messages: list[Json], tools: list[str]) -> Json:
    """Save a stated preference, search the policy, delegate the refund, and then answer."""
    start = max(index for index, message in enumerate(messages) if message["role"] == "user")
    question, instructions = str(messages[start]["content"]), str(messages[0]["content"])
    if not _ORDER_ID.search(question):
        return {"content": _answer_from_memory(question, instructions)}
    calls = [("search_knowledge", {"query": question}), ("agent__billing", {"input": question})]
    if (preference := _PREFERENCE.search(question)) and "save_memory" in tools:
        calls.insert(0, ("save_memory", {"text": f"Prefers {preference[1]}."}))
    results = [str(message["content"]) for message in messages[start:] if message["role"] == "tool"]
    if len(results) < len(calls):
        tool, arguments = calls[len(results)]
        return _build_tool_call(tools, tool, **arguments)
    passages, answer = results[-2:]
    if "receipt" in answer and (passage := _FIRST_PASSAGE.match(passages)):
        answer += f" {passage[1]} [1]"
    if "apolog" in instructions.lower():
        answer = f"I am sorry for the trouble. {answer}"
    return {"content": answer}


def _answer_from_memory(question: str, instructions: str) -> str:
    if "contact" not in question:
        return "Which order is this about? In this demo, try order 1042."
    memory = _REMEMBERED_PREFERENCE.search(instructions)
    return f"You prefer {memory[1]}." if memory else "You have not told me that yet."


def _answer_as_billing(messages: list[Json], tools: list[str]) -> Json:
    """Look up the order that the input names, and refund what was paid for it."""
    text = str(messages[-1]["content"])
    if messages[-1]["role"] != "tool":
        if order_id_match := _ORDER_ID.search(text):
            return _build_tool_call(tools, "look_up_order", order_id=order_id_match[0])
        return {"content": "Which order is this about? In this demo, try order 1042."}
    if not text.startswith("{"):
        return {"content": f"I am sorry, that did not go through. {text}"}
    tool_result = json.loads(text)
    if "paid" in tool_result:
        return _build_tool_call(
            tools, "refund_order", order_id=tool_result["order_id"], amount=tool_result["paid"]
        )
    if "receipt" in tool_result:
        return {
            "content": f"I have refunded ${tool_result['refunded']:.2f}, "
            f"receipt {tool_result['receipt']}."
        }
    return {"content": "I cannot find that order. In this demo, try order 1042."}


def _build_tool_call(tools: list[str], tool: str, **arguments: object) -> Json:
    name = next((name for name in tools if name.endswith(tool)), tool)
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"index": 0, "id": f"call_{secrets.token_hex(8)}", "type": "function"}
    return {"tool_calls": [call | {"function": function}]}
