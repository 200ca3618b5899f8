"""Typing indicators for chats with a run in progress. A failed request is not retried."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import trio

from zupflow.core.chat.channels import ChannelError, Unsupported
from zupflow.core.chat.conversations import Conversation
from zupflow.ports.channels import ChannelProvider

_REACT_AFTER_SECONDS = 2


class TypingIndicators:
    """Runs one task per conversation that shows an indicator. It is truthy while any does."""

    def __init__(self, provider: ChannelProvider, get_token: Callable[[], str]) -> None:
        self._provider = provider
        self._get_token = get_token
        self._finished_events: dict[str, trio.Event] = {}

    def __bool__(self) -> bool:
        return bool(self._finished_events)

    def set_conversations(
        self, nursery: trio.Nursery, conversations: Sequence[Conversation]
    ) -> None:
        """Show indicators in exactly `conversations`, starting new tasks in `nursery`."""
        for conversation_id in self._finished_events.keys() - {c.id for c in conversations}:
            self._finished_events.pop(conversation_id).set()
        for conversation in conversations:
            if conversation.id not in self._finished_events:
                finished = self._finished_events[conversation.id] = trio.Event()
                nursery.start_soon(self._show_until, conversation, finished)

    async def _show_until(self, conversation: Conversation, finished: trio.Event) -> None:
        with suppress(ChannelError, Unsupported):
            try:
                await self._renew_until(conversation, finished)
            except Unsupported:
                await self._react_if_slow(conversation, finished)

    async def _renew_until(self, conversation: Conversation, finished: trio.Event) -> None:
        provider = self._provider
        types_on_message = provider.limits.types_on_message
        while not finished.is_set():
            if not types_on_message:
                await provider.show_working(self._get_token(), conversation.address)
            elif conversation.answering:
                await provider.show_working_on(self._get_token(), conversation.answering)
            with trio.move_on_after(provider.limits.working_seconds * 0.8):
                await finished.wait()
        if not types_on_message:
            await provider.show_working(self._get_token(), conversation.address, False)

    async def _react_if_slow(self, conversation: Conversation, finished: trio.Event) -> None:
        """React to the message where indicators are unsupported, as outside Slack threads."""
        with trio.move_on_after(_REACT_AFTER_SECONDS):
            await finished.wait()
        if conversation.answering and not finished.is_set():
            address, message_id = conversation.address, conversation.answering
            await self._provider.react(self._get_token(), address, message_id, "👀")
