"""Every Console page and every API list, with each of its filters, over 100,000 stored runs."""

import os
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, get_args, get_origin

import httpx
import msgspec

from bench.measuring import BenchmarkRow, measure_median_ms, run_isolated
from bench.sample_data import QUIET_WORKSPACE, populate_database
from tests.support.console import ConsoleClient
from tests.support.receiver import FakeWebhookReceiver
from zupflow.api.framework.app import load_route_groups
from zupflow.api.framework.routing import WS
from zupflow.console.app import list_screens
from zupflow.core.records import Page
from zupflow.testing import Harness

Get = Callable[[str], Awaitable[httpx.Response]]

SETTINGS = {"retain_deliveries_days": 36_500}  # The copies' ids date from 1970.
UNMATCHED_VALUE = "nothing-has-this"
_PAGINATION_PARAMETERS = {"cursor", "limit", "after", "scan_limit"}
_STREAM_SUFFIXES = "/events", "/download", "/export.csv"
_SEARCH_FORM = re.compile(r'<form class="search" role="search">.*?</form>', re.DOTALL)


def _list_filter_values(type_info: msgspec.inspect.Type) -> list[Any]:
    """Every choice of a filter, or else a value that matches nothing."""
    match type_info:
        case msgspec.inspect.UnionType():
            return _list_filter_values(type_info.types[0])
        case msgspec.inspect.Metadata():
            return _list_filter_values(type_info.type)
        case msgspec.inspect.LiteralType():
            return list(type_info.values)
        case msgspec.inspect.DateType():
            return ["2000-01-01"]
        case msgspec.inspect.IntType():
            return [1]
        case msgspec.inspect.BoolType():
            return ["true"]
    return [UNMATCHED_VALUE]


def _iter_list_routes() -> Iterator[tuple[str, dict[str, list[Any]]]]:
    """Each list's path, and its filters."""
    for route in (route for section in load_route_groups("api") for route in section.routes):
        return_types = route.hints["return"], *get_args(route.hints["return"])
        if route.method == "GET" and any(
            get_origin(return_type) is Page for return_type in return_types
        ):
            query = route.hints.get("query")
            fields = msgspec.inspect.type_info(query).fields if query else ()  # type: ignore[attr-defined]
            yield (
                route.path,
                {
                    f.name: _list_filter_values(f.type)
                    for f in fields
                    if f.name not in _PAGINATION_PARAMETERS
                },
            )


def _iter_queries(filters: dict[str, list[Any]], ids: dict[str, str]) -> Iterator[str]:
    yield ""
    for name, values in filters.items():
        for value in [*values, *([ids[name]] if name in ids else [])]:
            yield f"?{name}={value}"
            if name != "q" and "q" in filters:
                yield f"?{name}={value}&q={UNMATCHED_VALUE}"


async def iter_api_list_urls(zf: Harness, ids: dict[str, str]) -> AsyncIterator[tuple[Get, str]]:
    get = partial(zf.http.get, headers={"Authorization": f"Bearer {zf.org.key}"})
    for path, filters in _iter_list_routes():
        path_ids = ids | {"grantee_id": ids["flow_id" if "/flows/" in path else "agent_id"]}
        if "model-connections/" in path:
            path_ids = ids | {
                "connection_id": (await zf.org.get("/model-connections"))["data"][0]["id"]
            }
        elif "/organizations/{organization_id}/installations/" in path:
            path_ids = ids | {"installation_id": ids["shared_installation_id"]}
        elif "/organizations/{organization_id}/evaluations/" in path:
            path_ids = ids | {"evaluation_id": ids["shared_evaluation_id"]}
        elif path.endswith("/contacts"):
            del filters["segment_id"]  # It must exist, and `bench.contacts` times its scan.
        elif path.endswith("/chunks"):
            del filters["q"]  # A knowledge base has its own search route.
        urls = [path.format(**path_ids)]
        if path.startswith(WS) and path.count("{") == 1:
            urls.append(path.format(workspace_id=QUIET_WORKSPACE))
        for url, query in product(urls, _iter_queries(filters, ids)):
            yield get, url + query


async def iter_console_urls(zf: Harness, ids: dict[str, str]) -> AsyncIterator[tuple[Get, str]]:
    """A page's filters are the fields of its search form."""
    console, ids = await ConsoleClient.sign_in(zf), ids | {"number": "1", "turn": "1"}
    for prefix, screen in product((console.workspace_path, console.environment), list_screens()):
        if screen.path.endswith(_STREAM_SUFFIXES):
            continue
        template = screen.path.replace("<run_id>/comparison", "<replay_id>/comparison")
        if prefix == console.environment:
            template = template.replace("<evaluation_id>", "<shared_evaluation_id>")
        path = prefix + re.sub(r"<(\w+)>", lambda name: ids[name[1]], template)
        filters: dict[str, list[Any]] = {"q": [UNMATCHED_VALUE]}
        form = "".join(_SEARCH_FORM.findall((await console.http.get(path)).text))
        for name, markup in re.findall(r'name="(\w+)"(.*?)(?=name="|$)', form, re.DOTALL):
            filters[name] = re.findall(r'<option value="([^"]+)"', markup)[:8] or [UNMATCHED_VALUE]
        for query in _iter_queries(filters, ids):
            yield console.http.get, path + query


async def _assert_success(get: Get, url: str) -> None:
    response = await get(url)
    assert response.is_success and "/login" not in response.url.path, (
        url,
        response.status_code,
        response.text[-300:],
    )


async def measure_slowest_pages(runs: int) -> dict[str, tuple[float, str, int]]:
    """Return, for each kind, the slowest page's milliseconds and URL, and the number timed."""
    slowest_by_kind = {}
    async with Harness.start(SETTINGS, outbound=FakeWebhookReceiver()) as zf:
        ids = await populate_database(zf, runs)
        zf.parts = replace(zf.parts, inline=False)
        await zf.restart()
        os.sync()
        for kind, urls in ("API list", iter_api_list_urls), ("Console page", iter_console_urls):
            timings = [
                (await measure_median_ms(partial(_assert_success, get, url), 3), url)
                async for get, url in urls(zf, ids)
            ]
            timings = [
                (ms, re.sub("_[0-9a-f]{20,}", "", page_url)) for ms, page_url in sorted(timings)
            ]
            print(
                *(f"  {ms:.0f} ms {page_url}" for ms, page_url in timings[-5:]),
                sep="\n",
                file=sys.stderr,
            )
            slowest_by_kind[kind] = (*timings[-1], len(timings))
    return slowest_by_kind


def run_benchmarks() -> Iterator[BenchmarkRow]:
    for kind, (ms, page_url, count) in run_isolated(
        "bench.pages:measure_slowest_pages", runs=100_000
    ).items():
        description = (
            f"The slowest of {count} {kind}s and filters, 100,000 runs stored (`{page_url}`)"
        )
        yield BenchmarkRow(description, "ms", ms, at_most=100)
