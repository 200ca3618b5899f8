"""`zupflow init` and `zupflow serve`."""

import json
import sys
from typing import TYPE_CHECKING

import click

from zupflow.cli import members
from zupflow.cli.running import require_database, run_with_settings

if TYPE_CHECKING:
    from zupflow.core.scope import Environment
    from zupflow.core.settings import Settings
    from zupflow.main import Node


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--environment", type=click.Choice(["sandbox", "production"]), default="sandbox")
def init(as_json: bool, environment: "Environment") -> None:
    """Create or migrate the database, and print a new admin key."""
    run_with_settings(lambda settings: _initialize_database(settings, environment, as_json))


@click.command()
@click.option("--role", type=click.Choice(["all", "api", "gateway", "worker"]), default="all")
@click.option(
    "--workers",
    "worker_count",
    type=click.IntRange(1, 256),
    default=1,
    metavar="N",
    help="Run N processes on one port, such as one for each core. More than 1 needs PostgreSQL.",
)
@click.option("--inherit", "descriptors", type=(int, int), hidden=True)
def serve(role: str, worker_count: int, descriptors: tuple[int, int] | None) -> None:
    """Run the server."""
    run_with_settings(lambda settings: _run_server(settings, role, worker_count, descriptors))


async def _initialize_database(
    settings: "Settings", environment: "Environment", as_json: bool
) -> None:
    from zupflow import main
    from zupflow.services.tenancy import organizations

    async with main.open_node(settings, role=None) as node:
        credentials = await organizations.initialize_organization(node.services, environment)
    if as_json:
        click.echo(json.dumps(credentials))
        return
    for name, value in credentials.items():
        click.echo(f"{name:<16} {value}")
    click.echo("Keep the key now: it is not shown again.")


async def _run_server(
    settings: "Settings", role: str, worker_count: int, descriptors: tuple[int, int] | None
) -> None:
    """`descriptors` are the sockets that a worker inherits from `workers.serve_workers`."""
    from zupflow import logs, main
    from zupflow.main import maintenance, workers

    logs.configure_logging(settings.log_level)
    # Only on a terminal: a service's output is logged, and logs must not contain a key.
    should_print_link = (
        sys.stdout.isatty() and settings.identity == "local" and role in ("all", "api")
    )
    on_ready = _print_link if should_print_link else None
    if descriptors:
        await workers.run_worker(settings, role, *descriptors)
    elif worker_count > 1:
        await workers.serve_workers(settings, role, worker_count, on_ready)
    else:
        if sys.stdout.isatty() and maintenance.is_database_missing(settings):
            await _initialize_database(settings, "sandbox", as_json=False)
        require_database(settings)
        await main.serve(settings, role, on_ready=on_ready)


async def _print_link(node: "Node", url: str) -> None:
    click.echo(f"Sign in to the Console: {await members.create_sign_in_link(node.services, url)}")
