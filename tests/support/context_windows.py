"""A scripted model with a context window, which reports its usage and writes summaries."""

import json
import re

from zupflow.core.agents.turns import AssistantMessage, Completion, ToolMessage, Usage
from zupflow.ports.models import ProviderError


def is_summary_request(turn):
    return turn.instructions.startswith("You summarize")


def get_request_text(turn):
    calls = [
        call.arguments
        for message in turn.messages
        if isinstance(message, AssistantMessage)
        for call in message.calls
    ]
    tools = [(tool.name, tool.description, tool.parameters) for tool in turn.tools]
    texts = [turn.instructions, *(message.text for message in turn.messages)]
    return "\n".join([*texts, json.dumps([calls, tools])])


class WindowedModel:
    """Answers with `respond(turn)`. Its summary keeps each `FACT-word` that it was shown."""

    def __init__(self, respond, context_tokens, characters_per_token=4):
        self.respond, self.context_tokens = respond, context_tokens
        self.characters_per_token = characters_per_token
        self.summary_reply = None
        self.requests, self.summary_count, self.rejection_count, self.input_tokens = [], 0, 0, 0

    def __call__(self, turn):
        text = get_request_text(turn)
        tokens = int(len(text) / self.characters_per_token)
        if tokens > self.context_tokens:
            self.rejection_count += 1
            return ProviderError("context_too_long", "The request is too long.")
        if not is_summary_request(turn):
            self.requests.append(turn)
            reply = self.respond(turn)
        elif self.summary_reply:
            return self.summary_reply
        else:
            self.summary_count += 1
            reply = " ".join(["Summary:", *dict.fromkeys(re.findall(r"FACT-\w+", text))])
        self.input_tokens += tokens
        if isinstance(reply, str):
            return Completion(reply, usage=Usage(tokens, 5))
        return Completion(
            calls=reply if isinstance(reply, list) else [reply], usage=Usage(tokens, 5)
        )


def call_then_answer(tool_call, answer):
    return lambda turn: answer if isinstance(turn.messages[-1], ToolMessage) else tool_call


async def create_windowed_agent(zf, model, *apps, is_window_known=True, **fields):
    zf.model.script(model)
    agent = await zf.agent(*apps, **fields)
    if is_window_known:
        await zf.org.patch(f"/models/{agent['model_id']}", context_tokens=model.context_tokens)
    return agent
