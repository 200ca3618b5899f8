"""Full-text search of the inbox, and the removal of erased text from its index."""

import random

import pytest

from tests.support.chats import select_rows
from tests.support.inbox import list_names
from zupflow.adapters.sql.inbox import search_index
from zupflow.core.chat.channels import Address, Author
from zupflow.testing import Chat, Harness


async def test_search_finds_messages_contacts_and_notes(zf):
    chat = await Chat.connect(zf)
    await chat.say("My invoices are wrong", Author("U1", "Zoë Visitor", team_id="T1"))
    await chat.say("请帮我退款", Author("U2", "Second", team_id="T1"))
    await chat.say("Thanks", Author("U1", "Zoë Visitor", team_id="T1"))
    (entry,) = (await zf.ws.get("/inbox", q="INVOICE"))["data"]
    assert entry["preview"]["text"] == "My invoices are wrong"
    contact_path = f"/contacts/{chat.contact_id('U2')}"
    await zf.ws.patch(contact_path, attributes={"email": "buyer@example.com"}, tags=["vip"])
    await zf.ws.post(f"/conversations/{chat.conversation_id()}/notes", text="Called twice")
    for query in ("zoe", "visi", "zoe invoice thanks", "called"):
        assert await list_names(zf.ws, q=query) == ["Zoë Visitor"], query
    for query in ("退款", "buyer@example.com", "vip"):
        assert await list_names(zf.ws, q=query) == ["Second"], query
    assert len((await zf.ws.get("/contacts", q="buyer@"))["data"]) == 1
    await zf.ws.patch(contact_path, attributes={})
    for query in ("buyer", "invoice second", "%", "'\0"):
        assert await list_names(zf.ws, q=query) == [], query
    assert await list_names(await zf.workspace(), q="invoice") == []


async def test_pages_of_a_search_list_each_match_once(zf):
    chat, rng = await Chat.connect(zf), random.Random(1)
    words, words_by_name = ["refund", "refunds", "parcel", "late", "broken"], {}
    for _ in range(40):
        index, word = rng.randrange(12), rng.choice(words)
        await chat.say(word, Author(f"U{index}", f"V{index}", team_id="T1"))
        words_by_name.setdefault(f"V{index}", set()).add(word.removesuffix("s"))
    for query in ("refunds", "parcel late", "refund broken late"):
        required = {word.removesuffix("s") for word in query.split()}
        expected = [name for name, present in words_by_name.items() if required <= present]
        assert expected
        assert sorted(await list_names(zf.ws, q=query, limit=2)) == sorted(expected)


@pytest.mark.parametrize("resource", ["contact", "conversation", "connection"])
async def test_erasure_removes_notes_and_terms(zf, resource):
    chat = await Chat.connect(zf)
    await chat.say("Secret")
    await zf.ws.post(f"/conversations/{chat.conversation_id()}/notes", text="Private")
    await zf.advance(zf.settings.poll_seconds + 1)
    assert await select_rows(zf, "conversation_terms")
    ids = {"contact": chat.contact_id(), "conversation": chat.conversation_id()}
    await zf.ws.delete(f"/{resource}s/{ids.get(resource, chat.id)}")
    await zf.advance(zf.settings.poll_seconds + 1)
    assert not await select_rows(zf, "conversation_terms")
    assert not await select_rows(zf, "conversation_notes")


async def test_erasing_one_member_of_a_group_keeps_the_words_of_the_others(zf):
    chat = await Chat.connect(zf)
    for author, text in (("U1", "shared"), ("U2", "shared secret")):
        await chat.say(text, author, address=Address("C1"), direct=False)
    assert await list_names(zf.ws, q="secret")
    await zf.ws.delete(f"/contacts/{chat.contact_id('U2')}")
    await zf.settle()
    assert not await list_names(zf.ws, q="secret")
    assert await list_names(zf.ws, q="shared")


async def test_retention_removes_expired_text_from_the_index(clock):
    async with Harness.start({"retain_transcripts_days": 0.1}) as zf:
        chat = await Chat.connect(zf)
        await chat.say("expired recurring")
        await zf.ws.post(f"/conversations/{chat.conversation_id()}/notes", text="remark")
        await zf.advance(hours=2)
        await chat.say("recurring")
        assert await list_names(zf.ws, q="expired remark")
        await zf.advance(hours=1.5)
        has_matches = [
            bool(await list_names(zf.ws, q=q)) for q in ("expired", "remark", "recurring")
        ]
        assert has_matches == [False, False, True]


@pytest.mark.both_databases
async def test_search_continues_after_the_scan_limit_of_a_page(zf, monkeypatch):
    monkeypatch.setattr(search_index, "MAX_SCANNED_POSTINGS", 2)
    chat = await Chat.connect(zf)
    texts = ["red blue", "red", "blue", "red", "blue", "red blue", "red blue", "red", "blue"]
    for index, text in enumerate(texts):
        await chat.say(text, Author(f"U{index}", f"Visitor {index}", team_id="T1"))
    for limit in (1, 50):
        names = await list_names(zf.ws, q="red blue", limit=limit)
        assert names == ["Visitor 6", "Visitor 5", "Visitor 0"]
    first_page = await zf.ws.get("/inbox", q="red blue")
    assert [entry["name"] for entry in first_page["data"]] == ["Visitor 6"]
