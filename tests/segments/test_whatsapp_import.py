"""Importing WhatsApp contacts by phone number."""

import pytest

from tests.support.contacts import export_csv, import_csv, list_contacts, post_csv
from tests.support.whatsapp import build_phone_number, build_user_id
from tests.support.whatsapp_chat import start_whatsapp_chat


@pytest.mark.both_databases
async def test_imported_number_gets_a_broadcast_and_joins_the_contact_who_writes(clock):
    async with start_whatsapp_chat() as chat:
        zf, options = chat.zf, {"connection_id": chat.connection["id"]}
        first, second, third = map(build_phone_number, (1, 2, 3))
        await chat.say("Hello", user=2)
        content = f"Name;Mobile;Tags\nAda;+{first[:2]} {first[2:]};vip\nBo;00{second};vip\n"
        content += f"Cy;+{third};\n"
        result = await import_csv(zf, None, content, **options)
        assert (result["created"], result["updated"]) == (2, 1)
        ada_id = (await list_contacts(zf))[first]["id"]

        segment = await zf.ws.post("/segments", name="VIP", condition='"vip" in contact.tags')
        post_count = len(chat.api.posts)
        broadcast = await zf.ws.post(
            "/broadcasts", segment_id=segment["id"], template={"name": "reply_waiting"}, **options
        )
        await zf.advance(5)
        assert (await zf.ws.get(f"/broadcasts/{broadcast['id']}"))["status"] == "completed"
        assert len(chat.api.posts) == post_count + 2

        await chat.say("Thanks", user=1)
        contacts = await list_contacts(zf)
        assert set(contacts) == {build_user_id(1), build_user_id(2), third}
        ada = contacts[build_user_id(1)]
        assert (ada["id"], ada["tags"], ada["attributes"]["name"]) == (ada_id, ["vip"], "Ada")
        exported = await export_csv(zf)
        for repeated_content in content, exported:
            assert (await import_csv(zf, None, repeated_content, **options))["unchanged"] == 3

        await zf.ws.delete(f"/contacts/{ada_id}")
        assert (await import_csv(zf, None, exported))["created"] == 1
        assert (await import_csv(zf, None, content, **options))["unchanged"] == 3

        response = await post_csv(zf, None, "phone\n4.9E+11\n(415) 555-0123\n", **options)
        fields = response.json()["error"]["fields"]
        assert "rounded" in fields["row 2"] and "`country`" in fields["row 3"]
