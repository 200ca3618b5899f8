"""Streaming the events of one web chat visitor's conversation."""

import math
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import ExitStack

import msgspec
from cachetools import LRUCache
from msgspec.structs import replace

from zupflow.core import limits
from zupflow.core.chat.connections import Connection
from zupflow.core.chat.conversations import TranscriptQuery
from zupflow.core.chat.web_activity import CallProgress, build_progress_topic, render_activity
from zupflow.core.chat.web_chat import (
    ERASED_NOTICE,
    ConversationStatus,
    Draft,
    LiveChunk,
    ShownMessage,
    TranscriptReset,
    build_live_topic,
)
from zupflow.core.errors import Forbidden, NotFound
from zupflow.core.scope import SYSTEM
from zupflow.services.auto_reset_event import AutoResetEvent
from zupflow.services.chat import web_chat
from zupflow.services.chat.web_chat import VisitorSession
from zupflow.services.context import Services
from zupflow.services.runs.watching import CLOSING_TOPIC
from zupflow.services.streams.hub import HEARTBEAT_SECONDS
from zupflow.services.streams.polling import Watch
from zupflow.services.streams.relays import BatchRelay

ChatStreamEvent = ShownMessage | ConversationStatus | Draft | TranscriptReset

IDLE_BATCH: list[ChatStreamEvent] = []
"""The heartbeat of a stream whose stored state has not changed. Compare it by identity."""

_MAX_STREAM_SECONDS = 3600
_MAX_BUFFERED_CHUNKS = 10_000
_MAX_TRACKED_CALLS = 100
_decode_progress = msgspec.json.Decoder(CallProgress).decode
_decode_chunk = msgspec.json.Decoder(LiveChunk).decode


async def stream_conversation(
    services: Services,
    session: VisitorSession,
    origin: str | None,
    cursor: str | None,
    relay: BatchRelay[ChatStreamEvent] | None = None,
) -> AsyncGenerator[list[ChatStreamEvent], None]:
    """Yield batches of events after the message `cursor`, while the visitor has access.

    Access is rechecked for `origin` before each batch. An empty batch is a heartbeat. A draft or
    heartbeat goes to `relay` instead if that is ready, and the connection is unchanged.
    """
    scope, topic = session.resolved.scope, session.conversation_id
    deadline = min(session.visitor.until, services.clock.now() + _MAX_STREAM_SECONDS)
    untimed_until = deadline - 2 * HEARTBEAT_SECONDS
    reader = _ConversationReader(services, session, cursor, relay, untimed_until)
    with (
        services.bus.subscribe(scope, topic, reader.on_change),
        services.bus.subscribe(scope, build_live_topic(topic), reader.on_chunk),
        services.bus.subscribe(scope, build_progress_topic(topic), reader.on_progress),
        services.bus.subscribe(SYSTEM, CLOSING_TOPIC, reader.on_change),
        services.streams.heartbeats.create_watch(reader.send_heartbeat),
        services.streams.conversations.create_watch(reader.on_new_version, topic) as watch,
        reader.run_subscriptions,
    ):
        watch.version = await services.streams.conversations.read_version(topic)
        while services.clock.now() < deadline and (
            connection := await _find_open_connection(services, session, origin)
        ):
            yield await reader.collect_events(connection, watch)
            # After `untimed_until`, a heartbeat ends the wait, so only later ones need a timer.
            now = services.clock.now()
            await reader.wakeup.wait(math.inf if now < untimed_until else deadline - now)
    if not await services.connection_cache.get_by_hash(session.resolved.connection.public_hash):
        yield [TranscriptReset()]  # The connection was deleted or rotated.


async def _find_open_connection(
    services: Services, session: VisitorSession, origin: str | None
) -> Connection | None:
    try:
        resolved = await web_chat.resolve_web_connection(
            services, session.resolved.connection.public_hash
        )
        web_chat.check_chat_access(
            resolved.connection, origin, anonymous=session.visitor.is_anonymous
        )
    except (NotFound, Forbidden):
        return None
    return None if services.closing.is_set() else resolved.connection


