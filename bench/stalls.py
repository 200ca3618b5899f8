"""The longest event loop stall under CPU-bound loads, and another tenant's latency meanwhile."""

import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import trio

from bench.measuring import BenchmarkRow, run_isolated
from bench.system import start_harness
from bench.wide.remote import generate_text
from tests.support.flows import (
    build_edge,
    build_linear_flow,
    build_message_node,
    build_node,
    connect_flow_chat,
)
from zupflow.adapters.channels.telegram import rendering
from zupflow.core.agents.turns import Completion, Turn
from zupflow.core.chat.channels import OutgoingMessage
from zupflow.testing import Chat, Harness, call

TARGET_MILLISECONDS = 250
CHAT_COUNT, ANSWER_KILOBYTES = 230, 30
CONTACT_COUNT, ROW_COUNT = 40, 600
SCHEMA_RUN_COUNT = 20

Load = Callable[[], Awaitable[None]]


class PassTimer(trio.abc.Instrument):
    """The longest time between two polls for I/O, by `clock`."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._started_at = clock()
        self.max_seconds = 0.0

    def after_io_wait(self, timeout: float) -> None:
        self._started_at = self._clock()

    def before_io_wait(self, timeout: float) -> None:
        self.max_seconds = max(self.max_seconds, self._clock() - self._started_at)


async def _send_from_contacts(chat: Chat, contact_count: int, expected_post_count: int) -> None:
    """Queue all messages during a pause, so that their conversations become ready together."""
    await chat.zf.ws.post("/pause")
    for index in range(contact_count):
        (await chat.deliver(chat.fake.message("Hi", f"U{index}"))).raise_for_status()
    await chat.zf.ws.post("/resume")
    while len(chat.fake.posts) < expected_post_count:
        await trio.sleep(0.05)


async def prepare_markdown(zf: Harness) -> Load:
    answer = generate_text(ANSWER_KILOBYTES)

    async def complete_without_deltas(access: object, turn: Turn, on_text: object) -> Completion:
        """The scripted model would emit a million deltas for all chats in one scheduler pass."""
        return Completion(answer if turn.messages[-1].text == "Hi" else "Pong")

    zf.model.complete = complete_without_deltas
    chat = await Chat.connect(zf, await zf.agent(), provider="telegram")
    chat.fake.render = rendering.render_message
    part_count = len(rendering.render_message(OutgoingMessage("out_1", answer)))
    return lambda: _send_from_contacts(chat, CHAT_COUNT, CHAT_COUNT * part_count)


async def prepare_flows(zf: Harness) -> Load:
    rows = [{"id": index, "amount": 2} for index in range(ROW_COUNT)]
    next_values = {
        "index": "{{ flow.index + 1 }}",
        "total": "{{ flow.total + flow.rows[flow.index].amount }}",
    }
    definition = build_linear_flow(
        build_node("start", "assign", values={"rows": rows, "index": 0, "total": 0}),
        build_node("add", "assign", values=next_values),
        build_node(
            "repeat", "branch", cases=[{"when": f"flow.index < {ROW_COUNT}", "handle": "again"}]
        ),
        build_message_node("result", "{{ flow.total }}"),
        edges=[build_edge("repeat", "again", "add")],
    )
    zf.model.script("Pong")
    chat, _ = await connect_flow_chat(zf, definition)

    async def run_load() -> None:
        await _send_from_contacts(chat, CONTACT_COUNT, CONTACT_COUNT)
        assert set(chat.fake.texts()) == {str(2 * ROW_COUNT)}, chat.fake.texts()[0]

    return run_load


async def prepare_schema(zf: Harness) -> Load:
    """The most patterns that are checked, and arguments that take nearly all permitted steps."""
    properties: dict[str, Any] = {
        f"field{index}": {"pattern": rf"\p{{L}}{{20}}{index}"} for index in range(50)
    }
    properties["names"] = {"items": {"anyOf": [{"type": "string"}] * 8}}
    zf.tools.add("shop", lambda names: "", name="store_names", schema={"properties": properties})
    agent = await zf.agent(await zf.app())
    invalid_call = call("store_names", names=["a"] * 9000 + [1])
    zf.model.script(lambda turn: invalid_call if turn.messages[-1].text == "Hi" else "Pong", "Done")

    async def finish_run() -> None:
        run = await zf.ws.post(f"/agents/{agent['id']}/runs?wait=55", input="Hi")
        assert "does not fit its schema" in str(await zf.ws.get(f"/runs/{run['id']}/events"))

    async def run_load() -> None:
        async with trio.open_nursery() as runs:
            for _ in range(SCHEMA_RUN_COUNT):
                runs.start_soon(finish_run)

    return run_load


LOADS = {
    f"{CHAT_COUNT} chats each get {ANSWER_KILOBYTES} kB of Markdown": prepare_markdown,
    f"{CONTACT_COUNT} contacts' flows each sum {ROW_COUNT} rows": prepare_flows,
    f"{SCHEMA_RUN_COUNT} calls are checked against a costly JSON Schema": prepare_schema,
}


async def measure_load(load_name: str) -> dict[str, float]:
    """Return milliseconds: the longest pass by wall and CPU time, and the slowest probe run."""
    async with start_harness() as zf:
        run_load = await LOADS[load_name](zf)
        probe_agent, other_workspace = await zf.agent(), await zf.workspace()
        probe_seconds: list[float] = []

        async def run_probe() -> None:
            path = f"/agents/{probe_agent['id']}/runs?wait=55"
            started_at = time.perf_counter()
            assert (await other_workspace.post(path, input="Ping"))["output"] == "Pong"
            probe_seconds.append(time.perf_counter() - started_at)

        await run_probe()  # warms up routes and caches
        probe_seconds.clear()
        wall_timer, cpu_timer = PassTimer(time.perf_counter), PassTimer(time.thread_time)
        for timer in wall_timer, cpu_timer:
            trio.lowlevel.add_instrument(timer)
        with trio.fail_after(600):
            async with trio.open_nursery() as load_tasks:
                load_tasks.start_soon(run_load)
                while load_tasks.child_tasks:
                    await run_probe()
                    await trio.sleep(0.05)
        return {
            "stall": wall_timer.max_seconds * 1000,
            "stall_cpu": cpu_timer.max_seconds * 1000,
            "slowest_run": max(probe_seconds) * 1000,
        }


def run_benchmarks() -> Iterator[BenchmarkRow]:
    for load_name in LOADS:
        result = run_isolated("bench.stalls:measure_load", load_name=load_name)
        description = f"Longest event loop stall while {load_name}"
        yield BenchmarkRow(description, "ms", result["stall"], at_most=TARGET_MILLISECONDS)
        yield BenchmarkRow("Another tenant's slowest run meanwhile", "ms", result["slowest_run"])
