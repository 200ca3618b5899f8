"""The settings of span export, read from the standard `OTEL_*` variables."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal
from urllib.parse import unquote

import msgspec
from msgspec import Meta, Struct

from zupflow.core.errors import StartupError
from zupflow.core.formats import json_codec
from zupflow.core.tracing.context import TraceContext, derive_trace_id

_DEFAULT_ENDPOINT = "http://localhost:4318"
_URL_PATTERN = json_codec.register_pattern(
    r"^https?://[^\s/?#@]+(/\S*)?$", "Use an http or https URL."
)
_Url = Annotated[str, Meta(pattern=_URL_PATTERN)]
_Protocol = Literal["http/protobuf", "http/json"]
_Milliseconds = Annotated[int, Meta(ge=1, le=600_000)]
_SAMPLERS = "always_on", "always_off", "traceidratio"


class TracingSettings(Struct, frozen=True, kw_only=True):
    """Where spans are sent, and for which runs."""

    url: str
    protocol: _Protocol = "http/protobuf"
    headers: dict[str, str] = {}
    resource_attributes: dict[str, str]
    timeout_seconds: float = 10
    interval_seconds: float = 1
    sample_ratio: float = 1
    is_parent_based: bool = True
    captures_content: bool = False

    def __repr__(self) -> str:
        return "TracingSettings(...)"  # The headers may hold a secret.

    def sample_run(self, run_id: str, parent: TraceContext | None) -> TraceContext:
        """Return the context of `run_id`, which says whether its spans are exported."""
        trace_id = parent.trace_id if parent else derive_trace_id(run_id)
        is_sampled = int(trace_id[16:], 16) < self.sample_ratio * 2**64
        if parent and self.is_parent_based:
            is_sampled = parent.sampled
        parent_span_id = parent.parent_span_id if parent else None
        return TraceContext(trace_id, parent_span_id, is_sampled, is_sampled)


def read_tracing_settings(environ: Mapping[str, str]) -> TracingSettings | None:
    """Return the settings in `environ`, or None if they do not turn tracing on.

    Raises:
        StartupError: A variable has an invalid or unsupported value.
    """
    values = {name: text.strip() for name, text in environ.items() if text.strip()}
    exporters = values.get("OTEL_TRACES_EXPORTER", "").lower().replace(" ", "").split(",")
    endpoint_name = _select_exporter_variable(values, "ENDPOINT")
    is_enabled = "otlp" in exporters or (exporters == [""] and endpoint_name in values)
    if not is_enabled or values.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    url = _parse_value(values, endpoint_name, _Url, _DEFAULT_ENDPOINT, "an http or https URL")
    if "TRACES" not in endpoint_name:
        url = f"{url.rstrip('/')}/v1/traces"
    attributes = {"service.name": "zupflow"} | _parse_pairs(values, "OTEL_RESOURCE_ATTRIBUTES")
    attributes["service.name"] = values.get("OTEL_SERVICE_NAME", attributes["service.name"])
    capture = values.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").lower()
    sample_ratio, is_parent_based = _parse_sampler(values)
    protocol_name = _select_exporter_variable(values, "PROTOCOL")
    protocol_hint = "http/protobuf or http/json, with the collector's HTTP port"
    return TracingSettings(
        url=url,
        protocol=_parse_value(values, protocol_name, _Protocol, "http/protobuf", protocol_hint),
        headers=_parse_pairs(values, _select_exporter_variable(values, "HEADERS")),
        resource_attributes=attributes,
        timeout_seconds=_parse_seconds(values, _select_exporter_variable(values, "TIMEOUT"), 10),
        interval_seconds=_parse_seconds(values, "OTEL_BSP_SCHEDULE_DELAY", 1),
        sample_ratio=sample_ratio,
        is_parent_based=is_parent_based,
        captures_content=capture in ("true", "span_only", "span_and_event"),
    )


def _select_exporter_variable(values: Mapping[str, str], suffix: str) -> str:
    traces_name = f"OTEL_EXPORTER_OTLP_TRACES_{suffix}"
    return traces_name if traces_name in values else f"OTEL_EXPORTER_OTLP_{suffix}"


def _parse_value(
    values: Mapping[str, str], name: str, value_type: Any, default: Any, expected: str
) -> Any:
    try:
        return msgspec.convert(values.get(name, default), value_type, strict=False)
    except msgspec.ValidationError:
        raise StartupError(f"{name} is not valid. Use {expected}.") from None


def _parse_seconds(values: Mapping[str, str], name: str, default_seconds: int) -> float:
    expected = "1 to 600000 milliseconds"
    return float(_parse_value(values, name, _Milliseconds, default_seconds * 1000, expected) / 1000)


def _parse_pairs(values: Mapping[str, str], name: str) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in values.get(name, "").split(",") if pair.strip()]
    if not all(key.strip() and separator for key, separator, _ in pairs):
        raise StartupError(f"{name} is not valid. Use key=value pairs, separated by commas.")
    return {key.strip(): unquote(value.strip()) for key, _, value in pairs}


def _parse_sampler(values: Mapping[str, str]) -> tuple[float, bool]:
    """Return the fraction of traces to sample, and whether a caller's decision overrides it."""
    name = values.get("OTEL_TRACES_SAMPLER", "parentbased_always_on").lower()
    sampler = name.removeprefix("parentbased_")
    if sampler not in _SAMPLERS:
        raise StartupError(
            f"OTEL_TRACES_SAMPLER is not valid. Use one of {', '.join(_SAMPLERS)}, "
            "optionally with the prefix parentbased_."
        )
    ratio = float(sampler == "always_on")
    if sampler == "traceidratio":
        ratio_type = Annotated[float, Meta(ge=0, le=1)]
        ratio = _parse_value(values, "OTEL_TRACES_SAMPLER_ARG", ratio_type, 1, "0 to 1")
    return ratio, sampler != name
