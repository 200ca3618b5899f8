"""A chat client for tests, which uses the harness's fake channel providers."""

from typing import Any

import httpx

from zupflow.core.chat.channels import Address, Author, InboundDelivery
from zupflow.core.chat.contacts import derive_contact_id
from zupflow.core.chat.conversations import derive_conversation_id
from zupflow.core.chat.providers import pack_credentials
from zupflow.core.records import Json
from zupflow.services.chat.providers import build_provider_spec
from zupflow.testing.harness import Harness


class Chat:
    """One connection in the harness's workspace. By default, "U1" sends direct messages."""

    def __init__(self, zf: Harness, connection: Json, token: str) -> None:
        self.zf = zf
        self.connection = connection
        self.id: str = connection["id"]
        self.token = token
        self.fake = zf.channels[connection["provider"]]

    @classmethod
    async def connect(
        cls, zf: Harness, *agents: Json, provider: str = "slack", **fields: Any
    ) -> "Chat":
        """Create a connection for `agents`. `fields` are passed to `POST W/connections`."""
        spec = build_provider_spec(provider, zf.channels[provider])
        token = f"token-{zf.services.random.getrandbits(64):x}"
        credentials = dict.fromkeys(spec.secret_credentials, "signing-secret")
        credentials |= dict.fromkeys(spec.token_credentials, token)
        defaults = {"credentials": credentials, "agent_ids": [agent["id"] for agent in agents]}
        connection = await zf.ws.post("/connections", provider=provider, **defaults | fields)
        await zf.settle()
        return cls(zf, connection, pack_credentials(spec.token_credentials, credentials))

    async def deliver(self, delivery: InboundDelivery) -> httpx.Response:
        """Sign `delivery` and post it to the webhook, without waiting for it to be handled."""
        resolved_connection = await self.zf.services.connection_cache.get(self.zf.scope, self.id)
        assert resolved_connection, f"Connection {self.id} was not found."
        request = self.fake.request(delivery, resolved_connection.secret)
        return await self.zf.http.post(resolved_connection.connection.webhook_path, **request)

    async def send(self, delivery: InboundDelivery) -> list[str]:
        """Post `delivery`, wait for the system to settle, and return the bot's replies."""
        post_count = len(self.fake.posts)
        (await self.deliver(delivery)).raise_for_status()
        await self.zf.settle()
        return self.fake.texts()[post_count:]

    async def say(self, text: str, author: str | Author = "U1", **fields: Any) -> list[str]:
        """Send `text` as `author` and return the bot's replies.

        `fields` are those of `zupflow.core.chat.channels.Message`.
        """
        return await self.send(self.fake.message(text, author, **fields))

    async def press(self, label: str, author: str | Author = "U1") -> list[str]:
        """Press the newest button with `label` as `author`, and return the bot's replies."""
        posts = [
            post
            for post in self.fake.posts
            if any(button.label == label for button in post.part.buttons)
        ]
        assert posts, f"No post has a button {label!r}."
        return await self.send(self.fake.press(posts[-1], label, author))

    def contact_id(self, author: str = "U1") -> str:
        """Return the contact ID of `author` on this connection."""
        return derive_contact_id(self.id, author)

    def conversation_id(self, address: Address | str = "") -> str:
        """Return the ID of the conversation at `address`, by default the private chat of "U1"."""
        address = address or f"{self.fake.direct_prefix}U1"
        return derive_conversation_id(
            self.id, Address(address) if isinstance(address, str) else address
        )

    async def transcript(self, address: Address | str = "") -> list[Json]:
        """Return up to 200 messages of the conversation at `address`."""
        path = f"/conversations/{self.conversation_id(address)}/messages"
        messages: list[Json] = (await self.zf.ws.get(path, limit=200))["data"]
        return messages
