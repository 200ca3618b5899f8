"""Listing and sending templates through the API, the client and the Console."""

import httpx
import pytest

from tests.support.console import ConsoleClient
from tests.support.inbox import create_operator
from zupflow.client import AsyncZupflow
from zupflow.testing import ApiError, Chat


async def test_client_lists_every_page_of_templates_and_sends_one(chat):
    http = httpx.AsyncClient(transport=httpx.ASGITransport(chat.zf.node.app))
    client = AsyncZupflow(chat.zf.org.key, "http://zupflow.test", http=http)
    client = client.in_workspace(chat.zf.scope.workspace_id)
    templates = (await client.connections.list_templates(chat.connection["id"])).data
    assert [item.parameters for item in templates] == [("1", "2"), (), ("first_name",)]
    assert (templates[2].header_media_kind, templates[2].button_parameters) == ("image", (0,))

    await chat.say("Hi")
    await chat.zf.advance(days=3)
    conversation_id = chat.get_conversation_path().rpartition("/")[2]
    template = {"name": "order_update", "parameters": ["Ada", "17"]}
    await client.conversations.send(conversation_id, template=template)
    await chat.reply(template={"name": "unknown"})
    assert chat.api.texts()[1:] == ["Hello Ada, your order 17 has shipped."]
    *_, sent, failed = await chat.list_messages()
    assert (sent["text"], sent["status"]) == ("[Template order_update] Ada, 17", "sent")
    assert failed["status"] == "failed" and "132001" in failed["reason"]


async def test_wrong_business_account_id_is_reported(chat):
    await chat.configure(business_account_id="1")
    with pytest.raises(ApiError, match="WhatsApp error 100"):
        await chat.zf.ws.get(f"{chat.path}/templates")


async def test_template_is_rejected_on_another_channel(zf):
    chat = await Chat.connect(zf)
    await chat.say("Hi")
    assert (await zf.ws.get(f"/connections/{chat.id}/templates"))["data"] == []
    with pytest.raises(ApiError, match="no message templates"):
        path = f"/conversations/{chat.conversation_id()}/messages"
        await zf.ws.post(path, template={"name": "hello"})


async def test_operator_sees_statuses_and_sends_a_template_in_the_console(chat):
    await chat.say("Old", age=25 * 3600)
    console = ConsoleClient(chat.zf, (await create_operator(chat.zf)).key)
    path = chat.get_conversation_path()
    page = await console.get(path)
    assert "Any other reply fails" in page.text and "no reopen_template" in page.text
    assert "our sale has begun" in (await console.get(f"{path}/templates")).text

    values = {"parameters.first_name": "Ada", "button_parameters.0": "sale"}
    values["header_media.url"] = "https://shop.example/a.png"
    fields = {f"template.{name}": value for name, value in values.items()}
    form_path = f"{path}/templates?name=spring_sale&language=en_US"
    await console.submit(form_path, "send_template", **fields)
    await chat.zf.settle()
    (post,) = chat.api.posts
    assert post.text == "Ada, our sale has begun."
    components = post.fields["template"]["components"]
    assert [item["type"] for item in components] == ["header", "body", "button"]
    await chat.send(chat.api.status(post, "delivered"))
    assert "Delivered" in (await console.get(path)).text


async def test_console_sets_and_clears_the_reopen_template(chat):
    console = await ConsoleClient.sign_in(chat.zf)
    for name, expected in (("reply_waiting", {"name": "reply_waiting"}), ("", None)):
        await console.submit(chat.path, "update_connection", **{"reopen_template.name": name})
        assert (await chat.zf.ws.get(chat.path))["reopen_template"] == expected


async def test_console_keeps_and_edits_the_parameters_of_the_reopen_template(chat):
    console = await ConsoleClient.sign_in(chat.zf)
    template = {
        "name": "order_update",
        "parameters": ["Ada, Ltd.", "17"],
        "header_media": {"kind": "image", "url": "https://shop.example/a.png"},
        "button_parameters": {"0": "sale"},
    }
    await chat.configure(reopen_template=template)
    field = "reopen_template._parameters"
    edited = {"name": "order_update", "language": "de", "parameters": {"first_name": "Ada"}}
    for changes, status, expected in (
        ({"name": "Renamed"}, 200, template),
        ({"reopen_template.language": "de"}, 200, template | {"language": "de"}),
        ({field: '{"parameters": {"first_name": "Ada"}}'}, 200, edited),
        ({field: '{"parameters": '}, 400, edited),
        ({field: '{"parameter": []}'}, 400, edited),
        ({"reopen_template.name": ""}, 200, None),
    ):
        await console.submit(chat.path, "update_connection", status, **changes)
        assert (await chat.zf.ws.get(chat.path))["reopen_template"] == expected
