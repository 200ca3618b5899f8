"""Mutated Slack and Telegram deliveries and API responses, through the real adapters."""

import json
from types import SimpleNamespace

import httpx
import pytest
from hypothesis import strategies as st

from tests.support.chat_service import InProcessOutbound
from tests.support.fuzzing import draw_examples, mutate_json
from tests.support.slack import FakeSlackApi
from tests.support.telegram import FakeTelegramApi
from zupflow.ports.outbound import Response
from zupflow.testing.harness import Harness, TrioClock

POST = SimpleNamespace(id="1", chat="1", thread=None, buttons={"Yes": "approved:call_1"})


def generate_slack_payloads(slack):
    file = {"name": "a.png", "mimetype": "image/png"}
    yield slack.message("Hi <@U2|b> <https://a.example|a>", files=[file], subtype="file_share")
    yield from slack.mention("Hi", thread_ts="1.0")
    yield slack.press(POST, "Yes")
    yield slack.event({"type": "tokens_revoked", "tokens": {"bot": ["U9"]}})


def generate_telegram_payloads(telegram):
    link = {"type": "text_link", "offset": 0, "length": 2, "url": "https://a.example"}
    yield telegram.message("Hi 😀", entities=[link], media_group_id="1")
    yield telegram.message("/reset", chat=-100, message_thread_id=3, is_topic_message=True)
    yield telegram.message("", chat=-5, migrate_to_chat_id=-1005)
    yield telegram.message(
        "",
        location={"latitude": 1.5, "longitude": 2},
        document={"file_name": "a", "file_id": "f", "file_unique_id": "u"},
    )
    yield telegram.press(POST, "Yes")
    yield telegram.block(2)


def build_signed_request(peer, payload):
    if isinstance(peer, FakeTelegramApi):
        return peer.request(payload)
    return peer.request({"type": ""} | (payload if isinstance(payload, dict) else {}))


class MutatingOutbound(InProcessOutbound):
    """Mutates each response with the next of `seeds`, while there are any."""

    seeds = ()

    async def send(self, request):
        response = await super().send(request)
        if not self.seeds:
            return response
        body = mutate_json(json.loads(response.body), self.seeds.pop())
        return Response(response.status, response.headers, json.dumps(body).encode())


@pytest.mark.both_databases
@pytest.mark.parametrize(
    ("service", "samples"),
    [(FakeSlackApi, generate_slack_payloads), (FakeTelegramApi, generate_telegram_payloads)],
)
async def test_connection_survives_mutated_deliveries_and_responses(clock, service, samples):
    trio_clock = TrioClock()
    peer = service(now=trio_clock.now)
    outbound, settings = MutatingOutbound(peer), {"public_url": "https://zupflow.test"}
    async with Harness.start(settings, channels=None, outbound=outbound, clock=trio_clock) as zf:
        fields = {"credentials": peer.credentials, "agent_ids": [(await zf.agent())["id"]]}
        connection = await zf.ws.post("/connections", provider=peer.name, **fields)
        await zf.settle()
        outbound.seeds = draw_examples(st.integers(), 40)

        async def deliver(payload):
            path = httpx.URL(connection["webhook_url"]).path
            assert (
                await zf.http.post(path, **build_signed_request(peer, payload))
            ).status_code == 200, payload
            await zf.advance(2)

        for seed in draw_examples(st.integers(), 15):
            for index, sample in enumerate(samples(peer)):
                await deliver(mutate_json(sample, seed + index))
        outbound.seeds = ()
        await deliver(
            peer.message("Anyone there?", user=77 if service is FakeTelegramApi else "U77")
        )
        assert peer.texts(77 if service is FakeTelegramApi else "DU77")
        assert (await zf.ws.get("/contacts"))["data"]
        assert (await zf.ws.get("/dead-jobs"))["data"] == []
