"""The /metrics endpoint."""

import pytest
import trio
from prometheus_client.parser import text_string_to_metric_families

from zupflow.services.tenancy import organizations
from zupflow.testing import Harness, call

TOKEN = "the-operator-s-token"


@pytest.fixture
async def zf(clock):
    async with Harness.start({"metrics_token": TOKEN, "run_capacity": 1}) as harness:
        yield harness


async def request_metrics(zf, bearer):
    return await zf.http.get("/metrics", headers={"Authorization": f"Bearer {bearer}"})


async def scrape_metrics(zf, bearer):
    families = text_string_to_metric_families(
        (await request_metrics(zf, bearer)).raise_for_status().text
    )
    samples = [sample for family in families for sample in family.samples]
    return {(s.name.removeprefix("zupflow_"), s.labels.get("kind")): s.value for s in samples}


@pytest.mark.both_databases
async def test_queue_and_actor_metrics_are_limited_to_the_callers_environment(zf):
    async def block_forever():
        await trio.sleep_forever()

    agent = await zf.agent(await zf.app(block_forever))
    await zf.run(agent)
    zf.model.script(call("block_forever"))
    for _ in range(3):
        await zf.run(agent)
    await zf.advance(20)

    for bearer in (TOKEN, zf.org.key):
        metrics = await scrape_metrics(zf, bearer)
        assert metrics["queue_depth", None] == 2
        assert metrics["oldest_job_age_seconds", None] == pytest.approx(20)
        assert metrics["live_actors", "run"] == metrics["runs_total", "completed"] == 1
    assert (await scrape_metrics(zf, TOKEN))["live_actors", "installation"] == 1
    foreign_metrics = await scrape_metrics(
        zf, (await organizations.initialize_organization(zf.services, "production"))["api_key"]
    )
    assert {name for (name, _), value in foreign_metrics.items() if value} <= {"disk_free_bytes"}


@pytest.mark.sqlite
async def test_metrics_report_free_disk_space(zf):
    assert (await scrape_metrics(zf, TOKEN))["disk_free_bytes", None] > 0


async def test_metrics_require_the_token_or_an_organization_key(zf):
    key = await zf.org.post("/api-keys", name="k", role="admin", workspace_id=zf.scope.workspace_id)
    assert (await zf.http.get("/metrics")).status_code == 401
    assert (await request_metrics(zf, TOKEN[:-1])).status_code == 401
    assert (await request_metrics(zf, key["secret"])).status_code == 403
