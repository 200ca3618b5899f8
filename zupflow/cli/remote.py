"""Shared options and error handling for the commands that call a server."""

from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from functools import wraps
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import click

from zupflow.cli.terminal import print_json, print_text

if TYPE_CHECKING:
    from zupflow.client import Zupflow


class _NamedRecord(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def name(self) -> str: ...


R = TypeVar("R", bound=_NamedRecord)


class ExitCode(IntEnum):
    """The exit statuses of the commands that call a server."""

    OK = 0
    FAILED = 1
    BAD_INPUT = 2  # the same as click's usage errors
    WAITING = 3
    NO_ACCESS = 4
    INTERRUPTED = 130


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
workspace_option = click.option(
    "--workspace",
    envvar="ZUPFLOW_WORKSPACE",
    metavar="ID",
    help="By default ZUPFLOW_WORKSPACE, or else the key's own or oldest.",
)


def with_client(command: Callable[..., ExitCode | None]) -> Callable[..., None]:
    """Give `command` a client, `--json` and `--workspace`, and map its errors to exit codes."""

    @json_option
    @workspace_option
    @wraps(command)
    def run_command(workspace: str | None, as_json: bool, **arguments: Any) -> None:
        from zupflow.client import Zupflow, ZupflowError

        try:
            with Zupflow(workspace_id=workspace) as client:
                client.with_retries(1).me()  # so that a wrong address is reported at once
                exit_code = command(client, as_json=as_json, **arguments)
        except ZupflowError as error:
            if as_json:
                print_json({"error": error.to_json()})
            print_text(f"Error: {error.message}", "red", err=True)
            exit_code = _EXIT_CODES_BY_STATUS.get(error.status, ExitCode.FAILED)
        except (KeyboardInterrupt, click.Abort):
            exit_code = ExitCode.INTERRUPTED
        raise SystemExit(exit_code or ExitCode.OK)

    return run_command


_EXIT_CODES_BY_STATUS = {
    **dict.fromkeys((400, 404, 413), ExitCode.BAD_INPUT),
    **dict.fromkeys((401, 403, 502, 503, 504), ExitCode.NO_ACCESS),
}


def match_name(records: Iterable[R], name: str) -> list[R]:
    """Return those of `records` that have the ID `name`, or that name in any case."""
    name = name.strip().casefold()
    return [record for record in records if name in (record.id, record.name.casefold())]


def select_by_name(records: Sequence[R], kind: str, name: str | None) -> R:
    """Return the one of `records` that matches `name`, or the only one if `name` is blank.

    Raises:
        Invalid: No record matches, or several do. The message calls them `kind`, and lists some.
    """
    from zupflow.client import Invalid

    matches = match_name(records, name) if name and name.strip() else records
    if len(matches) == 1:
        return matches[0]
    choices = "".join(f"\n  {item.id}  {item.name}" for item in (matches or records)[:20])
    problem = f"{len(matches)} {kind}s match." if matches else f"No {kind} is called {name}."
    raise Invalid(problem + (f" Give the name or id of one of these:{choices}" if choices else ""))


def find_agent_id(client: "Zupflow", name: str | None) -> str:
    """Return the ID of the agent that `select_by_name` selects. Raises `Invalid`."""
    from zupflow.client import Invalid

    if not (agents := list(client.agents.list())):
        raise Invalid("There is no agent yet. Make one with `zupflow apply` or in the Console.")
    return select_by_name(agents, "agent", name).id
