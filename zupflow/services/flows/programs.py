"""Loading node types, and caching the programs of published flow versions."""

from importlib.metadata import entry_points

from cachetools import LRUCache

from zupflow.core.errors import StartupError
from zupflow.core.flows.programs import FlowProgram
from zupflow.core.flows.registry import NodeRegistry
from zupflow.core.formats import json_codec
from zupflow.core.scope import Scope
from zupflow.ports.stores.flows import FlowStore

ENTRY_POINT_GROUP = "zupflow.nodes"
_MAX_CACHED_BYTES = 32 * 1024 * 1024  # of definitions, as JSON
_ENTRY_OVERHEAD_BYTES = 1000


def load_node_registry() -> NodeRegistry:
    """Return the built-in node types and those of installed packages' entry points.

    Raises `StartupError` if an entry point cannot be loaded.
    """
    handlers = []
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        try:
            handlers.append(entry_point.load()())
        except Exception as error:
            raise StartupError(
                f"The node type {entry_point.value} cannot load: {error!r}"
            ) from error
    return NodeRegistry(handlers)


class FlowProgramCache:
    """An LRU cache of programs. Versions are immutable, so it needs no invalidation."""

    def __init__(self, store: FlowStore, registry: NodeRegistry) -> None:
        self.registry = registry
        self._store = store
        self._cache = LRUCache[tuple[str, str, int], FlowProgram](
            _MAX_CACHED_BYTES, _compute_cache_weight
        )

    async def get(self, scope: Scope, flow_id: str, version: int) -> FlowProgram:
        """Return the program of `flow_id` at `version`. The caller ensures that `scope` sees it."""
        key = scope.organization_id, flow_id, version
        program = self._cache.get(key)
        if program is None:
            sources = await self._store.get_sources(scope, flow_id, version)
            program = self._cache[key] = FlowProgram(sources, self.registry)
        return program


def _compute_cache_weight(program: FlowProgram) -> int:
    return _ENTRY_OVERHEAD_BYTES + len(
        json_codec.encode([graph.source for graph in program.graphs.values()])
    )
