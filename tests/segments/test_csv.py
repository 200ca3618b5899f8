"""Importing and exporting contacts as CSV."""

import csv
import io
import random

import pytest

from tests.support.contacts import export_csv, import_csv, list_contacts, post_csv
from zupflow.adapters.sql.segments.imports import SqlContactImportStore
from zupflow.core.chat.channels import Author
from zupflow.core.errors import UnavailableError
from zupflow.core.segments.phone_numbers import parse_phone_number
from zupflow.testing import Chat

CLEAN_FILE = (
    'external_id,name,first_order,tags\nU1,José Müller,"Tea, 2 €",vip\nU2,Zoë,0123,"new, vip"\n'
)
SEMICOLON_FILE = (
    "external_id;name;first_order;tags\nU1;José Müller;Tea, 2 €;vip\nU2;Zoë;0123;new, vip\n"
)
FILE_VARIANTS = {
    "BOM": CLEAN_FILE.encode("utf-8-sig"),
    "UTF-16 with tabs": SEMICOLON_FILE.replace(";", "\t").encode("utf-16"),
    "UTF-16 without BOM": CLEAN_FILE.encode("utf-16-le"),
    "Windows-1252": SEMICOLON_FILE.replace("\n", "\r\n").encode("cp1252"),
    "late non-ASCII text": CLEAN_FILE.replace("\n", "\n" * 40_000, 1).encode("cp1252"),
    "sep line": f"sep=;\n{SEMICOLON_FILE}".replace("\n", "\r\n"),
    "CR": CLEAN_FILE.replace("\n", "\r"),
    "blank rows": CLEAN_FILE.replace("\n", "\n\n,,,\n"),
    "title row": f"Customers\n\n{CLEAN_FILE}",
    "trailing delimiter": CLEAN_FILE.replace("\n", ",\n"),
    "header spelling": " External ID ,NAME, First order,Tags" + CLEAN_FILE[33:],
}


def get_counts(result):
    return [result[name] for name in ("created", "updated", "unchanged", "invalid")]


def select_fields(contacts):
    names = "name", "username", "language", "timezone", "tags", "attributes", "opted_out", "banned"
    return {key: [contact[name] for name in names] for key, contact in contacts.items()}


async def test_file_variants_import_the_same_contacts(zf):
    chat = await Chat.connect(zf)
    assert get_counts(await import_csv(zf, chat, CLEAN_FILE)) == [2, 0, 0, 0]
    contacts = await list_contacts(zf)
    assert contacts["U1"]["attributes"] == {"name": "José Müller", "first_order": "Tea, 2 €"}
    assert contacts["U2"]["attributes"]["first_order"] == "0123"
    assert contacts["U2"]["tags"] == ["new", "vip"]
    for name, content in FILE_VARIANTS.items():
        assert get_counts(await import_csv(zf, chat, content)) == [0, 0, 2, 0], name


async def test_number_with_thousands_separators_is_reported_and_never_misread(zf):
    content = "external_id;spend\nU1;12,50\nU2;1.234\nU3;3.000\nU4;7\n"
    [warning] = (await import_csv(zf, await Chat.connect(zf), content))["warnings"]
    assert warning["row"] == 3 and warning["message"].startswith("spend:")
    counts = await zf.ws.post("/segments/preview", condition="contact.spend < 13")
    assert (counts["count"], counts["unevaluated"]) == (2, 2)


