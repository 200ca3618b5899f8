"""Finds the variables that a parsed config reads and writes."""

from collections.abc import Iterator
from typing import Any

from zupflow.core.flows.fields import Config, Field, Variable, get_struct_fields
from zupflow.core.preemption import allow_preemption


def list_written_variables(config: Config) -> list[str]:
    """Return the variables that `config` sets, such as `flow.name`."""
    return [str(field) for _, field in _iterate_fields(config, "") if isinstance(field, Variable)]


def list_read_variables(config: Config, path: str) -> list[tuple[str, str]]:
    """Return each variable that `config` reads with no `default`, after its field under `path`."""
    return [
        (field_path, variable)
        for field_path, field in _iterate_fields(config, path)
        for variable in sorted(field.list_read_variables())
    ]


def _iterate_fields(value: Any, path: str) -> Iterator[tuple[str, Field]]:
    allow_preemption()
    if isinstance(value, Field):
        yield path, value
    elif isinstance(value, Config):
        for name, field in get_struct_fields(type(value)).items():
            yield from _iterate_fields(getattr(value, field.name), f"{path}.{name}".lstrip("."))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _iterate_fields(item, f"{path}[{index}]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _iterate_fields(key, path)
            yield from _iterate_fields(item, f"{path}.{str(key).removeprefix('flow.')}")
