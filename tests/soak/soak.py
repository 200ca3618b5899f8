"""A real server under steady work, while it is killed and its disk fills up or slows down."""

import argparse
import json
import os
import resource
import sqlite3
import sys
import tempfile
from collections import Counter
from contextlib import AsyncExitStack, closing, suppress
from itertools import count
from pathlib import Path
from random import Random

import httpx
import trio
from quart import request
from quart_trio import QuartTrio

from tests.support.loopback import serve_app
from zupflow.tasks import open_background_nursery
from zupflow.testing.process import serve_process
from zupflow.toolserver import ToolServer

CLIENT_COUNT, PAUSE_SECONDS = 8, 0.15
RETENTION_SECONDS = 10
KILL_PHASE_FRACTION = 0.4  # After it one process keeps running, so that its memory can be measured.
TIMEOUT_SECONDS = 45
NO_LIMIT = resource.RLIM_INFINITY

peers = QuartTrio(__name__)


@peers.post("/v1/chat/completions")
async def charge_once():
    last = (await request.get_json())["messages"][-1]
    message = {"role": "assistant", "content": last["content"]}
    if last["role"] == "user":
        function = {"name": "shop__charge", "arguments": json.dumps({"order": last["content"]})}
        message = {"tool_calls": [{"id": "c", "type": "function", "function": function}]}
    return {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}


@peers.post("/hook")
async def receive_webhook():
    await request.get_data()
    return ""


class Soak:
    def __init__(self, directory, seed):
        self.database, self.slow = Path(directory, "zupflow.db"), Path(directory, "slow")
        self.random = Random(seed)
        self.charges, self.seen = Counter(), Counter()
        self.violations, self.samples = [], []
        self.working, self._orders = True, count()

    async def charge(self, order: str) -> str:
        self.charges[order] += 1
        await trio.sleep(self.random.random() / 10)
        return "Charged."

    async def set_up(self, server, peers_url, tools, tools_url):
        self.server, org = server, server.org
        fields = {"provider": "openai_compatible", "base_url": f"{peers_url}/v1"}
        connection = await org.post("/model-connections", **fields)
        model = await org.post("/models", connection_id=connection["id"], name="m")
        agent = await org.post("/agents", name="A", instructions="Go.", model_id=model["id"])
        app = await org.post("/apps", key="shop", name="Shop", mcp_url=tools_url, auth="token")
        await org.patch(f"/apps/{app['id']}/tool-levels", levels={"charge": "allow"})
        await server.ws.post("/installations", app_id=app["id"], token=tools.token)
        await org.post(f"/agents/{agent['id']}/grants", app_id=app["id"], tools=["charge"])
        await org.post("/webhooks", url=f"{peers_url}/hook", events=["*"])
        self._runs = f"/agents/{agent['id']}/runs"
        server.env["PYTHONPATH"] += os.pathsep + str(Path(__file__).with_name("slow_disk"))
        server.env["SLOW_DISK_WHILE"] = str(self.slow)
        await server.restart()

    async def run_client(self):
        while self.working:
            await trio.sleep(PAUSE_SECONDS)
            order = f"order-{next(self._orders)}"
            if run := await self._send_request("POST", self._runs, json={"input": order}):
                self.seen["runs"] += 1
                await self._wait_for_run(run, order)

    async def _wait_for_run(self, run, order):
        with trio.move_on_after(TIMEOUT_SECONDS):
            while run["status"] in ("queued", "running"):
                await trio.sleep(PAUSE_SECONDS)
                run = (
                    await self._send_request("GET", f"/runs/{run['id']}", params={"wait": 5}) or run
                )
        if run["status"] != "completed":
            self.violations.append(f"{order} is {run['status']}: {run['error']}")
        elif run["output"] != "Charged.":
            self.seen["calls of unknown outcome"] += 1
        elif not self.charges[order]:
            self.violations.append(f"{order} has a result that no tool gave")

    async def _send_request(self, method, path, **options):
        with suppress(httpx.TransportError):
            response = await self.server.ws.request(method, path, **options)
            if response.is_success:
                return response.json()
            self.seen[f"answers of {response.status_code}"] += 1
            if response.status_code != 503:
                self.violations.append(f"{method} {path}: {response.text}")
        return None

    async def kill(self):
        await self.server.restart()

    async def full_disk(self):
        """The kernel refuses every write past a file's first byte."""
        resource.prlimit(self.server.process.pid, resource.RLIMIT_FSIZE, (1, NO_LIMIT))
        rejection_count = self.seen["answers of 503"]
        with trio.move_on_after(TIMEOUT_SECONDS):
            while self.seen["answers of 503"] == rejection_count:
                # The clients may all be waiting for a run, and write nothing.
                await self._send_request("PATCH", "", json={"name": "Renamed"})
        await trio.sleep(self.random.uniform(0.3, 1.5))
        resource.prlimit(self.server.process.pid, resource.RLIMIT_FSIZE, (NO_LIMIT, NO_LIMIT))

    async def slow_disk(self):
        (delayed_marker := self.slow.with_suffix(".felt")).unlink(missing_ok=True)
        self.slow.touch()
        with trio.move_on_after(TIMEOUT_SECONDS):
            while not delayed_marker.exists():
                await trio.sleep(0.05)
        if not delayed_marker.exists():
            self.violations.append("The slow disk delayed no commit.")
        await trio.sleep(self.random.uniform(0.5, 2))
        self.slow.unlink()

    async def inject_faults(self, seconds):
        """Inject every kind of fault in each round, in a random order."""
        while self.get_progress(seconds) < 1:
            killing = self.get_progress(seconds) < KILL_PHASE_FRACTION
            faults = [self.full_disk, self.slow_disk] + [self.kill] * killing
            for fault in self.random.sample(faults, len(faults)):
                await trio.sleep(self.random.uniform(0.3, min(2, seconds / 4)))
                self._record_sample(seconds)
                self._read_logs()
                await fault()
                self.seen[fault.__name__.replace("_", " ") + "s"] += 1

    def get_progress(self, seconds):
        return (trio.current_time() - self.started_at) / seconds

    def _read_logs(self):
        self.violations += [
            str(record) for record in self.server.logs if record.get("level") == "error"
        ]
        self.server.logs.clear()

    def _record_sample(self, seconds):
        process = Path("/proc", str(self.server.process.pid))
        pages = int((process / "statm").read_text().split()[1])
        sample = {
            "memory, MiB": pages * resource.getpagesize() / 2**20,
            "descriptors": len(os.listdir(process / "fd")),
            "database, MiB": self.database.stat().st_size / 2**20,
        }
        with closing(sqlite3.connect(f"file:{self.database}?mode=ro", uri=True)) as database:
            tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            for (table,) in tables.fetchall():
                (sample[table],) = database.execute(f"SELECT count(*) FROM {table}").fetchone()
        self.samples.append((self.get_progress(seconds), sample))

    def check_invariants(self):
        self._read_logs()
        self.violations += [f"{order} ran {n} times" for order, n in self.charges.items() if n > 1]
        with closing(sqlite3.connect(self.database)) as database:
            findings = database.execute("PRAGMA integrity_check(2000000000)").fetchall()
        # SQLite 3.40 reports NULLs that are not there, in some tables WITHOUT ROWID.
        self.violations += [text for (text,) in findings if not text.startswith(("ok", "NULL"))]

    def compute_peaks(self):
        """The highest value of each measure in each fifth of the time."""
        fifths = [
            [s for progress, s in self.samples if min(int(progress * 5), 4) == n] for n in range(5)
        ]
        return {
            name: [max((sample[name] for sample in fifth), default=0) for fifth in fifths]
            for name in self.samples[0][1]
        }


