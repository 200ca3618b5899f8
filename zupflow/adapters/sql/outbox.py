"""The transactional outbox: webhook deliveries that commit with the change they report."""

from collections.abc import Sequence

from zupflow.adapters.sql.engine.records import IN_SCOPE, SCOPE_COLUMNS
from zupflow.adapters.sql.engine.transaction import Params, Transaction
from zupflow.adapters.sql.jobs import job_rows
from zupflow.core import webhooks
from zupflow.core.formats import json_codec
from zupflow.core.scope import Scope
from zupflow.core.webhooks import EventId, WebhookEnvelope

_SELECT_SUBSCRIBED_EVENTS = f"SELECT DISTINCT event FROM webhook_subscriptions WHERE {IN_SCOPE}"
_SELECT_SUBSCRIBERS = (
    f"SELECT {SCOPE_COLUMNS}, webhook_id AS key FROM webhook_subscriptions "
    f"WHERE {IN_SCOPE} AND event IN (?, '{webhooks.ALL_EVENTS}')"
)


def enqueue_webhook_event(
    tx: Transaction, scope: Scope, kind: str, subject_id: str, data: object
) -> None:
    """Enqueue a delivery of `data` for each webhook that subscribes to the event type `kind`.

    `subject_id` names the record whose erasure also erases the deliveries.
    """
    shared = scope.shared
    subscribed_events = tx.fetch_cached(_SELECT_SUBSCRIBED_EVENTS, shared.row)
    if (kind,) in subscribed_events or (webhooks.ALL_EVENTS,) in subscribed_events:
        params = (*shared.row, kind)
        insert_deliveries(tx, scope, kind, subject_id, data, _SELECT_SUBSCRIBERS, params)
        job_rows.wake_selected_jobs(
            tx, webhooks.WEBHOOK_JOB, shared.tenant, _SELECT_SUBSCRIBERS, params
        )


def insert_deliveries(
    tx: Transaction,
    scope: Scope,
    kind: str,
    subject_id: str,
    data: object,
    select: str,
    params: Params,
) -> EventId:
    """Insert a delivery of `data` for each selected webhook, and return the event ID.

    `select`, with `params`, is a query that returns webhook IDs in a column named `key`.
    """
    event_id = tx.new_id(EventId)
    envelope = WebhookEnvelope(
        event_id, kind, tx.now_datetime, *scope.row[:2], scope.workspace_id or None, data
    )
    search = f"{event_id} {kind} {subject_id}"
    tx.execute(
        f"INSERT INTO webhook_deliveries ({SCOPE_COLUMNS}, "
        "id, type, subject_id, due_at, search, payload, webhook_id) "
        f"SELECT ?, ?, ?, ?, ?, ?, ?, ?, ?, key FROM ({select}) AS chosen",
        (
            *scope.row,
            event_id,
            kind,
            subject_id,
            tx.now,
            search,
            json_codec.encode(envelope),
            *params,
        ),
    )
    return event_id


def erase_deliveries(tx: Transaction, scope: Scope, subject_ids: Sequence[str]) -> None:
    """Delete the webhook deliveries, sent or not, whose subject is in `subject_ids`."""
    tx.execute_many(
        f"DELETE FROM webhook_deliveries WHERE subject_id = ? AND {IN_SCOPE}",
        [(subject_id, *scope.row) for subject_id in subject_ids],
    )
