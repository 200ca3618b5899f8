"""The prepared setup of a run, cached for all runs of the same agent version."""

from cachetools import LRUCache
from msgspec import Struct

from zupflow.core.agents.models import Model
from zupflow.core.agents.records import AgentOverrides, RunLimits
from zupflow.core.errors import NotFound
from zupflow.core.formats.schemas import Schema
from zupflow.core.ids import AgentId, RunId
from zupflow.core.policy import NOT_GRANTED, Decision, ToolCall, floor, stricter
from zupflow.core.records import Json
from zupflow.core.runs import delegation
from zupflow.core.runs.delegation import Delegation
from zupflow.core.runs.records import PendingCall, Run, Snapshot
from zupflow.core.runs.reducer import PolicyResult
from zupflow.core.runs.setup import (
    GrantedTool,
    ModelSetup,
    OfferedTool,
    RunSetup,
    Toolset,
    build_toolset,
    index_granted_tools,
)
from zupflow.core.scope import Scope
from zupflow.core.tools.unavailable_tools import explain_unavailable_call
from zupflow.ports.models import ProviderAccess
from zupflow.services.context import Services
from zupflow.services.runs import builtin_registry
from zupflow.services.runs.builtin_tools import BuiltinTool

_MAX_CACHED_TOOLS = 50_000
_UNDISCOVERED_STATUSES = ("pending", "unreachable")
_DISCOVERY_GRACE_SECONDS = 5  # A server that is just starting fails its first listing or two.
_DIRECT_CALL_LIMITS = RunLimits(result_characters=1_000_000)
_NO_APP = Decision("allow", "no_app", "The tool belongs to no app, so it needs no approval.")


class ModelTarget(Struct, frozen=True):
    """A model, and the access to its provider."""

    model: Model
    access: ProviderAccess


