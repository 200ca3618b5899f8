import os
import signal
from contextlib import closing

import pytest
import trio

from tests.support.files import create_image
from tests.support.knowledge import create_docx, create_pdf, create_xlsx
from zupflow.adapters.local.sandbox import ProcessSandbox
from zupflow.core.knowledge.chunking import analyze_file, analyze_text
from zupflow.core.parsing.sections import UnreadableFileError
from zupflow.core.scope import SYSTEM

ROWS = [["Plan", "Price"], ["Pro", "9.5"]]
ROW_TEXT = "Plan: Pro | Price: 9.5"
BODY = "Refunds take five working days."
ENCRYPTION = f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O ({'o' * 32}) /U ({'u' * 32}) >>"


async def test_each_format_keeps_its_headings_pages_and_rows(base):
    table = "<table><tr><th>Plan<th>Price<tr><td>Pro<td>9.5</table>"
    with_table = [(BODY, "Billing", None), (ROW_TEXT, "Billing", None)]
    pdf = create_pdf([(20, "Billing"), (11, BODY)], None, [(15, "Cards"), (11, BODY)])
    samples = {
        "a.docx": (create_docx("Billing", BODY, ROWS), with_table),
        "a.html": (f"<script>x</script><h1>Billing</h1><p>{BODY}{table}".encode(), with_table),
        "a.md": (f"# Billing\n{BODY}\n\nPlan|Price\n-|-\nPro|9.5".encode(), with_table),
        "a.xlsx": (create_xlsx("Billing", [ROWS[0], ["Pro", 9.5]]), with_table[1:]),
        "a.csv": (b"Plan,Price\nPro,9.5", [(ROW_TEXT, None, None)]),
        "a.txt": (f"# {BODY}".encode("utf-16"), [(f"# {BODY}", None, None)]),
        "a.pdf": (pdf, [(BODY, "Billing", 1), (BODY, "Billing > Cards", 3)]),
    }
    for name, (content, expected_chunks) in samples.items():
        document = await base.put_file(name, content)
        chunks = await base.list_chunks(document)
        assert [tuple(chunk.values()) for chunk in chunks] == expected_chunks, document
    assert document["warnings"] == [
        "These pages are scanned images, whose content was not read: 2."
    ]


async def test_unreadable_file_fails_with_its_cause_and_keeps_the_old_version(base):
    await base.put("a.pdf", BODY)
    for name, content, code in (
        ("a.pdf", create_pdf(None), "scanned"),
        ("a.pdf", create_pdf([(11, BODY)], trailer=ENCRYPTION), "encrypted"),
        ("a.pdf", create_pdf([(11, BODY)])[:60], "damaged"),
        ("a.pdf", create_pdf([]), "empty"),
        ("a.pdf", b"Not found", "damaged"),
        ("a.docx", create_docx("Billing", BODY, ROWS)[:200], "damaged"),
        ("a.xlsx", b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"), "encrypted"),
        ("a.html", b"<script>render()</script>", "empty"),
        ("a.png", create_image(), "unsupported"),
    ):
        document = await base.put_file(name, content)
        assert (document["status"], document["error"]["code"]) == ("failed", code), content
    assert await base.find_ids("refund") == ["a.pdf"]


@pytest.mark.parametrize(
    "text",
    [
        "Plan;Price\r\nPro;9,5\r\n",
        "\ufeffsep=;\nPlan;Price\n\nPro;9,5\n;\n",
        "Plan\tPrice\rPro\t9,5",
        'Price list,\n\nPlan, Price\nPro,"9,5"\n',
    ],
)
def test_csv_dialects_give_the_same_row(text):
    chunks = analyze_file(text.encode(), "a.csv", "", None).chunks
    assert chunks[-1].chunk.text == "Plan: Pro | Price: 9,5"


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("Plan,Price\n,EUR\nPro,9", "Plan: Pro | Price EUR: 9"),
        (
            "Plan,Price,\nName,Net,Gross\nPro,9,10",
            "Plan Name: Pro | Price Net: 9 | Price Gross: 10",
        ),
        ("Plan,Price\nFree,none\nPro,9", "Plan: Free | Price: none\nPlan: Pro | Price: 9"),
        ("Pro,9\nTeam,20", "Pro | 9\nTeam | 20"),
    ],
)
def test_header_may_have_two_rows_or_none(text, expected_text):
    [analyzed] = analyze_file(text.encode(), "a.csv", "", None).chunks
    assert analyzed.chunk.text == expected_text


@pytest.mark.parametrize(
    ("text", "encoding", "warning_count"),
    [(BODY, "ascii", 0), (f"Café: {BODY}", "utf-8", 0), (f"Café: {BODY}", "cp1252", 1)],
)
def test_only_a_guessed_encoding_gives_a_warning(text, encoding, warning_count):
    assert len(analyze_file(text.encode(encoding), "a.txt", "", None).warnings) == warning_count


def test_chunks_keep_every_sentence_and_split_no_row():
    sentences = [f"Sentence {index} is here." for index in range(300)]
    rows = [f"|Item {index}|{'wide ' * 20}end|" for index in range(50)]
    text = " ".join(sentences) + "\n\n|Name|Note|\n|-|-|\n" + "\n".join(rows)
    chunks = [analyzed.chunk.text for analyzed in analyze_text(text, None).chunks]
    assert max(map(len, chunks)) <= 1500
    assert all(any(sentence in chunk for chunk in chunks) for sentence in sentences)
    lines = [line for chunk in chunks if "Item" in chunk for line in chunk.split("\n")]
    assert lines == [f"Name: Item {index} | Note: {'wide ' * 20}end" for index in range(50)]


async def test_sandbox_enforces_its_limits_and_stays_usable(monkeypatch):
    monkeypatch.setenv("ZUPFLOW_SECRET_KEY", "secret")
    with closing(ProcessSandbox(memory_bytes=200 << 20, timeout=1)) as sandbox:
        for code, *call in (
            ("too_large", bytearray, 300 << 20),
            ("timeout", sum, range(10**12)),
            ("damaged", os.abort),
        ):
            with pytest.raises(UnreadableFileError) as raised:
                await sandbox.run(SYSTEM, bytes, *call)
            assert raised.value.code == code
        async with trio.open_nursery() as nursery:
            nursery.start_soon(sandbox.run, SYSTEM, bytes, signal.pause)
            await trio.testing.wait_all_tasks_blocked()
            nursery.cancel_scope.cancel()
        assert await sandbox.run(SYSTEM, str, os.getenv, "ZUPFLOW_SECRET_KEY", "unset") == "unset"
