"""The webhook store. Each webhook has one job, which sends all of its due deliveries."""

from collections.abc import Sequence

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from zupflow.adapters.sql import outbox, secrets
from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    read,
    write,
)
from zupflow.adapters.sql.engine.records import (
    IN_ENVIRONMENT,
    IN_SCOPE,
    SCOPE_COLUMNS,
    RecordTable,
    Where,
    add_filters,
    paginate_bounded,
)
from zupflow.adapters.sql.engine.transaction import Row, Transaction
from zupflow.adapters.sql.jobs import job_rows
from zupflow.adapters.sql.tenancy import audit_log, pauses
from zupflow.core import webhooks
from zupflow.core.encrypted_secrets import EncryptedSecret
from zupflow.core.errors import Conflict, NotFound
from zupflow.core.formats import json_codec
from zupflow.core.jobs import Job
from zupflow.core.records import Page, PageQuery, apply_patch, build_record
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller
from zupflow.core.webhooks import (
    Delivery,
    DeliveryAttempt,
    DeliveryOutcome,
    DeliveryQuery,
    DueDelivery,
    EventId,
    NewWebhook,
    SecretRotation,
    SigningSecretId,
    Webhook,
    WebhookChange,
    WebhookId,
)
from zupflow.ports.clock import to_datetime
from zupflow.ports.stores.webhooks import WebhookBacklog

WEBHOOKS = RecordTable("webhooks", Webhook, "webhook", search=["id", "url", "description"])

_COLUMNS = "id, webhook_id, type, status, due_at, attempts, payload"
_WEBHOOK_CONDITION = f"webhook_id = ? AND {IN_ENVIRONMENT}"
_DELIVERY_CONDITION = f"id = ? AND {_WEBHOOK_CONDITION}"
_ERASURE_BATCH_SIZE = 500
_decode_attempts = msgspec.json.Decoder(list[DeliveryAttempt]).decode


