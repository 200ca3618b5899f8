import pytest
import trio

from zupflow.testing import Chat


@pytest.fixture
async def chat(zf):
    """A Slack-like connection to one agent, which echoes."""
    return await Chat.connect(zf, await zf.agent())


@pytest.fixture
async def gate(zf):
    """An event that blocks every model response until it is set."""
    opened = trio.Event()

    async def respond(turn):
        await opened.wait()
        return f"You said: {turn.messages[-1].text}"

    zf.model.script(respond)
    return opened
