"""`Mailbox`, the bounded memory channel through which an actor receives messages."""

import math
from typing import Generic, TypeVar

import trio

M = TypeVar("M")


class Mailbox(Generic[M]):
    """A FIFO queue of frozen messages, with many senders and one receiving task.

    Sending never blocks. The mailbox holds `capacity` messages and `capacity` hints, so that hints
    cannot displace other messages.
    """

    __slots__ = ("_capacity", "_hints", "_message_count", "_receive_channel", "_send_channel")

    def __init__(self, capacity: int) -> None:
        channels: tuple[trio.MemorySendChannel[M], trio.MemoryReceiveChannel[M]]
        channels = trio.open_memory_channel(2 * capacity)
        self._send_channel, self._receive_channel = channels
        self._capacity = capacity
        self._hints: set[M] = set()
        self._message_count = 0

    def post(self, message: M) -> None:
        """Send `message`, which must not be lost.

        Raises:
            trio.WouldBlock: The mailbox is full. `capacity` must cover the number of messages
                that all senders can have outstanding.
        """
        self._send_channel.send_nowait(message)
        self._message_count += 1

    def post_hint(self, message: M) -> None:
        """Send `message`, unless an equal one is pending or `capacity` hints are.

        Use this for a message whose loss only delays work until the next poll or timeout.
        """
        if message not in self._hints and len(self._hints) < self._capacity:
            self._hints.add(message)
            self.post(message)

    def has_hint(self, message: M) -> bool:
        """Return whether `message` was sent by `post_hint` and has not been received."""
        return message in self._hints

    async def receive(self, timeout_seconds: float = math.inf) -> list[M]:
        """Wait for a message and return all pending ones, or `[]` after `timeout_seconds`."""
        if timeout_seconds != math.inf:
            with trio.move_on_after(max(timeout_seconds, 0)):
                return await self.receive()
            return self.receive_nowait()
        first_message = await self._receive_channel.receive()
        self._message_count -= 1
        self._hints.clear()
        return [first_message, *self.receive_nowait()]

    def receive_nowait(self) -> list[M]:
        """Return all pending messages, of which there may be none."""
        if not self._message_count:
            return []
        count, self._message_count = self._message_count, 0
        self._hints.clear()
        return [self._receive_channel.receive_nowait() for _ in range(count)]
