"""The dead-letter handler of each job kind, which marks and recovers the job's entity."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from zupflow.adapters.sql import outbox, schedules
from zupflow.adapters.sql.broadcasts.transitions import pause_dead_broadcast, resume_dead_broadcast
from zupflow.adapters.sql.chat import connections
from zupflow.adapters.sql.chat.channel_teams import CHANNEL_APPS, TEAMS
from zupflow.adapters.sql.chat.chat_tables import CONVERSATIONS
from zupflow.adapters.sql.engine.records import IN_SCOPE, RecordTable
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.evaluations.progress import fail_dead_evaluation
from zupflow.adapters.sql.flows import executions, flow_sessions
from zupflow.adapters.sql.knowledge import rows as knowledge_rows
from zupflow.adapters.sql.maintenance import exports
from zupflow.adapters.sql.runs import revisions, run_steps
from zupflow.adapters.sql.tables import INSTALLATIONS
from zupflow.adapters.sql.tenancy import audit_log
from zupflow.adapters.sql.tools import installations
from zupflow.adapters.sql.webhooks import WEBHOOKS
from zupflow.core import jobs, maintenance, webhooks
from zupflow.core.broadcasts.records import BROADCAST_JOB
from zupflow.core.chat import contacts, provisioning
from zupflow.core.chat.connections import LISTENER_JOB, SENDER_JOB
from zupflow.core.evaluations.records import EVALUATION_JOB
from zupflow.core.files.records import FILE_CLEANUP_JOB
from zupflow.core.flows.handlers import Finished, Problem
from zupflow.core.flows.records import (
    EXECUTION_JOB,
    HTTP_DONE_SIGNAL,
    HTTP_JOB,
    SEARCH_JOB,
    SessionTask,
)
from zupflow.core.formats import json_codec
from zupflow.core.jobs import Job, format_dead_letter_error, is_dead_letter_error
from zupflow.core.knowledge.records import DOCUMENT_JOB, KNOWLEDGE_BASE_JOB
from zupflow.core.schedules import SCHEDULE_JOB
from zupflow.core.tenancy.access import Caller
from zupflow.core.tenancy.controls import DeadJob


@dataclass(frozen=True)
class DeadLetterHandler:
    """Both functions run in a transaction, and must accept a job whose entity was deleted."""

    fail: Callable[[Transaction, Job, str], None]
    """Marks the entity as failed, given the reason, in the commit that marks the job dead."""

    recover: Callable[[Transaction, Job], None] = lambda tx, job: None
    """Clears that mark before a requeued or woken job is processed."""


def report_dead_job(tx: Transaction, job: Job, reason: str) -> None:
    """Write the `job.dead` audit entry and webhook event for `job`, which died of `reason`."""
    audit_log.write_entry(tx, Caller(job.scope), "job.dead", job.id)
    if job.kind != webhooks.WEBHOOK_JOB:  # The event would wake the job that has just died.
        workspace_id = job.scope.workspace_id or None
        dead_job = DeadJob(job.id, workspace_id, job.kind, job.key or None, job.attempts, reason)
        outbox.enqueue_webhook_event(tx, job.scope, "job.dead", job.id, dead_job)


def _create_error_field_handler(records: RecordTable[Any]) -> DeadLetterHandler:
    """Return a handler for a job whose key is the id of a record with an `error` field."""

    def set_error(tx: Transaction, job: Job, record: Any, error: str | None) -> None:
        sql = f"UPDATE {records.table} SET body = ? WHERE id = ? AND {IN_SCOPE}"
        tx.execute(sql, (json_codec.encode(replace(record, error=error)), job.key, *job.scope.row))

    def mark_failed(tx: Transaction, job: Job, reason: str) -> None:
        if record := records.find(tx, job.scope, job.key, lock=True):
            set_error(tx, job, record, format_dead_letter_error(job.kind, reason))

    def clear_error(tx: Transaction, job: Job) -> None:
        record = records.find(tx, job.scope, job.key, lock=True)
        if record and is_dead_letter_error(record.error, job.kind):
            set_error(tx, job, record, None)

    return DeadLetterHandler(mark_failed, clear_error)


def _fail_connection(tx: Transaction, job: Job, reason: str) -> None:
    connection = connections.CONNECTIONS.find(tx, job.scope, job.key, lock=True)
    if connection and connection.status != "revoked":
        connections.set_error(tx, job.scope, connection, format_dead_letter_error(job.kind, reason))


def _recover_connection(tx: Transaction, job: Job) -> None:
    connection = connections.CONNECTIONS.find(tx, job.scope, job.key, lock=True)
    if connection and is_dead_letter_error(connection.error, job.kind):
        connections.set_error(tx, job.scope, connection, None)


def _fail_installation(tx: Transaction, job: Job, reason: str) -> None:
    """Mark the installation unreachable, until its next successful tool discovery."""
    revisions.lock_setup(tx, job.scope)
    installation = INSTALLATIONS.find(tx, job.scope, job.key)
    if installation and installation.status != "reconnect_required":
        failed = replace(
            installation, status="unreachable", error=format_dead_letter_error(job.kind, reason)
        )
        installations.set_status(tx, job.scope, installation, failed)


def _fail_session_task(tx: Transaction, job: Job, reason: str) -> None:
    """Signal the flow session, which continues along the error edge of its waiting node."""
    task = msgspec.json.decode(job.payload, type=SessionTask)
    if session := flow_sessions.SESSIONS.find(tx, job.scope, task.session_id):
        message = format_dead_letter_error(job.kind, reason)
        if job.kind == HTTP_JOB:
            message += " The request may have been sent."
        finished = Finished(problem=Problem("unknown", message))
        data = {"finished": finished, "steps": task.steps}
        flow_sessions.send_signal(tx, job.scope, session, HTTP_DONE_SIGNAL, data)


def _fail_erasure(tx: Transaction, job: Job, reason: str) -> None:
    """Record the failure in the audit log, since the job's entity is already deleted."""
    audit_log.write_entry(tx, Caller(job.scope), "erasure.failed", job.key or job.id)


