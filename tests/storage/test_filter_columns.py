"""Rows that release c026a24 stored are found through the columns that migrations fill."""

import json
from datetime import date

from tests.storage import test_format_1
from tests.storage.test_format_1 import execute_before_upgrade
from zupflow import main
from zupflow.adapters.sql.chat import inbox
from zupflow.core.jobs import NewJob
from zupflow.core.maintenance import ERASURE_JOB
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller
from zupflow.core.tenancy.tenants import AuditQuery
from zupflow.testing import TrioClock

release = test_format_1.release


def get_scope(release):
    return Scope(release["organization"], "sandbox", release["workspace"])


def open_upgraded_node(release):
    parts = main.Parts(clock=TrioClock(release["time"]), inline=True)
    return main.open_node(release["settings"], parts, "api")


def get_first_record(release, collection):
    prefix = f"/v1/workspaces/{release['workspace']}/{collection}"
    responses = release["responses"]
    return next(responses[path] for path in responses if path.split("?")[0] == prefix)["data"][0]


def build_replacement(table, condition, old, new):
    return f"UPDATE {table} SET body = REPLACE(body, '{old}', '{new}') WHERE {condition};"


def build_insert(release, table, *values):
    return f"INSERT INTO {table} VALUES {(*get_scope(release).row, *values)};"


async def test_upgraded_rows_are_found_by_status_error_code_button_and_signal(release, clock):
    scope, conversation = get_scope(release), get_first_record(release, "conversations")
    installation_id, run_id = release["token_installation"], release["idempotent_run"]
    # PostgreSQL's JSON operators reject the escaped NUL in the error message.
    run_error = r'"error":{"code":"budget_exceeded","message":"\u0000"}'
    signal = json.dumps({"type": "signal", "kind": "take_over", "data": {"by": "mem_1"}})
    execute_before_upgrade(
        release,
        build_replacement(
            "installations", f"id = '{installation_id}'", '"pending"', '"unreachable"'
        )
        + build_replacement("runs", f"id = '{run_id}'", '"error":null', run_error)
        + f"UPDATE runs SET status = 'failed' WHERE id = '{run_id}';"
        + build_replacement(
            "messages", "TRUE", '"buttons":[]', '"buttons":[{"label":"Yes","value":"y"}]'
        )
        + build_insert(release, "inbox", conversation["id"], 99, "", "", 0, signal),
    )
    async with open_upgraded_node(release) as node:
        stores = node.services.stores
        failing = await stores.installations.list_failing(scope, 10)
        assert [installation.id for installation in failing] == [installation_id]
        assert (await stores.runs.find_budget_refusal(scope, date(2020, 1, 1))).id == run_id
        assert await stores.conversations.find_button_label(scope, conversation["id"], "y") == "Yes"
        assert not conversation.get("taken_over_by")
        assert await node.database.read(
            lambda tx: inbox.is_taken_over(tx, scope, conversation["id"]), None
        )


async def test_contact_erasure_finds_upgraded_idempotency_results(release, clock):
    contact_id = get_first_record(release, "contacts")["id"]
    results = {
        "value": json.dumps([{"variables": {"referrer": contact_id}}]),
        "object_key": json.dumps({contact_id: 1}),
        "unrelated": json.dumps({"id": release["agent"]}),
        "erased": "",
    }
    execute_before_upgrade(
        release,
        "".join(
            build_insert(release, "idempotency", key, "test", "", result, release["time"] + 60)
            for key, result in results.items()
        ),
    )
    async with open_upgraded_node(release) as node:
        await node.services.stores.contacts.delete_contact(Caller(get_scope(release)), contact_id)
        sql = "SELECT key, result FROM idempotency WHERE action = 'test'"
        stored_results = dict(await node.database.read(lambda tx: tx.fetch_all(sql), None))
    assert stored_results == results | {"value": "", "object_key": ""}


async def test_workspace_erasure_redacts_upgraded_audit_entries(release, clock):
    scope = get_scope(release)
    async with open_upgraded_node(release) as node:
        stores, queue = node.services.stores, node.services.queue

        async def list_audited_fields():
            page = await stores.audit.list_entries(scope, AuditQuery(limit=200))
            return {field for entry in page.data for field in entry.details}

        assert "allowed_origins" in await list_audited_fields()
        job_id = await queue.enqueue(NewJob(scope.shared, ERASURE_JOB, key=scope.workspace_id))
        [job] = await queue.claim_by_id([job_id], 30)
        await stores.maintenance.erase_workspace(job)
        assert "allowed_origins" not in await list_audited_fields()
