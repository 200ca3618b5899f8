"""Importing, counting and exporting 100,000 contacts."""

import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

import trio

from bench.measuring import BenchmarkRow, read_process_statistic, run_isolated
from bench.stalls import PassTimer
from bench.system import start_harness
from zupflow.core.segments.imports import ContactExportQuery
from zupflow.services.segments.csv_export import open_contacts_csv
from zupflow.testing import Chat

CONTACT_COUNT = int(os.environ.get("CONTACTS", "100000"))
_CHUNK_ROW_COUNT = 1000
_CONDITION = '"vip" in contact.tags and contact.seats > 5'


async def _generate_file(row_count: int) -> AsyncIterator[bytes]:
    yield b"external_id,name,email,tags,seats\n"
    for first in range(0, row_count, _CHUNK_ROW_COUNT):
        indexes = range(first, min(first + _CHUNK_ROW_COUNT, row_count))
        yield "".join(f"U{n},Name {n},{n}@example.com,vip,{n % 10}\n" for n in indexes).encode()


async def measure_contacts(count: int) -> dict[str, dict[str, float]]:
    """Return, for each operation, its seconds, its longest stall and the growth of peak memory."""
    async with start_harness() as zf:
        query = {"connection_id": (await Chat.connect(zf)).id}

        async def import_file() -> None:
            content = _generate_file(count)
            response = await zf.ws.request(
                "POST", "/contact-imports", params=query, content=content
            )
            assert response.json()["created"] + response.json()["unchanged"] == count

        async def count_segment() -> None:
            assert (await zf.ws.post("/segments/preview", condition=_CONDITION))["total"] == count

        async def export_file() -> None:  # The harness's HTTP client would buffer the response.
            chunks = await open_contacts_csv(zf.services, zf.scope, ContactExportQuery())
            assert sum([chunk.count(b"\n") async for chunk in chunks]) == count + 1

        return {
            "import": await _measure_operation(import_file),
            "repeated import": await _measure_operation(import_file),
            "segment count": await _measure_operation(count_segment),
            "export": await _measure_operation(export_file),
        }


async def _measure_operation(operation: Callable[[], Awaitable[None]]) -> dict[str, float]:
    peak_kilobytes = read_process_statistic("self", "status", "VmHWM")
    timer, started_at = PassTimer(time.thread_time), time.perf_counter()
    trio.lowlevel.add_instrument(timer)
    await operation()
    trio.lowlevel.remove_instrument(timer)
    return {
        "s": time.perf_counter() - started_at,
        "ms": timer.max_seconds * 1000,
        "MB": (read_process_statistic("self", "status", "VmHWM") - peak_kilobytes) / 1024,
    }


def run_benchmarks() -> Iterator[BenchmarkRow]:
    results = run_isolated("bench.contacts:measure_contacts", count=CONTACT_COUNT)
    for name, result in results.items():
        yield BenchmarkRow(f"{CONTACT_COUNT:,} contacts, {name}", "s", result["s"])
        yield BenchmarkRow(
            "Longest event loop stall meanwhile, in CPU time", "ms", result["ms"], at_most=50
        )
        yield BenchmarkRow("Growth of peak memory meanwhile", "MB", result["MB"])
