"""The `zupflow dev` command."""

from pathlib import Path

import click

from zupflow.cli.remote import json_option
from zupflow.cli.running import run_with_settings


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@json_option
def dev(file: Path, as_json: bool) -> None:
    """Run a Python file of tools as an agent, and reload it on save.

    The file sets MODEL, BASE_URL and INSTRUCTIONS, and marks functions with @zupflow.tool. Its data
    is kept in .zupflow beside it.
    """
    from zupflow.cli.dev_server import DevServer

    run_with_settings(lambda settings: DevServer(file, settings, as_json).run())
