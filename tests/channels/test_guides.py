"""The requests and the manifest in the guides, as they are printed."""

import json
import re
from pathlib import Path

from ruamel.yaml import YAML

from tests.support.slack import SIGNING_SECRET, FakeSlackApi
from tests.support.telegram import FakeTelegramApi
from tests.support.whatsapp import FakeWhatsAppApi
from zupflow.adapters.channels.slack.provisioner import EVENTS, SCOPES
from zupflow.adapters.local.clock import SystemClock
from zupflow.testing import Harness

DOCS = Path(__file__).parents[2] / "docs/guides"


async def connect_as_shown(zf, service):
    guide = (DOCS / f"{service.name}.md").read_text("utf-8")
    body = re.search(r"\$W/connections.*?<<EOF\n(.*?)\nEOF", guide, re.DOTALL)[1]
    values = {"BOT_TOKEN": service.token, "SIGNING_SECRET": SIGNING_SECRET}
    values |= {name.upper(): value for name, value in service.credentials.items()}
    values["AGENT"] = (await zf.agent())["id"]
    return await zf.ws.post(
        "/connections", **json.loads(re.sub(r"\$(\w+)", lambda name: values[name[1]], body))
    )


async def test_a_telegram_token_is_all_that_a_laptop_needs():
    async with (
        FakeTelegramApi.serve() as tg,
        Harness.start(tg.settings, channels=None, clock=SystemClock()) as zf,
    ):
        await connect_as_shown(zf, tg)
        await tg.deliver(tg.message("Hello", user=7))
        await tg.until(lambda: tg.posts)
        assert (tg.posts[0].chat, tg.webhook) == ("7", None)


async def test_a_pasted_slack_token_answers_a_mention_in_its_thread():
    async with (
        FakeSlackApi.serve() as slack,
        Harness.start(slack.settings, channels=None, clock=SystemClock()) as zf,
    ):
        slack.http, slack.webhook_url = zf.http, (await connect_as_shown(zf, slack))["webhook_url"]
        verified = await slack.deliver({"type": "url_verification", "challenge": "c"})
        assert verified.json() == {"challenge": "c"}
        mention, _ = slack.mention("Hello")
        await slack.deliver(mention)
        await slack.until(lambda: slack.posts)
        assert slack.posts[0].thread == mention["event"]["ts"]


async def test_whatsapp_guides_request_connects_a_number_that_answers():
    async with (
        FakeWhatsAppApi.serve() as api,
        Harness.start(api.settings, channels=None, clock=SystemClock()) as zf,
    ):
        api.http, connection = zf.http, await connect_as_shown(zf, api)
        api.contents["71"] = b"Order 5"
        document = {"id": "71", "mime_type": "text/plain", "filename": "a.txt"}
        await api.deliver(api.message("", document=document), connection["webhook_url"])
        await api.until(lambda: api.posts)
        assert api.texts()[0].startswith("You said: [Attached file: a.txt]")


def test_the_slack_guide_asks_for_what_a_provisioned_app_gets():
    blocks = re.findall(r"```yaml\n(.*?)```", (DOCS / "slack.md").read_text("utf-8"), re.DOTALL)
    manifest = YAML(typ="safe").load("".join(blocks))
    assert tuple(manifest["oauth_config"]["scopes"]["bot"]) == SCOPES
    assert tuple(manifest["settings"]["event_subscriptions"]["bot_events"]) == EVENTS
