"""Records of durable background jobs, and the rules for backoff and fair scheduling."""

from collections.abc import Mapping

from msgspec import Struct

from zupflow.core.ids import JobId, LeaseToken
from zupflow.core.scope import Scope

RUN_JOB = "run"
REPLAY_JOB = "replay"
DISCOVERY_JOB = "discovery"
CONVERSATION_JOB = "conversation"

JOBS_TOPIC = "jobs"
"""The topic in the system scope on which `JobNotice`s are published."""

_MAX_LEASED_PER_FREE_SLOT = 4
_MIN_RECHECK_SECONDS = 10
_MAX_RECHECK_SECONDS = 120


class NewJob(Struct, frozen=True):
    """A job to enqueue, due after `delay` seconds."""

    scope: Scope
    kind: str
    payload: bytes = b""
    key: str | None = None  # an entity's id; enqueueing wakes its existing job of this kind
    delay: float = 0


class Job(Struct, frozen=True):
    """A claimed job. The holder of its `lease` has exclusive ownership of its entity."""

    id: JobId
    scope: Scope
    kind: str
    key: str
    payload: bytes
    lease: LeaseToken
    attempts: int  # failures and expired leases since it last made progress
    wakes: int  # how often it had been woken when it was claimed
    was_dead: bool = False  # if so, its entity still shows the failure

    @property
    def organization_id(self) -> str:
        return self.scope.organization_id


class JobNotice(Struct, frozen=True, array_like=True):
    """A hint that `kind` has ready jobs, or that `job_id` was woken or revoked.

    With `ready_at`, only jobs of `tenant` became ready, and none has an earlier `run_at`.
    `deadline` is set if a job may have been scheduled for that time.
    """

    kind: str
    job_id: str = ""
    revoked: bool = False
    tenant: str = ""
    ready_at: float | None = None
    deadline: float | None = None


class Demand(Struct, frozen=True):
    """A node's free capacity for jobs of one `kind`."""

    kind: str
    free: int
    held: Mapping[str, int] = {}  # leased job counts, by tenant
    after: str = ""  # the tenant served last, as the round-robin cursor
    limit: int = 128


class Claim(Struct):
    """The jobs that one claim leased, and when to claim again."""

    jobs: list[Job]
    backlog: list[str]  # the kinds that may have more jobs ready
    next_due: float | None  # seconds until the earliest timer


def compute_fair_share(leased_count: int, free_count: int) -> int:
    """Return how many of `free_count` slots a tenant with `leased_count` jobs may take.

    A tenant may lease four times as many slots as it leaves free. A single tenant therefore gets
    four fifths, and some slots remain free with any number of busy tenants. A tenant with no leased
    job may always take one free slot.
    """
    share = (_MAX_LEASED_PER_FREE_SLOT * free_count - leased_count) // (
        _MAX_LEASED_PER_FREE_SLOT + 1
    )
    return max(share, 1 if free_count > 0 and not leased_count else 0)


def get_recheck_seconds(waited_seconds: float, jitter: float) -> float:
    """Return the fallback timer of a job that has been suspended for `waited_seconds`.

    The timer matters only if the node that would resume the job stops. `jitter` is uniform in [0,
    1).
    """
    seconds = min(_MAX_RECHECK_SECONDS, max(_MIN_RECHECK_SECONDS, waited_seconds))
    return seconds * (0.5 + jitter / 2)


def compute_backoff(
    attempts: int, jitter: float, initial_seconds: float = 1, max_seconds: float = 300
) -> float:
    """Return the retry delay in seconds after `attempts` failures.

    The delay doubles from `initial_seconds` up to `max_seconds`. `jitter`, uniform in [0, 1),
    scales it to between half and all of that.
    """
    return min(max_seconds, initial_seconds * 2.0 ** min(attempts, 30)) * (0.5 + jitter / 2)


def format_dead_letter_error(kind: str, reason: str) -> str:
    """Return the error that an entity shows while its job of `kind` is dead for `reason`."""
    return f"The {kind} job was given up after failing repeatedly ({reason}). See the server's log."


def is_dead_letter_error(error: str | None, kind: str) -> bool:
    """Return whether `error` is a result of `format_dead_letter_error` for `kind`."""
    return (error or "").startswith(format_dead_letter_error(kind, "").partition("(")[0])
