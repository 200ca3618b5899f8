"""Files that contacts send, and files that are sent to them."""

import base64
import re
from contextlib import asynccontextmanager

import pytest
from quart import request

from tests.support.chat_service import InProcessOutbound
from tests.support.files import count_objects, create_image, list_file_names, list_images, upload
from tests.support.slack import FakeSlackApi
from tests.support.telegram import FakeTelegramApi
from tests.support.web_chat import ORIGIN, VisitorClient, create_visitor, create_web_connection
from zupflow.adapters.channels.slack.provider import SlackChannelProvider
from zupflow.adapters.channels.telegram.provider import TelegramChannelProvider
from zupflow.core.chat.channels import Address
from zupflow.core.chat.connections import DEFAULT_NOTICES
from zupflow.core.errors import StaleRevisionError
from zupflow.core.files.records import InlineFile
from zupflow.core.tools.outcomes import ToolResult
from zupflow.services.chat.web_files import MAX_ANONYMOUS_FILE_BYTES, MAX_UPLOADS_PER_ADDRESS
from zupflow.testing import ApiError, Chat, Harness, call

RED, BLUE = create_image(color="red"), create_image(color="blue")
VOICE = b"OggS\x00" + bytes(23) + b"OpusHead" + bytes(400)


@asynccontextmanager
async def start_service(service_type, provider_type):
    """Yield a harness with the real provider, its fake service, and the connection."""
    service = service_type()
    outbound = InProcessOutbound(service)
    channels = {service.name: provider_type(outbound, service.url)}
    settings = {"public_url": "https://zupflow.example", "model_provider": "providers"}
    async with Harness.start(settings, channels=channels, outbound=outbound) as zf:
        service.http, service.now = zf.http, zf.services.clock.now
        connection = await zf.ws.post(
            "/connections",
            provider=service.name,
            credentials=service.credentials,
            agent_ids=[(await zf.agent())["id"]],
        )
        service.webhook_url = connection["webhook_url"]
        await zf.settle()
        yield zf, service, connection
    assert not service.faults


def build_photo(file_id):
    sizes = (("thumbnail", 90), (file_id, 1280))
    return [{"file_id": id_, "file_unique_id": id_, "width": n, "height": n} for id_, n in sizes]


def build_voice(file_id):
    return {"file_id": file_id, "file_unique_id": file_id, "duration": 2, "mime_type": "audio/ogg"}


async def test_telegram_album_is_one_run_with_every_photo(clock):
    async with start_service(FakeTelegramApi, TelegramChannelProvider) as (zf, telegram, _):
        telegram.contents = {"red": RED, "blue": BLUE}
        telegram.rate_limit(method="getFile")
        for file_id, fields in (("red", {"caption": "Which?"}), ("blue", {})):
            photo = build_photo(file_id)
            await telegram.deliver(telegram.message("", photo=photo, media_group_id="1", **fields))
        await zf.advance(5)
        (turn,) = zf.model.turns
        assert list_images(turn) == [RED, BLUE] and "Which?" in turn.messages[-1].text


async def test_file_that_cannot_be_downloaded_is_reported_to_the_contact(clock):
    async with start_service(FakeTelegramApi, TelegramChannelProvider) as (zf, telegram, _):
        await telegram.deliver(telegram.message("", photo=build_photo("large")))
        await zf.advance(5)
        assert telegram.texts() == [DEFAULT_NOTICES["file_failed"]] and not zf.model.turns


