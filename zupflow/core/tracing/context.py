"""W3C trace context. IDs are derived from a run's ID, so they are the same after a restart."""

import hashlib
import re

from msgspec import Struct

_TRACEPARENT = re.compile(
    r"(?!ff)(?P<version>[0-9a-f]{2})-(?!0{32})(?P<trace_id>[0-9a-f]{32})"
    r"-(?!0{16})(?P<span_id>[0-9a-f]{16})-(?P<flags>[0-9a-f]{2})(?P<extension>-.*)?"
)


class TraceContext(Struct, frozen=True):
    """The position of a run in a distributed trace."""

    trace_id: str
    parent_span_id: str | None = None
    sampled: bool = True
    exported: bool = False  # whether Zupflow exports the run's spans

    def derive_child(self, span_key: str) -> "TraceContext":
        """Return the context for work that is done within the span `span_key` of the run."""
        span_id = derive_span_id(span_key) if self.exported else self.parent_span_id
        return TraceContext(self.trace_id, span_id, self.sampled)

    def format_traceparent(self) -> str:
        """Return the value of the `traceparent` header."""
        span_id = self.parent_span_id or derive_span_id(self.trace_id)
        return f"00-{self.trace_id}-{span_id}-{'01' if self.sampled else '00'}"


def parse_traceparent(header: str) -> TraceContext | None:
    """Return the context in `header`, or None if it is invalid, which the standard ignores."""
    match = _TRACEPARENT.fullmatch(header.strip())
    if not match or (match["version"] == "00" and match["extension"]):
        return None
    return TraceContext(match["trace_id"], match["span_id"], bool(int(match["flags"], 16) & 1))


def derive_trace_id(run_id: str) -> str:
    """Return the ID of the trace that begins with `run_id`."""
    return hashlib.blake2b(run_id.encode(), digest_size=16).hexdigest()


def derive_span_id(span_key: str) -> str:
    """Return the ID of the span `span_key`, which is the ID of a run or a call, or a turn key."""
    return hashlib.blake2b(span_key.encode(), digest_size=8).hexdigest()


def build_turn_key(run_id: str, turn: int) -> str:
    """Return the span key of the model turn number `turn` of `run_id`."""
    return f"{run_id}/turn/{turn}"


def build_delegation_key(child_run_id: str) -> str:
    """Return the span key of the tool call that started `child_run_id`."""
    return f"{child_run_id}/call"
