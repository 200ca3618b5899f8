import pytest
from msgspec.structs import replace

from tests.support.crashing import crash_and_restart
from zupflow.core.chat.channels import ChannelError
from zupflow.testing import ApiError, Chat, Harness

PUBLIC = {"public_url": "https://zupflow.example/"}


async def connect_telegram(zf):
    return await Chat.connect(zf, await zf.agent(), provider="telegram")


async def get_connection(chat):
    await chat.zf.settle()
    return await chat.zf.ws.get(f"/connections/{chat.id}")


async def test_bot_is_polled_without_a_public_url(zf):
    chat = await connect_telegram(zf)
    assert (await get_connection(chat))["receives_by"] == "polling"
    chat.fake.queue(chat.token, chat.fake.message("One"))
    await zf.advance(100)
    await zf.kill()
    chat.fake.queue(chat.token, chat.fake.message("Two"))
    await zf.boot()
    await zf.advance(zf.settings.lease_seconds + 1)
    assert chat.fake.texts() == ["You said: One", "You said: Two"]


async def test_polling_does_not_delay_shutdown(zf):
    await connect_telegram(zf)
    await zf.restart(gracefully=True)  # The mock clock does not advance, so a wait would never end.
    await zf.settle()
    assert zf.node.actors.supervisor.count_active_jobs()["listener"] == 1


async def test_webhook_is_reregistered_when_public_url_or_hash_changes(clock):
    async with Harness.start(PUBLIC) as zf:
        chat = await connect_telegram(zf)
        hooks = chat.fake.webhooks
        assert hooks[chat.token][0] == chat.connection["webhook_url"]
        assert hooks[chat.token][0].startswith("https://zupflow.example/webhook/telegram/")

        await zf.ws.post(f"/connections/{chat.id}/rotate")
        assert (await get_connection(chat))["webhook_url"] == hooks[chat.token][0]
        assert hooks[chat.token][0] != chat.connection["webhook_url"]

        for url in ("https://moved.example", None, "https://back.example"):
            zf.settings = replace(zf.settings, public_url=url)
            await crash_and_restart(zf)
            assert (await get_connection(chat))["receives_by"] == ("webhook" if url else "polling")
            assert hooks[chat.token][0].startswith(url) if url else not hooks

        await zf.ws.delete(f"/connections/{chat.id}")
        assert not hooks


async def test_failed_webhook_registration_is_reported_and_retried(clock, monkeypatch):
    async def reject_registration(*args):
        raise ChannelError("rejected", "Failed to resolve host.")

    async with Harness.start(PUBLIC) as zf:
        with monkeypatch.context() as patch:
            patch.setattr(zf.channels["telegram"], "register_webhook", reject_registration)
            chat = await connect_telegram(zf)
            connection = await get_connection(chat)
            assert (connection["status"], connection["error"]) == (
                "failing",
                "Failed to resolve host.",
            )
        await zf.advance(5)
        assert (await get_connection(chat))["status"] == "active" and chat.fake.webhooks


async def test_polling_reports_a_conflicting_webhook_and_recovers(zf):
    chat = await connect_telegram(zf)
    chat.fake.webhooks[chat.token] = ("https://other.example", "secret")
    await zf.advance(120)
    assert (await get_connection(chat))["status"] == "failing" and chat.fake.webhooks
    chat.fake.webhooks.clear()
    await zf.advance(120)
    assert (await get_connection(chat))["status"] == "active"


async def test_polling_stops_on_a_revoked_token_and_resumes_with_a_new_one(zf):
    chat = await connect_telegram(zf)
    chat.fake.revoked.add(chat.token)
    await zf.advance(30)
    assert (await get_connection(chat))["status"] == "revoked"
    assert zf.node.actors.supervisor.count_active_jobs()["listener"] == 0
    await zf.ws.patch(f"/connections/{chat.id}", credentials={"bot_token": "new"})
    chat.fake.queue("new", chat.fake.message("Hi"))
    await zf.settle()
    assert chat.fake.texts() == ["You said: Hi"]


async def test_second_connection_for_the_same_bot_is_rejected(zf):
    chat = await connect_telegram(zf)
    again = {"provider": "telegram", "credentials": {"bot_token": f" {chat.token}\n"}}
    with pytest.raises(ApiError, match="bot_in_use"):
        await zf.ws.post("/connections", **again)
    await zf.ws.delete(f"/connections/{chat.id}")
    await zf.ws.post("/connections", **again)
    await zf.settle()
    assert zf.node.actors.supervisor.count_active_jobs()["listener"] == 1
