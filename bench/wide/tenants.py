"""Many workspaces, and work in the background: discovery, webhooks and exports."""

from functools import partial

import trio

from bench.sample_data import copy_run, copy_workspace
from bench.wide.cases import BenchmarkCases, TimedOperation
from bench.wide.remote import RemoteStubServer
from bench.wide.runs import complete_run, prepare_console_page
from zupflow.core.records import Json
from zupflow.testing import Harness
from zupflow.testing.harness import Api

cases = BenchmarkCases()


async def _create_workspaces(zf: Harness, remote: RemoteStubServer, count: int) -> Json:
    remote.calls = 1
    agent = await remote.create_agent(zf)
    await complete_run(zf, agent)
    await zf.settle()
    copy_workspace(zf, count)
    return agent


@cases("HTTP: a run, among {} workspaces", 100, 10_000)
async def prepare_single_run(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    return partial(complete_run, zf, await _create_workspaces(zf, remote, size))


@cases("HTTP: a new workspace, installation and discovery, among {}", 100, 10_000)
async def prepare_new_workspace(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    await _create_workspaces(zf, remote, size)

    async def run_once() -> None:
        await remote.install_app(await zf.workspace())

    return run_once


@cases("HTTP: first pages of workspaces, installations and usage, with {}", 100, 10_000)
async def prepare_first_pages(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    await _create_workspaces(zf, remote, size)

    async def run_once() -> None:
        for path in "/workspaces", "/installations", "/usage":
            await zf.org.get(path)

    return run_once


@cases("Console: an app, with {} workspaces", 100, 10_000)
async def prepare_console_app(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    await _create_workspaces(zf, remote, size)
    return await prepare_console_page(zf, f"/apps/{remote.app_id}")


@cases("Claims: a run in each of {} workspaces at once", 100, 1000, "run")
async def prepare_claims(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    agent = await _create_workspaces(zf, remote, size)
    remote.calls = 0

    async def run_in_workspace(number: int) -> None:
        workspace = Api(zf.http, f"/v1/workspaces/ws_{number:026x}", zf.org.key)
        run = await workspace.post(f"/agents/{agent['id']}/runs?wait=55", input="Hello")
        assert run["status"] == "completed", run

    async def run_once() -> None:
        async with trio.open_nursery() as nursery:
            for number in range(1, size + 1):
                nursery.start_soon(run_in_workspace, number)

    return run_once


@cases("Discovery: listing {} tools again", 50, 500, "tool")
async def prepare_discovery(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    remote.tools = size
    await remote.create_agent(zf)

    async def run_once() -> None:
        before = (await zf.ws.post(f"{remote.installation}/discover"))["discovered_at"]
        while (await zf.ws.get(remote.installation))["discovered_at"] == before:
            await trio.sleep(0.05)

    return run_once


@cases("Webhooks: announcing and delivering {} runs' ends", 30, 300, "run")
async def prepare_webhooks(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    agent = await remote.create_agent(zf)
    await zf.org.post("/webhooks", url=f"{remote.url}/hook", events=["run.completed"])

    async def run_once() -> None:
        expected_count = remote.request_counts["hook"] + size
        async with trio.open_nursery() as nursery:
            for _ in range(size):
                nursery.start_soon(complete_run, zf, agent)
        await remote.wait_for_requests("hook", expected_count)

    return run_once


@cases("Export: writing and downloading {} runs", 1000, 20_000, "run")
async def prepare_export(zf: Harness, remote: RemoteStubServer, size: int) -> TimedOperation:
    run = await complete_run(zf, await remote.create_agent(zf))
    await zf.settle()
    copy_run(zf, run, range(1, size), {})

    async def run_once() -> None:
        path = f"/exports/{(await zf.ws.post('/exports'))['id']}"
        while (await zf.ws.get(path))["status"] not in ("completed", "failed"):
            await trio.sleep(0.1)
        (await zf.ws.request("GET", f"{path}/download")).raise_for_status()
        await zf.ws.delete(path)

    return run_once
