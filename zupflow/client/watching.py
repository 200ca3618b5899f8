"""Client operations that poll or stream."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

import msgspec

from zupflow.client.decoding import decode_response
from zupflow.client.session import ClientSession, Unreachable
from zupflow.core import limits
from zupflow.core.errors import ZupflowError
from zupflow.core.formats.sse import SseParser
from zupflow.core.runs.records import SETTLED_STATUSES, TERMINAL_STATUSES, Delta, Event, Run

RUN_ROUTE = "GET W/runs/{id}"
EVENTS_ROUTE = "GET W/runs/{id}/events"

_TERMINAL_EVENTS = frozenset(f"run.{status}" for status in TERMINAL_STATUSES)


class _DeltaFrame(msgspec.Struct):
    data: Delta


async def wait_for_run(
    session: ClientSession, run_id: str, /, timeout: float = float("inf")
) -> Run:
    """Return the run once it has ended or waits for a user, or after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while True:
        remaining_seconds = max(0, deadline - time.monotonic())
        wait_seconds = min(remaining_seconds, limits.MAX_WAIT_SECONDS, session.timeout / 2)
        run = decode_response(
            await session.fetch_body(RUN_ROUTE, [run_id], {"wait": round(wait_seconds, 3)}), Run
        )
        is_cancelling = run.cancel_requested and run.status not in TERMINAL_STATUSES
        if (run.status in SETTLED_STATUSES and not is_cancelling) or time.monotonic() >= deadline:
            return run


async def stream_run(
    session: ClientSession, run_id: str, /, after: int = 0
) -> AsyncGenerator[Event | Delta, None]:
    """Yield the run's events after the sequence number `after`, until the run ends.

    Each stored event is yielded once and in order, across reconnections, with live deltas between.
    """
    request, failure_count = await session.build_request(EVENTS_ROUTE, [run_id], {}), 0
    request.headers["Accept"] = "text/event-stream"
    while True:
        request.headers["Last-Event-ID"], parser = str(after), SseParser()
        try:
            async with aclosing(session.stream_response(request)) as chunks:
                async for chunk in chunks:
                    failure_count = 0
                    for frame in parser.feed(chunk):
                        if frame.name == "message.delta":
                            yield decode_response(frame.data, _DeltaFrame).data
                            continue
                        event = decode_response(frame.data, Event)
                        after = event.sequence
                        yield event
                        if event.type in _TERMINAL_EVENTS:
                            return
            run = await wait_for_run(session, run_id, timeout=0)
            if run.status in TERMINAL_STATUSES and after >= run.last_sequence:
                return
            raise Unreachable(f"{session.url} keeps closing the run's stream.")
        except ZupflowError as error:
            failure_count += 1
            await session.wait_before_retry(error, failure_count)
