"""A real server that is killed repeatedly, with fake providers that use the real wire formats."""

from contextlib import suppress
from itertools import groupby
from random import Random

import httpx
import pytest
import trio

from tests.support.slack import FakeSlackApi
from tests.support.telegram import FakeTelegramApi
from zupflow.testing.process import serve_process

CONTACTS, BURST, KILLS = 100, 3, 4
SHARES = {"telegram": 40, "slack": 20}  # contacts per connection
WORDS = [f"m{number}" for number in range(2 * BURST)]


async def create_connection(server, service, agent):
    body = {"provider": service.name, "credentials": service.credentials, "agent_ids": [agent]}
    return await server.ws.post("/connections", **body)


async def create_agent(server):
    connection = await server.org.post("/model-connections", provider="openai", api_key="k")
    model = await server.org.post("/models", connection_id=connection["id"], name="scripted")
    agent = await server.org.post("/agents", name="Echo", instructions="", model_id=model["id"])
    return agent["id"]


def extract_echoed_words(texts):
    return " ".join(texts).replace("You said:", "").split()


def list_texts_without_resends(service, chat):
    """Drop duplicate posts: Telegram has no lookup, so an interrupted post is sent twice."""
    texts = [text for text in service.texts(chat) if text.startswith("You said:")]
    return [text for text, _ in groupby(texts)] if service.name == "telegram" else texts


async def list_all_pages(api, path):
    records, cursor = [], ""
    while cursor is not None:
        page = await api.get(path, limit=200, cursor=cursor)
        records, cursor = records + page["data"], page["next_cursor"]
    return records


class ConcurrentContacts:
    """Contacts who send messages, while the server is killed after each share of them."""

    def __init__(self, server):
        self.server, self.random, self.acknowledged = server, Random(1), 0
        self.connections = trio.CapacityLimiter(8)
        self.restarted = trio.Event()

    async def write(self, service, path, user, words):
        for word in words:
            delivery = service.message(word, user)
            async with trio.open_nursery() as copies:
                for _ in range(self.random.choice([1, 1, 2])):
                    copies.start_soon(self.deliver, service, path, delivery)
            if self.random.random() < 0.2:
                await self.deliver(service, path, delivery)
            self.acknowledged += 1
            if self.acknowledged % (CONTACTS * len(WORDS) // KILLS) == 0:
                await self.server.restart()
                self.restarted.set()
                self.restarted = trio.Event()

    async def deliver(self, service, path, delivery):
        """Retry the delivery until it is acknowledged, as a provider does."""
        while True:
            async with self.connections:
                restarted = self.restarted
                with suppress(httpx.TransportError):
                    response = await service.deliver(delivery, self.server.url + path)
                    assert response.status_code == 200
                    return
            await restarted.wait()


@pytest.mark.sqlite
async def test_bursts_and_duplicates_are_handled_once_and_in_order_through_kills(tmp_path):
    async with FakeTelegramApi.serve() as telegram, FakeSlackApi.serve() as slack:
        settings = {"telegram_api_url": telegram.url, "slack_api_url": slack.url}
        settings |= {"model_provider": "scripted", "public_url": "https://zupflow.example"}
        async with serve_process(tmp_path, **settings) as server:
            agent, crowd = await create_agent(server), ConcurrentContacts(server)
            chats = []
            # Posts are rate-limited per connection, so several connections shorten the test.
            for service in (telegram, slack, slack, slack):
                path = httpx.URL(
                    (await create_connection(server, service, agent))["webhook_url"]
                ).path
                for n in range(len(chats) + 1, len(chats) + 1 + SHARES[service.name]):
                    user, chat = (n, n) if service is telegram else (f"U{n}", f"DU{n}")
                    chats.append((service, path, user, chat))
            await telegram.until(lambda: telegram.webhook)

            for burst in (WORDS[:BURST], WORDS[BURST:]):
                async with trio.open_nursery() as contacts:
                    for service, path, user, _ in chats:
                        contacts.start_soon(crowd.write, service, path, user, burst)

            for service, _, _, chat in chats:
                await service.until(
                    lambda s=service, c=chat: WORDS[-1] in extract_echoed_words(s.texts(c)), 60
                )
                assert extract_echoed_words(list_texts_without_resends(service, chat)) == WORDS

            inputs = {}
            for run in reversed(await list_all_pages(server.ws, "/runs")):
                assert run["status"] == "completed"
                inputs.setdefault(run["user"], []).extend(run["summary"].split())
            assert list(inputs.values()) == [WORDS] * CONTACTS
            for conversation in await list_all_pages(server.ws, "/conversations"):
                messages = await list_all_pages(
                    server.ws, f"/conversations/{conversation['id']}/messages"
                )
                assert [entry["text"] for entry in messages if entry["role"] == "contact"] == WORDS
            assert sum(entry["action"] == "server.started" for entry in server.logs) == KILLS + 1
            assert [entry for entry in server.logs if entry.get("level") == "error"] == []


@pytest.mark.sqlite
async def test_server_without_public_url_needs_only_a_bot_token(tmp_path):
    async with (
        FakeTelegramApi.serve() as telegram,
        serve_process(tmp_path, telegram_api_url=telegram.url, model_provider="scripted") as server,
    ):
        await create_connection(server, telegram, await create_agent(server))
        await telegram.deliver(telegram.message("**Hi** <b>"))
        await telegram.until(lambda: telegram.posts)
        await telegram.deliver(telegram.message("/RESET@Zup_bot"))
        await telegram.until(lambda: len(telegram.posts) == 2)
        assert telegram.texts(1) == ["You said: Hi <b>", "Let's start over."]
