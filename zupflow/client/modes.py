"""Blocking and async execution of client operations.

Every operation is a coroutine. Under `BlockingMode` it never suspends, so it completes in one step
without an event loop.
"""

import time
from collections.abc import AsyncGenerator, Coroutine, Generator
from typing import Any, TypeVar

import anyio
import httpx

T = TypeVar("T")


class BlockingMode:
    """Performs I/O synchronously behind the same coroutine interface as `AsyncMode`."""

    def __init__(self, http: httpx.Client) -> None:
        self.http = http

    async def send_request(self, request: httpx.Request) -> httpx.Response:
        """Send `request` and return the response with its body unread."""
        return self.http.send(request, stream=True)

    async def iterate_chunks(self, response: httpx.Response) -> AsyncGenerator[bytes, None]:
        """Yield the body of `response` in chunks, then close it."""
        try:
            for chunk in response.iter_bytes():
                yield chunk
        finally:
            response.close()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def adapt_coroutine(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run `coroutine` to completion and return its result."""
        try:
            coroutine.send(None)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        raise RuntimeError("An operation of the blocking client was suspended.")

    def adapt_generator(self, generator: AsyncGenerator[T, None]) -> Generator[T, None, None]:
        """Iterate over the async `generator` synchronously."""
        try:
            while True:
                yield self.adapt_coroutine(generator.asend(None))
        except StopAsyncIteration:
            return
        finally:
            self.adapt_coroutine(generator.aclose())


class AsyncMode:
    """Performs I/O on asyncio or trio. Its methods correspond to those of `BlockingMode`."""

    def __init__(self, http: httpx.AsyncClient) -> None:
        self.http = http

    async def send_request(self, request: httpx.Request) -> httpx.Response:
        return await self.http.send(request, stream=True)

    async def iterate_chunks(self, response: httpx.Response) -> AsyncGenerator[bytes, None]:
        try:
            async for chunk in response.aiter_bytes():
                yield chunk
        finally:
            await response.aclose()

    async def sleep(self, seconds: float) -> None:
        await anyio.sleep(seconds)

    def adapt_coroutine(self, coroutine: T) -> T:
        return coroutine

    def adapt_generator(self, generator: T) -> T:
        return generator
