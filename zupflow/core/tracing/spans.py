"""The spans of an ended run, built from its events under OpenTelemetry's GenAI conventions."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct

from zupflow.core.formats import json_codec
from zupflow.core.preemption import allow_preemption
from zupflow.core.records import Json
from zupflow.core.runs.records import Event, Run
from zupflow.core.runs.transcript import RESULT_EVENTS, SUMMARIZED_EVENT
from zupflow.core.scope import Scope
from zupflow.core.tracing.context import build_delegation_key, build_turn_key, derive_span_id

MAX_CONTENT_CHARACTERS = 32_000

_USAGE_ATTRIBUTES = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_write.input_tokens",
    "cost": "zupflow.usage.cost",
}


class EndedRun(Struct, frozen=True):
    """A run whose spans are due for export, with the records that they describe."""

    scope: Scope
    run: Run
    events: list[Event]
    agent_name: str  # empty for a flow's tool call
    providers: Mapping[str, str]  # by model ID, and under "" that of the agent's own model


class Span(Struct):
    """One operation of a trace. An attribute whose value is None or empty is not exported."""

    trace_id: str
    span_id: str
    parent_span_id: str | None
    name: str
    started_at: datetime
    ended_at: datetime
    attributes: Json
    is_client: bool = False
    error_type: str | None = None


def build_spans(ended_run: EndedRun, captures_content: bool) -> list[Span]:
    """Return the spans of `ended_run`. Text and arguments are included if `captures_content`."""
    builder = _SpanBuilder(ended_run, captures_content)
    for event in ended_run.events:
        allow_preemption()
        # Another run has the span of an event that a retry or an ancestor repeats.
        if "inherited" not in event.data and "descendant_run_id" not in event.data:
            builder.add_event(event)
    return builder.spans


class _SpanBuilder:
    def __init__(self, ended_run: EndedRun, captures_content: bool) -> None:
        assert ended_run.run.trace
        self._ended_run, self._run, self._trace = ended_run, ended_run.run, ended_run.run.trace
        self._captures_content = captures_content
        self._run_span_id = derive_span_id(self._run.id)
        self._input = ""
        self._previous_time = self._run.created_at
        self._first_sends: dict[str, Event] = {}  # by call ID
        self._approval_times: dict[str, datetime] = {}  # by call ID
        self.spans: list[Span] = []

    def add_event(self, event: Event) -> None:
        event_type, data = event.type, event.data
        if event_type == "run.queued":
            self._input = data["input"]
        elif event_type in ("message.assistant", SUMMARIZED_EVENT, "model.failed"):
            self._add_model_span(event)
        elif event_type == "tool_call.started":
            self._first_sends.setdefault(data["call_id"], event)
        elif event_type in RESULT_EVENTS:
            self._add_tool_span(event)
        elif event_type == "approval.requested":
            self._approval_times[data["call_id"]] = event.created_at
        elif event_type == "approval.resolved":
            started_at = self._approval_times.pop(data["call_id"], event.created_at)
            attributes = {"zupflow.approval.decision": data["decision"]}
            key, name = self._build_event_key(event), f"await_approval {data['tool']}"
            self._add_span(key, name, started_at, event, attributes)
        elif event.sequence == self._run.last_sequence:
            self._add_run_span(event)
        self._previous_time = event.created_at

    def _build_event_key(self, event: Event) -> str:
        return f"{self._run.id}/event/{event.sequence}"

    def _add_span(
        self, key: str, name: str, started_at: datetime, end: Event, attributes: Json
    ) -> Span:
        attributes["gen_ai.conversation.id"] = self._run.session_id
        # The two times may come from nodes whose clocks differ.
        times = min(started_at, end.created_at), end.created_at
        span_ids = derive_span_id(key), self._run_span_id
        self.spans.append(span := Span(self._trace.trace_id, *span_ids, name, *times, attributes))
        return span

    def _add_model_span(self, event: Event) -> None:
        data = event.data
        if not data.get("model"):
            return  # A flow's tool call has a turn without a model.
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": self._ended_run.providers.get(
                data.get("model_id") or "", self._ended_run.providers.get("", "unknown")
            ),
            "gen_ai.request.model": data["model"],
            **_describe_usage(data.get("usage") or {}),
        }
        key, started_at = self._build_event_key(event), self._previous_time
        if event.type == "message.assistant":
            key = build_turn_key(self._run.id, data["turn"])
            started_at = event.created_at - timedelta(milliseconds=data["duration_ms"])
            if self._captures_content:
                attributes["gen_ai.output.messages"] = _encode_message(
                    "assistant", data["text"], data["calls"]
                )
        elif event.type == SUMMARIZED_EVENT:
            attributes["zupflow.purpose"] = "summary"
        span = self._add_span(key, f"chat {data['model']}", started_at, event, attributes)
        span.is_client = True
        span.error_type = data["error"]["code"] if event.type == "model.failed" else None

    def _add_tool_span(self, result: Event) -> None:
        data = result.data
        send = self._first_sends.pop(data["call_id"], result)
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": data["tool"],
            "gen_ai.tool.call.id": data["call_id"],
            "gen_ai.tool.type": "function" if data.get("kind") == "client" else "extension",
            "zupflow.app": data["app"],
        }
        if self._captures_content:
            arguments = json_codec.encode(send.data.get("arguments", {}))
            attributes["gen_ai.tool.call.arguments"] = arguments[:MAX_CONTENT_CHARACTERS]
            attributes["gen_ai.tool.call.result"] = data["result"][:MAX_CONTENT_CHARACTERS]
        child_run_id = send.data.get("child_run_id")
        key = build_delegation_key(child_run_id) if child_run_id else data["call_id"]
        name = f"execute_tool {data['tool']}"
        span = self._add_span(key, name, send.created_at, result, attributes)
        span.error_type = data.get("code")

    def _add_run_span(self, end: Event) -> None:
        run, scope, agent_name = self._run, self._ended_run.scope, self._ended_run.agent_name
        operation = "invoke_agent" if agent_name else "invoke_workflow"
        attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.agent.name": agent_name,
            "gen_ai.agent.id": run.agent_id,
            "gen_ai.agent.version": str(run.agent_version),
            "zupflow.run.id": run.id,
            "zupflow.run.status": run.status,
            "zupflow.workspace.id": scope.workspace_id,
            "zupflow.environment": scope.environment,
            **_describe_usage(end.data["usage"]),
        }
        if self._captures_content:
            attributes["gen_ai.input.messages"] = _encode_message("user", self._input)
            attributes["gen_ai.output.messages"] = _encode_message("assistant", run.output or "")
        name = f"{operation} {agent_name or run.agent_id}"
        span = self._add_span(run.id, name, run.created_at, end, attributes)
        span.parent_span_id = self._trace.parent_span_id
        span.error_type = run.error.code if run.error else None


def _describe_usage(usage: Json) -> Json:
    return {name: usage[field] for field, name in _USAGE_ATTRIBUTES.items() if usage.get(field)}


def _encode_message(role: str, text: str, calls: Any = ()) -> str:
    parts = [{"type": "text", "content": text[:MAX_CONTENT_CHARACTERS]}] if text else []
    parts += [{"type": "tool_call", "id": call["call_id"], "name": call["tool"]} for call in calls]
    return json_codec.encode([{"role": role, "parts": parts}])