class SqlWebhookStore(SqlStore):
    @audited_write("webhook.created", target=AuditTarget.RESULT)
    def create_webhook(
        self,
        tx: Transaction,
        caller: Caller,
        webhook_id: WebhookId,
        new: NewWebhook,
        secret_id: SigningSecretId,
        secret: EncryptedSecret,
    ) -> Webhook:
        scope, limit = caller.scope, webhooks.MAX_WEBHOOKS_PER_ENVIRONMENT
        tx.acquire_lock(f"webhooks/{scope.tenant}")
        if len(WEBHOOKS.list_records(tx, scope)) >= limit:
            raise Conflict(f"An environment has at most {limit} webhooks. Delete one first.")
        webhook = build_record(
            Webhook, new, id=webhook_id, secret_id=secret_id, created_at=tx.now_datetime
        )
        webhook.events = webhooks.validate_events(new.events)
        secrets.put_secret(tx, secret)
        _sync_subscriptions(tx, scope, webhook)
        return WEBHOOKS.insert(tx, scope, webhook)

    @read
    def get_webhook(self, tx: Transaction, scope: Scope, webhook_id: WebhookId) -> Webhook:
        return WEBHOOKS.get(tx, scope, webhook_id)

    @long_read
    def list_webhooks(self, tx: Transaction, scope: Scope, query: PageQuery) -> Page[Webhook]:
        return WEBHOOKS.list_page(tx, scope, query)

    @audited_write("webhook.updated", target=AuditTarget.RESULT)
    def update_webhook(
        self, tx: Transaction, caller: Caller, webhook_id: WebhookId, edit: WebhookChange
    ) -> Webhook:
        before = WEBHOOKS.get(tx, caller.scope, webhook_id, lock=True)
        webhook = apply_patch(before, edit)
        if edit.events is not UNSET:
            webhook.events = webhooks.validate_events(edit.events)
        if webhook.enabled and (not before.enabled or webhook.url != before.url):
            webhook = replace(webhook, disabled_reason=None, failing_since=None, resting_until=None)
        _sync_subscriptions(tx, caller.scope, webhook)
        job_rows.wake_job(tx, caller.scope, webhooks.WEBHOOK_JOB, webhook_id)
        return WEBHOOKS.update(tx, caller.scope, webhook)

    @audited_write("webhook.secret_rotated", target=AuditTarget.RESULT)
    def rotate_secret(
        self,
        tx: Transaction,
        caller: Caller,
        webhook_id: WebhookId,
        rotation: SecretRotation,
        secret_id: SigningSecretId,
        secret: EncryptedSecret,
    ) -> Webhook:
        webhook = WEBHOOKS.get(tx, caller.scope, webhook_id, lock=True)
        secrets.expire_secrets(tx, caller.scope, webhook_id, tx.now + rotation.overlap_seconds)
        if (
            len(secrets.list_unexpired_secrets(tx, caller.scope, webhook_id))
            >= webhooks.MAX_SECRETS_PER_WEBHOOK
        ):
            raise Conflict(
                f"A webhook has at most {webhooks.MAX_SECRETS_PER_WEBHOOK} unexpired secrets. "
                "Pass overlap_seconds: 0."
            )
        secrets.put_secret(tx, secret)
        return WEBHOOKS.update(tx, caller.scope, replace(webhook, secret_id=secret_id))

    @audited_write("webhook.deleted", target="webhook_id")
    def delete_webhook(self, tx: Transaction, caller: Caller, webhook_id: WebhookId) -> None:
        webhook = WEBHOOKS.get(tx, caller.scope, webhook_id, lock=True)
        _sync_subscriptions(tx, caller.scope, replace(webhook, enabled=False))
        WEBHOOKS.delete(tx, caller.scope, webhook_id)
        secrets.delete_secrets(tx, caller.scope, webhook_id)
        # The job erases the webhook's deliveries.
        job_rows.wake_job(tx, caller.scope, webhooks.WEBHOOK_JOB, webhook_id)

    @audited_write("webhook.tested", target=AuditTarget.RESULT)
    def send_test_event(self, tx: Transaction, caller: Caller, webhook_id: WebhookId) -> Delivery:
        scope, data = caller.scope, {"webhook_id": webhook_id}
        _wake_enabled_webhook(tx, scope, webhook_id)
        event_id = outbox.insert_deliveries(
            tx, scope, webhooks.TEST_EVENT, webhook_id, data, "SELECT ? AS key", [webhook_id]
        )
        return _get_delivery(tx, scope, webhook_id, event_id)

    @long_read
    def list_deliveries(
        self, tx: Transaction, scope: Scope, webhook_id: WebhookId, query: DeliveryQuery
    ) -> Page[Delivery]:
        WEBHOOKS.get(tx, scope, webhook_id)
        index_condition: Where = _WEBHOOK_CONDITION, (webhook_id, *scope.row[:2])
        filters = {"status": query.status, "type": query.type}
        if query.status and query.status != "delivered":
            # The redundant last condition matches the partial index.
            index_condition = add_filters(index_condition, status=filters.pop("status"))
            index_condition = f"{index_condition[0]} AND status <> 'delivered'", index_condition[1]
        if query.failing:
            index_condition = (
                f"{index_condition[0]} AND status <> 'delivered' AND attempts <> '[]'",
                index_condition[1],
            )
        table = "webhook_deliveries"
        return paginate_bounded(
            tx, table, index_condition, query, _build_delivery, columns=_COLUMNS, **filters
        )

    @read
    def get_delivery(
        self, tx: Transaction, scope: Scope, webhook_id: WebhookId, event_id: EventId
    ) -> Delivery:
        WEBHOOKS.get(tx, scope, webhook_id)
        return _get_delivery(tx, scope, webhook_id, event_id)

    @audited_write("webhook.resent", target=AuditTarget.RESULT)
    def resend_delivery(
        self, tx: Transaction, caller: Caller, webhook_id: WebhookId, event_id: EventId
    ) -> Delivery:
        _wake_enabled_webhook(tx, caller.scope, webhook_id)
        tx.execute(
            "UPDATE webhook_deliveries SET status = 'pending', due_at = ?, failures = 0 "
            f"WHERE {_DELIVERY_CONDITION}",
            (tx.now, event_id, webhook_id, *caller.scope.row[:2]),
        )
        return _get_delivery(tx, caller.scope, webhook_id, event_id)

    @read
    def get_backlog(self, tx: Transaction, job: Job, limit: int) -> WebhookBacklog | None:
        webhook = WEBHOOKS.find(tx, job.scope, job.key)
        if not webhook or not webhook.enabled:
            return WebhookBacklog(webhook) if webhook else None
        if webhook.resting_until and webhook.resting_until > tx.now_datetime:
            return WebhookBacklog(
                webhook, wait_seconds=(webhook.resting_until - tx.now_datetime).total_seconds()
            )
        from_pending = f"FROM webhook_deliveries WHERE {_WEBHOOK_CONDITION} AND due_at IS NOT NULL"
        params = (job.key, *job.scope.row[:2])
        rows = tx.fetch_all(
            f"SELECT id, payload, due_at, failures {from_pending} AND due_at <= ? "
            "ORDER BY due_at, id LIMIT ?",
            (*params, tx.now, limit),
        )
        if rows and pauses.is_paused(tx, job.scope):
            return WebhookBacklog(webhook, paused=True)
        if rows:
            signing_secrets = secrets.list_unexpired_secrets(tx, job.scope, job.key)
            return WebhookBacklog(webhook, signing_secrets, [DueDelivery(*row) for row in rows])
        earliest = tx.fetch_value(f"SELECT due_at {from_pending} ORDER BY due_at LIMIT 1", params)
        return WebhookBacklog(webhook, wait_seconds=None if earliest is None else earliest - tx.now)

    @write
    def record_outcomes(
        self, tx: Transaction, job: Job, outcomes: Sequence[DeliveryOutcome]
    ) -> None:
        before = WEBHOOKS.find(tx, job.scope, job.key, lock=True)
        job_rows.assert_lease(tx, job)
        if not before:
            return
        for outcome in outcomes:
            _record_outcome(tx, job, outcome, before.url)
        # A response from a URL that was replaced meanwhile says nothing about the new one.
        current = [outcome for outcome in outcomes if outcome.url == before.url]
        after = (
            webhooks.apply_delivery_outcomes(before, current, tx.now_datetime)
            if current
            else before
        )
        if after != before:
            WEBHOOKS.update(tx, job.scope, after)
        if before.enabled and not after.enabled:
            _sync_subscriptions(tx, job.scope, after)
            audit_log.write_entry(tx, Caller(job.scope), "webhook.disabled", after.id)
            data = {"id": after.id, "reason": after.disabled_reason}
            outbox.enqueue_webhook_event(tx, job.scope, "webhook.disabled", after.id, data)

    @write
    def erase_delivery_batch(self, tx: Transaction, job: Job) -> bool:
        webhook_key = (job.key, *job.scope.row[:2])
        sql = f"SELECT id FROM webhook_deliveries WHERE {_WEBHOOK_CONDITION} LIMIT ?"
        rows = tx.fetch_all(sql, (*webhook_key, _ERASURE_BATCH_SIZE))
        tx.execute_many(
            f"DELETE FROM webhook_deliveries WHERE {_DELIVERY_CONDITION}",
            [row + webhook_key for row in rows],
        )
        tx.record_erasure()
        return bool(rows)


