"""The CPU scheduler's fairness between tenants, cancellation and error propagation."""

from functools import partial

import pytest
import trio

from zupflow.core.preemption import allow_preemption
from zupflow.core.scope import Scope
from zupflow.scheduling import SLICE_SECONDS, CpuScheduler

BUSY_TENANT, OTHER_TENANT = Scope("org", "sandbox", "busy"), Scope("org", "sandbox", "other")


@pytest.fixture
async def scheduler(clock, nursery):
    cpu_scheduler = CpuScheduler()
    nursery.start_soon(cpu_scheduler.dispatch_queued)
    return cpu_scheduler


def consume_slices(clock, slice_count, on_exit):
    try:
        for _ in range(slice_count):
            clock.jump(SLICE_SECONDS)
            allow_preemption()
    finally:
        on_exit()


async def test_a_tenant_does_not_wait_for_the_queue_of_another(scheduler, clock):
    finished = []
    async with trio.open_nursery() as tasks:
        for _ in range(10):
            on_exit = partial(finished.append, "busy")
            tasks.start_soon(scheduler.run, BUSY_TENANT, "test", consume_slices, clock, 5, on_exit)
        await trio.lowlevel.checkpoint()
        await trio.lowlevel.checkpoint()
        await scheduler.run(OTHER_TENANT, "test", finished.append, "other")
    assert finished == ["other"] + ["busy"] * 10


async def test_cancellation_unwinds_a_suspended_computation(scheduler, clock):
    exit_times, started_at = [], trio.current_time()
    with trio.move_on_after(3.5 * SLICE_SECONDS):
        on_exit = lambda: exit_times.append(trio.current_time())  # noqa: E731
        await scheduler.run(BUSY_TENANT, "test", consume_slices, clock, 1000, on_exit)
    assert exit_times == [pytest.approx(started_at + 4 * SLICE_SECONDS)]
    assert await scheduler.run(BUSY_TENANT, "test", sum, [1, 2]) == 3


@pytest.mark.parametrize("slice_count", [0, 3])
async def test_an_exception_reaches_the_caller(scheduler, clock, slice_count):
    with pytest.raises(ZeroDivisionError):
        await scheduler.run(BUSY_TENANT, "test", consume_slices, clock, slice_count, lambda: 1 / 0)
