"""`zupflow flow check` and `zupflow flow test`. Neither needs a server or a database."""

from pathlib import Path

import click

_FILES = click.argument(
    "files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)


@click.group()
def flow() -> None:
    """Check and test flows in JSON or YAML files."""


@flow.command()
@_FILES
def check(files: tuple[Path, ...]) -> None:
    """Report every error in each flow, with its line number."""
    from zupflow.cli import flow_files

    passed = [flow_files.check_file(path) for path in files]
    if not all(passed):
        raise SystemExit(1)


@flow.command()
@_FILES
@click.option("-v", "--verbose", is_flag=True, help="Print every conversation and its steps.")
def test(files: tuple[Path, ...], verbose: bool) -> None:
    """Run test scripts. Given a flow, run its `tests` and the NAME.test.yaml beside it."""
    from zupflow.cli import flow_files

    passed = [flow_files.run_test_file(path, verbose=verbose) for path in files]
    if not all(passed):
        raise SystemExit(1)
