"""Helpers shared by the tests of runs."""

from contextlib import contextmanager

import pytest
import trio

from zupflow.core.agents.turns import UserMessage
from zupflow.testing import ApiError


def look_up(order):
    return {"order": order, "total": 30}


def refund(order, amount=30):
    return "refunded"


class Gate:
    """Blocks its callers until `opened` is set. It serves as a slow tool or a slow model."""

    def __init__(self, answer="done"):
        self.answer, self.inside, self.opened = answer, 0, trio.Event()

    async def slow(self, *turn, **arguments):
        self.inside += 1
        try:
            await self.opened.wait()
        finally:
            self.inside -= 1
        return self.answer


@contextmanager
def expect_api_error(status, field=None):
    with pytest.raises(ApiError) as caught:
        yield
    assert caught.value.status == status, caught.value
    assert field is None or field in caught.value.error["fields"], caught.value


async def list_event_types(zf, run):
    return [event["type"] for event in await zf.events(run)]


def list_input_texts(turn):
    return [message.text for message in turn.messages if isinstance(message, UserMessage)]


def list_prompt_texts(zf):
    """Return the text of each message in the latest model request."""
    return [message.text for message in zf.model.turns[-1].messages]


async def list_event_data(zf, run, event_type):
    return [event["data"] for event in await zf.events(run) if event["type"] == event_type]


async def create_agent_on_new_connection(zf):
    """Return an agent that shares no rate-limit pause with those of `zf.agent`."""
    connection = await zf.org.post("/model-connections", provider="openai", api_key="other")
    model = await zf.org.post("/models", connection_id=connection["id"], name="other")
    return await zf.agent(name="Other", model_id=model["id"])
