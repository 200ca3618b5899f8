"""Caches what is derived from a tool list, which every turn of an agent's runs repeats."""

from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter
from typing import Any, TypeVar

import msgspec
from cachetools import LRUCache

from zupflow.core.agents.turns import ToolSpec
from zupflow.core.formats.json_codec import measure_size
from zupflow.core.records import Json

T = TypeVar("T")

_MAX_CACHE_BYTES = 32 * 1024 * 1024
_MEMORY_PER_JSON_BYTE = 8

_cache = LRUCache[Hashable, tuple[Any, int, Sequence[ToolSpec]]](_MAX_CACHE_BYTES, itemgetter(1))


def derive_cached(derive: Callable[..., T], tools: Sequence[ToolSpec], *options: Hashable) -> T:
    """Return `derive(tools, *options)`, which must be serializable and is shared between callers.

    Tools are compared by identity. An entry references its tools, so their IDs stay unique.
    """
    key = derive, options, *map(id, tools)
    try:
        result: T = _cache[key][0]
    except KeyError:
        result = derive(tools, *options)
        size = 500 + _MEMORY_PER_JSON_BYTE * measure_size(tools) + measure_size(result)
        if size <= _MAX_CACHE_BYTES:
            _cache[key] = result, size, tuple(tools)
    return result


def encode_tools(
    tools: Sequence[ToolSpec], encode_tool: Callable[..., Json], *options: Hashable
) -> list[msgspec.Raw]:
    """Return the JSON of `encode_tool(tool, *options)` for each of `tools`."""
    return list(derive_cached(_encode_each_tool, tools, encode_tool, *options))


def _encode_each_tool(
    tools: Sequence[ToolSpec], encode_tool: Callable[..., Json], *options: Hashable
) -> list[msgspec.Raw]:
    return [msgspec.Raw(msgspec.json.encode(encode_tool(tool, *options))) for tool in tools]
