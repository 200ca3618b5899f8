"""Aliases for tool parameters whose names Anthropic's API rejects, such as `$filter`.

An alias ends with a hash of the original name. It therefore collides with no other key, and
arguments can be renamed at any depth without following the schema.
"""

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec
from cachetools import LRUCache, cached
from msgspec.structs import replace

from zupflow.adapters.models.tool_cache import derive_cached
from zupflow.core.agents.turns import AssistantMessage, Completion, ModelCall, ToolSpec, Turn
from zupflow.core.formats import json_codec
from zupflow.core.records import Json

_VALID_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_INVALID_CHARACTERS = re.compile(r"[^A-Za-z0-9_.-]+")
_SCHEMA_MAPS = frozenset({"patternProperties", "$defs", "definitions"})
_PROPERTY_MAPS = frozenset({"dependentRequired", "dependentSchemas", "dependencies"})
_INSTANCE_KEYWORDS = frozenset({"const", "default", "enum", "examples"})
_PROPERTY_POINTER = re.compile(r"(?<=/properties/)[^/]+")
_CACHE_BYTES = 16 * 1024 * 1024


class _AliasedSchema(NamedTuple):
    schema: Json | None  # None if no name needs an alias
    aliases: dict[str, str]  # by original name
    cache_size: int


class PropertyAliases:
    """The aliases of one turn. `turn` is the given turn with its tools and calls renamed."""

    def __init__(self, turn: Turn) -> None:
        tools, self._aliases = derive_cached(_alias_tools, turn.tools)
        self.turn = turn
        if self._aliases:
            messages = [
                replace(message, calls=_rename_arguments(message.calls, self._aliases))
                if isinstance(message, AssistantMessage)
                else message
                for message in turn.messages
            ]
            self.turn = replace(turn, tools=tools, messages=messages)

    def restore_names(self, completion: Completion) -> Completion:
        """Return `completion` with the original names in its calls' arguments."""
        originals = {
            tool_name: {alias: name for name, alias in aliases.items()}
            for tool_name, aliases in self._aliases.items()
        }
        return replace(completion, calls=_rename_arguments(completion.calls, originals))


def _alias_tools(tools: Sequence[ToolSpec]) -> tuple[list[ToolSpec], dict[str, dict[str, str]]]:
    """Return `tools` with valid parameter names, and the aliases of each tool that has any."""
    aliased_tools, aliases_by_tool = list(tools), {}
    for index, tool in enumerate(tools):
        schema, aliases, _ = _alias_schema(msgspec.json.encode(tool.parameters))
        if schema:
            aliased_tools[index] = replace(tool, parameters=schema)
            aliases_by_tool[tool.name] = aliases
    return aliased_tools, aliases_by_tool


def _rename_arguments(
    calls: Sequence[ModelCall], names_by_tool: Mapping[str, Mapping[str, str]]
) -> list[ModelCall]:
    return [
        replace(call, arguments=_rename_keys(call.arguments, names_by_tool[call.name]))
        if call.name in names_by_tool and not json_codec.is_too_deep(call.arguments)
        else call
        for call in calls
    ]


def _rename_keys(value: Any, names: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {names.get(key, key): _rename_keys(item, names) for key, item in value.items()}
    return [_rename_keys(item, names) for item in value] if isinstance(value, list) else value


@cached(LRUCache(_CACHE_BYTES, getsizeof=lambda entry: entry.cache_size))
def _alias_schema(source: bytes) -> _AliasedSchema:
    aliases: dict[str, str] = {}
    schema = _rename_properties(msgspec.json.decode(source), aliases)
    if not aliases:
        return _AliasedSchema(None, aliases, 500 + len(source))
    return _AliasedSchema(schema, aliases, 500 + 8 * len(source))


def _get_alias(name: str, aliases: dict[str, str]) -> str:
    if _VALID_NAME.fullmatch(name):
        return name
    stem = _INVALID_CHARACTERS.sub("_", name).strip("_")[:55] or "field"
    return aliases.setdefault(name, f"{stem}_{hashlib.sha256(name.encode()).hexdigest()[:8]}")


def _rename_properties(schema: Any, aliases: dict[str, str]) -> Any:
    """Return a copy of `schema` with valid property names, and add the renamed to `aliases`."""
    if isinstance(schema, list):
        return [_rename_properties(item, aliases) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {key: _rename_in_keyword(key, value, aliases) for key, value in schema.items()}


def _rename_in_keyword(keyword: str, value: Any, aliases: dict[str, str]) -> Any:
    def rename_pointer_segment(match: re.Match[str]) -> str:
        name = unquote(match[0]).replace("~1", "/").replace("~0", "~")
        return _get_alias(name, aliases)

    if keyword in _INSTANCE_KEYWORDS:
        return value
    if keyword == "$ref" and isinstance(value, str):
        return _PROPERTY_POINTER.sub(rename_pointer_segment, value)
    if keyword == "required" and isinstance(value, list):
        return [_get_alias(name, aliases) if isinstance(name, str) else name for name in value]
    if not isinstance(value, dict):
        return _rename_properties(value, aliases)
    if keyword == "properties":
        return {
            _get_alias(name, aliases): _describe_alias(name, _rename_properties(item, aliases))
            for name, item in value.items()
        }
    if keyword in _PROPERTY_MAPS:  # Each value is a schema or a list of required names.
        return {
            _get_alias(name, aliases): _rename_in_keyword("required", item, aliases)
            for name, item in value.items()
        }
    if keyword in _SCHEMA_MAPS:
        return {name: _rename_properties(item, aliases) for name, item in value.items()}
    return _rename_properties(value, aliases)


def _describe_alias(name: str, schema: Any) -> Any:
    """Name the original in the description, because the tool's own text refers to it."""
    if _VALID_NAME.fullmatch(name) or not isinstance(schema, dict):
        return schema
    description = f"The parameter `{name}`. {schema.get('description', '')}"
    return schema | {"description": description.rstrip()}
