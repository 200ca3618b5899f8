"""Choosing the tools that a page shows, since an OpenAPI app can have two thousand."""

from collections.abc import Iterable
from itertools import islice

from zupflow.core.formats import json_codec
from zupflow.core.tools.apps import Tool

_MAX_SHOWN_TOOLS = 100
_MAX_SHOWN_SCHEMA_BYTES = 32 * 1024
_SEARCHED_DESCRIPTION_CHARACTERS = 200


def search_tools(tools: Iterable[Tool], query: str) -> list[Tool]:
    """Return the first `_MAX_SHOWN_TOOLS` of `tools` that have every word of `query`.

    A tool whose name is `query` comes first, so that a search can always reach it.
    """
    tools = sorted(tools, key=lambda tool: tool.name != query)
    words = query.casefold().split()

    def has_words(tool: Tool) -> bool:
        text = f"{tool.name} {tool.description[:_SEARCHED_DESCRIPTION_CHARACTERS]}".casefold()
        return all(word in text for word in words)

    return list(islice(filter(has_words, tools), _MAX_SHOWN_TOOLS))


def count_shown_schemas(tools: list[Tool]) -> int:
    """Return how many of `tools`, from the first, a page shows with their input schemas.

    A schema can have 64 KiB, so formatting them all would block the event loop.
    """
    size = 0
    for index, tool in enumerate(tools):
        if size > _MAX_SHOWN_SCHEMA_BYTES:
            return index
        size += json_codec.measure_size(tool.input_schema)
    return len(tools)
