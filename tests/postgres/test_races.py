"""Invariants that SQLite's single writer guarantees must also hold across nodes."""

import re
import time
from collections import Counter
from functools import partial

import pytest
import trio

from conformance.jobs import claim_job
from tests.support.identity import create_key_secret, create_member
from tests.support.nodes import (
    run_concurrently,
    start_additional_node,
    start_first_node,
    wait_until,
)
from tests.support.runs import expect_api_error, refund
from zupflow.core.agents.turns import Completion, Usage
from zupflow.core.jobs import Demand, NewJob
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller
from zupflow.core.tenancy.budgets import ReservationRequest
from zupflow.core.tenancy.tenants import NewWorkspace
from zupflow.core.tenancy.usage import Meter
from zupflow.testing import Api, ApiError, call

ROUNDS = 10


@pytest.fixture
async def nodes(postgres_url):
    async with start_first_node(postgres_url) as zf, start_additional_node(zf) as other:
        # Open the pooled connections before the race.
        await run_concurrently([partial(node.ws.get, "/runs") for node in (zf, other)] * 4)
        yield zf, other


@pytest.fixture
async def within_one_day():
    """Wait past midnight UTC if it is near: budgets reset, and the server's clock is real."""
    if (remaining_seconds := -time.time() % 86_400) < 120:
        await trio.sleep(remaining_seconds)


def get_statuses(results):
    """Return the sorted HTTP statuses of `results`, with 200 for any success."""
    for result in results:
        if isinstance(result, Exception) and not isinstance(result, ApiError):
            raise result
    return sorted(result.status if isinstance(result, ApiError) else 200 for result in results)


async def wait_for_run(node, run):
    return await node.ws.get(f"/runs/{run['id']}", wait=50)


async def test_one_idempotency_key_creates_one_run(nodes):
    zf = nodes[0]
    path = f"/agents/{(await zf.agent())['id']}/runs"
    for number in range(ROUNDS):
        options = {"json": {"input": "Hi"}, "headers": {"Idempotency-Key": str(number)}}
        replies = await run_concurrently(
            [partial(n.ws.request, "POST", path, **options) for n in nodes * 2]
        )
        assert len({reply.json()["id"] for reply in replies}) == 1
    assert len((await zf.ws.get("/runs"))["data"]) == ROUNDS


async def test_entity_has_one_job_and_job_has_one_lease_holder(nodes):
    scope, queues = nodes[0].scope, [node.services.queue for node in nodes]
    new_jobs = [NewJob(scope, "test", key=str(number)) for number in range(100)]
    orders = zip(queues, (new_jobs, new_jobs[::-1]), strict=True)
    ids = await run_concurrently(
        [partial(q.enqueue, new_job) for q, ordered_jobs in orders for new_job in ordered_jobs]
    )
    assert len(set(ids)) == 100

    claimed = []

    async def claim_all(queue):
        while jobs := (await queue.claim([Demand("test", free=1000, limit=3)], 600)).jobs:
            assert len(jobs) <= 3
            claimed.extend(jobs)

    assert await run_concurrently([partial(claim_all, queue) for queue in queues]) == [None, None]
    assert sorted(job.id for job in claimed) == sorted(set(ids))
    assert {job.wakes for job in claimed} == {1}


async def test_concurrent_decisions_leave_one_gapless_history(nodes):
    zf, other = nodes
    zf.model.script(call("refund", order=1), "Done.")
    path = f"/agents/{(await zf.agent(await zf.app(refund, level='approve')))['id']}/runs?wait=50"
    for run in await run_concurrently([partial(zf.ws.post, path, input="Hi")] * ROUNDS):
        run_path, call_id = f"/runs/{run['id']}", run["pending_approvals"][0]["call_id"]
        approved, denied = await run_concurrently(
            [
                partial(node.ws.post, f"{run_path}/approvals", call_id=call_id, decision=decision)
                for node, decision in ((zf, "approved"), (other, "denied"))
            ]
        )
        assert get_statuses([approved, denied]) == [200, 409]
        assert get_statuses(
            await run_concurrently([partial(n.ws.post, f"{run_path}/cancel") for n in nodes])
        ) in (
            [200, 200],
            [409, 409],
        )
        await wait_for_run(other, run)
        events = await zf.events(run)
        assert [event["sequence"] for event in events] == list(range(1, len(events) + 1))
        event_counts = Counter(event["type"] for event in events)
        assert (
            event_counts["approval.resolved"]
            == event_counts["run.completed"] + event_counts["run.cancelled"]
            == 1
        )
        assert event_counts["tool_call.started"] <= isinstance(denied, ApiError)


