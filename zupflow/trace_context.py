"""The trace context of the current task, which its log lines and outbound requests carry."""

from contextvars import ContextVar

from zupflow.core.tracing.context import TraceContext

current_trace: ContextVar[TraceContext | None] = ContextVar("current_trace", default=None)
