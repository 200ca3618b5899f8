"""Suites for the webhook, schedule, export and maintenance stores of the `zf` fixture."""

import pytest
import trio

from conformance.jobs import claim_job
from zupflow.core import schedules, webhooks
from zupflow.core.errors import Conflict, LeaseLostError, NotFound
from zupflow.core.maintenance import DAY_SECONDS, Retention
from zupflow.core.records import PageQuery
from zupflow.core.runs.records import NewRun, RunQuery
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller, Idempotency
from zupflow.core.tenancy.tenants import NewWorkspace
from zupflow.core.webhooks import (
    DeliveryAttempt,
    DeliveryOutcome,
    DeliveryQuery,
    NewWebhook,
    WebhookId,
)
from zupflow.ports.clock import to_datetime


async def stop_workers(zf):
    """Shut the node down, so that only the test claims jobs, and return its stores."""
    await zf.node.shut_down()
    return zf.services.stores


class WebhookStoreSuite:
    async def create_webhook(self, zf):
        stores, scope = await stop_workers(zf), zf.scope.shared
        webhook_id = zf.services.ids.generate_id(WebhookId)
        secret = await zf.services.vault.encrypt(scope, f"{webhook_id}/sec_1", "whsec_AAAA")
        new = NewWebhook("https://a.example", ["workspace.created"])
        return await stores.webhooks.create_webhook(Caller(scope), webhook_id, new, "sec_1", secret)

    async def trigger_event(self, zf):
        new = NewWorkspace("A", external_id="a")
        await zf.services.stores.workspaces.create_workspace(Caller(zf.scope.shared), new)

    async def test_delivery_is_atomic_with_its_change(self, zf):
        webhook, store = await self.create_webhook(zf), zf.services.stores.webhooks
        await self.trigger_event(zf)
        with pytest.raises(Conflict):
            await self.trigger_event(zf)
        page = await store.list_deliveries(zf.scope.shared, webhook.id, DeliveryQuery())
        assert [(d.type, d.status) for d in page.data] == [("workspace.created", "pending")]
        with pytest.raises(NotFound):
            other = Scope(zf.scope.organization_id, "production")
            await store.get_delivery(other, webhook.id, page.data[0].id)

    async def test_resend_survives_an_in_flight_attempt(self, zf):
        webhook, store = await self.create_webhook(zf), zf.services.stores.webhooks
        await self.trigger_event(zf)
        job = await claim_job(zf.services.queue, webhooks.WEBHOOK_JOB)
        [outgoing] = (await store.get_backlog(job, 10)).due
        await zf.advance(1)
        await store.resend_delivery(Caller(zf.scope.shared), webhook.id, outgoing.id)
        attempt = DeliveryAttempt(
            at=to_datetime(zf.services.clock.now()), seconds=1, status_code=200
        )
        await store.record_outcomes(job, [DeliveryOutcome(outgoing, attempt, 0, webhook.url)])
        delivery = await store.get_delivery(zf.scope.shared, webhook.id, outgoing.id)
        assert (delivery.status, delivery.attempts) == ("pending", [attempt])


class ScheduleStoreSuite:
    async def test_only_the_lease_holder_starts_a_tick(self, zf):
        agent = await zf.agent()
        stores, queue = await stop_workers(zf), zf.services.queue
        new = schedules.NewSchedule("@hourly", overlap="allow", agent_id=agent["id"], input="Hi")
        await stores.schedules.create_schedule(Caller(zf.scope), new)
        await zf.advance(hours=1)
        stalled = await claim_job(queue, schedules.SCHEDULE_JOB, 1)
        await zf.advance(2)
        owner = await claim_job(queue, schedules.SCHEDULE_JOB)

        with pytest.raises(LeaseLostError):
            await stores.schedules.process_tick(stalled)
        assert (await stores.runs.list_runs(zf.scope, RunQuery())).data == []
        await stores.schedules.process_tick(owner)
        assert len((await stores.runs.list_runs(zf.scope, RunQuery())).data) == 1
        assert await claim_job(queue, schedules.SCHEDULE_JOB) is None


class ExportStoreSuite:
    async def test_export_contains_one_workspace_and_no_secrets(self, zf):
        await zf.workspace("Somebody else")
        stores = await stop_workers(zf)
        secret = await zf.services.vault.encrypt(zf.scope, "name-of-a-secret", "text")
        await stores.secrets.put_secret(zf.scope, secret)
        batches = dict([batch async for batch in stores.exports.iterate_records(zf.scope)])
        assert [workspace["name"] for workspace in batches["workspaces"]] == ["Default"]
        assert "name-of-a-secret" not in str(batches)

    async def test_export_is_not_found_in_another_workspace(self, zf):
        store = (await stop_workers(zf)).exports
        export = await store.create_export(Caller(zf.scope))
        assert (await store.list_exports(zf.scope, PageQuery())).data == [export]
        with pytest.raises(NotFound):
            await store.get_export(zf.scope.workspace("ws_other"), export.id)


class UpkeepStoreSuite:
    async def test_concurrent_retention_deletes_only_expired_rows(self, zf, clock):
        agent, stores = await zf.agent(), zf.services.stores
        await stores.runs.create_run(
            Caller(zf.scope, idempotency=Idempotency("a", "b")), agent["id"], NewRun("Old")
        )
        await zf.settle()
        clock.jump(2 * DAY_SECONDS)
        retained_run = await zf.run(agent)
        retention = Retention(runs=1, transcripts=1)
        async with trio.open_nursery() as nursery:
            for _ in range(2):
                nursery.start_soon(stores.maintenance.delete_expired_rows, retention)
        assert [r.id for r in (await stores.runs.list_runs(zf.scope, RunQuery())).data] == [
            retained_run["id"]
        ]
        assert await stores.maintenance.delete_expired_rows(retention) == 0