async def test_runs_of_a_session_are_serialized_and_all_complete(nodes):
    zf = nodes[0]
    path = f"/agents/{(await zf.agent())['id']}/runs"

    async def create_runs(node, name):
        return [
            await node.ws.post(path, input=f"{name}{number}", session_id="s")
            for number in range(ROUNDS)
        ]

    first, second = await run_concurrently(
        [partial(create_runs, zf, "a"), partial(create_runs, nodes[1], "b")]
    )
    assert {(await wait_for_run(zf, run))["status"] for run in first + second} == {"completed"}
    # Each turn saw every earlier run in full.
    assert [len(turn.messages) for turn in zf.model.turns] == list(range(1, 4 * ROUNDS, 2))


async def test_concurrent_nodes_do_not_exceed_a_budget(nodes, within_one_day):
    zf = nodes[0]

    async def spend_all_that_was_reserved(turn):
        await trio.sleep(0.01)  # so that turns overlap
        return Completion("Done.", usage=Usage(0, turn.max_output_tokens))

    zf.model.script(spend_all_that_was_reserved)
    path = f"/agents/{(await zf.agent())['id']}/runs?wait=50"
    await zf.ws.put("/budget", tokens=50_000, period="month")
    runs = await run_concurrently(
        [partial(node.ws.post, path, input="Hi") for node in nodes * ROUNDS]
    )
    budget = await zf.ws.get("/budget")
    assert 40_000 < budget["spent"] <= 50_000 and budget["reserved"] == 0
    assert {run["error"] and run["error"]["code"] for run in runs} == {None, "budget_exceeded"}


async def test_concurrent_reservations_cannot_both_take_the_remaining_budget(nodes, within_one_day):
    zf = nodes[0]
    for _ in range(ROUNDS):
        workspace = await zf.workspace()
        await workspace.put("/budget", tokens=1000, period="day")
        scope, reservations = zf.scope.workspace(workspace.path.rpartition("/")[2]), []
        for number, node in enumerate(nodes):
            await zf.services.queue.enqueue(NewJob(scope, "test", key=f"{scope.tenant}{number}"))
            job = await claim_job(zf.services.queue, "test", 600)
            request = ReservationRequest(Meter("agent", None, "model", None), 100, 800)
            reservations.append(partial(node.services.stores.usage.reserve_turn, job, request))
        assert [reservation.outcome for reservation in await run_concurrently(reservations)].count(
            "granted"
        ) == 1


async def test_queued_run_limit_holds_across_nodes(nodes):
    zf = nodes[0]
    path = f"/agents/{(await zf.agent())['id']}/runs"
    await zf.ws.put("/limits", max_queued_runs=5)
    await zf.ws.post("/pause")
    results = await run_concurrently(
        [partial(node.ws.post, path, input="Hi") for node in nodes * ROUNDS]
    )
    assert get_statuses(results) == [200] * 5 + [429] * 15


async def test_two_owners_cannot_both_demote_themselves(nodes):
    zf, other = nodes
    remaining_owner = await create_member(zf, "owner")
    for _ in range(ROUNDS):
        owners = [remaining_owner, await create_member(zf, "owner")]
        apis = [Api(node.http, o.path, o.key) for node, o in zip(nodes, owners, strict=True)]
        results = await run_concurrently(
            [
                partial(api.patch, f"/members/{owner.id}", role="admin")
                for api, owner in zip(apis, owners, strict=True)
            ]
        )
        assert get_statuses(results) == [200, 409]
        remaining_owner = owners[isinstance(results[1], ApiError)]
    assert [m["role"] for m in (await other.org.get("/members"))["data"]].count("owner") == 1