async def test_unreadable_file_is_rejected_with_its_cause(zf):
    chat = await Chat.connect(zf)
    for content, options, cause in (
        (b"", {}, "empty"),
        (b"PK\x03\x04\x00\x00", {}, "not CSV"),
        ("name\nAda\n", {}, "`external_id`"),
        ("external_id,Name,name\nU1,a,b\n", {}, "2 columns for `name`"),
        ('external_id,name\nU1,Ada\nU2,"Bo\nU3,Cy\n', {}, "Row 3 is not valid CSV"),
        ("external_id\nU1\n" + "x" * 100_001, {}, "Row 3 is not valid CSV"),
        ("external_id,contact.connection_id\nU1,a\nU2,b\n", {}, "several connections"),
        (CLEAN_FILE, {"connection_id": ""}, "connection_id: Required"),
        (CLEAN_FILE, {"country": "XX"}, "two-letter code"),
        (CLEAN_FILE, {"encoding": "ascii"}, "cannot be read as ascii"),
        (CLEAN_FILE, {"encoding": "zlib"}, "cannot be read as zlib"),
    ):
        response = await post_csv(zf, chat, content, skip_invalid=True, **options)
        assert response.status_code == 400 and cause in response.json()["error"]["message"], cause
    assert await list_contacts(zf) == {}


@pytest.mark.both_databases
async def test_time_zone_is_read_in_any_case_and_with_spaces(zf):
    await import_csv(zf, await Chat.connect(zf), "external_id,timezone\nU1,america/new york\n")
    assert (await list_contacts(zf))["U1"]["timezone"] == "America/New_York"


async def test_invalid_rows_reject_the_file_unless_they_are_skipped(zf):
    chat = await Chat.connect(zf)
    rows = ["external_id,phone,opted_out,timezone,note", "U1,,,,", "", ",1,,,", "U2,4.9E+11,,,"]
    rows += ["U3,,maybe,,", "U4,,,Mars,", "U5,,,,a,b", "U6,,,," + "x" * 20_000, "U1,,,,Again"]
    causes = {4: "external_id", 5: "4.9E+11", 6: "opted_out", 7: "IANA", 8: "cells", 9: "bytes"}

    fields = (await post_csv(zf, chat, "\n".join(rows))).json()["error"]["fields"]
    assert list(fields) == [f"row {number}" for number in causes]
    assert all(cause in fields[f"row {number}"] for number, cause in causes.items())
    assert get_counts(await import_csv(zf, chat, "\n".join(rows), dry_run=True)) == [0, 0, 0, 6]
    assert await list_contacts(zf) == {}

    result = await import_csv(zf, chat, "\n".join(rows), skip_invalid=True)
    assert (get_counts(result), result["rows"], result["duplicates"]) == ([1, 1, 0, 6], 8, 1)
    assert [error["row"] for error in result["errors"]] == list(causes)
    [warning] = result["warnings"]
    assert warning["row"] == 10 and "row 2" in warning["message"]
    assert (await list_contacts(zf))["U1"]["attributes"] == {"note": "Again"}
    audit_entries = (await zf.org.get("/audit", action="contacts.imported"))["data"]
    assert [entry["target"] for entry in audit_entries] == [chat.id]


@pytest.mark.both_databases
async def test_import_updates_a_contact_and_removes_no_opt_out_ban_or_tag(zf):
    chat = await Chat.connect(zf)
    await import_csv(zf, chat, "external_id,name,plan,city,tags\nU1,Ada Lovelace,free,Rome,old\n")
    await chat.say("Hello", Author("U1", "ada", team_id="T1"))
    await zf.ws.patch(f"/contacts/{chat.contact_id()}", opted_out=True, banned=True)
    content = "external_id,plan,city,tags,opted_out,banned\nU1,pro,,new,false,no\nU2,,,,YES,\n"
    assert get_counts(await import_csv(zf, chat, content)) == [1, 1, 0, 0]

    contacts = await list_contacts(zf)
    assert select_fields(contacts)["U1"][4:] == [
        ["old", "new"],
        {"name": "Ada Lovelace", "plan": "pro", "city": "Rome"},
        *(True, True),
    ]
    assert contacts["U1"]["conversation_id"] and contacts["U2"]["opted_out"]
    assert list(await list_contacts(zf, q="lovelace new")) == ["U1"]

    await zf.ws.delete(f"/contacts/{contacts['U2']['id']}")
    assert list(await list_contacts(zf)) == ["U1"]


