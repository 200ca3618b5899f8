"""Batched reads of model streams, on a virtual clock."""

import json
from contextlib import asynccontextmanager
from itertools import repeat

import pytest
import trio

from zupflow.adapters.local.clock import SystemClock
from zupflow.adapters.models.provider import HttpModelProvider
from zupflow.core.agents.turns import Turn, UserMessage
from zupflow.ports.models import ProviderAccess, ProviderError
from zupflow.ports.outbound import PollableStream

ACCESS = ProviderAccess("openai_compatible", base_url="https://model.example/v1")
TURN = Turn(model="small", instructions="", messages=[UserMessage("Hi")])
TOKEN_COUNT, TOKEN_SECONDS = 50, 0.02


class PacedResponse:
    """Token `n` has the text `n`, and can be read from the time `n * TOKEN_SECONDS`."""

    status, headers = 200, {"content-type": "text/event-stream"}

    index = 1  # of the next token

    async def __aiter__(self):
        while self.index <= TOKEN_COUNT:
            await trio.sleep_until(self.index * TOKEN_SECONDS)
            yield self.take_events()
        yield b"data: [DONE]\n\n"

    def take_events(self):
        events, now = [], trio.current_time()
        while self.index <= TOKEN_COUNT and self.index * TOKEN_SECONDS <= now + 1e-9:
            events.append(json.dumps({"choices": [{"delta": {"content": f"{self.index} "}}]}))
            self.index += 1
        return "".join(f"data: {event}\n\n" for event in events).encode()


class PollableResponse(PacedResponse, PollableStream):
    def read_nowait(self, max_bytes):
        return self.take_events()


class FailingResponse(PollableResponse):
    def read_nowait(self, max_bytes):
        return b'data: {"error": {"message": "Overloaded."}}\n\n'


class PacedOutbound:
    def __init__(self, response_types):
        self._response_types = iter(response_types)

    @asynccontextmanager
    async def stream(self, request):
        yield next(self._response_types)()


@pytest.mark.parametrize("response_type", [PacedResponse, PollableResponse])
@pytest.mark.parametrize(
    ("stream_count", "max_delay", "max_delta_count"), [(3, 0, TOKEN_COUNT), (70, 0.06, 20)]
)
async def test_tokens_are_batched_only_among_many_streams(
    autojump_clock, response_type, stream_count, max_delay, max_delta_count
):
    provider = HttpModelProvider(PacedOutbound(repeat(response_type)), SystemClock())

    async def check_stream():
        deltas = []
        completion = await provider.complete(
            ACCESS, TURN, lambda text: text and deltas.append((trio.current_time(), text))
        )
        assert completion.text == "".join(text for _, text in deltas)
        assert completion.text.split() == [str(n + 1) for n in range(TOKEN_COUNT)]
        delays = [now - int(text.split()[0]) * TOKEN_SECONDS for now, text in deltas]
        assert delays[0] < 1e-6 and max(delays) < max_delay + 1e-6
        assert len(deltas) <= max_delta_count

    async with trio.open_nursery() as nursery:
        # Cancelled streams must not affect the others.
        with trio.move_on_after(0.5):
            async with trio.open_nursery() as cancelled_nursery:
                for _ in range(stream_count):
                    cancelled_nursery.start_soon(check_stream)
                    nursery.start_soon(check_stream)


async def test_error_in_a_polled_stream_fails_only_its_turn(autojump_clock):
    outbound = PacedOutbound([FailingResponse, *[PollableResponse] * 19])
    provider, outcomes = HttpModelProvider(outbound, SystemClock()), []

    async def record_outcome():
        try:
            completion = await provider.complete(ACCESS, TURN, lambda text: None)
            outcomes.append(len(completion.text.split()))
        except ProviderError as error:
            outcomes.append("Overloaded" in error.message)

    async with trio.open_nursery() as nursery:
        for _ in range(20):
            nursery.start_soon(record_outcome)
    assert outcomes == [True, *[TOKEN_COUNT] * 19]
