"""`zupflow backup`, `restore`, `compact`, `resume` and `rotate-key`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from zupflow.cli.running import require_database, run_with_services, run_with_settings

if TYPE_CHECKING:
    from zupflow.core.settings import Settings


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
def backup(file: Path) -> None:
    """Copy the database and its stored files to FILE. The server can keep running."""
    run_with_settings(lambda settings: _back_up_database(settings, file))


@click.command()
@click.argument(
    "file", type=click.Path(exists=True, dir_okay=False, path_type=Path), required=False
)
@click.option("--replace", is_flag=True, help="Move an existing database aside.")
@click.option("--in-place", is_flag=True, help="Prepare a database that another tool restored.")
def restore(file: Path | None, replace: bool, in_place: bool) -> None:
    """Restore the database from FILE, with everything paused. Stop the server first."""
    if bool(file) == in_place:
        raise click.UsageError("Give either a backup file or --in-place.")
    run_with_settings(lambda settings: _restore_database(settings, file, replace))


@click.command()
def compact() -> None:
    """Rebuild a SQLite file to remove all traces of erased rows. Stop the server first."""
    run_with_settings(_compact_database)


@click.command()
def resume() -> None:
    """Resume every paused environment, as after a restore."""
    resumed_count = run_with_services(
        lambda services: services.stores.controls.resume_all_environments()
    )
    click.echo(
        f"Resumed {resumed_count} environments." if resumed_count else "No environment is paused."
    )


@click.command()
def rotate_key() -> None:
    """Re-encrypt every secret's key under a new master key. If interrupted, run it again."""
    run_with_settings(_rotate_key)


async def _back_up_database(settings: "Settings", file: Path) -> None:
    from zupflow.main import maintenance

    require_database(settings)
    key_description, missing_count = maintenance.back_up_database(settings, file)
    click.echo(f"Backed up to {file} ({file.stat().st_size:,} bytes).")
    click.echo(f"Restoring it needs the key in {key_description}.")
    click.echo("The key is not in the backup. Keep a copy of it somewhere else.")
    if missing_count:
        click.echo(
            f"Warning: the backup lacks {missing_count} stored files. They were erased just now, "
            f"or are not in {settings.objects_path}. Use the server's ZUPFLOW_OBJECTS_DIR.",
            err=True,
        )


async def _compact_database(settings: "Settings") -> None:
    from zupflow.main import maintenance

    require_database(settings)
    maintenance.compact_database(settings)
    click.echo(f"Compacted to {Path(settings.database).stat().st_size:,} bytes.")


async def _restore_database(settings: "Settings", file: Path | None, replace: bool) -> None:
    from zupflow.main import maintenance

    if not file:
        require_database(settings)
    elif not replace and Path(settings.database).exists():
        raise click.ClickException(f"{settings.database} exists. Pass --replace to set it aside.")
    await maintenance.restore_database(settings, file)
    click.echo("Restored. Everything is paused until you run `zupflow resume`.")
    click.echo("Unfinished runs need approval for their calls, which may have been made since.")


async def _rotate_key(settings: "Settings") -> None:
    from zupflow.main import maintenance

    require_database(settings)
    if settings.secret_key and not settings.previous_secret_key:
        raise click.ClickException(
            "Put the present key in ZUPFLOW_PREVIOUS_SECRET_KEY and a new one, as from "
            "`openssl rand -base64 32`, in ZUPFLOW_SECRET_KEY."
        )
    rotation = await maintenance.rotate_master_key(settings)
    click.echo(f"{rotation.moved} secrets are now under the key in {rotation.new_key}.")
    if rotation.unreadable:
        click.echo(f"{rotation.unreadable} could be decrypted with neither key, and are unchanged.")
    if rotation.retired_to:
        click.echo(f"Earlier backups need the old key, which is now in {rotation.retired_to}.")
    else:
        click.echo("Unset ZUPFLOW_PREVIOUS_SECRET_KEY, but keep that key for earlier backups.")