def find_growing_metrics(peaks):
    """Return the metrics that grow.

    Linear growth is 2.5 times from the second fifth to the last.
    """
    allowed = {name: 1.8 * max(fifths[:2]) + 25 for name, fifths in peaks.items()}
    allowed["memory, MiB"] = peaks["memory, MiB"][3] + 3
    allowed["database, MiB"] = 1.8 * max(peaks["database, MiB"][:2]) + 1
    return [f"{name} keeps growing" for name, fifths in peaks.items() if fifths[-1] > allowed[name]]


async def run_soak(directory, seconds, seed):
    soak = Soak(directory, seed)
    kinds = ("runs", "transcripts", "audit", "deliveries")
    retention = {f"retain_{kind}_days": f"{RETENTION_SECONDS / 86_400:.8f}" for kind in kinds}
    async with AsyncExitStack() as stack:
        enter, tools = stack.enter_async_context, ToolServer([soak.charge])
        tools_url = await (await enter(open_background_nursery())).start(tools.serve)
        peers_url = await enter(serve_app(peers))
        await soak.set_up(
            await enter(serve_process(directory, **retention)), peers_url, tools, tools_url
        )
        soak.started_at = trio.current_time()
        async with trio.open_nursery() as clients:
            for _ in range(CLIENT_COUNT):
                clients.start_soon(soak.run_client)
            await soak.inject_faults(seconds)
            soak.working = False
        soak.check_invariants()
    return soak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=180, help="at least 120 to judge growth")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        soak = trio.run(run_soak, directory, options.seconds, options.seed)
    peaks = soak.compute_peaks()
    print("Peaks in each fifth of the time. Tables are in rows, and small ones are left out.")
    for name, fifths in peaks.items():
        if max(fifths) >= 10 or "MiB" in name:
            print(f"{name:24}", *(f"{peak:8.5g}" for peak in fifths))
    violations = soak.violations + (find_growing_metrics(peaks) if options.seconds >= 120 else [])
    print(*violations[:20], sep="\n")
    print(", ".join(f"{number} {description}" for description, number in sorted(soak.seen.items())))
    print(f"{soak.charges.total()} tool calls, {len(violations)} violations")
    sys.exit(bool(violations))


if __name__ == "__main__":
    main()
