"""The suite for a `MessageHandler`, which a subclass supplies as the fixture `handler`."""

import pytest

from zupflow.core.chat.channels import Address, Author, Message
from zupflow.core.chat.routing import Candidate, HandlerInput

AGENTS = (Candidate("agent_1", "Help"), Candidate("agent_2", "C++ (beta) [x"))
TEXTS = ["Hi", "@Payroll hi", "C++ (beta) [x: hi", "\ufffd😀", "@" * 100_000]


def build_input(text, agents=AGENTS, engaged=None, **fields):
    message = Message(
        key="1", id="1", address=Address("C1"), author=Author("U1"), text=text, **fields
    )
    return HandlerInput(message, agents, engaged)


class MessageHandlerSuite:
    async def test_kind_is_not_blank(self, handler):
        assert handler.kind.strip()

    @pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
    @pytest.mark.parametrize("trigger", ["direct", "mentioned", "follow_up"])
    async def test_dispatches_only_to_candidates_without_duplicates(self, handler, text, trigger):
        for engaged in (None, "agent_2", "agent_out_of_reach"):
            proposed = await handler.decide(build_input(text, engaged=engaged, **{trigger: True}))
            agent_ids = [dispatch.agent_id for dispatch in proposed]
            assert set(agent_ids) <= {"agent_1", "agent_2"}
            assert len(set(agent_ids)) == len(agent_ids)

    async def test_decision_is_repeatable(self, handler):
        handler_input = build_input("Hi", AGENTS[:1], direct=True)
        assert list(await handler.decide(handler_input)) == list(
            await handler.decide(handler_input)
        )