async def test_unique_name_is_assigned_once(nodes):
    for number in range(ROUNDS):
        name = f"name{number}"
        app = {"key": name, "name": name, "mcp_url": "https://a.example/mcp", "auth": "none"}
        for path, body in ("/apps", app), ("/workspaces", {"name": name, "external_id": name}):
            results = await run_concurrently(
                [partial(node.org.post, path, **body) for node in nodes]
            )
            assert get_statuses(results) == [200, 409]


async def test_bot_of_another_organization_is_rejected(nodes):
    zf = nodes[0]
    bot = {"provider": "telegram", "credentials": {"bot_token": "1:a"}}
    await zf.ws.post("/connections", **bot)
    stores = zf.services.stores
    scope = Scope((await stores.organizations.create_organization("Other")).id, "sandbox")
    workspace = await stores.workspaces.create_workspace(Caller(scope), NewWorkspace("Theirs"))
    other_workspace = Api(
        zf.http, f"/v1/workspaces/{workspace.id}", await create_key_secret(zf, "admin", scope)
    )
    with expect_api_error(409):
        await other_workspace.post("/connections", **bot)


async def test_deliveries_to_both_nodes_are_answered_once_and_in_order(nodes):
    zf = nodes[0]
    fake = zf.channels["slack"]
    credentials = {"bot_token": "token", "signing_secret": "signing-secret"}
    agent_ids = [(await zf.agent())["id"]]
    connection = await zf.ws.post(
        "/connections", provider="slack", credentials=credentials, agent_ids=agent_ids
    )
    path = f"/webhook/slack/{connection['public_hash']}"
    texts = [f"m{number}" for number in range(ROUNDS)]

    async def send_messages(author):
        for text in texts:
            request = fake.request(fake.message(text, author), "signing-secret")
            replies = await run_concurrently([partial(n.http.post, path, **request) for n in nodes])
            assert [reply.status_code for reply in replies] == [200, 200]

    async def all_are_answered():
        return sum(texts[-1] in text for text in fake.texts()) == len(authors)

    authors = [f"U{number}" for number in range(8)]
    assert set(await run_concurrently([partial(send_messages, author) for author in authors])) == {
        None
    }
    await wait_until(all_are_answered)
    for author in authors:
        assert re.findall(r"m\d+", " ".join(fake.texts(f"D{author}"))) == texts


async def test_one_node_at_a_time_polls_a_bot(nodes, monkeypatch):
    zf = nodes[0]
    fake, polling, concurrency_samples = zf.channels["telegram"], Counter(), []
    poll = fake.poll

    async def poll_and_count(token, *more):
        polling[token] += 1
        concurrency_samples.append(polling[token])
        try:
            return await poll(token, *more)
        finally:
            polling[token] -= 1

    monkeypatch.setattr(fake, "poll", poll_and_count)
    bot = {"credentials": {"bot_token": "1:a"}, "agent_ids": [(await zf.agent())["id"]]}
    connection = await zf.ws.post("/connections", provider="telegram", **bot)
    for number, node in enumerate(nodes * 3):
        await node.ws.patch(f"/connections/{connection['id']}", name=f"Wakes its poller {number}")
        fake.queue("1:a", fake.message(f"m{number}", f"U{number}"))

    async def all_are_answered():
        return len(fake.texts()) == 6

    await wait_until(all_are_answered)
    assert set(concurrency_samples) == {1}


async def test_one_node_at_a_time_renews_a_credential(nodes):
    zf = nodes[0]
    installation = zf.scope, (await zf.app(refund))["installation_id"]
    stores = [node.services.stores.installations for node in nodes]
    for number in range(ROUNDS):
        leases = [f"lease_{number}_{name}" for name in "ab"]
        claims = zip(stores, leases, strict=True)
        claim_results = await run_concurrently(
            [partial(s.claim_renewal, *installation, n, 60) for s, n in claims]
        )
        assert sorted(claim_results) == [False, True]
        await stores[0].release_renewal(*installation, leases[claim_results.index(True)])
