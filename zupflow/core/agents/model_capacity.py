"""How many requests a model may have in flight, given the outcomes of earlier ones."""

from typing import Literal

from msgspec import Struct

from zupflow.core.jobs import compute_backoff, compute_fair_share

FAILED_RUNS_TO_OPEN = 5
MAX_PAUSE_SECONDS = 15
RAMP_INTERVAL_SECONDS = 1
_RECENT_ANSWER_SECONDS = 1
_RESET_SECONDS = 120

CircuitState = Literal["closed", "open", "half_open"]
OutcomeKind = Literal["answered", "rate_limited", "unavailable"]


class RequestOutcome(Struct, frozen=True):
    """The result of a request. `answered` is any response that shows the provider is available."""

    kind: OutcomeKind
    run_id: str
    started_at: float
    retry_after: float = 0


class ModelCapacity:
    """A circuit breaker with an adaptive concurrency limit.

    A 429, or consecutive failures of `FAILED_RUNS_TO_OPEN` runs, opens the circuit for a pause.
    After it the circuit is half open and admits one probe. An answer closes it. The limit then
    grows exponentially up to half the concurrency that caused the 429, and slowly beyond that.
    """

    def __init__(self, max_concurrency: int, now: float) -> None:
        self.state: CircuitState = "closed"
        self.paused_until = now
        self.is_rate_limited = False  # whether a 429 caused the latest pause
        self._max_concurrency = max_concurrency
        self._limit = self._slow_start_limit = float(max_concurrency)
        self._failed_run_ids: set[str] = set()  # since the last answer
        self._pause_count = 0  # since the last answer
        self._opened_at = self._answered_at = -float("inf")
        self._ramped_at = now

    @property
    def is_healthy(self) -> bool:
        """Whether the circuit is closed and no request has failed since the last answer."""
        return self.state == "closed" and not self._failed_run_ids

    @property
    def is_recovering(self) -> bool:
        """Whether a pause is in effect, or still lowers the concurrency limit."""
        return self.state != "closed" or self._limit < self._max_concurrency

    def is_answering(self, now: float) -> bool:
        """Return whether a request was answered shortly before `now`."""
        return now - self._answered_at < _RECENT_ANSWER_SECONDS

    def get_limit(self, now: float, stalled_count: int, *, is_monopolized: bool = False) -> int:
        """Return the number of requests that may be in flight at `now`.

        `stalled_count` is the number in flight to the connection's other models that are not
        answering. `is_monopolized` is true if one tenant has most of the requests in flight.
        """
        if self.state == "open":
            return 0
        if self.is_answering(now):
            return int(self._limit)
        # A provider that hangs must not take every run slot of the node.
        free_count = self._max_concurrency - stalled_count
        share = compute_fair_share(0, free_count)
        if is_monopolized:  # That tenant may hold as many run slots, and must not block the others.
            share += compute_fair_share(0, free_count - share)
        return min(int(self._limit), max(1, share))

    def advance_time(self, now: float, *, has_waiters: bool) -> None:
        """Update the state and limit for `now`. The limit ramps up only if `has_waiters`."""
        if self.state == "open":
            if now >= self.paused_until:
                self.state, self._limit, self._ramped_at = "half_open", 1, now
        elif self.state == "closed" and now - self._opened_at >= _RESET_SECONDS:
            self._limit = self._slow_start_limit = self._max_concurrency
        elif not has_waiters:
            self._ramped_at = now
        elif now >= self._ramped_at + RAMP_INTERVAL_SECONDS:
            # A turn can take minutes, so the limit also grows while no request is refused.
            self._ramped_at = now
            doubled_limit = min(2 * self._limit, self._slow_start_limit)
            is_probing = self.state == "half_open" and bool(self._failed_run_ids)
            ramped_limit = 0 if is_probing else max(doubled_limit, 1.1 * self._limit)
            self._limit = min(self._max_concurrency, max(self._limit + 1, ramped_limit))

    def record_outcome(
        self, outcome: RequestOutcome, now: float, in_flight: int, jitter: float
    ) -> None:
        """Apply `outcome`. `in_flight` includes its request, and `jitter` is uniform in [0, 1)."""
        if outcome.kind == "answered":
            self._answered_at = now
        if self.state == "open" or outcome.started_at <= self._opened_at:
            # The request was sent before the circuit opened, so it says nothing about recovery.
            if outcome.kind == "rate_limited" and self.state == "open":
                self.paused_until = max(self.paused_until, now + outcome.retry_after)
        elif outcome.kind == "answered":
            self.state, self._pause_count = "closed", 0
            self._failed_run_ids.clear()
            increment = 1 if self._limit < self._slow_start_limit else 1 / self._limit
            self._limit = min(self._max_concurrency, self._limit + increment)
        elif outcome.kind == "rate_limited":
            if self.state == "closed":
                self._slow_start_limit = max(1, in_flight / 2)
            self._open_circuit(outcome, now, jitter)
        else:
            if len(self._failed_run_ids) < FAILED_RUNS_TO_OPEN:
                self._failed_run_ids.add(outcome.run_id)
            if self.state == "half_open" or len(self._failed_run_ids) >= FAILED_RUNS_TO_OPEN:
                self._open_circuit(outcome, now, jitter)

    def _open_circuit(self, outcome: RequestOutcome, now: float, jitter: float) -> None:
        pause_seconds = outcome.retry_after or compute_backoff(
            self._pause_count, jitter, max_seconds=MAX_PAUSE_SECONDS
        )
        self.is_rate_limited = outcome.kind == "rate_limited"
        self.state, self._opened_at, self.paused_until = "open", now, now + pause_seconds
        self._pause_count += 1
