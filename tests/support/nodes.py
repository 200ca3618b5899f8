"""Several nodes in one process, each with its own connections to one PostgreSQL database."""

from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

import httpx
import trio

from tests.support.postgres import build_postgres_settings
from zupflow import main
from zupflow.adapters.local.clock import SystemClock
from zupflow.testing import Api, Harness


@dataclass
class PeerNode:
    node: main.Node
    http: httpx.AsyncClient
    org: Api
    ws: Api

    @property
    def services(self):
        return self.node.services


def start_first_node(url, parts=None, **settings):
    """A harness on the real clock, whose transactions interleave with those of other nodes."""
    parts = {"inline": False, "clock": SystemClock(), **(parts or {})}
    return Harness.start(build_postgres_settings(url) | settings, **parts)


@asynccontextmanager
async def start_additional_node(zf, role="all", **parts):
    """Start a node that shares the harness's scripted model, fake tools and fake chat providers."""
    async with main.open_node(zf.settings, replace(zf.parts, **parts), role) as node:
        transport = httpx.ASGITransport(node.app)
        http = httpx.AsyncClient(transport=transport, base_url="http://zupflow.test")
        yield PeerNode(node, http, *(Api(http, api.path, api.key) for api in (zf.org, zf.ws)))


async def run_concurrently(calls):
    """Run the functions concurrently, and return the result or the exception of each."""
    results = [None] * len(calls)

    async def run_call(index):
        try:
            results[index] = await calls[index]()
        except Exception as error:
            results[index] = error

    async with trio.open_nursery() as nursery:
        for index in range(len(calls)):
            nursery.start_soon(run_call, index)
    return results


async def wait_until(condition, seconds=120):
    """Poll until the condition holds, for a change in another process that sends no signal."""
    with trio.fail_after(seconds):
        while not (result := await condition()):
            await trio.sleep(0.02)
    return result
