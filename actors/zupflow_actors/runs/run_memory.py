"""The memory that a node's active runs may hold in total."""

from zupflow_actors.runtime.job_context import JobContext
from zupflow_actors.runtime.slots import Slots, Ticket

MEMORY_TICKET = "memory"
SMALL_RUN_BYTES = 32 * 1024  # Up to this size of events, `run_capacity` is the only bound.
_COPY_COUNT = 5  # of each text at the peak: row, event, request body and its buffers
_GRANULARITY_BYTES = 256 * 1024


class RunMemory:
    """Shares `capacity_bytes` between tenants. A run that needs more takes all of it."""

    def __init__(self, capacity_bytes: int) -> None:
        self._slots = Slots(capacity_bytes, shared=True)

    def reserve_bytes(self, job_context: JobContext, event_bytes: int) -> Ticket | None:
        """Reserve memory for `event_bytes` of events. Return the ticket if the run must wait."""
        if event_bytes <= SMALL_RUN_BYTES:
            return None
        slots, tenant = self._slots, job_context.job.scope.tenant
        rounded = -(-_COPY_COUNT * event_bytes // _GRANULARITY_BYTES) * _GRANULARITY_BYTES
        weight = min(rounded, slots.capacity)
        if (current := job_context.tickets.get(MEMORY_TICKET)) and current.weight < weight:
            job_context.release_ticket(MEMORY_TICKET)
        ticket = job_context.get_ticket(
            MEMORY_TICKET, slots, lambda: slots.request_ticket(tenant, weight)
        )
        return None if ticket.granted else ticket
