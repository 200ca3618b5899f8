from pathlib import Path

import pytest

from tests.support.chats import GROUP, TABLES, list_field_values, select_rows
from tests.support.crashing import crash_and_restart
from zupflow.core.chat.channels import Address, Author, Bot, Message
from zupflow.services.chat import connections
from zupflow.testing import ApiError, Chat

SLACK = {"bot_token": "xoxb-very-secret", "signing_secret": "signing-very-secret"}


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"provider": "irc"}, "provider"),
        ({"credentials": None}, "credentials.bot_token"),
        ({"credentials": {"bot_token": "x"}}, "credentials.signing_secret"),
        ({"credentials": SLACK | {"bot_token": "revoked"}}, "credentials.bot_token"),
        ({"provider": "telegram"}, "credentials.signing_secret"),
        ({"provider": "web"}, "credentials"),
        ({"agent_ids": ["agent_1"]}, "agent_ids"),
        ({"approvers": ["@ada"]}, "approvers"),
        ({"agent_senders": {"agent_1": ["U1"]}}, "agent_senders"),
        ({"alowed_senders": []}, "alowed_senders"),
        ({"messages_per_minute": 0}, "messages_per_minute"),
    ],
)
async def test_invalid_connection_is_rejected_with_the_field_name(zf, body, field):
    zf.channels["slack"].revoked.add("revoked")
    with pytest.raises(ApiError) as raised:
        await zf.ws.post("/connections", **{"provider": "slack", "credentials": SLACK} | body)
    assert (raised.value.status, list(raised.value.error["fields"])) == (400, [field])
    assert await select_rows(zf, "connections") == []


@pytest.mark.sqlite
async def test_credentials_are_encrypted_and_never_returned(zf):
    body = {"provider": "slack", "credentials": SLACK}
    options = {"json": body, "headers": {"Idempotency-Key": "once"}}
    first = await zf.ws.request("POST", "/connections", **options)
    assert first.json() == (await zf.ws.request("POST", "/connections", **options)).json()
    assert "very-secret" not in first.text + str(await zf.ws.get("/connections"))
    database = Path(zf.settings.database)
    files = list(database.parent.glob(f"{database.name}*"))
    assert files and not any(b"very-secret" in file.read_bytes() for file in files)


async def test_replacement_token_must_belong_to_the_same_bot(zf, chat):
    chat.fake.bot = Bot("UOTHER", "other", "T1")
    with pytest.raises(ApiError, match="another bot"):
        await zf.ws.patch(f"/connections/{chat.id}", credentials={"bot_token": "other"})


async def test_replacement_signing_secret_applies_immediately(zf, chat):
    await chat.say("Hi")
    await zf.ws.patch(f"/connections/{chat.id}", credentials={"signing_secret": " new\n"})
    for secret, status in (("signing-secret", 401), ("new", 200)):
        request = chat.fake.request(chat.fake.message("Hi"), secret)
        assert (await zf.http.post(chat.connection["webhook_url"], **request)).status_code == status


async def test_contacts_and_conversations_are_listed_searched_and_paged(zf, chat):
    chat.fake.people["U2"] = Author("U2", "Åsa Berg", "asa", "T1", language="sv")
    await chat.say("Hi", "U1")
    await chat.say("Hej", Author("U2", team_id="T1"))
    await chat.say("Hi", "U1", **GROUP)
    await chat.say("100% sure", "U1")

    assert await list_field_values(zf.ws, "/contacts", "name") == ["Åsa Berg", "Person U1"]
    assert await list_field_values(zf.ws, "/contacts", "language", q="ÅSA") == ["sv"]
    assert await list_field_values(zf.ws, "/contacts", "id", connection_id="conn_other") == []
    first = await zf.ws.get("/conversations", limit=2)
    assert [record["title"] for record in first["data"]] == ["Person U1", "C1"]
    remaining_titles = await list_field_values(
        zf.ws, "/conversations", "title", cursor=first["next_cursor"]
    )
    assert remaining_titles == ["Åsa Berg"]
    assert (
        len(await list_field_values(zf.ws, "/conversations", "id", contact_id=chat.contact_id()))
        == 2
    )

    path, messages = f"/conversations/{chat.conversation_id()}/messages", await chat.transcript()
    assert await list_field_values(zf.ws, path, "text", cursor=messages[2]["id"]) == [
        "You said: 100% sure"
    ]
    assert await list_field_values(zf.ws, path, "role", order="newest", q="0%") == [
        "agent",
        "contact",
    ]


