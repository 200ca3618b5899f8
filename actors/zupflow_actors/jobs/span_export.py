"""The task that sends the spans of ended runs to the collector. No run waits for it."""

import trio

from zupflow import logs
from zupflow.core.errors import UnavailableError
from zupflow.core.jobs import compute_backoff
from zupflow.core.scope import SYSTEM
from zupflow.core.tracing.settings import TracingSettings
from zupflow.core.tracing.spans import build_spans
from zupflow.ports.tracing import SpanExporter, SpanExportError
from zupflow.services.context import Services

_MAX_BATCH_RUNS = 200
_LEASE_MARGIN_SECONDS = 5
_MAX_BACKOFF_SECONDS = 30


async def export_spans(
    services: Services, exporter: SpanExporter, settings: TracingSettings
) -> None:
    """Export queued runs until cancelled. A failed batch is claimed again when its lease ends.

    This is not a job, so that one claim and one request serve the runs of many tenants.
    """
    failure_count = 0
    while True:
        backoff_seconds = failure_count and compute_backoff(
            failure_count, services.random.random(), max_seconds=_MAX_BACKOFF_SECONDS
        )
        await trio.sleep(max(settings.interval_seconds, backoff_seconds))
        failure_count += 1
        try:
            await _drain_queue(services, exporter, settings)
            failure_count = 0
        except SpanExportError as error:
            logs.warning("spans.postponed", reason=error.reason)
        except UnavailableError:
            logs.warning("spans.postponed", reason="database")
        except Exception as error:
            logs.log_crash("spans.crashed", error)


async def _drain_queue(
    services: Services, exporter: SpanExporter, settings: TracingSettings
) -> None:
    traces, lease_seconds = services.stores.traces, settings.timeout_seconds + _LEASE_MARGIN_SECONDS
    while await traces.has_due_runs():
        if not (run_ids := await traces.claim_runs(_MAX_BATCH_RUNS, lease_seconds)):
            return
        await _send_batch(services, exporter, settings.captures_content, run_ids)
        await traces.remove_runs(run_ids)


async def _send_batch(
    services: Services, exporter: SpanExporter, captures_content: bool, run_ids: list[str]
) -> None:
    ended_runs = await services.stores.traces.load_runs(run_ids)

    def encode_batch() -> bytes:
        spans = [span for run in ended_runs for span in build_spans(run, captures_content)]
        return exporter.encode_spans(spans)

    try:
        await exporter.send_spans(await services.cpu.run(SYSTEM, "spans", encode_batch))
    except SpanExportError as error:
        if error.transient:
            raise
        logs.warning("spans.rejected", reason=error.reason, run_count=len(run_ids))
