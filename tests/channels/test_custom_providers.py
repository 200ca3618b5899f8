"""Providers that are passed in `Parts.channels` under names that Zupflow does not know."""

import hmac
import json

import httpx
import pytest

from tests.support.commands import CommandRunner
from tests.support.console import ConsoleClient
from tests.support.web_chat import VisitorClient
from zupflow.adapters.channels.web.provider import WebChannelProvider
from zupflow.client import AsyncZupflow
from zupflow.core.chat.channels import (
    Address,
    Author,
    Bot,
    ChannelError,
    ChannelLimits,
    Message,
    Part,
)
from zupflow.core.errors import StartupError
from zupflow.ports.channels import ChannelProvider
from zupflow.testing import ApiError, Harness

CREDENTIALS = {
    "access_token": "access-1",
    "phone_number_id": "5550100",
    "app_secret": "app-secret-1",
    "verify_token": "verify-1",
}


class MinimalProvider(ChannelProvider):
    """Uses only the attributes and methods that the port had in release 0.1."""

    name = "irc"
    limits = ChannelLimits(text_length=1000)
    signature_headers = ("x-signature",)
    issues_secret = True

    def __init__(self):
        self.posts = []

    def verify(self, headers, body, secret):
        return hmac.compare_digest(headers["x-signature"], secret)

    def read(self, body, bot):
        return build_message(json.loads(body))

    def render(self, message):
        return [Part(message.id, message.text, message.text)]

    async def identify(self, token):
        return Bot("bot", "bot")

    async def post(self, token, address, part):
        self.posts.append((token, address.chat_id, part.plain))
        return str(len(self.posts))


class SmsProvider(MinimalProvider):
    """Has four credentials, a GET handshake and batched deliveries."""

    name = "sms"
    label = "Text messages"
    token_credentials = ("access_token", "phone_number_id")
    secret_credentials = ("app_secret", "verify_token")
    has_handshake = True

    def verify(self, headers, body, secret):
        return super().verify(headers, body, json.loads(secret)["app_secret"])

    def answer_handshake(self, query, secret):
        is_valid = query.get("token") == json.loads(secret)["verify_token"]
        return query["challenge"] if is_valid else None

    def read(self, body, bot):
        return tuple(build_message(sender) for sender in json.loads(body))

    async def identify(self, token):
        credentials = json.loads(token)
        if credentials["access_token"] == "expired":
            raise ChannelError("revoked", "The access token has expired.")
        return Bot(credentials["phone_number_id"], "shop")

    async def post(self, token, address, part):
        return await super().post(json.loads(token), address, part)


class KioskProvider(WebChannelProvider):
    name = label = "kiosk"


def build_message(sender):
    address, author = Address(sender), Author(sender, sender)
    return Message(key=sender, id=sender, address=address, author=author, text="Hi", direct=True)


@pytest.fixture
async def zf():
    channels = {"irc": MinimalProvider(), "sms": SmsProvider(), "kiosk": KioskProvider()}
    async with Harness.start(channels=channels) as harness:
        yield harness


async def create_sms_connection(zf):
    return await zf.ws.post(
        "/connections",
        provider="sms",
        credentials=CREDENTIALS,
        agent_ids=[(await zf.agent())["id"]],
    )


async def deliver_webhook(zf, connection, body, signature):
    """Post `body` to the webhook of `connection`, and return the provider's posts so far."""
    response = await zf.http.post(
        connection["webhook_url"], json=body, headers={"x-signature": signature}
    )
    response.raise_for_status()
    await zf.settle()
    return zf.services.channels[connection["provider"]].posts


async def assert_sms_replies(zf, credentials):
    [connection] = (await zf.ws.get("/connections"))["data"]
    posts = await deliver_webhook(zf, connection, ["ada", "bob"], credentials["app_secret"])
    token = {name: credentials[name] for name in SmsProvider.token_credentials}
    assert sorted(posts, key=lambda post: post[1]) == [
        (token, "ada", "You said: Hi"),
        (token, "bob", "You said: Hi"),
    ]


async def test_provider_with_four_credentials_receives_a_batch_and_replies(zf):
    connection = await create_sms_connection(zf)
    assert CREDENTIALS["access_token"] not in json.dumps(connection)
    response = await zf.http.post(connection["webhook_url"], json=["eve"])
    assert response.status_code == 401
    await assert_sms_replies(zf, CREDENTIALS)


async def test_provider_without_declarations_takes_the_default_credentials(zf):
    credentials = {"bot_token": " token\n", "signing_secret": "secret"}
    agent_ids = [(await zf.agent())["id"]]
    connection = await zf.ws.post(
        "/connections", provider="irc", credentials=credentials, agent_ids=agent_ids
    )
    posts = await deliver_webhook(zf, connection, "ada", "secret")
    assert posts == [("token", "ada", "You said: Hi")]
    assert (await zf.http.get(connection["webhook_url"])).status_code == 404


async def test_provider_that_posts_no_replies_uses_the_web_chat_routes(zf):
    agent_ids = [(await zf.agent())["id"]]
    connection = await zf.ws.post(
        "/connections", provider="kiosk", allow_anonymous=True, agent_ids=agent_ids
    )
    visitor = await VisitorClient.anonymous(zf, connection)
    assert await visitor.say("Hi") == ["Hi", "You said: Hi"]


