"""Fallback models and money budgets: the provider's behaviour, and the conditions on runs."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import trio

from tests.simulation.network import PeerExchange, PeerResponse, build_json_response
from tests.simulation.simulator import Simulator

Json = dict[str, Any]

FIRST_MODEL, SPARE_MODEL = "first", "spare"
PRICES = {
    FIRST_MODEL: {"input": "1.1", "output": "30.7", "cached_input": "0.11"},
    SPARE_MODEL: {"input": "0.3", "output": "20.9", "cached_input": "0.03"},
}
FALLBACK_AFTER_SECONDS = 5
# Each model reports its own number of cached tokens, which shows who answered a stored turn.
_CACHED_TOKENS = {FIRST_MODEL: 11, SPARE_MODEL: 22}
_MAX_FALLBACK_SECONDS = FALLBACK_AFTER_SECONDS + 5
# These features can delay any run.
_DELAYING_FEATURES = {"rate_limits", "deploys", "pause", "budget", "money_budget", "little_room"}


@dataclass
class ModelSpending:
    """What the workloads `fallback` and `money_budget` have set up, and what the provider saw."""

    agent_ids: set[str] = field(default_factory=set)
    budgets: dict[str, Json] = field(default_factory=dict)  # by the agent that is created under it
    outage: str = ""  # how the first model fails
    answers_before_outage: int = 0
    failed_at: dict[str, float] = field(default_factory=dict)  # by task, on trio's clock
    fell_back_at: dict[str, float] = field(default_factory=dict)

    async def inject_outage(self, model: str, task_text: str) -> PeerResponse | None:
        """Return the first model's error during its outage, and record when runs leave it."""
        if model == SPARE_MODEL and task_text in self.failed_at:
            self.fell_back_at.setdefault(task_text, trio.current_time())
        if model != FIRST_MODEL or not self.outage:
            return None
        if self.answers_before_outage:
            self.answers_before_outage -= 1
            return None
        self.failed_at.setdefault(task_text, trio.current_time())
        if self.outage == "hang":
            await trio.sleep(4 * FALLBACK_AFTER_SECONDS)
        return build_json_response(
            {}, 429 if self.outage == "rate_limit" else 503, retry_after="20"
        )


def build_usage(exchange: PeerExchange) -> Json | None:
    """Return the usage of a priced model, which writes as many tokens as the request allows."""
    if (model := exchange.body["model"]) not in PRICES:
        return None
    return {
        "prompt_tokens": len(exchange.request.body) // 4,
        "completion_tokens": exchange.body["max_tokens"],
        "prompt_tokens_details": {"cached_tokens": _CACHED_TOKENS[model]},
    }


def check_spending(
    simulator: Simulator, spending: ModelSpending, runs: list[Json], usage_rows: list[Json]
) -> None:
    """Check the `runs` of the agents in `spending`, and their `usage_rows`."""
    require = simulator.check_invariant
    runs = [run for run in runs if run["agent_id"] in spending.agent_ids]
    costs: dict[tuple[str, str], Decimal] = defaultdict(Decimal)  # by agent and model
    user_costs: dict[tuple[str, str], Decimal] = defaultdict(Decimal)
    for run in runs:
        turns = [
            event["data"]
            for event in run["events"]
            if event["type"] == "message.assistant" and not event["data"].get("inherited")
        ]
        turn_costs = [_check_turn(simulator, run, turn) for turn in turns]
        run_cost = sum(turn_costs, Decimal())
        require(Decimal(run["usage"]["cost"] or 0) == run_cost, 5, f"{run['id']} has a wrong cost.")
        user_costs[run["agent_id"], run["user"]] += run_cost
        for turn, cost in zip(turns, turn_costs, strict=True):
            costs[run["agent_id"], turn["model"]] += cost
        _check_fallback_delay(simulator, spending, run)
    for agent_id, budget in spending.budgets.items():
        amounts = [cost for (owner_id, _), cost in user_costs.items() if owner_id == agent_id]
        spent = sum(amounts, Decimal()) if "cost" in budget else max(amounts, default=Decimal())
        limit = Decimal(budget.get("cost") or budget["user_cost"])
        require(spent <= limit, 8, f"Runs spent ${spent} under the budget {budget}.")
    # An interrupted request is in the usage rows, and in no run.
    is_exact = not (simulator.has_harmful_faults or "deploys" in simulator.plan) and all(
        run["status"] != "cancelled" and (run["error"] or {}).get("code") != "time_limit"
        for run in runs
    )
    for key, cost in costs.items():
        recorded = sum(Decimal(r["cost"]) for r in usage_rows if (r["agent_id"], r["model"]) == key)
        is_complete = recorded == cost if is_exact else recorded >= cost
        require(is_complete, 5, f"Usage has ${recorded} for {key}, whose turns cost ${cost}.")


def _check_turn(simulator: Simulator, run: Json, turn: Json) -> Decimal:
    """Return the cost of `turn` at the prices of the model that answered it."""
    usage, model = turn["usage"], turn["model"]
    prices = {name: Decimal(price) for name, price in PRICES[model].items()}
    cost: Decimal = (
        (usage["input_tokens"] - usage["cached_tokens"]) * prices["input"]
        + usage["cached_tokens"] * prices["cached_input"]
        + usage["output_tokens"] * prices["output"]
    ) / 1_000_000
    simulator.counts[f"priced turns of the {model} model"] += 1
    # A response that was cut off before its usage has an estimate, with no cached tokens.
    is_estimate = not usage["cached_tokens"] and "peers" in simulator.plan
    is_named = usage["cached_tokens"] == _CACHED_TOKENS[model] or is_estimate
    simulator.check_invariant(is_named, 5, f"A turn of {run['id']} names the wrong model.")
    is_priced = Decimal(usage["cost"]) == cost
    simulator.check_invariant(is_priced, 5, f"A turn of {run['id']} has a wrong cost.")
    return cost


def _check_fallback_delay(simulator: Simulator, spending: ModelSpending, run: Json) -> None:
    is_delayed = simulator.has_harmful_faults or _DELAYING_FEATURES.intersection(simulator.plan)
    text = run["summary"]
    if text in spending.failed_at and not is_delayed and run["status"] != "cancelled":
        seconds = spending.fell_back_at.get(text, math.inf) - spending.failed_at[text]
        message = f"{run['id']} took {seconds:.0f} s to try its fallback model."
        simulator.check_invariant(seconds < _MAX_FALLBACK_SECONDS, 9, message)
