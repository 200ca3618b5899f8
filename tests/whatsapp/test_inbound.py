"""Webhooks: verification, batches, shared URLs, content and contact identity."""

import pytest

from tests.support.whatsapp import (
    OTHER_NUMBER_ID,
    VERIFY_TOKEN,
    build_phone_number,
    build_user_id,
)
from zupflow.services.tenancy import organizations
from zupflow.testing import ApiError
from zupflow.testing.harness import Api


def merge_webhooks(*webhooks):
    return webhooks[0] | {"entry": [entry for webhook in webhooks for entry in webhook["entry"]]}


async def connect_other_number(chat, workspace, **credentials):
    agent_ids = (await chat.zf.ws.get(chat.path))["agent_ids"]
    credentials = chat.api.credentials | {"phone_number_id": OTHER_NUMBER_ID} | credentials
    return await workspace.post(
        "/connections", provider="whatsapp", credentials=credentials, agent_ids=agent_ids
    )


async def test_handshake_and_signature_need_the_connections_secrets(chat):
    http, url = chat.zf.http, chat.connection["webhook_url"]
    query = {"hub.mode": "subscribe", "hub.verify_token": VERIFY_TOKEN, "hub.challenge": "115"}
    assert (await http.get(url, params=query)).text == "115"
    assert (await http.get(url, params=query | {"hub.verify_token": "é"})).status_code == 403
    forged = chat.api.request(chat.api.message("Hi"), "another-secret")
    assert (await http.post(url, **forged)).status_code == 401
    assert await chat.list_contacts() == []


async def test_wrong_credentials_and_template_fields_are_rejected(chat):
    for change, message in [
        ({"access_token": "expired"}, "error 190"),
        ({"phone_number_id": "15550783881"}, "Check phone_number_id"),
    ]:
        credentials = chat.api.credentials | change
        with pytest.raises(ApiError, match=message):
            await chat.zf.ws.post("/connections", provider="whatsapp", credentials=credentials)
    with pytest.raises(ApiError, match="Only a WhatsApp connection"):
        await chat.zf.ws.post("/connections", provider="web", reopen_template={"name": "hello"})


async def test_batch_is_handled_once_for_seven_days_despite_an_unreadable_item(chat):
    batch = merge_webhooks(chat.api.message("One"), chat.api.message("Two", 2))
    batch["entry"][0]["changes"][0]["value"]["messages"].insert(0, {"id": 5})
    assert sorted(await chat.send(batch)) == ["You said: One", "You said: Two"]
    await chat.zf.advance(days=7)
    await chat.send(batch)
    assert [len(await chat.list_messages(user)) for user in (1, 2)] == [2, 2]


@pytest.mark.both_databases
async def test_message_for_another_number_reaches_only_its_own_connection(chat):
    api, other_workspace = chat.api, await chat.zf.workspace()
    assert await chat.say("Unknown number", number_id=OTHER_NUMBER_ID) == []
    impostor_workspace = await chat.zf.workspace("Another app")
    await connect_other_number(chat, impostor_workspace, app_secret="another-secret")
    await connect_other_number(chat, other_workspace)

    theirs = api.message("Theirs", number_id=OTHER_NUMBER_ID)
    await chat.send(merge_webhooks(api.message("Ours"), theirs), theirs)

    numbers_by_text = {post.text: post.thread for post in api.posts}
    assert len(api.posts) == 2 and numbers_by_text["You said: Theirs"] == OTHER_NUMBER_ID
    assert [item["text"] for item in await chat.list_messages()] == ["Ours", "You said: Ours"]
    assert len((await other_workspace.get("/contacts"))["data"]) == 1
    assert (await impostor_workspace.get("/contacts"))["data"] == []


@pytest.mark.both_databases
async def test_other_organization_gets_its_messages_only_if_its_secret_verifies_them(chat):
    other = await organizations.create_organization(chat.zf.services, "Other", "sandbox")
    workspace = Api(chat.zf.http, f"/v1/workspaces/{other['workspace_id']}", other["api_key"])
    credentials = chat.api.credentials | {"phone_number_id": OTHER_NUMBER_ID}
    for app_secret, contact_count in (("another-secret", 0), (credentials["app_secret"], 1)):
        credentials["app_secret"] = app_secret
        await workspace.post("/connections", provider="whatsapp", credentials=credentials)
        await chat.say("Theirs", number_id=OTHER_NUMBER_ID)
        assert len((await workspace.get("/contacts"))["data"]) == contact_count
    assert await chat.list_contacts() == []