async def test_voice_note_is_transcribed_only_with_a_transcription_model(clock):
    async def transcribe():
        files, form = await request.files, await request.form
        assert (files["file"].filename, files["file"].read()) == ("audio.ogg", VOICE)
        return {"text": f"Heard by {form['model']}.", "usage": {"input_tokens": 7}}

    async with start_service(FakeTelegramApi, TelegramChannelProvider) as (
        zf,
        telegram,
        connection,
    ):
        telegram.contents = {"voice": VOICE}
        await telegram.deliver(telegram.message("", voice=build_voice("voice")))
        await zf.advance(5)
        assert telegram.texts() == [DEFAULT_NOTICES["voice_not_supported"]] and not zf.model.turns

        async def handle_method(path, method, fields, original=telegram._handle_method):
            return await (
                transcribe() if method == "transcriptions" else original(path, method, fields)
            )

        telegram._handle_method = handle_method
        account = await zf.org.post(
            "/model-connections", provider="openai_compatible", base_url=f"{telegram.url}/v1"
        )
        model = await zf.org.post("/models", connection_id=account["id"], name="listener")
        await zf.ws.patch(f"/connections/{connection['id']}", transcription_model_id=model["id"])
        await telegram.deliver(telegram.message("", voice=build_voice("voice")))
        await zf.advance(5)
        assert zf.model.turns[0].messages[-1].parts == ("Heard by listener.\n[Attached voice]",)
        usage = {row["model"]: row["input_tokens"] for row in (await zf.ws.get("/usage"))["data"]}
        assert usage["listener"] == 7


async def test_slack_files_are_downloaded_by_url_or_by_id(clock):
    async with start_service(FakeSlackApi, SlackChannelProvider) as (zf, slack, _):
        slack.contents = {"F1": RED, "F2": BLUE}
        files = [
            {"id": "F1", "name": "a.png", "url_private_download": f"{slack.url}/files-pri/F1"},
            {"id": "F2", "file_access": "check_file_info"},
        ]
        await slack.deliver(slack.message("Compare", subtype="file_share", files=files))
        await zf.advance(5)
        assert list_images(zf.model.turns[0]) == [RED, BLUE]


async def test_slack_token_is_not_sent_to_another_host_and_its_sign_in_page_is_not_stored(clock):
    async with start_service(FakeSlackApi, SlackChannelProvider) as (zf, slack, _):
        slack.contents = {"F1": RED}  # The in-process transport serves every host.
        files = [{"id": "F1", "url_private_download": "https://other.test/files-pri/F1"}]
        await slack.deliver(slack.message("", subtype="file_share", files=files))
        await zf.advance(5)
        assert slack.texts() == [DEFAULT_NOTICES["file_failed"]] and await count_objects(zf) == 0
        (conversation,) = (await zf.ws.get("/conversations"))["data"]
        messages = await zf.ws.get(f"/conversations/{conversation['id']}/messages")
        assert "files:read" in messages["data"][0]["reason"]


@pytest.mark.parametrize(
    "types", [(FakeTelegramApi, TelegramChannelProvider), (FakeSlackApi, SlackChannelProvider)]
)
async def test_operator_sends_files_before_the_text(clock, types):
    async with start_service(*types) as (zf, service, _):
        await service.deliver(service.message("Hi"))
        await zf.advance(5)
        (conversation,) = (await zf.ws.get("/conversations"))["data"]
        files = {"red.png": RED, "Größe.csv": b"a,b"}
        file_ids = [(await upload(zf.ws, *item))["id"] for item in files.items()]
        path = f"/conversations/{conversation['id']}/messages"
        await zf.ws.post(path, text="Here", file_ids=file_ids)
        await zf.advance(5)
        assert service.uploads == list(files.items()) and service.texts()[-1] == "Here"


@pytest.mark.parametrize("is_executed", [True, False])
async def test_slack_file_is_shared_once_after_a_lost_response_and_a_restart(clock, is_executed):
    async with start_service(FakeSlackApi, SlackChannelProvider) as (zf, slack, _):
        await slack.deliver(slack.message("Hi"))
        await zf.advance(5)
        (conversation,) = (await zf.ws.get("/conversations"))["data"]
        files = {"red.png": RED, "blue.png": BLUE}
        file_ids = [(await upload(zf.ws, *item))["id"] for item in files.items()]
        slack.lose_response("files.completeUploadExternal", done=is_executed)
        path = f"/conversations/{conversation['id']}/messages"
        await zf.ws.post(path, text="Here", file_ids=file_ids)
        await zf.settle()
        assert len(slack.uploads) == is_executed
        await zf.restart()
        await zf.advance(60)
        assert slack.uploads == list(files.items()) and slack.texts()[1:] == ["Here"]