def _sync_subscriptions(tx: Transaction, scope: Scope, webhook: Webhook) -> None:
    sql = f"DELETE FROM webhook_subscriptions WHERE {IN_SCOPE} AND webhook_id = ?"
    tx.execute(sql, (*scope.row, webhook.id))
    tx.execute_many(
        f"INSERT INTO webhook_subscriptions ({SCOPE_COLUMNS}, event, webhook_id) "
        "VALUES (?, ?, ?, ?, ?)",
        [(*scope.row, event, webhook.id) for event in webhook.events if webhook.enabled],
    )


def _wake_enabled_webhook(tx: Transaction, scope: Scope, webhook_id: WebhookId) -> None:
    if not WEBHOOKS.get(tx, scope, webhook_id, lock=True).enabled:
        raise Conflict("This webhook is disabled. Set `enabled` first.", code="webhook_disabled")
    job_rows.wake_job(tx, scope, webhooks.WEBHOOK_JOB, webhook_id)


def _record_outcome(tx: Transaction, job: Job, outcome: DeliveryOutcome, current_url: str) -> None:
    outgoing = outcome.outgoing
    key = (outgoing.id, job.key, *job.scope.row[:2])
    row = tx.fetch_one(
        f"SELECT attempts, due_at FROM webhook_deliveries WHERE {_DELIVERY_CONDITION}", key
    )
    if not row:
        return  # It was erased while it was being sent.
    attempts = [*_decode_attempts(row[0]), outcome.attempt][-webhooks.MAX_LOGGED_ATTEMPTS :]
    assignments, params = "attempts = ?", list[object]([json_codec.encode(attempts)])
    # The delivery stays due if a resend was asked for meanwhile, or if it failed at a replaced URL.
    if row[1] == outgoing.due_at and (outcome.attempt.succeeded or outcome.url == current_url):
        assignments += ", status = ?, due_at = ?, failures = failures + ?"
        params += [
            outcome.status,
            outcome.compute_next_attempt_time(tx.now),
            int(not outcome.attempt.succeeded),
        ]
    tx.execute(
        f"UPDATE webhook_deliveries SET {assignments} WHERE {_DELIVERY_CONDITION}", (*params, *key)
    )


def _get_delivery(
    tx: Transaction, scope: Scope, webhook_id: WebhookId, event_id: EventId
) -> Delivery:
    sql = f"SELECT {_COLUMNS} FROM webhook_deliveries WHERE {_DELIVERY_CONDITION}"
    row = tx.fetch_one(sql, (event_id, webhook_id, *scope.row[:2]))
    if not row:
        raise NotFound("delivery", event_id, scope)
    return _build_delivery(row)


def _build_delivery(row: Row) -> Delivery:
    event_id, webhook_id, kind, status, due_at, attempts, payload = row[:7]
    return Delivery(
        id=event_id,
        webhook_id=webhook_id,
        type=kind,
        status=status,
        next_attempt_at=None if due_at is None else to_datetime(due_at),
        attempts=_decode_attempts(attempts),
        payload=msgspec.json.decode(payload),
    )
