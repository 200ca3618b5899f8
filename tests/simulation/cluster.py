"""A cluster of nodes that start, stall, crash and restart behind a load balancer."""

import itertools
import sqlite3
import traceback
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from random import Random
from typing import Any

import trio
from quart_trio import QuartTrio

from tests.simulation.embeddings import SimulatedEmbeddings
from tests.simulation.files import SimulatedObjectStore
from tests.simulation.network import NodeOutbound, SimulatedPeer
from tests.simulation.process import ClusterState, NodeProcess
from tests.simulation.scheduler import CURRENT_PROCESS
from tests.simulation.simulator import Simulator
from tests.simulation.storage import NodeDatabase
from zupflow import main
from zupflow.adapters.sql.engine.database import DatabaseDependencies
from zupflow.api.framework.app import create_app
from zupflow.core.errors import UnavailableError
from zupflow.core.ids import IdGenerator
from zupflow.core.settings import Settings


class SimulatedCluster(ClusterState):
    def __init__(
        self,
        simulator: Simulator,
        connection: sqlite3.Connection,
        settings: Settings,
        peers: Mapping[str, SimulatedPeer],
    ) -> None:
        super().__init__(simulator, connection, settings)
        self.peers, self.objects = peers, SimulatedObjectStore()
        self.app = _get_app()

    def start(self, node_count: int) -> None:
        for letter in "abcdef"[:node_count]:
            self.simulator.spawn_task(self._supervise_node, letter)

    async def choose_serving_process(self) -> NodeProcess:
        while not (serving := [process for process in self.processes if process.serving]):
            await trio.sleep(1)
        return self.simulator.random.choice(serving)

    async def _run_node(self, process: NodeProcess) -> None:
        CURRENT_PROCESS.set(process)
        random = Random(self.simulator.random.getrandbits(64))
        ids = IdGenerator(process.now, random.getrandbits)
        dependencies = DatabaseDependencies(process, ids, process.bus, process.cache, True)
        database, outbound = NodeDatabase(process, dependencies), NodeOutbound(process, self.peers)
        parts = main.Parts(
            database=database,
            outbound=outbound,
            random=random,
            embeddings=SimulatedEmbeddings(self.simulator),
            objects=self.objects,
        )
        # A node exits if the database is unavailable while it starts.
        with process.cancel_scope, suppress(UnavailableError):
            async with (
                main.open_node(self.settings, parts) as process.node,
                trio.open_nursery() as process.nursery,
            ):
                process.serving = True
                await process.bus.run()

    async def _supervise_node(self, letter: str) -> None:
        for number in itertools.count(1):
            process = NodeProcess(self, f"node-{letter}{number}")
            self.processes.append(process)
            try:
                await self._run_node(process)
            except Exception as error:
                stack = "".join(traceback.format_exception(error))
                self.simulator.check_invariant(
                    False, 0, f"{process} died of its own error:\n{stack}"
                )
            finally:
                process.kill()
                CURRENT_PROCESS.set(None)
            await trio.sleep(0.1 + self.simulator.draw_seconds(self.settings.lease_seconds * 1.5))


class _CurrentServices:
    """A proxy for the `Services` of the node that is handling the current request."""

    def __getattr__(self, name: str) -> Any:
        process = CURRENT_PROCESS.get()
        if isinstance(process, NodeProcess):
            return getattr(process.node.services, name)
        return {"settings": Settings()}[name]  # while the routes are being built


@cache
def _get_app() -> QuartTrio:
    """Return the application that all nodes and seeds share, since building one is slow."""
    services: Any = _CurrentServices()
    return create_app(services)
