"""The `zupflow erase` commands."""

from typing import TYPE_CHECKING

import click

from zupflow.cli.remote import with_client
from zupflow.cli.terminal import print_json, print_text

if TYPE_CHECKING:
    from zupflow.client import Zupflow

_confirmation_option = click.confirmation_option(prompt="This cannot be undone. Erase it?")


@click.group()
def erase() -> None:
    """Erase a run, or all of a user's data."""


@erase.command("run")
@click.argument("run_id")
@_confirmation_option
@with_client
def erase_run(client: "Zupflow", run_id: str, as_json: bool) -> None:
    """Erase a run with its events, stopping it if it is unfinished."""
    client.runs.delete(run_id)
    _print_result(run_id, as_json)


@erase.command("user")
@click.argument("user")
@_confirmation_option
@with_client
def erase_user(client: "Zupflow", user: str, as_json: bool) -> None:
    """Erase USER's runs, sessions, schedules and chat contacts in the workspace."""
    client.users.delete(user)
    _print_result(user, as_json)


def _print_result(erased_id: str, as_json: bool) -> None:
    if as_json:
        print_json({"erased": erased_id})
    else:
        print_text(f"Erased {erased_id}.")