class _ConversationReader:
    def __init__(
        self,
        services: Services,
        session: VisitorSession,
        cursor: str | None,
        relay: BatchRelay[ChatStreamEvent] | None,
        relay_deadline: float,
    ) -> None:
        self._services, self._session, self._cursor = services, session, cursor
        self._relay, self._relay_deadline = relay, relay_deadline
        self._checked_connection: Connection | None = None  # the latest that allowed access
        self._stored_status = ConversationStatus()
        self._sent_status: ConversationStatus | None = None
        self._progress = LRUCache[str, CallProgress](_MAX_TRACKED_CALLS)
        self._chunks: deque[LiveChunk] = deque(maxlen=_MAX_BUFFERED_CHUNKS)
        self._run_offsets: dict[str, tuple[int, int]] = {}  # each run's turn, and its length so far
        self.run_subscriptions = ExitStack()
        self.wakeup = AutoResetEvent()
        self._is_status_stale = self._is_transcript_stale = self.may_be_erased = True
        self._reset_cursor: str | None = None  # the `_cursor` that was last reported as erased

    def on_change(self, payload: bytes = b"") -> None:
        self._is_transcript_stale = True
        self.may_be_erased |= payload == ERASED_NOTICE
        self._on_run_change()

    def _on_run_change(self, payload: bytes = b"") -> None:
        self._is_status_stale = True
        self.wakeup.set()

    def on_new_version(self) -> None:
        self.on_change(ERASED_NOTICE)

    def on_chunk(self, payload: bytes) -> None:
        chunk = _decode_chunk(payload)
        if chunk.run_id in self._run_offsets and (relay := self._find_ready_relay()):
            if draft := self._build_draft(chunk):
                relay.send([draft])
        else:
            self._chunks.append(chunk)
            self.wakeup.set()

    def send_heartbeat(self) -> None:
        if relay := self._find_ready_relay():
            relay.send(IDLE_BATCH)
        else:
            self.wakeup.set()

    def _find_ready_relay(self) -> BatchRelay[ChatStreamEvent] | None:
        relay, connection = self._relay, self._checked_connection
        is_ready = (
            relay
            and self.wakeup.has_waiter
            and connection
            and self._services.connection_cache.is_current(connection)
            and self._services.clock.now() < self._relay_deadline
            and relay.is_ready()
        )
        return relay if is_ready else None

    def on_progress(self, payload: bytes) -> None:
        progress = _decode_progress(payload)
        self._progress[progress.call_id] = progress
        self.wakeup.set()

    async def collect_events(self, connection: Connection, watch: Watch) -> list[ChatStreamEvent]:
        """Return new events. Chunks are taken before the store is read, so it has their runs."""
        self._checked_connection = connection
        chunks = list(self._chunks)
        self._chunks.clear()
        stored_events: list[ChatStreamEvent] = (
            [TranscriptReset()] if await self._detect_erasure() else []
        )
        is_stale = self._is_status_stale or any(
            chunk.run_id not in self._run_offsets for chunk in chunks
        )
        if is_stale:
            stored_events += await self._read_changes(watch)
        status = self._stored_status
        if status.activity:
            activity = render_activity(connection, status.activity, self._progress)
            status = replace(status, activity=activity)
        if status != self._sent_status:
            self._sent_status = status
            stored_events.append(status)
        if not (is_stale or chunks or stored_events):
            return IDLE_BATCH
        return [*filter(None, map(self._build_draft, chunks)), *stored_events]

    async def _read_changes(self, watch: Watch) -> list[ShownMessage]:
        """Update `_stored_status`, and return the new messages."""
        is_transcript_stale, version = self._is_transcript_stale, None
        self._is_status_stale = self._is_transcript_stale = False
        if is_transcript_stale and self._sent_status:
            version = await self._services.streams.conversations.read_version(watch.record_id)
        previous_status, self._stored_status = self._stored_status, await self._read_status()
        # A status must follow the messages of its commit, whose notification may be late.
        if not is_transcript_stale and self._stored_status == previous_status:
            return []
        messages = await self._read_messages()
        if messages and version is not None:  # The next poll need not report these messages again.
            watch.version = version
        return messages

    async def _detect_erasure(self) -> bool:
        """Return True, once, when the last message that the client received no longer exists."""
        is_due, self.may_be_erased = self.may_be_erased, False
        if not is_due or not self._cursor or self._cursor == self._reset_cursor:
            return False
        store, session = self._services.stores.conversations, self._session
        if await store.has_message(session.resolved.scope, session.conversation_id, self._cursor):
            return False
        self._reset_cursor = self._cursor
        return True

    async def _read_status(self) -> ConversationStatus:
        session, resolved = self._session, self._session.resolved
        store = self._services.stores.web_chat
        status = await store.get_conversation_status(
            resolved.scope, session.conversation_id, session.contact_id
        )
        if set(status.runs) != set(self._run_offsets):
            self._run_offsets = {run: self._run_offsets.get(run, (0, 0)) for run in status.runs}
            self.run_subscriptions.close()
            for run_id in status.runs:  # An approval may be decided outside the chat.
                subscription = self._services.bus.subscribe(
                    resolved.scope, run_id, self._on_run_change
                )
                self.run_subscriptions.enter_context(subscription)
                watch = self._services.streams.runs.create_watch(self._on_run_change, run_id)
                self.run_subscriptions.enter_context(watch)
                self._on_run_change()
        return status

    async def _read_messages(self) -> list[ShownMessage]:
        store, session = self._services.stores.conversations, self._session
        page = await store.list_next_messages(
            session.resolved.scope, session.conversation_id, self._cursor
        )
        if page.next_cursor:
            query = TranscriptQuery(cursor=self._cursor, limit=limits.MAX_PAGE_SIZE)
            page = await web_chat.get_transcript(self._services, session, query)
        if page.data:
            self._cursor = page.data[-1].id
        if page.next_cursor:
            self.on_change()
        return web_chat.render_messages(self._services, session, page.data)

    def _build_draft(self, chunk: LiveChunk) -> Draft | None:
        """Return the draft for `chunk`, or None after a gap, until the complete reply arrives."""
        delta, position = chunk.delta, self._run_offsets.get(chunk.run_id)
        if not position or (delta.offset and position != (delta.turn, delta.offset)):
            return None
        self._run_offsets[chunk.run_id] = delta.turn, delta.offset + len(delta.text)
        return Draft(chunk.run_id, delta.text, restart=delta.offset == 0)
