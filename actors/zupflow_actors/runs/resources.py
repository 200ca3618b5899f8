"""`RunResources`, the limits, caches and actors that all run actors of a node share."""

import copy
from typing import NoReturn

from zupflow.core.runs.setup import GrantedTool
from zupflow.services.context import Services
from zupflow.services.runs.configuration import RunConfigurationCache
from zupflow_actors.runs.calls import UnrecordedOutcomes
from zupflow_actors.runs.model_connection import ModelConnectionActors
from zupflow_actors.runs.run_memory import RunMemory
from zupflow_actors.tools.executor import ExecutorSelector


class RunResources:
    """Created once per node, and passed to each `RunActor`."""

    def __init__(
        self,
        services: Services,
        select_executor: ExecutorSelector,
        model_connections: ModelConnectionActors,
    ) -> None:
        self.services = services
        self.select_executor = select_executor
        self.model_connections = model_connections
        self.memory = RunMemory(services.settings.run_memory_mib * 2**20)
        self.configurations = RunConfigurationCache(services)
        self.unrecorded_outcomes = UnrecordedOutcomes()

    def copy_without_executor(self) -> "RunResources":
        """Return the resources of replays, which share the limits but can reach no app."""
        resources = copy.copy(self)
        resources.select_executor = _reject_tool
        return resources


def _reject_tool(granted_tool: GrantedTool) -> NoReturn:
    raise RuntimeError(f"A replay has no executor for the tool {granted_tool.tool.name}.")
