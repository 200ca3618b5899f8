"""The default approval policy."""

from cachetools import LRUCache
from msgspec.structs import replace

from zupflow.core.errors import ZupflowError
from zupflow.core.policy import Decision, ToolCall, ToolPolicy, apply_rule, floor, stricter
from zupflow.core.scope import Scope
from zupflow.ports.stores.apps import ToolPolicyStore
from zupflow.scheduling import CpuScheduler

_POLICY_UNREADABLE_DECISION = Decision(
    "approve", "policy_unreadable", "The tool policy could not be read."
)


class ConfiguredPolicy:
    """Applies the stricter of `floor` and the organization's policy for the app."""

    name = "configured"

    def __init__(self, store: ToolPolicyStore, cpu: CpuScheduler) -> None:
        self._store = store
        self._cpu = cpu
        self._policies = LRUCache[tuple[Scope, str, int], ToolPolicy](1000)

    async def decide(self, call: ToolCall) -> Decision:
        try:
            policy = await self._load_policy(call)
        except ZupflowError:
            return stricter(_POLICY_UNREADABLE_DECISION, floor(call))
        decision = stricter(floor(call), floor(replace(call, level=policy.get_level(call.tool))))
        for rule in policy.rules:
            if rule.tool == call.tool:
                decision = await self._cpu.run(call.scope, "rule", apply_rule, rule, call, decision)
        return decision

    async def _load_policy(self, call: ToolCall) -> ToolPolicy:
        key = call.scope, call.app_id, call.revision
        policy = self._policies.get(key) if call.revision else None
        if policy is None:
            policy = self._policies[key] = await self._store.get_policy(call.scope, call.app_id)
        return policy
