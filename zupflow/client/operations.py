"""Descriptors that declare an API operation once for both the blocking and the async client.

An operation's parameters are the IDs in its path, followed by the fields of its request type.
"""

from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import aclosing
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

import msgspec
from msgspec import Struct

from zupflow.client.decoding import decode_response
from zupflow.client.modes import AsyncMode, BlockingMode
from zupflow.client.session import PATH_PARAMETER, ClientSession
from zupflow.core import limits
from zupflow.core.records import Json, Page

P = ParamSpec("P")
T = TypeVar("T")
M = TypeVar("M", bound=BlockingMode | AsyncMode)

NO_CONTENT: type[None] = type(None)


class ApiResource(Generic[M]):
    """A group of operations that share a session."""

    def __init__(self, session: ClientSession) -> None:
        self._session = session


class Operation(Generic[P, T]):
    """An operation that returns one result."""

    def __init__(
        self, route: str, execute: Callable[Concatenate[ClientSession, P], Coroutine[Any, Any, T]]
    ) -> None:
        self.route, self.execute = route, execute

    @overload
    def __get__(self, resource: ApiResource[BlockingMode], owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(
        self, resource: ApiResource[AsyncMode], owner: type
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, resource: Any, owner: type) -> Any:
        if resource is None:
            return self
        session = resource._session
        return lambda *args, **kwargs: session.mode.adapt_coroutine(
            self.execute(session, *args, **kwargs)
        )

    def by_id(self) -> "Operation[Concatenate[str, P], T]":
        """Declare a leading string path parameter to type checkers. No effect at run time."""
        return self  # type: ignore[return-value]

    def by_number(self) -> "Operation[Concatenate[int, P], T]":
        """Declare a leading integer path parameter to type checkers. No effect at run time."""
        return self  # type: ignore[return-value]


class IteratorOperation(Generic[P, T]):
    """An operation that yields its results."""

    def __init__(
        self, route: str, execute: Callable[Concatenate[ClientSession, P], AsyncGenerator[T, None]]
    ) -> None:
        self.route, self.execute = route, execute

    @overload
    def __get__(
        self, resource: ApiResource[BlockingMode], owner: type
    ) -> Callable[P, Generator[T, None, None]]: ...
    @overload
    def __get__(
        self, resource: ApiResource[AsyncMode], owner: type
    ) -> Callable[P, AsyncGenerator[T, None]]: ...
    def __get__(self, resource: Any, owner: type) -> Any:
        if resource is None:
            return self
        session = resource._session
        return lambda *args, **kwargs: session.mode.adapt_generator(
            self.execute(session, *args, **kwargs)
        )

    def by_id(self) -> "IteratorOperation[Concatenate[str, P], T]":
        """Declare a leading string path parameter to type checkers. No effect at run time."""
        return self  # type: ignore[return-value]


class _EmptyRequest(Struct):
    pass


@overload
def define_call(route: str, response_type: type[T]) -> Operation[[], T]: ...
@overload
def define_call(
    route: str, response_type: type[T], request_type: Callable[P, Struct]
) -> Operation[P, T]: ...
def define_call(route: str, response_type: Any, request_type: Any = _EmptyRequest) -> Any:
    """Return an operation that sends a `request_type` to `route` and returns a `response_type`."""

    async def execute_call(session: ClientSession, /, *args: Any, **kwargs: Any) -> Any:
        body = await session.fetch_body(route, *_split_arguments(route, request_type, args, kwargs))
        return None if response_type is NO_CONTENT else decode_response(body, response_type)

    return Operation(route, execute_call)


def define_list(
    route: str, item_type: type[T], query_type: Callable[P, Struct]
) -> IteratorOperation[P, T]:
    """Return an operation that yields every `item_type` of `route`, fetching pages lazily."""
    page_type: Any = Page[item_type]  # type: ignore[valid-type]

    async def iterate_records(
        session: ClientSession, /, *args: Any, **kwargs: Any
    ) -> AsyncGenerator[T, None]:
        ids, fields = _split_arguments(route, query_type, args, kwargs)
        fields.setdefault("limit", limits.MAX_PAGE_SIZE)
        while True:
            page = decode_response(await session.fetch_body(route, ids, fields), page_type)
            for record in page.data:
                yield record
            if not page.next_cursor:
                return
            fields["cursor"] = page.next_cursor

    return IteratorOperation(route, iterate_records)


@overload
def define_download(route: str) -> IteratorOperation[[], bytes]: ...
@overload
def define_download(route: str, query_type: Callable[P, Struct]) -> IteratorOperation[P, bytes]: ...
def define_download(route: str, query_type: Any = _EmptyRequest) -> Any:
    """Return an operation that yields the response body of `route` in chunks."""

    async def iterate_chunks(
        session: ClientSession, /, *args: Any, **kwargs: Any
    ) -> AsyncGenerator[bytes, None]:
        ids, fields = _split_arguments(route, query_type, args, kwargs)
        request = await session.build_request(route, ids, fields)
        async with aclosing(session.stream_response(request)) as chunks:
            async for chunk in chunks:
                yield chunk

    return IteratorOperation(route, iterate_chunks)


def _split_arguments(
    route: str, request_type: Any, args: tuple[Any, ...], kwargs: Json
) -> tuple[Any, Json]:
    """Return the path IDs and the provided fields. The server applies defaults to the others."""
    id_count = len(PATH_PARAMETER.findall(route))
    ids, values = args[:id_count], args[id_count:]
    if len(ids) < id_count:
        raise TypeError(f"{route} takes {id_count} id(s) first, by position.")
    record = request_type(*values, **kwargs)
    provided_fields = [*request_type.__struct_fields__[: len(values)], *kwargs]
    fields = {name: getattr(record, name) for name in provided_fields}
    return ids, msgspec.to_builtins({k: v for k, v in fields.items() if v is not msgspec.UNSET})
