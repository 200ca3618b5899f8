"""OpenTelemetry spans, decoded with the official protobuf types as a collector would."""

import base64
import json
import logging
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import pytest
import trio
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from quart import request
from quart_trio import QuartTrio

from tests.support.loopback import serve_app
from tests.support.runs import refund
from zupflow.core.errors import StartupError
from zupflow.core.settings import Settings
from zupflow.core.tracing.context import parse_traceparent
from zupflow.logs import JsonFormatter
from zupflow.ports.models import ProviderError
from zupflow.ports.tracing import SpanExportError
from zupflow.testing import Harness, call
from zupflow.toolserver import ToolServer

TRACE_ID, CALLER_SPAN_ID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE_ID}-{CALLER_SPAN_ID}-01"
CAPTURE_CONTENT = {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true"}


def read_tracing(url="http://collector.invalid", **environ):
    return Settings.read({"OTEL_EXPORTER_OTLP_ENDPOINT": url, **environ}).tracing


def decode_spans(message):
    return [s for resource in message.resource_spans for s in resource.scope_spans[0].spans]


def read_attributes(span):
    return {item.key: item.value.ListFields()[0][1] for item in span.attributes}


@asynccontextmanager
async def start_traced_harness(monkeypatch, **environ):
    """Replace only the HTTP request, since a test with sockets cannot advance the clock."""

    async def send_spans(exporter, body):
        if zf.collector_error:
            raise zf.collector_error
        zf.spans += decode_spans(ExportTraceServiceRequest.FromString(body))

    monkeypatch.setattr("zupflow.adapters.otlp.OtlpSpanExporter.send_spans", send_spans)
    tracing = read_tracing(OTEL_BSP_SCHEDULE_DELAY="600000", **environ)
    async with Harness.start({"tracing": tracing}) as zf:
        zf.spans, zf.collector_error = [], None
        yield zf


async def start_run(zf, agent, traceparent=TRACEPARENT, query=""):
    path, headers = f"/agents/{agent['id']}/runs{query}", {"traceparent": traceparent}
    return (await zf.ws.request("POST", path, json={"input": "Secret"}, headers=headers)).json()


@pytest.mark.both_databases
async def test_one_trace_spans_a_sub_agent_a_days_approval_and_a_crash(clock, monkeypatch):
    async with start_traced_harness(monkeypatch) as zf:
        app = await zf.app(refund, level="approve")
        billing = await zf.agent(app, name="Billing", instructions="Bill.", approval_seconds=99_999)
        link = {"agent_id": billing["id"], "name": "billing", "description": "-", "mode": "call"}
        zf.model.script(
            lambda turn: (
                call("refund", order="Secret")
                if turn.instructions.startswith("Bill.")
                else call("billing", input="Secret")
            ),
            "Secret",
        )
        run = await zf.read(await start_run(zf, await zf.agent(sub_agents=[link])))
        await zf.advance(days=1)
        await zf.decide(run)
        await zf.restart()
        await zf.advance(601)

    names = {span.span_id: span.name for span in zf.spans} | {bytes.fromhex(CALLER_SPAN_ID): "-"}
    assert sorted((names[span.parent_span_id], span.name) for span in zf.spans) == [
        ("-", "invoke_agent Assistant"),
        ("execute_tool billing", "invoke_agent Billing"),
        *[("invoke_agent Assistant", "chat scripted")] * 2,
        ("invoke_agent Assistant", "execute_tool billing"),
        ("invoke_agent Billing", "await_approval refund"),
        *[("invoke_agent Billing", "chat scripted")] * 2,
        ("invoke_agent Billing", "execute_tool refund"),
    ]
    assert {span.trace_id.hex() for span in zf.spans} == {TRACE_ID} == {run["trace"]["trace_id"]}
    spans = {span.name: span for span in zf.spans}
    approval = spans["await_approval refund"]
    assert round((approval.end_time_unix_nano - approval.start_time_unix_nano) / 1e9) == 86_400
    assert read_attributes(spans["chat scripted"])["gen_ai.provider.name"] == "openai"
    assert "Secret" not in str(zf.spans)


async def test_runs_complete_while_the_collector_is_down_and_are_exported_later(clock, monkeypatch):
    async with start_traced_harness(monkeypatch, **CAPTURE_CONTENT) as zf:
        zf.collector_error = SpanExportError("refused", transient=True)
        agent = await zf.agent()
        retained_run, erased_run = await zf.run(agent, "Kept"), await zf.run(agent, "Erased")
        await zf.advance(hours=1)
        await zf.ws.delete(f"/runs/{erased_run['id']}")
        zf.collector_error = None
        await zf.advance(hours=1)

    assert (retained_run["status"], len(zf.spans)) == ("completed", 2)
    messages = json.loads(read_attributes(zf.spans[-1])["gen_ai.input.messages"])
    assert messages == [{"role": "user", "parts": [{"type": "text", "content": "Kept"}]}]


async def test_failure_is_an_error_span_and_its_log_line_has_the_trace_id(
    clock, monkeypatch, caplog
):
    def reject_turn(turn):
        raise ProviderError("model_not_found", "No such model.", transient=False)

    monkeypatch.setattr(caplog.handler, "formatter", JsonFormatter())
    caplog.set_level(logging.WARNING)
    async with start_traced_harness(monkeypatch) as zf:
        zf.model.script(reject_turn)
        await start_run(zf, await zf.agent())
        await start_run(zf, await zf.agent(name="Unsampled"), f"00-{'1' * 32}-{'2' * 16}-00")
        await zf.advance(601)

    (span,) = zf.spans
    assert (span.status.code, read_attributes(span)["error.type"]) == (2, "model_not_found")
    assert json.loads(caplog.text.splitlines()[0])["trace_id"] in (TRACE_ID, "1" * 32)


@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json"])
async def test_collector_receives_the_span_that_a_tool_server_got_as_its_parent(nursery, protocol):
    collector, (send_request, receive_request) = QuartTrio(__name__), trio.open_memory_channel(9)
    tool_server, traceparents = ToolServer([refund], "token-for-tests"), []

    @collector.post("/v1/traces")
    async def receive_spans():
        await send_request.send((request.headers, await request.get_data()))
        return ""

    @tool_server.app.before_request
    async def record_traceparent():
        if (body := await request.get_json())["method"] == "tools/call":
            meta = body["params"]["_meta"]
            traceparents.extend([request.headers["traceparent"], meta["traceparent"]])

    mcp_url = await nursery.start(tool_server.serve)
    environ = {"OTEL_EXPORTER_OTLP_PROTOCOL": protocol, "OTEL_BSP_SCHEDULE_DELAY": "10"}
    async with serve_app(collector) as url:
        tracing = read_tracing(url, OTEL_EXPORTER_OTLP_HEADERS="x-key=a%20b=", **environ)
        allowlist = (urlsplit(mcp_url).netloc,)
        async with Harness.start(
            {"tracing": tracing, "outbound_allow": allowlist}, tools=None
        ) as zf:
            fields = {"auth": "token", "token": tool_server.token, "shared": True}
            agent = await zf.agent(await zf.app(refund, mcp_url=mcp_url, **fields))
            zf.model.script(call("refund", order=1), "Done.")
            await start_run(zf, agent, query="?wait=30")
            headers, body = await receive_request.receive()
            # The collector's address is not opened to tenants.
            assert not (await zf.org.post("/checks/url", url=url))["ok"]

    if protocol == "http/json":
        document = json.loads(body)
        for span in document["resourceSpans"][0]["scopeSpans"][0]["spans"]:
            for name in span.keys() & {"traceId", "spanId", "parentSpanId"}:
                span[name] = base64.b64encode(bytes.fromhex(span[name])).decode()
        body = ParseDict(document, ExportTraceServiceRequest()).SerializeToString()
    spans = {span.name: span for span in decode_spans(ExportTraceServiceRequest.FromString(body))}
    assert traceparents == [f"00-{TRACE_ID}-{spans['execute_tool refund'].span_id.hex()}-01"] * 2
    assert headers["x-key"] == "a b="


@pytest.mark.parametrize(
    "header", ["", "x", TRACEPARENT + "-1", TRACEPARENT.upper(), f"00-{'0' * 32}-{'2' * 16}-01"]
)
def test_invalid_traceparent_is_ignored(header):
    assert parse_traceparent(header) is None


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "collector:4318"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "Bearer x"),
        ("OTEL_TRACES_SAMPLER", "xray"),
    ],
)
def test_invalid_variable_is_named(name, value):
    with pytest.raises(StartupError, match=name):
        read_tracing(**{name: value})


def test_tracing_is_off_without_an_endpoint_or_when_disabled():
    assert Settings.read({}).tracing is None
    assert read_tracing(OTEL_SDK_DISABLED="true") is None
    assert read_tracing(OTEL_TRACES_EXPORTER="none") is None
