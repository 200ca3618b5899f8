"""Timers, which bound the waits of sockets, fire exactly at their deadlines."""

import math
from random import Random

import trio

from zupflow.timers import Timer


async def test_only_running_timers_fire_at_their_deadlines(autojump_clock):
    rng, expected, fired = Random(1), {}, {}

    async def run_timer(index, start, timeout, duration):
        await trio.sleep_until(start)
        with Timer(start + timeout, lambda: fired.setdefault(index, trio.current_time())):
            await trio.sleep(duration)

    async with trio.open_nursery() as nursery:
        for index in range(300):
            start, duration = rng.uniform(0, 20), rng.uniform(0.01, 4)
            timeout = rng.choice([-2, 0, rng.uniform(0, 5), rng.uniform(0, 5), 600, math.inf])
            if timeout < duration:
                expected[index] = round(start + max(timeout, 0), 6)
            nursery.start_soon(run_timer, index, start, timeout, duration)
    await trio.sleep(1000)
    assert {index: round(time, 6) for index, time in fired.items()} == expected
