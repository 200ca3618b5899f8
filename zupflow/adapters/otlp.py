"""`SpanExporter` for OTLP over HTTP."""

import base64
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2

import zupflow
from zupflow.core.preemption import allow_preemption
from zupflow.core.records import Json
from zupflow.core.tracing.settings import TracingSettings
from zupflow.core.tracing.spans import Span
from zupflow.ports.outbound import OutboundError, OutboundHttp, Request
from zupflow.ports.tracing import SpanExportError

_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)
_CONTENT_TYPES = {"http/protobuf": "application/x-protobuf", "http/json": "application/json"}
# The batch itself is at fault. After any other status, a corrected setup can still accept it.
_PERMANENT_STATUSES = frozenset({400, 413, 422})


class OtlpSpanExporter:
    """Sends spans through `outbound` to the collector of `settings`."""

    def __init__(self, outbound: OutboundHttp, settings: TracingSettings) -> None:
        self._outbound, self._settings = outbound, settings

    def encode_spans(self, spans: Sequence[Span]) -> bytes:
        request = ExportTraceServiceRequest()
        resource_spans = request.resource_spans.add()
        resource_attributes = {"service.version": zupflow.__version__}
        _add_attributes(
            resource_spans.resource, resource_attributes | self._settings.resource_attributes
        )
        scope_spans = resource_spans.scope_spans.add()
        scope_spans.scope.name, scope_spans.scope.version = "zupflow", zupflow.__version__
        for span in spans:
            allow_preemption()
            _add_span(scope_spans, span)
        if self._settings.protocol == "http/protobuf":
            return request.SerializeToString()
        return _encode_json(request)

    async def send_spans(self, body: bytes) -> None:
        settings = self._settings
        headers = settings.headers | {"content-type": _CONTENT_TYPES[settings.protocol]}
        request = Request("POST", settings.url, headers, body, timeout=settings.timeout_seconds)
        try:
            status = (await self._outbound.send(request)).status
        except OutboundError as error:
            raise SpanExportError(error.failure, transient=True) from None
        if status >= 300:
            raise SpanExportError(f"HTTP {status}", transient=status not in _PERMANENT_STATUSES)


def _add_span(scope_spans: trace_pb2.ScopeSpans, span: Span) -> None:
    kinds = trace_pb2.Span
    message = scope_spans.spans.add(
        trace_id=bytes.fromhex(span.trace_id),
        span_id=bytes.fromhex(span.span_id),
        parent_span_id=bytes.fromhex(span.parent_span_id or ""),
        name=span.name,
        kind=kinds.SPAN_KIND_CLIENT if span.is_client else kinds.SPAN_KIND_INTERNAL,
        start_time_unix_nano=(span.started_at - _EPOCH) // _MICROSECOND * 1000,
        end_time_unix_nano=(span.ended_at - _EPOCH) // _MICROSECOND * 1000,
    )
    _add_attributes(message, span.attributes)
    if span.error_type:
        _add_attributes(message, {"error.type": span.error_type})
        message.status.code = trace_pb2.Status.STATUS_CODE_ERROR


def _add_attributes(message: Any, attributes: Json) -> None:
    add_attribute = message.attributes.add
    for key, value in attributes.items():
        if isinstance(value, int):
            add_attribute(key=key).value.int_value = value
        elif value:
            add_attribute(key=key).value.string_value = value


def _encode_json(request: ExportTraceServiceRequest) -> bytes:
    """OTLP's JSON differs from protobuf's in having integer enums, and IDs in hex."""
    scope_spans = request.resource_spans[0].scope_spans[0]
    spans = []
    for message in scope_spans.spans:
        allow_preemption()
        span = MessageToDict(message, use_integers_for_enums=True)
        for name in span.keys() & {"traceId", "spanId", "parentSpanId"}:
            span[name] = base64.b64decode(span[name]).hex()
        spans.append(span)
    scope_spans.ClearField("spans")
    document = MessageToDict(request)
    document["resourceSpans"][0]["scopeSpans"][0]["spans"] = spans
    return msgspec.json.encode(document)