async def test_gateway_without_the_phone_number_endpoint_is_accepted(chat):
    chat.api._get_object = lambda *path: ("Not found", 404)
    connection = await connect_other_number(chat, chat.zf.ws)
    assert connection["bot"]["id"] == OTHER_NUMBER_ID
    assert await chat.say("Hi", number_id=OTHER_NUMBER_ID) == ["You said: Hi"]


async def test_location_contact_card_and_unknown_content_reach_the_agent(chat):
    location = {"latitude": 52.52, "longitude": 13.4, "name": "Office"}
    card = {"name": {"formatted_name": "Ada"}, "phones": [{"phone": "030 12", "wa_id": "493012"}]}
    for content, expected in [
        ({"location": location}, "[Attached location: Office, 52.52 13.4]"),
        ({"contacts": [card]}, "[Attached contact: Ada, +493012]"),
        ({"button": {"payload": "p", "text": "Show me"}}, "Show me"),
        ({"interactive": {"type": "button_reply"}}, "[Attached unsupported content]"),
        ({"unsupported": {}}, "[Attached unsupported content]"),
    ]:
        assert await chat.say("", **content) == [f"You said: {expected}"]


async def test_document_and_voice_message_are_downloaded(chat):
    chat.api.contents |= {"71": b"Order 5", "72": b"OggS" + bytes(40)}
    document = {"id": "71", "mime_type": "text/plain", "filename": "a.txt", "caption": "Read it"}
    await chat.say("", document=document)
    voice = {"id": "72", "mime_type": "audio/ogg; codecs=opus", "voice": True}
    assert "cannot listen" in (await chat.say("", 2, audio=voice))[-1]
    assert "could not receive" in (await chat.say("", 3, image={"id": "404"}))[0]

    first, second = [(await chat.list_messages(user))[0] for user in (1, 2)]
    assert first["text"].startswith("Read it") and second["files"][0]["content_type"] == "audio/ogg"
    assert [(file["name"], file["size"]) for file in first["files"]] == [("a.txt", 7)]


async def test_reply_goes_to_the_user_id_once_the_number_is_hidden(chat):
    await chat.say("With a number")
    await chat.say("Without", ids=(build_user_id(1), None))
    assert [post.chat for post in chat.api.posts] == [build_phone_number(1), build_user_id(1)]
    (contact,) = await chat.list_contacts()
    assert contact["external_id"] == build_user_id(1)
    assert contact["attributes"] == {"phone": f"+{build_phone_number(1)}"}

    await chat.configure(blocked_senders=[f"+{build_phone_number(1)}"])
    assert await chat.say("Blocked by number", ids=(build_user_id(1), None)) == []


@pytest.mark.both_databases
async def test_contact_and_conversation_follow_an_id_change(chat):
    await chat.configure(allowed_senders=[build_user_id(1)])
    await chat.say("Before")
    delayed = chat.api.message("Delayed")
    await chat.send(chat.api.change_ids(1, 2))
    assert await chat.say("After", 2) == ["You said: After"]
    await chat.send(delayed)

    assert [post.chat for post in chat.api.posts[1:]] == [build_phone_number(2)] * 2
    (contact,) = await chat.list_contacts()
    assert contact["external_id"] == build_user_id(2)
    assert contact["attributes"] == {"phone": f"+{build_phone_number(2)}"}
    assert len(await chat.list_messages(1)) == 6


async def test_number_links_a_first_user_id_but_not_its_next_owner(chat):
    number = build_phone_number(1)
    await chat.say("Only a number", ids=(None, number))
    await chat.say("With a user ID")
    assert [item["external_id"] for item in await chat.list_contacts()] == [build_user_id(1)]
    await chat.say("The number's next owner", ids=(build_user_id(2), number))
    assert len(await chat.list_contacts()) == 2


async def test_marketing_preference_sets_opted_out(chat):
    for value, expected in (("stop", True), ("resume", False)):
        assert await chat.send(chat.api.set_preference(value)) == []
        assert [item["opted_out"] for item in await chat.list_contacts()] == [expected]


async def test_reaction_rates_the_answer_until_it_is_removed(chat):
    await chat.say("Hi")
    for reaction, expected in (({"emoji": "👎🏽"}, ["down"]), ({}, [])):
        await chat.say("", reaction=reaction | {"message_id": chat.api.posts[0].id})
        assert [item["rating"] for item in (await chat.zf.ws.get("/feedback"))["data"]] == expected