async def test_failed_batch_reports_its_row_and_a_repeat_finishes(zf, monkeypatch):
    chat, apply_rows = await Chat.connect(zf), SqlContactImportStore.apply_rows
    content = "external_id\n" + "".join(f"U{index}\n" for index in range(150))

    async def fail_second_batch(store, caller, rows):
        if rows[0].number > 2:
            raise UnavailableError("The database is full.")
        return await apply_rows(store, caller, rows)

    with monkeypatch.context() as patch:
        patch.setattr(SqlContactImportStore, "apply_rows", fail_second_batch)
        response = await post_csv(zf, chat, content)
    assert response.status_code == 503 and "stopped at row 102" in response.text
    assert get_counts(await import_csv(zf, chat, content)) == [50, 0, 100, 0]


@pytest.mark.both_databases
async def test_export_round_trips_and_has_no_formula(zf, monkeypatch):
    monkeypatch.setattr("zupflow.core.segments.csv_export.MAX_ATTRIBUTE_COLUMNS", 7)
    generator, chat, other_chat = random.Random(1), await Chat.connect(zf), await Chat.connect(zf)
    texts = ["=1+1", "'=x", "'t Hooft", "+49 151", "007", "12", "true", "[1]", 'a;"b",\nc', " a"]
    texts += ["491511234567890123", "1E+5", "@a", "-1", "1/2", "'", "名前"]
    values = [*texts, 12, -3, 1.5, 5.0, True, False, [1, "a"], {"a": None}]
    names = ["plan", "First Name", "tags", "status", "=sum", "e_mail", "a.b", "contact.id", "name"]
    for index, text in enumerate(texts):
        await chat.say("Hello", Author(f"U{index}", text, team_id="T1"))
        await zf.ws.patch(
            f"/contacts/{chat.contact_id(f'U{index}')}",
            attributes={name: generator.choice(values) for name in generator.sample(names, 5)},
            tags=generator.sample(texts, index % 3),
            opted_out=index % 2 == 0,
        )
    contacts, content = await list_contacts(zf), await export_csv(zf)

    cells = [cell for row in csv.reader(io.StringIO(content.decode("utf-8-sig"))) for cell in row]
    assert {cell for cell in cells if cell.startswith(("=", "+", "-", "@"))} <= {"-3"}
    assert "'007" in cells and "'491511234567890123" in cells
    assert get_counts(await import_csv(zf, None, content)) == [0, 0, len(texts), 0]
    assert get_counts(await import_csv(zf, other_chat, content)) == [len(texts), 0, 0, 0]
    copies = await list_contacts(zf, connection_id=other_chat.id)
    assert select_fields(copies) == select_fields(contacts)

    segment = await zf.ws.post("/segments", name="Reachable", condition="not contact.opted_out")
    content = await export_csv(zf, segment_id=segment["id"], connection_id=chat.id)
    assert (await import_csv(zf, chat, content, dry_run=True))["rows"] == len(texts) // 2


@pytest.mark.parametrize(
    ("text", "country", "expected"),
    [
        ("+49 151 1234 5678", "", "4915112345678"),
        ("0049 (0)151/12345678", "US", "4915112345678"),
        ("\u202a+44 07400 123456\u202c", "", "447400123456"),
        ("4915112345678", "", "4915112345678"),
        ("4915112345678", "DE", "4915112345678"),
        ("0151 12345678", "de", "4915112345678"),
        ("15112345678", "DE", "4915112345678"),
        ("(415) 555-0123", "US", "14155550123"),
        ("+5215512345678", "", "5215512345678"),
        ("(415) 555-0123", "", None),
        ("9195550123", "", None),
        ("0151 12345678", "", None),
        ("+1 415 555 0123 ext 4", "", None),
        ("555-0123", "US", None),
    ],
)
def test_phone_number_is_accepted_only_if_unambiguous(text, country, expected):
    assert parse_phone_number(text, country) == expected