async def test_handshake_is_answered_only_with_the_right_credential(zf):
    url = (await create_sms_connection(zf))["webhook_url"]
    response = await zf.http.get(url, params={"token": "verify-1", "challenge": "42"})
    assert (response.status_code, response.text) == (200, "42")
    response = await zf.http.get(url, params={"token": "wrong", "challenge": "42"})
    assert response.status_code == 403


@pytest.mark.parametrize(
    ("provider", "changes", "field", "message"),
    [
        ("smss", {}, "provider", "Did you mean `sms`?"),
        ("fax", {}, "provider", "Use one of: telegram, slack, whatsapp, web, irc, sms, kiosk."),
        ("sms", {"bot_token": "x"}, "credentials.bot_token", "takes access_token, phone_number_id"),
        ("sms", {"verify_token": None}, "credentials.verify_token", "required"),
        ("sms", {"phone_number_id": 5}, "credentials.phone_number_id", "Expected `str`"),
        ("sms", {"app_secret": "a\nb"}, "credentials.app_secret", "one line"),
        ("sms", {"access_token": "expired"}, "credentials.access_token", "has expired"),
    ],
)
async def test_invalid_provider_or_credential_gets_400(zf, provider, changes, field, message):
    with pytest.raises(ApiError) as raised:
        await zf.ws.post("/connections", provider=provider, credentials=CREDENTIALS | changes)
    assert raised.value.status == 400
    assert message in raised.value.error["fields"][field]


async def test_python_client_creates_a_connection_and_replaces_single_credentials(zf):
    http = httpx.AsyncClient(transport=httpx.ASGITransport(zf.node.app))
    client = AsyncZupflow(zf.org.key, "http://zupflow.test", http=http)
    specs = {spec.name: spec for spec in (await client.connections.list_providers()).data}
    assert specs["sms"].credential_names == tuple(CREDENTIALS)
    connection = await client.connections.create(
        provider="sms", credentials=CREDENTIALS, agent_ids=[(await zf.agent())["id"]]
    )
    changes = {"access_token": "access-2", "app_secret": "app-secret-2"}
    await client.connections.update(connection.id, credentials=changes)
    await assert_sms_replies(zf, CREDENTIALS | changes)


async def test_console_forms_show_and_save_the_declared_credentials(zf):
    console = await ConsoleClient.sign_in(zf)
    fields = {f"credentials.{name}": value for name, value in CREDENTIALS.items()}
    page = await console.get("/connections")
    assert "Text messages" in page.text
    assert fields.keys() <= page.form("create_connection").keys()
    fields |= {"credentials.bot_token": "for another provider", "provider": "sms"}
    page = await console.submit(
        page, "create_connection", agent_ids=(await zf.agent())["id"], **fields
    )
    assert "credentials.bot_token" not in page.form("update_connection")
    await console.submit(page, "update_connection", **{"credentials.access_token": "access-2"})
    await assert_sms_replies(zf, CREDENTIALS | {"access_token": "access-2"})


async def test_manifest_applies_and_compares_the_declared_credentials(zf, tmp_path):
    cli, file = CommandRunner(zf, await zf.listen()), tmp_path / "zupflow.yaml"
    cli.env |= {name.upper(): value for name, value in CREDENTIALS.items()}
    references = {name: f"${{{name.upper()}}}" for name in CREDENTIALS}

    def write_manifest(provider, credentials):
        entry = {"provider": provider, "credentials": credentials}
        file.write_text(json.dumps({"connections": {"shop": entry}}))

    async def apply_manifest(**environment):
        report = await cli.json("apply", file, **environment)
        return [change["action"] for change in report["changes"]]

    write_manifest("smss", references)
    assert "Did you mean `sms`?" in (await cli("apply", file, status=2)).stderr
    write_manifest("sms", references | {"password": "${APP_SECRET}"})
    assert "Unknown credential" in (await cli("apply", file, status=2)).stderr
    write_manifest("sms", references | {"app_secret": "literal"})
    assert "Keep secrets out of the file" in (await cli("apply", file, status=2)).stderr

    write_manifest("sms", references)
    assert await apply_manifest() == ["create"]
    assert await apply_manifest() == []
    assert await apply_manifest(APP_SECRET="app-secret-2") == ["update"]
    [connection] = (await zf.ws.get("/connections"))["data"]
    await zf.ws.patch(f"/connections/{connection['id']}", agent_ids=[(await zf.agent())["id"]])
    await assert_sms_replies(zf, CREDENTIALS | {"app_secret": "app-secret-2"})


@pytest.mark.parametrize(
    "declaration",
    [{"token_credentials": ()}, {"secret_credentials": ()}, {"token_credentials": ("a b",)}],
)
async def test_unusable_declaration_fails_at_startup(declaration):
    provider = type("InvalidProvider", (MinimalProvider,), declaration)()
    with pytest.RaisesGroup(StartupError, flatten_subgroups=True, allow_unwrapped=True):
        async with Harness.start(channels={"irc": provider}):
            pass
