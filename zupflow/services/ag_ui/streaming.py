"""The framing that both AG-UI endpoints share: every stream ends with a terminal event."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from zupflow.core.ag_ui.encoder import AgUiEncoder
from zupflow.core.ag_ui.interrupts import AgUiRunError
from zupflow.core.errors import NotFound, UnavailableError
from zupflow.core.records import Json

EventBatches = AsyncGenerator[list[Json], None]
"""Batches of AG-UI events. An empty batch is a heartbeat."""

_INTERRUPTED_MESSAGE = (
    "The stream ended before the run did. Send the same input again to rejoin it."
)


async def stream_events(encoder: AgUiEncoder, steps: AsyncGenerator[None, None]) -> EventBatches:
    """Yield what `encoder` has buffered after each of `steps`, and then the terminal event."""
    yield encoder.take_events()
    try:
        async with aclosing(steps):
            async for _ in steps:
                yield encoder.take_events()
    except (AgUiRunError, NotFound, UnavailableError) as error:
        encoder.fail_run(error.code, error.message)
    if not encoder.is_finished:
        encoder.fail_run("unavailable", _INTERRUPTED_MESSAGE)
    yield encoder.take_events()


async def stream_error(encoder: AgUiEncoder, error: AgUiRunError) -> EventBatches:
    """Yield a run that consists of `error`."""
    encoder.fail_run(error.code, error.message)
    yield encoder.take_events()
