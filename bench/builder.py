"""The flow builder in Chromium: the cost of dragging a node in a flow of 300."""

import statistics
from collections.abc import Iterator
from typing import Any

from bench.measuring import BenchmarkRow, run_isolated
from tests.support.builder import get_center, run_in_builder
from tests.support.flows import build_edge, build_input_node
from zupflow import main
from zupflow.testing import Harness

NODE_COUNT = 300
MOVE_COUNT = 120
TARGET_MILLISECONDS = 50

# Records the time from each pointer move to the end of the frame that shows it.
# The canvas stops the propagation of `mousemove` during a drag.
_RECORD_LATENCIES = """() => {
    window.latencies = [];
    addEventListener("pointermove", ({ timeStamp }) => requestAnimationFrame(() => {
        setTimeout(() => latencies.push(performance.now() - timeStamp));
    }), true);
}"""


def build_tree_flow(node_count: int) -> dict[str, Any]:
    """Return a binary tree of questions, positioned in a grid that fits the canvas."""
    nodes = [
        build_input_node(f"q{index}", f"Question {index}?", options=["Left", "Right"])
        | {"position": {"x": 280 * (index // 15), "y": 220 * (index % 15)}}
        for index in range(node_count)
    ]
    edges = [
        build_edge(f"q{(index - 1) // 2}", "Left" if index % 2 else "Right", f"q{index}")
        for index in range(1, node_count)
    ]
    return {"start": "q0", "nodes": nodes, "edges": edges}


async def measure_drag(node_count: int, zoom_steps: int) -> dict[str, float]:
    """Drag a node with three edges after zooming in from the whole flow. Results are in ms."""
    results: dict[str, float] = {}

    def drag_node(builder: Any) -> None:
        page = builder.page
        builder.open_flow(flow["id"])
        builder.wait_until_saved()
        results["load"] = page.evaluate("performance.now()")
        page.get_by_role("button", name="Fit view").click()
        for _ in range(zoom_steps):
            page.get_by_role("button", name="Zoom in").click()
        step = builder.get_step("q142")
        step.click()
        x, y = get_center(step)
        page.mouse.down()
        devtools = page.context.new_cdp_session(page)
        devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
        page.evaluate(_RECORD_LATENCIES)
        for index in range(1, MOVE_COUNT + 1):
            page.mouse.move(x + 2 * index, y + index)
        metrics = {
            m["name"]: m["value"] for m in devtools.send("Performance.getMetrics")["metrics"]
        }
        latencies = page.evaluate("latencies")
        page.mouse.up()
        builder.wait_until_saved()
        assert get_center(step)[0] > x + MOVE_COUNT, "The node did not follow the pointer."
        results["cpu"] = metrics["TaskDuration"] * 1000 / MOVE_COUNT
        results["median"] = statistics.median(latencies)
        results["p95"] = statistics.quantiles(latencies, n=20)[-1]

    async with Harness.start(clock=main.SystemClock()) as zf:
        flow = await zf.ws.post("/flows", key="large", definition=build_tree_flow(node_count))
        await run_in_builder(zf, drag_node)
    return results


def run_benchmarks() -> Iterator[BenchmarkRow]:
    for view, zoom_steps in (("all in view", 0), ("at half size", 6)):
        result = run_isolated(
            "bench.builder:measure_drag", node_count=NODE_COUNT, zoom_steps=zoom_steps
        )
        subject = f"Dragging one of {NODE_COUNT} steps, {view}"
        description = f"{subject}: from pointer move to frame"
        yield BenchmarkRow(f"{description}, median", "ms", result["median"])
        yield BenchmarkRow(f"{description}, p95", "ms", result["p95"], at_most=TARGET_MILLISECONDS)
        yield BenchmarkRow(f"{subject}: main thread CPU for each move", "ms", result["cpu"])
    yield BenchmarkRow(f"Opening the builder with {NODE_COUNT} steps", "ms", result["load"])
