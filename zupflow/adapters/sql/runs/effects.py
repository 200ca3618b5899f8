"""The writes that commit together with a run's step."""

from collections.abc import Callable
from typing import Any

from zupflow.adapters.sql.agents import memories
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.inbox import handoffs
from zupflow.adapters.sql.runs import delegation
from zupflow.core.agents.memories import DeleteMemory, SaveMemory
from zupflow.core.inbox.records import HandOffToOperator
from zupflow.core.runs.delegation import HandOffSession, StartChildRun
from zupflow.core.runs.records import Run
from zupflow.core.runs.step import RunStep
from zupflow.core.scope import Scope
from zupflow.core.tools.outcomes import Effect

EffectWriter = Callable[[Transaction, Scope, Run, Any], None]
"""Writes one effect of a run. An exception rolls back the step, so it must not reject one."""

EFFECT_WRITERS: dict[type[Effect], EffectWriter] = {
    StartChildRun: delegation.insert_child_run,
    HandOffSession: delegation.hand_off_session,
    HandOffToOperator: handoffs.write_handoff,
    SaveMemory: memories.write_saved_memory,
    DeleteMemory: memories.write_deleted_memory,
}


def write_effects(tx: Transaction, scope: Scope, step: RunStep) -> None:
    """Write the effects of `step`, in order."""
    for effect in step.effects:
        EFFECT_WRITERS[type(effect)](tx, scope, step.run, effect)