HANDLERS = {
    jobs.RUN_JOB: DeadLetterHandler(run_steps.fail_dead_run),
    jobs.REPLAY_JOB: DeadLetterHandler(run_steps.fail_dead_run),
    EVALUATION_JOB: DeadLetterHandler(fail_dead_evaluation),
    jobs.DISCOVERY_JOB: DeadLetterHandler(_fail_installation),
    jobs.CONVERSATION_JOB: _create_error_field_handler(CONVERSATIONS),
    SENDER_JOB: DeadLetterHandler(_fail_connection, _recover_connection),
    LISTENER_JOB: DeadLetterHandler(_fail_connection, _recover_connection),
    provisioning.TEAM_JOB: _create_error_field_handler(TEAMS),
    provisioning.APP_JOB: _create_error_field_handler(CHANNEL_APPS),
    EXECUTION_JOB: DeadLetterHandler(executions.fail_dead_execution),
    HTTP_JOB: DeadLetterHandler(_fail_session_task),
    SEARCH_JOB: DeadLetterHandler(_fail_session_task),
    webhooks.WEBHOOK_JOB: _create_error_field_handler(WEBHOOKS),
    SCHEDULE_JOB: DeadLetterHandler(
        schedules.disable_dead_schedule, schedules.resume_dead_schedule
    ),
    BROADCAST_JOB: DeadLetterHandler(pause_dead_broadcast, resume_dead_broadcast),
    maintenance.EXPORT_JOB: DeadLetterHandler(exports.fail_dead_export),
    maintenance.ERASURE_JOB: DeadLetterHandler(_fail_erasure),
    DOCUMENT_JOB: DeadLetterHandler(
        knowledge_rows.fail_dead_document, knowledge_rows.recover_dead_document
    ),
    KNOWLEDGE_BASE_JOB: DeadLetterHandler(knowledge_rows.fail_dead_base),
    FILE_CLEANUP_JOB: DeadLetterHandler(_fail_erasure),
    contacts.CHAT_ERASURE_JOB: DeadLetterHandler(_fail_erasure),
}
