"""The suite for a `ToolPort`.

A subclass supplies `session`: a `ToolSession` with a server that accepts `TOKEN` and offers the
functions of the `desk` fixture, which this suite provides.
"""

from collections.abc import Callable
from typing import Any

import pytest
import trio
from trio.testing import MockClock

from zupflow.core.tools.outcomes import OutcomeLost, ToolResult
from zupflow.ports.tools import ToolRequest, ToolSession

TOKEN = "token-0123456789"


class Desk:
    """The tool functions under test. `entered` counts the calls of `fail` and `meet`."""

    def __init__(self) -> None:
        self.entered = 0
        self.functions: list[Callable[..., Any]] = [self.echo, self.fail, self.meet]
        self.first_call_arrived, self._all_calls_arrived = trio.Event(), trio.Event()

    async def echo(self, text: str) -> str:
        """Says it back."""
        return text

    async def fail(self) -> str:
        self.entered += 1
        raise ValueError("Out of stock.")

    async def meet(self, count: int) -> str:
        self.entered += 1
        self.first_call_arrived.set()
        if self.entered == count:
            self._all_calls_arrived.set()
        await self._all_calls_arrived.wait()
        return "met"


class ToolPortSuite:
    @pytest.fixture
    def desk(self) -> Desk:
        return Desk()

    async def test_tool_list_is_stable(self, session: ToolSession) -> None:
        await session.open(TOKEN)
        first, second = await session.list_tools(TOKEN), await session.list_tools(TOKEN)
        assert [tool.name for tool in first] == ["echo", "fail", "meet"]
        assert (first[0].description, first[0].input_schema["type"]) == ("Says it back.", "object")
        assert [tool.digest() for tool in first] == [tool.digest() for tool in second]

    async def test_text_round_trips_unchanged(self, session: ToolSession) -> None:
        text = 'Grüße\u2028 \n\ndata: "你好" 🙂'
        outcome = await session.call(ToolRequest(name="echo", arguments={"text": text}), TOKEN)
        assert isinstance(outcome, ToolResult)
        assert (outcome.content, outcome.is_error) == (text, False)

    @pytest.mark.parametrize(("name", "runs"), [("fail", 1), ("no_such_tool", 0)])
    async def test_tool_failure_is_an_error_result(
        self, session: ToolSession, desk: Desk, name: str, runs: int
    ) -> None:
        outcome = await session.call(ToolRequest(name=name, arguments={}), TOKEN)
        assert isinstance(outcome, ToolResult) and outcome.is_error and outcome.content
        assert desk.entered == runs

    async def test_calls_run_concurrently(self, session: ToolSession) -> None:
        outcomes = []

        async def meet() -> None:
            request = ToolRequest(name="meet", arguments={"count": 10}, timeout=30)
            outcomes.append(await session.call(request, TOKEN))

        async with trio.open_nursery() as nursery:
            for _ in range(10):
                nursery.start_soon(meet)
        assert [getattr(outcome, "content", outcome) for outcome in outcomes] == ["met"] * 10

    async def test_timed_out_call_is_lost_and_not_retried(
        self, session: ToolSession, desk: Desk, clock: MockClock, nursery: trio.Nursery
    ) -> None:
        async def start_clock() -> None:
            await (
                desk.first_call_arrived.wait()
            )  # The timeout must not elapse before the call arrives.
            clock.rate = 1

        nursery.start_soon(start_clock)
        await session.open(TOKEN)
        request = ToolRequest(name="meet", arguments={"count": 2}, timeout=0.5)
        assert isinstance(await session.call(request, TOKEN), OutcomeLost)
        assert desk.entered == 1

    async def test_session_is_usable_after_close(self, session: ToolSession) -> None:
        await session.open(TOKEN)
        await session.close(TOKEN)
        await session.close(TOKEN)
        assert len(await session.list_tools(TOKEN)) == 3
