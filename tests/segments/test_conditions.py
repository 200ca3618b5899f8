"""Which contacts a segment's condition matches, through the API."""

import pytest

from tests.support.contacts import import_csv, list_external_ids
from tests.support.rows import export_workspace
from zupflow.testing import ApiError, Chat

CONTACTS = """external_id,plan,seats,tags,language,active
pro,pro,12,vip,de-AT,true
free,free,3,,en,false
text,pro,'25,,en,'true
word,pro,many,,,
bare,,,vip,,
"""
MATCHES_BY_CONDITION = {
    'contact.plan == "pro"': "pro text word",
    'contact.plan != "pro"': "free",
    'not (contact.plan == "pro")': "free",
    'contact.plan not in ["pro"]': "free",
    'contact.plan | default("") != "pro"': "bare free",
    "contact.plan": "free pro text word",
    "not contact.plan": "bare",
    "contact.plan is not defined": "bare",
    "contact.plan == none": "bare",
    "contact.seats > 10": "pro text",
    "not (contact.seats > 10)": "free",
    "contact.seats * 2 == 50": "text",
    'contact.seats == "12"': "pro",
    "contact.seats in [3, 25]": "free text",
    "contact.active == true": "pro text",
    'contact.seats < 5 or "vip" in contact.tags': "bare free pro",
    'not (contact.seats > 10 and "vip" in contact.tags)': "free text word",
    '{{ contact["language"].startswith("de") }}': "pro",
    "contact.unknown > 1": "",
    "not (1 / 0)": "",
}


@pytest.mark.both_databases
async def test_condition_matches_only_contacts_for_which_it_is_true(zf):
    await import_csv(zf, await Chat.connect(zf), CONTACTS)
    for condition, expected in MATCHES_BY_CONDITION.items():
        segment = await zf.ws.post("/segments", name="Test", condition=condition)
        assert await list_external_ids(zf, segment_id=segment["id"]) == expected.split(), condition
        counts = await zf.ws.get(f"/segments/{segment['id']}/count")
        assert counts == await zf.ws.post("/segments/preview", condition=condition)
        assert (counts["count"], counts["total"]) == (len(expected.split()), 5)

    counts = await zf.ws.post("/segments/preview", condition="contact.seats > 10")
    assert counts["unevaluated"] == 2 and "contact.seats" in counts["unevaluated_reason"]


async def test_invalid_condition_is_rejected_with_its_cause(zf):
    segment = await zf.ws.post("/segments", name="All", condition="true")
    for condition, cause in {
        "contact.plan = 1": "Syntax error",
        "contact.plan == pro": "Unknown name `pro`",
        "flow.total > 1": "Unknown name `flow`",
        "contact.attributes.plan": "Write contact.plan",
        "contact.name | lowr": "Unknown filter",
        "1 }} {{ 2": "one expression",
        "(" * 900 + "1" + ")" * 900: "nested too deeply",
    }.items():
        for method, path, body in (
            ("POST", "/segments", {"name": "Test"}),
            ("POST", "/segments/preview", {}),
            ("PATCH", f"/segments/{segment['id']}", {}),
        ):
            response = await zf.ws.request(method, path, json=body | {"condition": condition})
            assert response.status_code == 400
            assert cause in response.json()["error"]["fields"]["condition"]
    assert (await export_workspace(zf))["segments"] == [segment]


async def test_last_activity_counts_only_the_contacts_own_messages(zf):
    async def list_matches(condition):
        segment = await zf.ws.post("/segments", name="Test", condition=condition)
        return await list_external_ids(zf, segment_id=segment["id"])

    chat = await Chat.connect(zf)
    await import_csv(zf, chat, "external_id\nU3\n")
    await chat.say("Hello", "U1")
    await zf.advance(7200)
    await chat.say("Hello", "U2")
    await zf.ws.post(f"/conversations/{chat.conversation_id()}/messages", text="Hello again")
    await zf.advance(1800)

    assert await list_matches("contact.days_since_active <= 30") == ["U1", "U2"]
    assert await list_matches("contact.days_since_active < 1 / 24") == ["U2"]
    assert await list_matches("not (contact.days_since_active < 1 / 24)") == ["U1"]
    assert await list_matches('contact.last_active_at > "2000-01-01"') == ["U1", "U2"]
    assert await list_matches("not contact.last_active_at") == ["U3"]


@pytest.mark.both_databases
async def test_pages_of_a_segment_contain_each_match_once(zf, monkeypatch):
    monkeypatch.setattr("zupflow.services.segments.matching.SCAN_BATCH_SIZE", 7)
    chat, other_chat = await Chat.connect(zf), await Chat.connect(zf)
    await import_csv(zf, chat, "external_id,index\n" + "".join(f"U{n},{n}\n" for n in range(40)))
    await import_csv(zf, other_chat, "external_id,index\nU0,0\n")
    condition = "contact.index < 12 or contact.index > 33"
    segment = await zf.ws.post("/segments", name="Edges", condition=condition)
    query, pages = {"segment_id": segment["id"], "connection_id": chat.id, "limit": 4}, []
    while query.get("cursor", True):
        page = await zf.ws.get("/contacts", **query)
        pages.append([contact["attributes"]["index"] for contact in page["data"]])
        query["cursor"] = page["next_cursor"]
    assert pages == [[39, 38, 37, 36], [35, 34, 11, 10], [9, 8, 7, 6], [5, 4, 3, 2], [1, 0]]
    counts = await zf.ws.get(f"/segments/{segment['id']}/count", connection_id=chat.id)
    assert (counts["count"], counts["total"]) == (18, 40)

    await zf.ws.delete(f"/segments/{segment['id']}")
    with pytest.raises(ApiError, match="was not found"):
        await zf.ws.get("/contacts", segment_id=segment["id"])


async def test_dates_and_languages_that_a_spreadsheet_reformatted_never_match_wrongly(zf):
    content = """external_id,joined,language
iso,2024-01-25,DE
dots_old,25.01.2020,de_AT
dots_new,1.2.2024,German
year_first,2024/1/5,
slashes,3/4/2020,
word,unknown,
"""
    result = await import_csv(zf, await Chat.connect(zf), content)
    warnings = [(item["row"], item["message"].split(":")[0]) for item in result["warnings"]]
    assert warnings == [(4, "language"), (6, "joined")]
    for condition, expected in {
        'contact.joined > "2023-01-01"': "dots_new iso year_first",
        'not (contact.joined > "2023-01-01")': "dots_old",
        'contact.joined != "2024-02-01"': "dots_old iso word year_first",
        'contact.language in ["de", "de-AT"]': "dots_old iso",
    }.items():
        segment = await zf.ws.post("/segments", name="Test", condition=condition)
        assert await list_external_ids(zf, segment_id=segment["id"]) == expected.split(), condition