async def test_tool_image_reaches_the_model_and_its_link_sends_it_to_the_chat(zf):
    def draw_chart():
        image = InlineFile("chart.png", "image/png", base64.b64encode(RED).decode())
        return ToolResult("Drawn.", inline_files=(image,))

    def answer_with_link(turn):
        link = re.search(r"!\[\]\(\w+\)", turn.messages[-1].text)[0]
        return f"Here it is. {link} [Another]({other_file['id']})"

    other_file = await upload(zf.ws, "secret.txt", b"Secret")
    zf.model.script(call("draw_chart"), answer_with_link)
    chat = await Chat.connect(zf, await zf.agent(await zf.app(draw_chart)))
    assert await chat.say("Draw") == ["Here it is.  Another (file unavailable)"]
    assert list_images(zf.model.turns[-1]) == [RED]
    assert chat.fake.posted_files == [(Address("DU1"), "chart.png", RED)]
    await zf.ws.delete(f"/contacts/{chat.contact_id()}")
    assert await count_objects(zf) == 1


@pytest.mark.both_databases
async def test_repeated_step_stores_a_file_once_and_erasing_the_contact_erases_it(zf, monkeypatch):
    async def fail_once(*arguments):
        monkeypatch.undo()
        raise StaleRevisionError

    chat = await Chat.connect(zf, await zf.agent())
    monkeypatch.setattr(zf.services.stores.conversations, "commit_step", fail_once)
    await chat.say("Read", attachments=(chat.fake.create_attachment("a.txt", b"Contents"),))
    unaddressed = {"address": Address("C1"), "direct": False}
    await chat.say("", attachments=(chat.fake.create_attachment("b.txt", b"B"),), **unaddressed)
    assert await list_file_names(zf.ws) == ["a.txt"]
    assert "Contents" in zf.model.turns[-1].messages[-1].text
    assert (await chat.transcript())[0]["files"][0]["name"] == "a.txt"
    await zf.ws.delete(f"/contacts/{chat.contact_id()}")
    assert await count_objects(zf) == 0


async def test_web_visitor_reaches_only_own_and_received_files(zf):
    connection = await create_web_connection(zf, await zf.agent())
    ada, bo = [await VisitorClient.create_authenticated(zf, connection, n) for n in ("ada", "bo")]
    photo, manual = await upload(ada, "red.png", RED), await upload(zf.ws, "manual.txt", b"Manual")
    await ada.post("/messages", key="k", file_ids=[photo["id"]])
    first = (await ada.history())[0]
    assert (first["text"], first["files"], list_images(zf.model.turns[0])) == ("", [photo], [RED])
    (conversation,) = (await zf.ws.get("/conversations"))["data"]
    path = f"/conversations/{conversation['id']}/messages"
    await zf.ws.post(path, text="", file_ids=[manual["id"]])
    received_id = (await ada.history())[-1]["files"][0]["id"]
    for visitor, file_id, expected_status in [
        (ada, photo["id"], 200),
        (ada, received_id, 200),
        (bo, photo["id"], 404),
        (bo, received_id, 404),
        (bo, manual["id"], 404),
    ]:
        assert (await visitor.request("GET", f"/files/{file_id}")).status_code == expected_status
    with pytest.raises(ApiError, match="only files that you have uploaded"):
        await bo.post("/messages", key="k", file_ids=[photo["id"]])
    preflight = await ada.request("OPTIONS", f"/files/{received_id}", headers={"Origin": ORIGIN})
    assert preflight.headers["access-control-allow-origin"] == ORIGIN


async def test_web_uploads_are_limited_for_anonymous_visitors_and_can_be_disabled(zf):
    visitor = await VisitorClient.anonymous(
        zf, await create_web_connection(zf, allow_anonymous=True)
    )
    contents = [bytes(MAX_ANONYMOUS_FILE_BYTES + 1), *[b"1"] * MAX_UPLOADS_PER_ADDRESS]
    responses = [await visitor.request("POST", "/files?name=a", content=c) for c in contents]
    assert [response.status_code for response in responses] == [413, *[201] * 19, 429]
    disabled = await create_visitor(zf, allow_uploads=False)
    assert (await disabled.request("POST", "/files?name=a", content=b"1")).status_code == 403
