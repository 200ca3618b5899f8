"""The `ModelProvider` that calls provider APIs over HTTP."""

import hashlib
import math
import re
from collections.abc import AsyncIterator, Callable
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
import trio
from cachetools import LRUCache
from msgspec.structs import replace

from zupflow.adapters.models import endpoints, failures, media, output_formats
from zupflow.adapters.models.anthropic import AnthropicExchange
from zupflow.adapters.models.chat import ChatExchange
from zupflow.adapters.models.dialect import ModelExchange
from zupflow.adapters.models.inline_reasoning import ModelTraits
from zupflow.adapters.models.property_names import PropertyAliases
from zupflow.adapters.models.responses import ResponsesExchange
from zupflow.adapters.models.stream_throttle import PollSteps, StreamScheduler, StreamThrottle
from zupflow.core.agents.models import RESERVED_OPTIONS
from zupflow.core.agents.turns import AssistantMessage, Completion, Turn, validate_completion
from zupflow.core.errors import ValidationError
from zupflow.core.formats.sse import EventTooLargeError, SseParser
from zupflow.ports.clock import Clock
from zupflow.ports.models import ProviderAccess, ProviderError, check_turn
from zupflow.ports.outbound import OutboundError, OutboundHttp, PollableStream, Request, Stream

A = TypeVar("A", AssistantMessage, Completion)

_EXCHANGE_TYPES: dict[str, type[ModelExchange]] = {
    "openai": ResponsesExchange,
    "anthropic": AnthropicExchange,
    "openrouter": ChatExchange,
    "openai_compatible": ChatExchange,
}
_TURN_TIMEOUT_SECONDS = 3600
_IDLE_TIMEOUT_SECONDS = 600  # A model may think, or a local one load, for minutes.
_DRAIN_TIMEOUT_SECONDS = 2  # for the usage, which follows the finish reason
_HIDDEN_OUTPUT_TIMEOUT_FACTOR = 8
_MAX_RESPONSE_BYTES = 64 * 1024 * 1024
_PARSE_BYTES = 2048  # of a chunk, between two charges to the throttle
_MAX_BATCHED_BYTES = 8 * 1024  # A stream that sends more between two reads is not batched.
_MAX_REQUEST_REPAIRS = 5
_MAX_CACHED_TRAITS = 10_000
_TOOL_INDEX_PATTERN = re.compile(
    r"(?:function_declarations|tools(?!\[0\]\.function_d))[.\[](\d{1,5})"
)


class _IdleTimer:
    """Cancels `cancel_scope` when a response has had no data for `seconds`."""

    def __init__(self, idle_timeout: float) -> None:
        self._idle_timeout = self.seconds = idle_timeout
        self.cancel_scope = trio.move_on_after(idle_timeout)

    def restart(self, exchange: ModelExchange) -> None:
        factor = _HIDDEN_OUTPUT_TIMEOUT_FACTOR if exchange.has_hidden_output else 1
        self.seconds = self._idle_timeout * factor
        self.cancel_scope.deadline = trio.current_time() + self.seconds


