"""Fixtures for pytest-trio. Use them with `pytest_plugins = ["zupflow.testing.fixtures"]`."""

from collections.abc import AsyncIterator
from typing import Any

import pytest
import trio
from trio.testing import MockClock

from zupflow.testing import Harness


@pytest.fixture
def clock(request: pytest.FixtureRequest) -> MockClock:
    """Return trio's clock for the test, which advances only when the test advances it."""
    mock_clock = MockClock()

    def run_test(test: Any, **options: Any) -> Any:
        options["clock"] = mock_clock
        return trio.run(test, **options)

    # By default, pytest-trio uses a clock only if it is a direct parameter of the test.
    request.node.own_markers[:] = [
        marker for marker in request.node.own_markers if marker.name != "trio"
    ]
    request.node.add_marker(pytest.mark.trio(run=run_test))
    return mock_clock


@pytest.fixture
async def zf(clock: MockClock) -> AsyncIterator[Harness]:
    """Yield a started harness."""
    async with Harness.start() as harness:
        yield harness
