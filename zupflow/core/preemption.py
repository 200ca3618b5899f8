"""Preemption points, at which `zupflow.scheduling` may suspend a long synchronous computation."""

from collections.abc import Callable
from contextvars import ContextVar

PREEMPTION_HOOK: ContextVar[Callable[[], None] | None] = ContextVar("preemption", default=None)
"""Set by the scheduler in the context in which it runs computations."""


def allow_preemption() -> None:
    """Suspend the computation if its time slice has expired. A no-op outside the scheduler.

    Call it in every loop whose cost depends on a tenant's data. Other tasks may run before it
    returns, so do not call it with a lock held, in a transaction, or in a callback of native code.
    """
    if hook := PREEMPTION_HOOK.get():
        hook()
