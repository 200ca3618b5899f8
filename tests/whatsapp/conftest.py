import pytest

from tests.support.whatsapp_chat import start_whatsapp_chat


@pytest.fixture
async def chat(clock):
    async with start_whatsapp_chat() as whatsapp_chat:
        yield whatsapp_chat
