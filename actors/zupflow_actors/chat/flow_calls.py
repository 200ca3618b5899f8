"""The job that sends an `http` node's request, so that the conversation never waits for it."""

from functools import partial

import msgspec
from msgspec.structs import replace

from zupflow.core.errors import NotFound
from zupflow.core.flows.handlers import Finished, Problem
from zupflow.core.flows.nodes.calls import (
    DEFAULT_RETRIES,
    NON_IDEMPOTENT_METHODS,
    parse_json_or_text,
)
from zupflow.core.flows.records import FlowSession, HttpTask, SessionTask
from zupflow.core.retry_after import parse_retry_after
from zupflow.core.scope import Scope
from zupflow.ports.outbound import Credential, OutboundError, Request
from zupflow.services.context import Services
from zupflow.services.outages import retry_during_outage
from zupflow_actors.runtime.job_context import (
    JobContext,
    JobDone,
    JobResult,
    Paused,
    Released,
    Reschedule,
    Retry,
)

MAX_RESPONSE_BYTES = 128 * 1024
_RETRYABLE_STATUSES = frozenset({408, 429, 500, 502, 503, 504})
_RETRYABLE_FAILURES = frozenset({"dns", "connect", "timeout", "broken"})
_MAX_RETRY_DELAY_SECONDS = 60
_INTERRUPTED = Problem("unknown", "The server stopped during the call, which may have been made.")


async def call_http(services: Services, job_context: JobContext) -> JobResult:
    """Make one attempt at the job's request, after committing the intent to send it.

    An intent without a recorded outcome counts as a request that was sent. Every attempt carries
    the same Idempotency-Key.
    """
    job, sessions = job_context.job, services.stores.flow_sessions
    task = _decode_task(job.payload, job.attempts)
    if await services.stores.controls.is_paused(job.scope):
        return Paused()
    if not (session := await find_waiting_session(services, job.scope, task)):
        return JobDone()
    if job_context.is_stopping:
        return Reschedule(0)
    outcome = (
        await _attempt_request(services, job_context, task)
        if task.may_send
        else Finished(problem=_INTERRUPTED)
    )
    if isinstance(outcome, Retry):
        return outcome
    await retry_during_outage(partial(sessions.finish_call, job, session, outcome))
    return Released()


async def find_waiting_session(
    services: Services, scope: Scope, task: SessionTask
) -> FlowSession | None:
    """Return the session of `task`, or None if it was erased or has left the task's node."""
    try:
        session = await services.stores.flow_sessions.get_session(scope, task.session_id)
    except NotFound:
        return None
    return session if session.steps == task.steps else None


def _decode_task(payload: bytes, job_attempts: int) -> HttpTask:
    """Decode a job's payload, treating one in storage format 1 as possibly sent.

    That format records no intents, so the request may have been sent. It also stores an explicit
    `retries: 2` like the default, so only another value opts in to resending a POST or PATCH.
    """
    task = msgspec.json.decode(payload, type=HttpTask)
    if task.records_intents:
        return task
    call = task.call
    repeatable = call.method not in NON_IDEMPOTENT_METHODS or call.retries != DEFAULT_RETRIES
    return replace(
        task,
        call=replace(call, repeatable=repeatable),
        records_intents=True,
        intent_count=max(job_attempts, 1),
        possibly_sent=True,
    )


async def _attempt_request(
    services: Services, job_context: JobContext, task: HttpTask
) -> Finished | Retry:
    call, credential = task.call, await _load_credential(services, job_context, task)
    if isinstance(credential, Problem):
        return Finished(problem=credential)
    request = Request(
        call.method,
        call.url,
        call.headers,
        call.body.encode(),
        credential,
        timeout=call.timeout,
        max_bytes=MAX_RESPONSE_BYTES,
        repeatable=call.method == "GET",
    )
    save_task = partial(services.stores.flow_sessions.save_call, job_context.job)
    task = replace(task, intent_count=task.intent_count + 1, possibly_sent=True)
    await retry_during_outage(partial(save_task, task))
    job_context.check_lease()
    try:
        response = await services.outbound.send(request)
    except OutboundError as error:
        task = replace(task, possibly_sent=error.sent)
        if not (task.may_send and error.failure in _RETRYABLE_FAILURES):
            return Finished(problem=Problem(error.failure, error.message))
        if not task.possibly_sent:
            await retry_during_outage(partial(save_task, task))
        return Retry(error.failure)
    if task.may_send and response.status in _RETRYABLE_STATUSES:
        requested_delay = parse_retry_after(response.headers)
        delay = None if requested_delay is None else min(requested_delay, _MAX_RETRY_DELAY_SECONDS)
        return Retry(f"status {response.status}", delay)
    body = parse_json_or_text(response.body.decode(errors="replace"))
    return Finished({"status": response.status, "body": body})


async def _load_credential(
    services: Services, job_context: JobContext, task: HttpTask
) -> Credential | Problem | None:
    name = task.call.credential
    if not name:
        return None
    stored = await services.stores.flows.find_credential(job_context.job.scope, task.flow_id, name)
    if not stored:
        return Problem("no_credential", f"The flow has no credential `{name}`. Add it.")
    record, encrypted_secret = stored
    if not record.matches_origin(task.call.url):
        return Problem("wrong_origin", f"The credential `{name}` goes only to {record.origin}.")
    return Credential(await services.vault.decrypt(encrypted_secret), record.header, record.prefix)
