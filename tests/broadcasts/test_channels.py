from tests.support.broadcasts import get_progress
from tests.support.console import ConsoleClient
from tests.support.web_chat import VisitorClient, create_web_connection
from tests.support.whatsapp_chat import start_whatsapp_chat


async def send_broadcast(zf, connection, **fields):
    broadcast = await zf.ws.post("/broadcasts", connection_id=connection["id"], **fields)
    await zf.advance(1)
    return f"/broadcasts/{broadcast['id']}"


async def test_web_visitor_finds_the_broadcast_in_the_history_until_opting_out(zf):
    connection = await create_web_connection(zf, await zf.agent())
    visitor = await VisitorClient.create_authenticated(zf, connection)
    await visitor.say("Hi")
    path = await send_broadcast(zf, connection, text="News")
    assert (await visitor.texts())[-1] == "News"
    assert await get_progress(zf, path) == ("completed", {"sent": 1})
    await visitor.say("/stop")
    path = await send_broadcast(zf, connection, text="More")
    assert await get_progress(zf, path) == ("completed", {"skipped": 1})


async def test_whatsapp_template_reaches_contacts_outside_the_window(mock_clock):
    async with start_whatsapp_chat() as chat:
        zf, api, connection = chat.zf, chat.api, chat.connection
        await chat.say("Hi", 1, age=25 * 3600)
        await chat.say("Hi", 2)
        await chat.send(api.set_preference("stop", 2))
        await zf.ws.request(
            "POST",
            "/contact-imports",
            params={"connection_id": connection["id"]},
            content="phone,name\n+16505550003,Imported\n",
        )
        api.posts.clear()
        path = await send_broadcast(zf, connection, text="News")
        recipients = (await zf.ws.get(f"{path}/recipients"))["data"]
        reasons = sorted(recipient["reason"] for recipient in recipients)
        assert reasons == ["opted_out", "window_closed", "window_closed"]

        template = {"name": "order_update", "parameters": ["{{ contact.name }}", "7"]}
        path = await send_broadcast(zf, connection, template=template)
        assert len(api.posts) == 2 and "Hello Imported, your order 7 has shipped." in api.texts()
        assert await get_progress(zf, path) == ("completed", {"sent": 2, "skipped": 1})
        await chat.send(api.status(api.posts[0], "failed", 131026))
        assert await get_progress(zf, path) == ("completed", {"sent": 1, "failed": 1, "skipped": 1})


async def test_template_parameter_that_renders_too_long_fails_only_its_recipient(mock_clock):
    async with start_whatsapp_chat() as chat:
        zf, api = chat.zf, chat.api
        await chat.say("Hi", 1)
        await chat.say("Hi", 2)
        contacts = (await zf.ws.get("/contacts"))["data"]
        for contact, length in zip(contacts, (1025, 1024), strict=True):
            await zf.ws.patch(f"/contacts/{contact['id']}", attributes={"note": "x" * length})
        api.posts.clear()
        template = {"name": "order_update", "parameters": ["Ada", "{{ contact.note }}"]}
        path = await send_broadcast(zf, chat.connection, template=template)
        assert await get_progress(zf, path) == ("completed", {"sent": 1, "failed": 1})
        [recipient] = (await zf.ws.get(f"{path}/recipients", status="failed"))["data"]
        assert recipient["contact_id"] == contacts[0]["id"]
        assert recipient["reason"] == "invalid_content" and "1024" in recipient["error"]
        assert await zf.ws.get(f"/conversations/{contacts[0]['conversation_id']}/messages")


async def test_console_sends_a_template_with_named_header_and_button_parameters(mock_clock):
    async with start_whatsapp_chat() as chat:
        await chat.say("Hi", age=25 * 3600)
        chat.api.posts.clear()
        console, action = await ConsoleClient.sign_in(chat.zf), "compose_broadcast"
        page = await console.submit("/broadcasts/new", action, _kind="template")
        assert "our sale has begun" in page.text
        values = {
            "parameters.first_name": "{{ contact.city | default('Ada') }}",
            "button_parameters.0": "sale",
            "header_media.url": "https://shop.example/a.png",
        }
        fields = {f"template.spring_sale.en_US.{name}": value for name, value in values.items()}
        page = await console.submit(page, action, template="spring_sale.en_US", **fields)
        await console.submit(page, action, _step="send")
        await chat.zf.advance(1)
        (post,) = chat.api.posts
        assert post.text == "Ada, our sale has begun."
        components = post.fields["template"]["components"]
        assert [item["type"] for item in components] == ["header", "body", "button"]
