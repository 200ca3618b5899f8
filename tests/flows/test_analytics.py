"""Counts for each node, and collected answers."""

import csv
import io

import pytest

from tests.support.flows import (
    build_input_node,
    build_linear_flow,
    build_message_node,
    connect_flow_chat,
)

SURVEY = build_linear_flow(
    build_input_node("name"),
    build_input_node("age", kind="number", variable="contact.age", retries=0),
    build_message_node("again", "Again?", buttons=["Yes", "No"]),
)


def summarize_counts(counts):
    return counts["entries"], counts["completions"], counts["waiting"], counts["drop_offs"]


async def converse(chat, author, *texts):
    for text in ("Hi", *texts):
        await chat.say(text, author)


@pytest.mark.both_databases
async def test_counts_of_each_node_and_version(zf):
    chat, flow = await connect_flow_chat(zf, SURVEY)
    path = f"/flows/{flow['id']}"
    await converse(chat, "U1", "Ada", "36", "Yes")
    await converse(chat, "U2", "Bo", "old")
    await converse(chat, "U3", "/cancel")
    await converse(chat, "U4", "Cy")
    await converse(chat, "U5")
    await zf.ws.delete(f"/contacts/{chat.contact_id('U5')}")
    await zf.ws.patch(path, definition=SURVEY | {"description": "New"})
    await zf.ws.post(f"{path}/publish")
    await converse(chat, "U6")

    first = await zf.ws.get(f"{path}/analytics", version=1)
    assert summarize_counts(first["sessions"]) == (5, 1, 1, 3)
    assert {node: summarize_counts(counts) for node, counts in first["nodes"].items()} == {
        "name": (5, 3, 0, 2),
        "age": (3, 1, 1, 1),
        "again": (1, 1, 0, 0),
    }
    assert first["nodes"]["again"]["handles"] == {"Yes": 1}
    await zf.advance(days=2)
    latest = await zf.ws.get(f"{path}/analytics")
    assert (latest["version"], summarize_counts(latest["nodes"]["name"])) == (2, (1, 0, 0, 1))
    assert (await zf.ws.request("GET", f"{path}/analytics?version=3")).status_code == 404


@pytest.mark.both_databases
async def test_answers_as_records_and_as_csv_without_formulas(zf, monkeypatch):
    chat, flow = await connect_flow_chat(zf, SURVEY)
    path = f"/flows/{flow['id']}/answers"
    await converse(chat, "U1", 'Zoë, "Z";=1\n2', "-3", "No")
    await converse(chat, "U2", "=1+1")
    await converse(chat, "U3")
    assert [record["answers"] for record in (await zf.ws.get(path))["data"]] == [
        {"name": "=1+1"},
        {"name": 'Zoë, "Z";=1\n2', "contact.age": -3, "again": "No"},
    ]
    assert (await zf.ws.get(path, version=2))["data"] == []

    monkeypatch.setattr("zupflow.core.limits.MAX_PAGE_SIZE", 1)
    content = (await zf.ws.request("GET", f"{path}/download")).content
    assert content.startswith(b"\xef\xbb\xbf")
    rows = list(csv.reader(io.StringIO(content.decode("utf-8-sig"), newline="")))
    assert [row[6:] for row in rows] == [
        ["name", "contact.age", "again"],
        ["'=1+1", "", ""],
        ['Zoë, "Z";=1\n2', "-3", "No"],
    ]
    await zf.ws.delete(f"/contacts/{chat.contact_id('U2')}")
    await zf.settle()
    assert len((await zf.ws.get(path))["data"]) == 1
