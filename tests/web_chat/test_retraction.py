"""A visitor's stream when the model's adapter retracts a draft."""

import trio

from tests.web_chat.test_conversation import create_visitor
from zupflow.core.agents.turns import Completion
from zupflow.core.runs.drafts import RETRACT_DRAFT


async def test_retracted_draft_is_cleared_before_the_answer_starts(zf, monkeypatch):
    retraction_received = trio.Event()

    async def complete(access, turn, on_text):
        on_text("Check first.")
        on_text(RETRACT_DRAFT)
        await retraction_received.wait()
        return Completion("Friday.")

    monkeypatch.setattr(zf.model, "complete", complete)
    visitor = await create_visitor(zf, await zf.agent())
    async with visitor.stream(await zf.listen()) as stream:
        await stream.until("state", working=False)
        await visitor.say("When?")
        await stream.until("draft", text="Check first.")
        assert await stream.until("draft", text="", restart=True)
        retraction_received.set()
        await stream.until("message", text="Friday.")
    assert await visitor.texts() == ["When?", "Friday."]