class HttpModelProvider:
    """Sends each turn in the wire format of its connection's provider."""

    name = "providers"

    def __init__(self, outbound: OutboundHttp, clock: Clock) -> None:
        self._outbound = outbound
        self._clock = clock
        self._traits = LRUCache[int, ModelTraits](_MAX_CACHED_TRAITS)
        self._stream_scheduler = StreamScheduler()

    async def complete(
        self, access: ProviderAccess, turn: Turn, on_text: Callable[[str], None]
    ) -> Completion:
        check_turn(turn)
        while True:
            try:
                return await self._complete_turn(access, turn, on_text)
            except ProviderError as error:
                if not (text_turn := media.build_text_fallback(turn, error)):
                    raise
                turn = text_turn

    async def _complete_turn(
        self, access: ProviderAccess, turn: Turn, on_text: Callable[[str], None]
    ) -> Completion:
        origin = _compute_origin(access.provider, access.base_url, turn.model)
        turn = _filter_turn_for_origin(turn, origin)
        is_anthropic = access.provider == "anthropic" or "claude" in turn.model.lower()
        aliases = PropertyAliases(turn) if is_anthropic else None
        # One account's responses must not affect another's, and options can turn reasoning off.
        # Some chat templates open the reasoning tag after a user's message, but not after a tool's.
        last_message_type = type(turn.messages[-1])
        options = msgspec.json.encode(turn.options)
        traits_key = hash((origin, access.api_key, options, last_message_type))
        if not (traits := self._traits.get(traits_key)):
            traits = self._traits[traits_key] = ModelTraits.from_model_name(turn.model)
        exchange_type = _EXCHANGE_TYPES[access.provider]
        exchange = exchange_type(access, aliases.turn if aliases else turn, on_text, traits)
        try:
            await self._send_with_repairs(access, exchange, turn.idle_timeout_seconds)
            completion = exchange.build_completion()
        except ProviderError as error:
            raise _add_tool_name_to_error(error, turn) from None
        except (ValidationError, EventTooLargeError):
            reason = (
                "It is not in the expected format. Check the connection's provider and base_url."
            )
            raise failures.build_invalid_response_error(reason, transient=False) from None
        finally:
            exchange.flush_text()  # Text that preceded an error is billed.
        try:
            validate_completion(completion)
        except ValueError as error:
            raise failures.build_invalid_response_error(str(error), transient=False) from None
        if aliases:
            completion = aliases.restore_names(completion)
        return _map_opaque_values(completion, lambda value: value and {origin: value})

    async def _send_with_repairs(
        self, access: ProviderAccess, exchange: ModelExchange, idle_timeout: float | None
    ) -> None:
        repair_count = 0
        while error := await self._send_request(access, exchange, idle_timeout):
            repair_count += 1
            if repair_count > _MAX_REQUEST_REPAIRS or not _repair_request(exchange, error):
                raise error
        if not exchange.is_complete:
            raise failures.build_invalid_response_error("It ended early.")

    async def _send_request(
        self, access: ProviderAccess, exchange: ModelExchange, idle_timeout: float | None
    ) -> ProviderError | None:
        """Read the response into `exchange`, or return the error for a non-200 status."""
        request = Request(
            "POST",
            endpoints.build_url(access, exchange.route),
            {
                "content-type": "application/json",
                **endpoints.build_headers(access),
                **exchange.headers,
            },
            msgspec.json.encode(exchange.body),
            endpoints.build_credential(access),
            timeout=_TURN_TIMEOUT_SECONDS,
            idle_timeout=_IDLE_TIMEOUT_SECONDS,
            max_bytes=_MAX_RESPONSE_BYTES,
        )
        if idle_timeout is None:
            return await self._read_response(request, exchange, None)
        timer = _IdleTimer(idle_timeout)
        with timer.cancel_scope:
            return await self._read_response(request, exchange, timer)
        if exchange.is_complete:
            return None
        message = f"The provider sent no data for {timer.seconds:g} s."
        raise ProviderError("provider_error", message, transient=True)

    async def _read_response(
        self, request: Request, exchange: ModelExchange, timer: _IdleTimer | None
    ) -> ProviderError | None:
        """Send `request`. Each event, or comment, of a stream restarts `timer`."""
        try:
            async with self._outbound.stream(request) as response:
                if response.status != 200:
                    body = await response.read()
                    return failures.classify_error_response(
                        response.status, response.headers, body, self._clock.now()
                    )
                if "text/event-stream" in response.headers.get("content-type", "").lower():
                    with StreamThrottle(self._stream_scheduler) as throttle:
                        await _read_events(response, exchange, throttle, timer)
                else:
                    exchange.read_response_body(await response.read())
        except OutboundError as error:
            if not exchange.is_complete:
                raise failures.classify_outbound_error(error) from None
        return None


def _repair_request(exchange: ModelExchange, error: ProviderError) -> bool:
    if error.code == "invalid_turn" and exchange.repair_request(error.message):
        return True
    return output_formats.may_concern_format(error) and exchange.remove_output_format()


