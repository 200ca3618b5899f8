"""One simulated node process, and the faults that are injected into it."""

import sqlite3

import trio

from tests.simulation.notifications import NodeBus, NodeCache
from tests.simulation.scheduler import SuspendableProcess
from tests.simulation.simulator import Simulator
from zupflow import main
from zupflow.core.settings import Settings


class ClusterState:
    """What all nodes share: the database connection, the settings and the list of live nodes."""

    def __init__(
        self, simulator: Simulator, connection: sqlite3.Connection, settings: Settings
    ) -> None:
        self.simulator, self.connection, self.settings = simulator, connection, settings
        self.processes: list[NodeProcess] = []
        self.outage_until = 0.0
        self.commit_seconds: float = simulator.choose(0.002, 0.02, 0.2)


class NodeProcess(SuspendableProcess):
    """One node from start to crash or shutdown. It also serves as that node's `Clock`."""

    node: main.Node
    nursery: trio.Nursery

    def __init__(self, cluster: ClusterState, name: str) -> None:
        super().__init__()
        self.cluster, self.simulator, self.name = cluster, cluster.simulator, name
        self.dead = self.serving = False
        self.bus = NodeBus(self.simulator, lambda: [p.bus for p in self._list_reachable()])
        self.cache = NodeCache(self, self.bus, lambda: [p.cache for p in self._list_reachable()])
        self._skew = (
            self._draw_clock_skew() if self.simulator.should_inject("clock skewed", self) else 0
        )
        self.cancel_scope = trio.CancelScope()

    def __repr__(self) -> str:
        return self.name

    def now(self) -> float:
        return self.simulator.now() + self._skew

    def _list_reachable(self) -> list["NodeProcess"]:
        return [] if self.dead else self.cluster.processes

    def kill(self) -> None:
        """Cancel the node's tasks. Their cleanup has no effect outside the node."""
        if not self.dead:
            self.dead, self.serving = True, False
            self.cluster.processes.remove(self)
            self.cancel_scope.cancel()
            self.resume()

    async def inject_fault_at(self, point: str) -> None:
        simulator = self.simulator
        if self.dead:
            return
        if simulator.should_inject(f"crash {point}", self):
            self.kill()
        elif simulator.should_inject(f"stall {point}", self):
            self.frozen = True
            lease = self.cluster.settings.lease_seconds
            simulator.spawn_task(
                self._resume_after,
                lease * simulator.choose(0.5, 1, 1, 2) + simulator.draw_seconds(lease),
            )
            await trio.lowlevel.cancel_shielded_checkpoint()

    def inject_background_faults(self) -> None:
        """Inject the faults that are not tied to a commit or a send."""
        simulator, cluster = self.simulator, self.cluster
        if simulator.should_inject("clock stepped", self):
            self._skew = self._draw_clock_skew()
        if simulator.should_inject("database outage"):
            seconds = simulator.draw_seconds(2 * cluster.settings.lease_seconds)
            cluster.outage_until = trio.current_time() + seconds
        if self.serving and simulator.should_inject("graceful restart", self):
            self.serving = False
            self.nursery.start_soon(self._shut_down)

    def _draw_clock_skew(self) -> float:
        return self.simulator.choose(0.5, 10, 300) * self.simulator.random.uniform(-1, 1)

    async def _shut_down(self) -> None:
        await self.node.shut_down()
        self.kill()

    async def _resume_after(self, seconds: float) -> None:
        await trio.sleep(seconds)
        self.simulator.record_trace("thawed", self)
        self.resume()
