"""Shared setup for the commands that open the database."""

import os
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

import click

if TYPE_CHECKING:
    from zupflow.core.settings import Settings
    from zupflow.services.context import Services

T = TypeVar("T")


def run_with_settings(command: Callable[["Settings"], Awaitable[T]]) -> T:
    """Run `command` with the environment's settings. A `ZupflowError` exits with status 1."""
    import trio

    from zupflow.core.errors import ZupflowError
    from zupflow.core.settings import Settings

    try:
        return trio.run(command, Settings.read(os.environ))
    except* ZupflowError as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise click.ClickException(str(error)) from None


def run_with_services(operation: Callable[["Services"], Awaitable[T]]) -> T:
    """Run `operation` on the existing database, which a server may have open."""
    from zupflow import main

    async def run_operation(settings: "Settings") -> T:
        require_database(settings)
        async with main.open_node(settings, role=None) as node:
            return await operation(node.services)

    return run_with_settings(run_operation)


def require_database(settings: "Settings") -> None:
    """Raise `click.ClickException` if `settings.database` is a missing SQLite file."""
    from zupflow.main import maintenance

    if maintenance.is_database_missing(settings):
        raise click.ClickException(
            "There is no database. Check ZUPFLOW_DATABASE, or run `zupflow init` first."
        )
