"""Complete conversations through the real adapters, against fake provider APIs."""

from contextlib import asynccontextmanager

import pytest
import trio

from tests.support.chat_service import ApiRejectionError, InProcessOutbound
from tests.support.slack import FakeSlackApi
from tests.support.telegram import FakeTelegramApi
from zupflow.testing import ApiError, Harness, TrioClock, call

USER_AND_CHAT_IDS = {FakeSlackApi: ("U1", "U2", "DU1", "DU2"), FakeTelegramApi: (1, 2, "1", "2")}
IDENTIFY = {FakeSlackApi: "auth.test", FakeTelegramApi: "getMe"}


def refund(note):
    return "refunded"


@asynccontextmanager
async def start_with_fake_provider(kind, public_url="https://zupflow.example"):
    clock = TrioClock()
    service, settings = kind(now=clock.now), {"public_url": public_url}
    parts = {"channels": None, "outbound": InProcessOutbound(service), "clock": clock}
    async with Harness.start(settings | {f"{kind.name}_api_url": service.url}, **parts) as zf:
        service.http = zf.http
        yield zf, service
        assert not service.faults


async def create_connection(zf, service, **fields):
    """Create a connection with the clock running, because an unreachable provider is retried."""
    async with trio.open_nursery() as meanwhile:
        meanwhile.start_soon(zf.advance, 10)
        body = {"provider": service.name, "credentials": service.credentials, **fields}
        try:
            return await zf.ws.post("/connections", **body)
        except ApiError as error:
            return error


@asynccontextmanager
async def start_connected_chat(kind):
    async with start_with_fake_provider(kind) as (zf, service):
        agent = await zf.agent(await zf.app(refund, level="approve"))
        connection = await create_connection(
            zf, service, agent_ids=[agent["id"]], approvers=[USER_AND_CHAT_IDS[kind][1]]
        )

        async def send(*deliveries):
            for delivery in deliveries:
                response = await service.deliver(delivery, connection["webhook_url"])
                assert response.status_code == 200
            await zf.advance(20)

        yield zf, service, send


@pytest.mark.parametrize("kind", USER_AND_CHAT_IDS)
async def test_approval_works_end_to_end(clock, kind):
    requester, approver, their_chat, approvers_chat = USER_AND_CHAT_IDS[kind]
    async with start_connected_chat(kind) as (zf, service, send):
        zf.model.script(call("refund", note="<!channel> <b>*now*"), "It is **done**.")
        await send(service.message("Refund me", requester))
        [question] = (post for post in service.posts if post.chat == approvers_chat)
        assert "*now*" in question.text and f"User {requester}" in question.text

        press = service.press(question, "Approve", approver)
        await send(press, press)

        assert question.text.startswith("Approved by") and not question.buttons
        assert service.texts(their_chat)[-1] == (
            "It is *done*." if kind is FakeSlackApi else "It is done."
        )
        assert len(zf.tools.calls) == 1


async def test_slack_mention_gets_one_thread_reply_without_mentions(clock):
    async with start_connected_chat(FakeSlackApi) as (zf, slack, send):
        zf.model.script("Hello <!channel>")
        message, mention = slack.mention("Hi")
        slack.lose_response()
        await send(message, mention)
        [post] = slack.posts
        assert (post.thread, post.text) == (message["event"]["ts"], "Hello &lt;!channel&gt;")


async def test_long_telegram_reply_is_complete_despite_a_rate_limit(clock):
    async with start_connected_chat(FakeTelegramApi) as (zf, telegram, send):
        words = [f"word{number}" for number in range(1500)]
        zf.model.script("**" + " ".join(words) + "**")
        telegram.rate_limit(5)
        await send(telegram.message("Hi"))
        assert len(telegram.posts) > 2 and " ".join(telegram.texts()).split() == words

        await send(telegram.block())
        assert [c["status"] for c in (await zf.ws.get("/contacts"))["data"]] == ["blocked"]


@pytest.mark.parametrize("kind", USER_AND_CHAT_IDS)
@pytest.mark.parametrize("public_url", [None, "https://zupflow.example/"])
async def test_connection_is_created_despite_a_short_provider_outage(clock, kind, public_url):
    async with start_with_fake_provider(kind, public_url) as (zf, service):
        for _ in range(3):
            service.lose_response(IDENTIFY[kind])
        service.rate_limit(2, IDENTIFY[kind])
        for method in ("setWebhook", "deleteWebhook"):
            service.lose_response(method, done=False)
        connection = await create_connection(zf, service, agent_ids=[(await zf.agent())["id"]])

        assert connection["webhook_url"].startswith(public_url or str(zf.http.base_url))
        assert (connection["receives_by"] == "polling") == (
            kind is FakeTelegramApi and not public_url
        )
        await service.deliver(
            service.message("Hi", USER_AND_CHAT_IDS[kind][0]), connection["webhook_url"]
        )
        await zf.advance(5)
        assert service.texts() == ["You said: Hi"]


@pytest.mark.parametrize("kind", USER_AND_CHAT_IDS)
async def test_long_provider_outage_is_not_reported_as_an_invalid_token(clock, kind):
    async with start_with_fake_provider(kind) as (zf, service):
        for _ in range(20):
            service.lose_response(IDENTIFY[kind])
        error = await create_connection(zf, service)
        assert (error.status, error.error["code"]) == (502, "provider_unavailable")
        assert (await zf.ws.get("/connections"))["data"] == []


@pytest.mark.parametrize("kind", USER_AND_CHAT_IDS)
async def test_ok_response_without_a_message_id_counts_as_sent(clock, kind):
    async with start_connected_chat(kind) as (_, service, send):
        service.refuse(ApiRejectionError({"ok": True}))
        await send(service.message("Hi", USER_AND_CHAT_IDS[kind][0]))
        assert len(service.called(kind.post_method)) == 1


@pytest.mark.parametrize(("token", "accepted"), [("xoxb-1", True), ("xoxp-1", False)])
async def test_token_without_bot_id_requires_the_bot_prefix(clock, token, accepted):
    async with start_with_fake_provider(FakeSlackApi) as (zf, slack):
        slack.refuse(
            ApiRejectionError({"ok": True, "user_id": "U0BOT", "team_id": "T1"}), "auth.test"
        )
        connection = await create_connection(
            zf, slack, credentials=slack.credentials | {"bot_token": token}
        )
        assert isinstance(connection, dict) == accepted
