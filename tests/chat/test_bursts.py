"""Webhook acknowledgements have priority over their workspace's conversations, for a time."""

from functools import partial

import pytest
import trio

from tests.support.nodes import run_concurrently
from zupflow.core.scope import Scope
from zupflow.services.chat import bursts
from zupflow.services.chat.bursts import BURST_CONCURRENCY, MAX_PRIORITY_SECONDS, DeliveryBursts

BURSTING, OTHER = Scope("org", "sandbox", "bursting"), Scope("org", "sandbox", "other")


class SteadyLoad:
    """A `LoopLagMonitor` of a loop that is busy for the fraction `utilization` of the time."""

    def __init__(self, utilization):
        self.utilization = utilization

    @property
    def total_seconds(self):
        return 1 + trio.current_time() * self.utilization


async def measure_waits(scope, *, concurrency=BURST_CONCURRENCY, duration=60, utilization=1):
    """Return the waits of 500 conversations of `scope`, while `BURSTING` receives deliveries."""
    tracker, load, waits, started_at = (
        DeliveryBursts(),
        SteadyLoad(utilization),
        [],
        trio.current_time(),
    )

    async def run_conversation():
        await tracker.wait_for_turn(scope, load)
        waits.append(trio.current_time() - started_at)

    for _ in range(concurrency):
        tracker.begin_delivery(BURSTING)
    async with trio.open_nursery() as nursery:
        for _ in range(500):
            nursery.start_soon(run_conversation)
        while trio.current_time() < started_at + duration:
            await trio.sleep(0.05)
            tracker.end_delivery(BURSTING)
            tracker.begin_delivery(BURSTING)
    return waits


@pytest.mark.parametrize(
    ("scope", "options", "expected_longest_wait"),
    [
        (BURSTING, {}, MAX_PRIORITY_SECONDS),
        (BURSTING, {"duration": 2}, 2.25),
        (BURSTING, {"utilization": 0.3}, bursts.START_INTERVAL_SECONDS),
        (BURSTING, {"concurrency": BURST_CONCURRENCY - 1}, 0),
        (OTHER, {}, 0),
    ],
    ids=["sustained", "short", "spare capacity", "no burst", "other workspace"],
)
async def test_wait_is_bounded(autojump_clock, scope, options, expected_longest_wait):
    waits = await measure_waits(scope, **options)
    assert max(waits) == pytest.approx(expected_longest_wait, rel=0.07)


async def test_conversations_keep_starting_during_a_burst(autojump_clock):
    waits = await measure_waits(BURSTING)
    assert waits[:50] == pytest.approx([n * bursts.START_INTERVAL_SECONDS for n in range(1, 51)])


@pytest.mark.sqlite
async def test_burst_is_acknowledged_first_and_then_answered(zf, chat):
    zf.services.loop_lag.total_seconds = 1  # The test clock does not measure the event loop.
    messages = [chat.fake.message("Hello", f"U{n}") for n in range(4 * BURST_CONCURRENCY)]
    responses = await run_concurrently([partial(chat.deliver, message) for message in messages])
    assert {response.status_code for response in responses} == {200}
    await trio.testing.wait_all_tasks_blocked(0.02)
    assert not chat.fake.posts
    await zf.advance(30)
    assert len(chat.fake.posts) == len(messages)
