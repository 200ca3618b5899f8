"""Read transactions, whose concurrent queries share round trips."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

import greenback
import trio
from greenlet import getcurrent, greenlet  # type: ignore[import-untyped]

from zupflow.adapters.postgres.connection import PostgresConnectionPool, is_contention, is_outage
from zupflow.adapters.postgres.dialect import Statement, build_statement
from zupflow.adapters.postgres.transactions import (
    SET_ORGANIZATION_SQL,
    TRANSACTION_SETTINGS_SQL,
    DatabaseClock,
    get_organization_setting,
)
from zupflow.adapters.sql.engine.transaction import Params, Row, Transaction
from zupflow.core.ids import IdGenerator

T = TypeVar("T")

_WORKER_COUNT = 4
_MAX_PENDING_QUERIES = 10_000
_QUERY_BATCH_SIZE = 64
_MAX_IDLE_RUNNERS = 128


class PendingQuery:
    """A query and, once `done` is set, its rows, its error, or None if it timed out."""

    __slots__ = ("deadline", "done", "organization", "result", "statement")

    def __init__(self, organization: str, statement: Statement, deadline: float) -> None:
        self.organization, self.statement, self.deadline = organization, statement, deadline
        self.result: list[Row] | Exception | None = None
        self.done = trio.Event()


class PostgresReadTransaction(Transaction):
    """A read-only `Transaction`. Each query has its own snapshot, with all earlier commits."""

    def __init__(
        self,
        execute_query: Callable[[PendingQuery], None],
        now: float,
        ids: IdGenerator,
        organization_id: str | None,
        deadline: float,
    ) -> None:
        super().__init__(now, ids)
        self._execute_query, self._deadline = execute_query, deadline
        self._organization = get_organization_setting(organization_id)

    def fetch_all(self, sql: str, params: Params = ()) -> list[Row]:
        query = PendingQuery(self._organization, build_statement(sql, params), self._deadline)
        self._execute_query(query)
        if query.result is None:
            raise trio.TooSlowError
        if isinstance(query.result, Exception):
            raise query.result
        return query.result

    def execute(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("A read can neither write nor lock.")

    execute_many = execute_or_raise = acquire_lock = append_rows = increment_counters = (
        execute_deferred
    ) = _insert_rows = execute


class ReadBatcher:
    """Runs read queries on pooled connections. Its methods store the outcome in the query."""

    def __init__(self, pool: PostgresConnectionPool, clock: DatabaseClock) -> None:
        self._pool, self._clock = pool, clock
        self._send_channel, self._receive_channel = trio.open_memory_channel[PendingQuery](
            _MAX_PENDING_QUERIES
        )
        self._idle_runners: list[greenlet] = []

    def start_workers(self, nursery: trio.Nursery) -> None:
        """Start the tasks that serve `execute_batched` in `nursery`."""
        for _ in range(_WORKER_COUNT):
            nursery.start_soon(self._run_worker)

    def execute_unbatched(self, query: PendingQuery) -> None:
        """Run `query` alone with a custom plan, which is worth its cost for a long read."""
        self._execute_with_retry([query], "force_custom_plan")

    async def run_batched(self, function: Callable[[], T]) -> T:
        """Return the result of `function`, whose queries must use `execute_batched`.

        It runs in a reused greenlet, since a `greenback` portal costs more than a short query does.
        """
        runner = self._idle_runners.pop() if self._idle_runners else greenlet(_run_functions)
        message: PendingQuery | list[T] = runner.switch(function)
        while isinstance(message, PendingQuery):
            try:
                self._send_channel.send_nowait(message)
            except trio.WouldBlock:
                await self._send_channel.send(message)
            await message.done.wait()
            message = runner.switch()
        if len(self._idle_runners) < _MAX_IDLE_RUNNERS:
            self._idle_runners.append(runner)
        return message.pop()

    def execute_batched(self, query: PendingQuery) -> None:
        """Run `query` in one round trip with other waiting queries, from within `run_batched`."""
        _switch_to_parent(query)

    async def _run_worker(self) -> None:
        async for first_query in self._receive_channel:
            count = min(
                self._receive_channel.statistics().current_buffer_used, _QUERY_BATCH_SIZE - 1
            )
            queries = [first_query, *(self._receive_channel.receive_nowait() for _ in range(count))]
            now = trio.current_time()
            if unexpired := [query for query in queries if query.deadline > now]:
                with trio.move_on_at(min(query.deadline for query in unexpired)):
                    await greenback.with_portal_run_sync(
                        self._execute_with_retry, unexpired, "force_generic_plan"
                    )
            for query in queries:
                query.done.set()

    def _execute_with_retry(
        self, queries: Sequence[PendingQuery], plan_cache_mode: str, *, can_retry: bool = True
    ) -> None:
        try:
            self._execute_queries(queries, plan_cache_mode)
        except Exception as error:
            is_retryable = is_outage(error) or is_contention(error)
            if is_retryable and can_retry:  # on a new connection, in case the server has restarted
                self._execute_with_retry(queries, plan_cache_mode, can_retry=False)
            elif is_retryable or len(queries) == 1:
                for query in queries:
                    query.result = error
            else:  # One query caused the error, and must not fail the others.
                for query in queries:
                    self._execute_with_retry([query], plan_cache_mode)

    def _execute_queries(self, queries: Sequence[PendingQuery], plan_cache_mode: str) -> None:
        organization = queries[0].organization
        statements = [build_statement(TRANSACTION_SETTINGS_SQL, (organization, plan_cache_mode))]
        result_indexes = []
        for query in queries:
            if query.organization != organization:
                organization = query.organization
                statements.append(build_statement(SET_ORGANIZATION_SQL, (organization,)))
            result_indexes.append(len(statements))
            statements.append(query.statement)
        with self._pool.acquire_connection() as connection:
            results = connection.execute_pipeline(statements)
            self._clock.set_server_time(float(results[0].get_value(0, 0) or 0))
            for query, index in zip(queries, result_indexes, strict=True):
                query.result = connection.load_rows(results[index])


def _run_functions(function: Callable[[], object]) -> None:
    """Run each function that the parent sends. It takes the result out of the list it receives."""
    while True:
        function = _switch_to_parent([function()])


def _switch_to_parent(message: object) -> Any:
    parent = getcurrent().parent
    assert parent is not None
    return parent.switch(message)
