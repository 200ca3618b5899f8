import pytest

from zupflow.testing import Chat


@pytest.fixture
async def chat(zf):
    """A Telegram-like connection whose contacts U1 to U3 have written once."""
    chat = await Chat.connect(zf, await zf.agent(), provider="telegram")
    for author in ("U1", "U2", "U3"):
        await chat.say("Hi", author)
    chat.fake.posts.clear()
    return chat