async def _read_events(
    response: Stream,
    exchange: ModelExchange,
    throttle: StreamThrottle,
    timer: _IdleTimer | None,
) -> None:
    """Feed the events of `response` to `exchange`, then drain briefly to reuse the connection."""
    parser, chunks = SseParser(), aiter(response)
    async for chunk in chunks:
        if timer:  # Time in the throttle is not the provider's.
            timer.cancel_scope.deadline = math.inf
        for offset in range(0, len(chunk), _PARSE_BYTES):
            events = parser.feed(chunk[offset : offset + _PARSE_BYTES])
            for event in events:
                exchange.read_event(event.data)
                if not throttle.is_batching:
                    exchange.flush_text()
            if not exchange.is_complete and throttle.charge_events(len(events) or 1):
                exchange.flush_text()
                await throttle.wait_in_queue()
        exchange.flush_text()
        is_batchable = exchange.has_flushed_text and len(chunk) <= _MAX_BATCHED_BYTES
        if is_batchable and not exchange.is_complete:
            await throttle.poll_in_batches(_build_poll_steps(response, parser, exchange))
        if exchange.is_complete:
            if not (isinstance(response, PollableStream) and response.is_finished):
                await _drain_events(chunks, parser, exchange)
            return
        if timer:
            timer.restart(exchange)


async def _drain_events(
    chunks: AsyncIterator[bytes], parser: SseParser, exchange: ModelExchange
) -> None:
    """Read what follows the finish reason, without the throttle, whose queue could lose usage."""
    with trio.move_on_after(_DRAIN_TIMEOUT_SECONDS):
        async for chunk in chunks:
            _feed_chunk(chunk, parser, exchange)
            exchange.flush_text()


def _feed_chunk(chunk: bytes, parser: SseParser, exchange: ModelExchange) -> None:
    for event in parser.feed(chunk):
        exchange.read_event(event.data)


def _build_poll_steps(response: Stream, parser: SseParser, exchange: ModelExchange) -> PollSteps:
    """Return steps that continue while small chunks arrive and `exchange` is incomplete."""
    chunk = b""

    def read_chunk() -> bool:
        nonlocal chunk
        if isinstance(response, PollableStream):
            chunk = response.read_nowait(_MAX_BATCHED_BYTES)
        return bool(chunk)

    def parse_chunk() -> bool:
        _feed_chunk(chunk, parser, exchange)
        return True

    def publish_text() -> bool:
        exchange.flush_text()
        return not exchange.is_complete

    return read_chunk, parse_chunk, publish_text


@lru_cache(1024)
def _compute_origin(provider: str, base_url: str | None, model: str) -> str:
    """Return the key under which reasoning is stored, since only the same model can read it."""
    return hashlib.sha256(f"{provider} {base_url} {model}".encode()).hexdigest()[:12]


def _filter_turn_for_origin(turn: Turn, origin: str) -> Turn:
    def get_origin_value(value: Any) -> Any:
        return value.get(origin) if isinstance(value, dict) else None

    messages = [
        _map_opaque_values(message, get_origin_value)
        if isinstance(message, AssistantMessage)
        else message
        for message in turn.messages
    ]
    options = {name: value for name, value in turn.options.items() if name not in RESERVED_OPTIONS}
    return replace(turn, messages=messages, options=options)


def _map_opaque_values(message: A, convert: Callable[[Any], Any]) -> A:
    if message.opaque is None and all(call.opaque is None for call in message.calls):
        return message
    calls = [replace(call, opaque=convert(call.opaque)) for call in message.calls]
    return replace(message, calls=calls, opaque=convert(message.opaque))


def _add_tool_name_to_error(error: ProviderError, turn: Turn) -> ProviderError:
    """Add the tool's name to an `error` that identifies a tool of `turn` only by its index."""
    index_match = (
        _TOOL_INDEX_PATTERN.search(error.message) if error.code == "invalid_turn" else None
    )
    if not index_match or int(index_match[1]) >= len(turn.tools):
        return error
    name = turn.tools[int(index_match[1])].name
    return ProviderError(
        error.code, f"The definition of the tool {name} was rejected. {error.message}"
    )