class RunConfiguration:
    """The tools, limits, policy and model access of one `RunSetup`."""

    def __init__(
        self, services: Services, scope: Scope, setup: RunSetup, model_targets: list[ModelTarget]
    ) -> None:
        self._services = services
        self._scope = scope
        self._schemas: dict[str, Schema] = {}
        # by the names of their built-in tools, and whether they offer `hand_back`
        self._toolsets: dict[tuple[tuple[str, ...], bool], Toolset] = {}
        self._stored_toolsets: dict[str, Toolset] = {}  # by hash
        self._builtin_tools = {tool.name: tool for tool in builtin_registry.BUILTIN_TOOLS}
        self.setup = setup
        self.model_targets = model_targets
        self.limits: RunLimits = setup.agent or _DIRECT_CALL_LIMITS
        self.granted_tools = index_granted_tools(setup.installations)
        installations = (granted.target.installation for granted in setup.installations)
        self._undiscovered_installations = [
            installation
            for installation in installations
            if installation.status in _UNDISCOVERED_STATUSES
        ]

    def is_discovering(self, now: float) -> bool:
        """Return whether an installation's first tool discovery is still in progress at `now`."""
        return any(
            installation.status == "pending"
            or (
                not installation.discovered_at
                and now < installation.created_at.timestamp() + _DISCOVERY_GRACE_SECONDS
            )
            for installation in self._undiscovered_installations
        )

    async def get_toolset(self, snapshot: Snapshot) -> Toolset:
        """Return the frozen toolset of `snapshot`, or else store and return the current one."""
        setups = self._services.stores.setups
        if toolset := self._stored_toolsets.get(snapshot.toolset):
            return toolset
        toolset = self._get_current_toolset(snapshot)
        if snapshot.toolset and snapshot.toolset != toolset.hash:
            return await setups.get_toolset(self._scope, snapshot.toolset)
        if not snapshot.toolset and toolset.hash not in self._stored_toolsets:
            await setups.save_toolset(self._scope, toolset)
            self._stored_toolsets[toolset.hash] = toolset
        return toolset

    def _get_current_toolset(self, snapshot: Snapshot) -> Toolset:
        setup, tools = self.setup, self._builtin_tools if self.setup.agent else {}
        names = tuple([name for name, tool in tools.items() if tool.is_offered(setup, snapshot)])
        key = names, delegation.can_hand_back(snapshot)
        if key not in self._toolsets:
            offers = [
                OfferedTool(tools[name].build_spec(setup), "", "", name, "builtin")
                for name in names
            ]
            if setup.agent:
                offers += delegation.offer_sub_agents(setup.agent.sub_agents, hand_back=key[1])
            self._toolsets[key] = build_toolset(list(self.granted_tools.values()), offers)
        return self._toolsets[key]

    def find_executable_tool(self, call: PendingCall) -> GrantedTool | BuiltinTool | None:
        """Return the tool that a call task executes for `call`, or None if there is none."""
        if call.kind == "builtin":
            return self._builtin_tools.get(call.tool)
        return self.find_granted_tool(call)

    def find_granted_tool(self, call: PendingCall) -> GrantedTool | None:
        """Return the granted tool that `call` refers to, or None if it is not granted."""
        return self.granted_tools.get((call.installation_id, call.tool))

    def find_pause_target(self, call: PendingCall) -> str | None:
        """Return the ID of the paused app of `call`, "" if everything is paused, or else None."""
        paused = self.setup.paused
        if not paused or "" in paused:
            return "" if paused else None
        granted_tool = self.find_granted_tool(call)
        return (
            granted_tool.target.app.id
            if granted_tool and granted_tool.target.app.id in paused
            else None
        )

    def find_blocking_pause(self, calls: list[PendingCall]) -> str | None:
        """Return "" for a workspace pause, or a paused app's ID if no new call can be sent."""
        paused = self.setup.paused
        if not paused or "" in paused:
            return "" if paused else None
        causes = [self.find_pause_target(call) for call in calls if call.status == "new"]
        return causes[0] if causes and None not in causes else None

    async def evaluate_policy(
        self, snapshot: Snapshot, call: PendingCall, toolset: Toolset
    ) -> PolicyResult:
        """Validate the arguments of `call`, made with `toolset`, and return the decision on it."""
        if call.kind == "client":
            offer = toolset.find_offer(call)
            if not offer:
                return PolicyResult(NOT_GRANTED)
            denial = await self._validate_arguments(call, None, offer.spec.parameters)
            return denial or PolicyResult(_NO_APP)
        if call.kind in ("agent", "handoff"):
            return await self._evaluate_delegation(snapshot, call, toolset)
        run, granted_tool = snapshot.run, self.find_executable_tool(call)
        if isinstance(granted_tool, BuiltinTool):
            denial = await self._validate_arguments(call, call.tool, granted_tool.parameters)
            return denial or PolicyResult(_NO_APP)
        if not granted_tool:
            reason = explain_unavailable_call(call, [*self.setup.warnings, *run.warnings])
            return PolicyResult(Decision("deny", "unavailable", reason) if reason else NOT_GRANTED)
        tool = granted_tool.tool
        if denial := await self._validate_arguments(call, tool.hash, tool.input_schema):
            return denial
        requested_call = ToolCall(
            scope=self._scope,
            agent_id=run.agent_id,
            app_id=granted_tool.target.app.id,
            installation_id=granted_tool.target.installation.id,
            tool=tool.name,
            arguments=call.arguments,
            status=tool.status,
            granted=True,
            grant_requires_approval=granted_tool.approval_required,
            level=tool.level,
            revision=self.setup.revision,
        )
        # The floor is applied here too, so that a custom policy cannot weaken it.
        decision = stricter(
            await self._services.policy.decide(requested_call), floor(requested_call)
        )
        return PolicyResult(decision, tool.hash, tool.repeatable, granted_tool.requester_confirms)

    async def _evaluate_delegation(
        self, snapshot: Snapshot, call: PendingCall, toolset: Toolset
    ) -> PolicyResult:
        offer, services = toolset.find_offer(call), self._services
        assert offer
        assert self.setup.agent
        if denial := await self._validate_arguments(call, f"/{call.kind}", offer.spec.parameters):
            return denial
        agent_id = delegation.get_target_agent_id(snapshot, call, self.setup.agent.sub_agents)
        try:
            agent = await services.stores.agents.get_agent(self._scope, AgentId(agent_id))
        except NotFound:
            return PolicyResult(Decision("deny", "unavailable", "That agent has been deleted."))
        run = snapshot.run  # A replay ignores rollouts, so that repetitions are comparable.
        version = agent.version if run.is_replay else agent.select_version(run.rollout_key)
        target = Delegation(agent.id, version, services.ids.generate_id(RunId))
        return PolicyResult(_NO_APP, delegation=target)

    async def _validate_arguments(
        self, call: PendingCall, cache_key: str | None, schema: Json
    ) -> PolicyResult | None:
        """Return a denial if the arguments of `call` violate `schema`, cached as `cache_key`."""

        def find_error() -> str | None:
            if cache_key is None:
                return Schema(schema).find_error(call.arguments)
            if cache_key not in self._schemas:
                self._schemas[cache_key] = Schema(schema)
            return self._schemas[cache_key].find_error(call.arguments)

        if error := call.fault or await self._services.cpu.run(self._scope, "schema", find_error):
            reason = f"Invalid arguments: {error}"
            return PolicyResult(Decision("deny", "invalid_arguments", reason))
        return None


class RunConfigurationCache:
    """An LRU cache that needs no invalidation, because `get` compares revisions."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._cache = LRUCache[tuple[Scope, str, int, AgentOverrides | None], RunConfiguration](
            _MAX_CACHED_TOOLS, _compute_cache_weight
        )

    async def get(
        self, scope: Scope, run: Run, revision: int, overrides: AgentOverrides | None = None
    ) -> RunConfiguration:
        """Return the configuration of `run`, reloading it if it is older than `revision`."""
        key = scope, run.agent_id, run.agent_version, overrides
        configuration = self._cache.get(key)
        if not configuration or configuration.setup.revision < revision:
            setup = await self._services.stores.setups.load_setup(*key)
            model_targets = [await self._decrypt_target(model) for model in setup.models]
            configuration = self._cache[key] = RunConfiguration(
                self._services, scope, setup, model_targets
            )
        return configuration

    async def _decrypt_target(self, setup: ModelSetup) -> ModelTarget:
        api_key = await self._services.vault.decrypt(setup.api_key) if setup.api_key else None
        access = ProviderAccess(setup.connection.provider, api_key, setup.connection.base_url)
        return ModelTarget(setup.model, access)


def _compute_cache_weight(configuration: RunConfiguration) -> int:
    return min(
        _MAX_CACHED_TOOLS,
        5 + sum(len(granted.tools) for granted in configuration.setup.installations),
    )
