"""The mailbox that every actor receives its messages through."""

import pytest
import trio

from zupflow_actors.runtime.mailbox import Mailbox


async def test_messages_keep_their_order_and_equal_hints_are_coalesced():
    mailbox = Mailbox(4)
    mailbox.post("first")
    mailbox.post_hint("wake")
    mailbox.post("second")
    mailbox.post_hint("wake")
    assert mailbox.has_hint("wake")
    assert await mailbox.receive() == ["first", "wake", "second"]
    assert not mailbox.has_hint("wake")


async def test_hint_is_delivered_again_after_it_was_received(autojump_clock):
    mailbox, batches = Mailbox(1), []

    async def receive_twice():
        batches.extend([await mailbox.receive(), await mailbox.receive()])

    async with trio.open_nursery() as nursery:
        nursery.start_soon(receive_twice)
        for _ in range(2):
            await trio.sleep(1)
            mailbox.post_hint("wake")
    assert batches == [["wake"], ["wake"]]
    assert await mailbox.receive(5) == []


async def test_excess_hints_are_dropped_and_displace_no_message():
    mailbox = Mailbox(2)
    for number in range(10):
        mailbox.post_hint(number)
    mailbox.post("first")
    mailbox.post("second")
    with pytest.raises(trio.WouldBlock):
        mailbox.post("third")
    assert await mailbox.receive(0) == [0, 1, "first", "second"]