async def test_contact_updates_are_persisted(zf, chat):
    await chat.say("Hi")
    path = f"/contacts/{chat.contact_id()}"
    await zf.ws.patch(path, attributes={"plan": "pro"}, tags=["VIP"])
    await chat.say("Hi")
    assert await list_field_values(zf.ws, "/contacts", "attributes", q="vip") == [{"plan": "pro"}]
    with pytest.raises(ApiError, match="attributes"):
        await zf.ws.patch(path, attributes={"big": "x" * 20_000})


async def test_operator_replies_through_the_api(zf, chat):
    await chat.say("Hi")
    path = f"/conversations/{chat.conversation_id()}/messages"
    await zf.ws.post(path, text="A person here.")
    await zf.settle()
    assert chat.fake.texts()[-1] == "A person here."
    assert (await chat.transcript())[-1]["role"] == "person"
    for bad in ({"text": " \n"}, {"text": "Hi", "contact_id": "contact_1"}):
        with pytest.raises(ApiError, match="400"):
            await zf.ws.post(path, **bad)


async def test_web_connection_replies_in_the_transcript_with_the_visitor_as_user(zf):
    connection = await zf.ws.post(
        "/connections", provider="web", agent_ids=[(await zf.agent())["id"]]
    )
    resolved = await zf.services.connection_cache.get(zf.scope, connection["id"])
    inbound = Message(
        key="1", id="1", address=Address("u"), author=Author("u"), text="Hi", direct=True
    )
    await connections.receive_deliveries(zf.services, resolved, [inbound])
    await zf.settle()
    [conversation] = await list_field_values(zf.ws, "/conversations", "id")
    texts = await list_field_values(zf.ws, f"/conversations/{conversation}/messages", "text")
    assert texts == ["Hi", "You said: Hi"]
    assert await list_field_values(zf.ws, "/runs", "user") == ["u"]
    assert await select_rows(zf, "outgoing") == []


async def test_web_connection_webhook_url_accepts_a_visitor_message(zf):
    connection = await zf.ws.post(
        "/connections", provider="web", agent_ids=[(await zf.agent())["id"]]
    )
    token = (await zf.ws.post(f"/connections/{connection['id']}/tokens", user="ada"))["token"]
    signed_in, inbound = {"authorization": f"Bearer {token}"}, {"key": "1", "text": "Hi"}
    (
        await zf.http.post(connection["webhook_url"], json=inbound, headers=signed_in)
    ).raise_for_status()
    await zf.settle()
    assert await list_field_values(zf.ws, "/runs", "user") == ["ada"]


async def test_deleting_a_contact_erases_only_that_contact(zf, monkeypatch):
    monkeypatch.setattr("zupflow.adapters.sql.chat.chat_erasure._ROW_BATCH_SIZE", 3)
    agent = await zf.agent()
    chat = await Chat.connect(zf, agent)
    for number in range(7):
        await chat.say(f"Private {number}", "U1")
    await chat.say("Private in a group", "U1", **GROUP)
    await chat.say("Stays", "U2", **GROUP)
    await zf.run(agent, "Not from a chat", user=chat.contact_id())

    await zf.ws.delete(f"/contacts/{chat.contact_id()}")
    await crash_and_restart(zf)

    for table in (*TABLES, "run_events"):
        assert (
            "Private" not in (held := str(await select_rows(zf, table))) and "Person U1" not in held
        )
    assert [entry["text"] for entry in await chat.transcript(GROUP["address"])] == [
        "Stays",
        "You said: Stays",
    ]
    assert await list_field_values(zf.ws, "/runs", "summary") == ["Not from a chat", "Stays"]
    await chat.say("Back")
    assert [message.text for message in zf.model.turns[-1].messages] == ["Back"]
    assert len(await chat.transcript()) == 2


async def test_messages_after_a_deletion_survive_the_erasure_job(zf, chat):
    await chat.say("Old")
    await zf.node.shut_down()
    await zf.ws.delete(f"/contacts/{chat.contact_id()}")
    await chat.deliver(chat.fake.message("New"))
    await zf.advance(1)
    await crash_and_restart(zf)
    assert [entry["text"] for entry in await chat.transcript()] == ["New", "You said: New"]


async def test_deleting_a_connection_erases_its_data_during_a_run(zf, chat, gate):
    for number in range(25):
        await chat.say("Hi", f"U{number}")
    await chat.say("Hi", **GROUP)
    await zf.ws.delete(f"/connections/{chat.id}")
    await zf.settle()
    gate.set()
    await zf.advance(60)
    assert {table: await select_rows(zf, table) for table in TABLES} == {
        table: [] for table in TABLES
    }
    assert chat.id not in str(await select_rows(zf, "secrets")) + str(await select_rows(zf, "jobs"))
    assert chat.fake.posts == []
    request = chat.fake.request(chat.fake.message("Hi"), "signing-secret")
    assert (await zf.http.post(chat.connection["webhook_url"], **request)).status_code == 404
