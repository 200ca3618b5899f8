"""A harness whose WhatsApp connection uses the real adapter and the fake API."""

from contextlib import asynccontextmanager

from tests.support.chat_service import InProcessOutbound
from tests.support.whatsapp import FakeWhatsAppApi, build_user_id
from zupflow.core.chat.channels import Address
from zupflow.core.chat.conversations import derive_conversation_id
from zupflow.testing import Harness, TrioClock


class WhatsAppChat:
    """A connection through the real adapter to the fake API, on the harness's clock."""

    def __init__(self, zf, api, connection):
        self.zf, self.api, self.connection = zf, api, connection
        self.path = f"/connections/{connection['id']}"

    async def send(self, *webhooks):
        """Deliver `webhooks`, and return the texts that were posted as a result."""
        post_count = len(self.api.posts)
        for webhook in webhooks:
            response = await self.api.deliver(webhook, self.connection["webhook_url"])
            assert response.status_code == 200
            await self.zf.settle()
        return self.api.texts()[post_count:]

    async def say(self, text, user=1, **fields):
        return await self.send(self.api.message(text, user, **fields))

    def get_conversation_path(self, user=1):
        address = Address(build_user_id(user))
        return f"/conversations/{derive_conversation_id(self.connection['id'], address)}"

    async def reply(self, text="", user=1, **fields):
        """Send a message as an operator."""
        await self.zf.ws.post(f"{self.get_conversation_path(user)}/messages", text=text, **fields)
        await self.zf.settle()

    async def list_messages(self, user=1):
        path = f"{self.get_conversation_path(user)}/messages"
        return (await self.zf.ws.get(path, limit=200))["data"]

    async def list_statuses(self, user=1):
        """Return the status of each message that the contact did not write."""
        return [
            item["status"] for item in await self.list_messages(user) if item["role"] != "contact"
        ]

    async def list_contacts(self):
        return (await self.zf.ws.get("/contacts"))["data"]

    async def configure(self, **fields):
        return await self.zf.ws.patch(self.path, **fields)


@asynccontextmanager
async def start_whatsapp_chat():
    clock = TrioClock()
    api = FakeWhatsAppApi(now=clock.now)
    parts = {"channels": None, "outbound": InProcessOutbound(api), "clock": clock}
    async with Harness.start({"whatsapp_api_url": api.api_url}, **parts) as zf:
        api.http, api.enforces_window = zf.http, True
        agent = await zf.agent()
        connection = await zf.ws.post(
            "/connections",
            provider="whatsapp",
            credentials=api.credentials,
            agent_ids=[agent["id"]],
        )
        yield WhatsAppChat(zf, api, connection)
    assert not api.faults
