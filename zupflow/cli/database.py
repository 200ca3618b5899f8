"""The `zupflow database copy` command."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from zupflow.cli.running import run_with_settings

if TYPE_CHECKING:
    from zupflow.core.settings import Settings


@click.group()
def database() -> None:
    """Move a deployment to PostgreSQL."""


@database.command()
@click.argument("source")
@click.argument("target")
def copy(source: str, target: str) -> None:
    """Copy the SQLite file SOURCE into the empty database at TARGET, a postgresql:// URL.

    Stored files are copied too, unless ZUPFLOW_OBJECTS_DIR is set. Stop the server first.
    The password can come from PGPASSWORD or ~/.pgpass.
    """
    counts = run_with_settings(lambda settings: _copy_database(settings, source, target))
    click.echo(f"Copied and counted {sum(counts.values()):,} rows in {len(counts)} tables.")
    key_file = Path(f"{source}.key")
    key_description = (
        f"the content of {key_file}" if key_file.exists() else "the current master key"
    )
    click.echo(
        "On every node, set ZUPFLOW_DATABASE to TARGET and ZUPFLOW_SECRET_KEY to "
        f"{key_description}."
    )


async def _copy_database(settings: "Settings", source: str, target: str) -> dict[str, int]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from zupflow.main import maintenance

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True)) as progress:
        task = progress.add_task("Copying rows", total=None, visible=False)
        return maintenance.copy_database(
            settings,
            source,
            target,
            lambda copied_count, total_count: progress.update(
                task, completed=copied_count, total=total_count, visible=True
            ),
        )
