"""The state of one seed: its random source, fault rates, true time and trace."""

import itertools
from collections import Counter
from collections.abc import Awaitable, Callable
from contextvars import Context
from random import Random
from typing import Any, NamedTuple, TypeVar

import trio

T = TypeVar("T")

START_TIMESTAMP = 1_900_000_000.0

# A seed switches each family on or off, since some faults show only in the absence of others.
# Each number is the maximum probability of that fault at each opportunity.
FAULTS = {
    "crashes": {
        "crash before commit": 0.03,
        "crash after commit": 0.03,
        "crash before send": 0.03,
        "crash after send": 0.03,
    },
    "stalls": {
        "stall before commit": 0.06,
        "stall after commit": 0.03,
        "stall before send": 0.02,
        "stall after send": 0.02,
    },
    "database": {
        "failed commit": 0.08,
        "commit's answer lost": 0.08,
        "failed read": 0.02,
        "slow commit": 0.03,
        "database outage": 0.005,
    },
    "peers": {
        "peer slow": 0.1,
        "peer unreachable": 0.1,
        "peer cut off before acting": 0.06,
        "peer cut off after acting": 0.1,
        "peer refuses": 0.06,
        "peer wrong": 0.08,
        "tool session expired": 0.1,
        "tool credential refused": 0.02,
    },
    "hung_apps": {"app hangs": 0.4},
    "rate_limits": {"model rate limit": 0.3},
    "notices": {"notice lost": 0.8, "notice late": 0.3},
    "clocks": {"clock skewed": 2, "clock stepped": 0.005},
    "deliveries": {
        "delivery duplicated": 0.6,
        "delivery reordered": 0.4,
        "caller hangs up": 0.15,
        "answer to caller lost": 0.2,
    },
    "deploys": {"graceful restart": 0.02},
}

_HARMFUL_FAMILIES = frozenset({"crashes", "stalls", "database", "peers"})

# The probability that a seed includes each workload.
WORKLOADS = {
    "runs": 0.55,
    "session": 0.3,
    "run_trees": 0.25,
    "knowledge": 0.15,
    "flood": 0.15,
    "organization_flood": 0.1,
    "chat": 0.3,
    "slack_chat": 0.2,
    "flow": 0.3,
    "schedule": 0.1,
    "files": 0.15,
    "level_changes": 0.35,
    "grant_changes": 0.3,
    "tool_change": 0.15,
    "installation_change": 0.15,
    "workspace_deletion": 0.08,
    "pause": 0.15,
    "budget": 0.4,
    "money_budget": 0.15,
    "fallback": 0.2,
    "evaluation": 0.1,
    "memory": 0.15,
    "broadcast": 0.15,
    "whatsapp": 0.15,
}
CONFIGURATION_VARIANTS = {"little_room": 0.4, "polling": 0.12, "summaries": 0.3}


class Violation(NamedTuple):
    promise: int  # 0 for a crash, or for a wrong response that no promise covers
    text: str

    def __str__(self) -> str:
        return f"promise {self.promise}: {self.text}" if self.promise else self.text


class Simulator:
    nursery: trio.Nursery

    def __init__(self, seed: int, *, faultless: bool = False) -> None:
        self.random = Random(f"world {seed}")
        probabilities = (
            {} if faultless else dict.fromkeys(FAULTS, 0.5) | WORKLOADS | CONFIGURATION_VARIANTS
        )
        self.plan = [
            name for name, probability in probabilities.items() if self.draw_boolean(probability)
        ]
        self.fault_rates = {
            fault: max_rate * self.random.random()
            for name in self.plan
            for fault, max_rate in FAULTS.get(name, {}).items()
        }
        self.counts = Counter[str]()
        self.trace: list[tuple[Any, ...]] = []
        self.violations: list[Violation] = []
        self._ticks = itertools.count(1)

    @property
    def has_harmful_faults(self) -> bool:
        """Whether a fault in its plan can lose or delay any request, commit or lease."""
        return not _HARMFUL_FAMILIES.isdisjoint(self.plan)

    def has_feature(self, name: str) -> bool:
        """Whether `name` is in the plan or, for a single fault, has nearly its maximum rate."""
        if name == "no harmful faults":
            return not self.has_harmful_faults
        max_rate = max(family.get(name, 0) for family in FAULTS.values())
        return name in self.plan or self.fault_rates.get(name, 0) > 0.8 * max_rate

    def now(self) -> float:
        return START_TIMESTAMP + trio.current_time()

    def next_tick(self) -> int:
        """Return a logical timestamp, which also orders simultaneous events."""
        return next(self._ticks)

    def draw_boolean(self, probability: float) -> bool:
        return self.random.random() < probability

    def choose(self, *choices: T) -> T:
        return self.random.choice(choices)

    def draw_seconds(self, seconds: float) -> float:
        return seconds * self.random.random()

    def should_inject(self, fault: str, *details: object) -> bool:
        rate = self.fault_rates.get(fault)
        if rate and self.random.random() < rate:
            self.count_event(fault, *details)
            return True
        return False

    def count_event(self, event_name: str, *details: object) -> None:
        self.counts[event_name] += 1
        self.record_trace(event_name, *details)

    def record_trace(self, *fields: object) -> None:
        self.trace.append((trio.current_time(), *fields))

    def check_invariant(self, condition: object, promise: int, error_message: str) -> None:
        if not condition:
            self.violations.append(Violation(promise, error_message))

    def spawn_task(self, task: Callable[..., Awaitable[object]], *args: object) -> None:
        """Start `task` outside every node, so that it continues if its caller stalls or crashes."""
        Context().run(self.nursery.start_soon, task, *args)
