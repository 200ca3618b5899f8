import pytest
import trio

from tests.support.crashing import crash_and_restart
from zupflow.core.chat.channels import Author, Challenge, Ignored, Revoked
from zupflow.core.errors import UnavailableError
from zupflow.testing import Chat


def watch_reads(zf, monkeypatch):
    reads, read = [], zf.node.database.read

    async def count_read(*args, **options):
        reads.append(args)
        return await read(*args, **options)

    monkeypatch.setattr(zf.node.database, "read", count_read)
    return reads


async def post_delivery(zf, url, delivery, secret="signing-secret"):
    return await zf.http.post(url, **zf.channels["slack"].request(delivery, secret))


async def test_invalid_missing_or_expired_signature_is_rejected(zf, chat):
    url, message = chat.connection["webhook_url"], chat.fake.message("Hi")
    signed = chat.fake.request(message, "signing-secret")
    assert (await post_delivery(zf, url, message, "another-secret")).status_code == 401
    assert (await zf.http.post(url, content=signed["content"])).status_code == 401
    changed = signed | {"content": signed["content"].replace(b"Hi", b"Ho")}
    assert (await zf.http.post(url, **changed)).status_code == 401
    await zf.advance(301)
    assert (await zf.http.post(url, **signed)).status_code == 401
    assert (await zf.ws.get("/conversations"))["data"] == []


async def test_ignored_delivery_is_acknowledged(chat):
    response = await chat.deliver(Ignored("reaction_added"))
    assert (response.status_code, response.content) == (200, b"")
    assert (await chat.deliver(Challenge("abc"))).json() == {"challenge": "abc"}


async def test_redelivery_is_deduplicated_after_days(zf, chat):
    message = chat.fake.message("Hi")
    async with trio.open_nursery() as nursery:
        for _ in range(5):
            nursery.start_soon(chat.deliver, message)
    await zf.advance(hours=71)
    await crash_and_restart(zf)
    assert await chat.send(message) == []
    assert chat.fake.texts() == ["You said: Hi"]
    await zf.advance(hours=1.1)  # Telegram may use an id again after an idle week.
    assert await chat.send(message) == ["You said: Hi"]


async def test_acknowledged_message_survives_a_crash(zf, chat):
    await zf.node.shut_down()
    assert (await chat.deliver(chat.fake.message("Hi"))).status_code == 200
    await crash_and_restart(zf)
    assert chat.fake.texts() == ["You said: Hi"]


async def test_delivery_is_not_acknowledged_if_storing_fails(zf, chat, monkeypatch):
    async def raise_disk_full(*args):
        raise UnavailableError("The disk is full.")

    message = chat.fake.message("Hi")
    with monkeypatch.context() as patch:
        patch.setattr(zf.services.stores.inbox, "accept_deliveries", raise_disk_full)
        assert (await chat.deliver(message)).status_code == 503
    assert await chat.send(message) == ["You said: Hi"]


async def test_cached_unknown_and_rotated_hashes_cause_no_database_read(zf, chat, monkeypatch):
    old = chat.connection["webhook_url"]
    url = (await zf.ws.post(f"/connections/{chat.id}/rotate"))["webhook_url"]
    await zf.node.shut_down()
    assert (await post_delivery(zf, url, chat.fake.message("Hi"))).status_code == 200
    assert (await post_delivery(zf, old, chat.fake.message("Hi"))).status_code == 404

    reads = watch_reads(zf, monkeypatch)
    assert (await post_delivery(zf, url, chat.fake.message("Hi"))).status_code == 200
    forged = [f"/webhook/slack/{name}" for name in ("0" * 40, "x", "é" * 40, "%00", "a" * 5000)]
    for missing in (old, url.replace("/slack/", "/telegram/"), *forged):
        assert (await post_delivery(zf, missing, chat.fake.message("Hi"))).status_code == 404
    assert reads == []


async def test_rotation_invalidates_a_cached_webhook_url_immediately(zf, chat):
    await chat.say("Hi")
    await zf.ws.post(f"/connections/{chat.id}/rotate")
    old = chat.connection["webhook_url"]
    assert (await post_delivery(zf, old, chat.fake.message("Hi"))).status_code == 404
    assert await chat.say("Again") == ["You said: Again"]


@pytest.mark.parametrize("allow_bots", [False, True])
async def test_bot_does_not_answer_itself(zf, allow_bots):
    chat = await Chat.connect(zf, await zf.agent(), allow_bots=allow_bots)
    assert await chat.say("Echo", Author(chat.fake.bot.id, team_id="T1", is_bot=True)) == []


@pytest.mark.both_databases
async def test_uninstall_marks_the_connection_revoked(zf, chat):
    await chat.send(Revoked(key="1"))
    assert (await zf.ws.get(f"/connections/{chat.id}"))["status"] == "revoked"
