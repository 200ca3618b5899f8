from tests.support.broadcasts import get_progress, start_broadcast, start_rate_limited
from tests.support.chats import select_rows
from tests.support.console import ConsoleClient
from tests.support.rows import export_workspace
from zupflow.core.maintenance import Retention


async def test_console_previews_tests_and_sends_a_translated_broadcast(zf, chat):
    console = await ConsoleClient.sign_in(zf)
    await console.submit(f"/contacts/{chat.contact_id('U3')}", "update_contact", opted_out="true")
    await zf.ws.patch(f"/contacts/{chat.contact_id('U2')}", language="de")
    action = "compose_broadcast"
    page = await console.submit("/broadcasts/new", action, 400, text="{{ name }}")
    assert page.marked == ["text"]
    page = await console.submit(page, action, text="Hi {{ contact.name }}", _step="translate")
    translation = {"translation.0": "Hallo", "translation_language.0": "de"}
    page = await console.submit(page, action, _step="test", contact_id="U2", **translation)
    await zf.settle()
    assert "Hi Person U1" in page.text and "1 skipped" in page.text
    assert chat.fake.texts() == ["Hallo"]
    page = await console.submit(page, action, _step="send")
    await zf.advance(1)
    assert sorted(chat.fake.texts()) == ["Hallo", "Hallo", "Hi Person U1"]
    assert "Opted out" in (await console.get(page.path)).text


async def test_console_pauses_resumes_and_cancels(zf, chat):
    console, path = await ConsoleClient.sign_in(zf), await start_rate_limited(chat)
    for action, status in (("pause", "paused"), ("resume", "sending"), ("cancel", "cancelled")):
        await console.submit(path, f"{action}_broadcast")
        assert (await zf.ws.get(path))["status"] == status


async def test_recipients_are_exported_and_expire_with_transcripts(zf, chat):
    path = await start_broadcast(chat, text="News")
    archive = await export_workspace(zf)
    assert [broadcast["text"] for broadcast in archive["broadcasts"]] == ["News"]
    assert [row["status"] for row in archive["broadcast_recipients"]] == ["sent"] * 3
    await zf.advance(100)
    await zf.services.stores.maintenance.delete_expired_rows(Retention(transcripts=0.001))
    assert not await select_rows(zf, "broadcast_recipients")
    assert await get_progress(zf, path) == ("completed", {"sent": 3})
