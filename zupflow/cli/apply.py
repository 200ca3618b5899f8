"""The `zupflow apply` command."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from zupflow.cli.remote import ExitCode, with_client
from zupflow.cli.terminal import format_compact_json, print_json, print_text

if TYPE_CHECKING:
    from zupflow.cli.tool_warnings import GrantWarning
    from zupflow.client import Zupflow
    from zupflow.manifests.apply_state import FieldDifference, ManifestChange

_LISTING_TIMEOUT_SECONDS = 5
_SIGNS = {"create": "+", "update": "~", "delete": "-", "keep": "?"}
_COLORS = {"+": "green", "~": "yellow", "-": "red"}


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")
@click.option(
    "--prune", is_flag=True, help="Delete resources that the file's sections do not list."
)
@with_client
def apply(client: "Zupflow", file: Path, dry_run: bool, prune: bool, as_json: bool) -> ExitCode:
    """Make the environment match a YAML or JSON manifest."""
    from zupflow.manifests import applying, reading
    from zupflow.manifests.entries import ManifestError

    changes: list[ManifestChange] = []

    def report_change(change: "ManifestChange") -> None:
        changes.append(change)
        if not as_json:
            _print_change(change, verbose=dry_run)

    errors, ids = [], {}
    try:
        manifest = reading.read_manifest(reading.load_file(file), os.environ)
        ids = applying.apply_manifest(client, manifest, report_change, prune=prune, dry_run=dry_run)
    except ManifestError as manifest_error:
        errors = sorted(
            {*manifest_error.errors, *applying.find_server_errors(client, manifest_error.manifest)}
        )
    for error in errors:
        print_text(str(error), "red", err=True)
    # After a dry run with changes, the server's state does not reflect the manifest.
    is_applied = not errors and not (dry_run and any(change.action != "keep" for change in changes))
    warnings = _check_grants(client, ids.values()) if is_applied else []
    for warning in warnings:
        print_text(f"Warning: {warning.subject}: {warning.message}", "yellow", err=True)
    counts = Counter(change.action for change in changes if change.action != "keep")
    if as_json:
        ids_by_name = (
            {}
            if dry_run
            else {f"{kind}/{name}": record_id for (kind, name), record_id in ids.items()}
        )
        print_json({"changes": changes, "faults": errors, "warnings": warnings, "ids": ids_by_name})
    elif errors:
        print_text("The changes above were made." if counts else "Nothing was changed.", err=True)
    else:
        summary_template = "{count} to {action}" if dry_run else "{count} {action}d"
        parts = [
            summary_template.format(count=count, action=action) for action, count in counts.items()
        ]
        print_text(f"{', '.join(parts) or 'Nothing to change'}.")
    if errors:
        return ExitCode.FAILED if counts else ExitCode.BAD_INPUT
    return ExitCode.OK


def _check_grants(client: "Zupflow", entry_ids: Iterable[str]) -> list["GrantWarning"]:
    """Return the granted tools that the manifest's agents and flows lack in the workspace."""
    from zupflow.cli.tool_warnings import find_grant_warnings
    from zupflow.client import ZupflowError

    try:
        timeout = _LISTING_TIMEOUT_SECONDS
        return list(find_grant_warnings(client, entry_ids, listing_timeout=timeout))
    except ZupflowError as error:  # The manifest is applied, so this must not fail the command.
        print_text(f"Grants were not checked. {error.message}", "yellow", err=True)
        return []


def _print_change(change: "ManifestChange", *, verbose: bool) -> None:
    sign, note = _SIGNS[change.action], ""
    if change.action == "keep":
        note = " is not in the manifest. --prune deletes it."
    elif change.action == "update" and not verbose:
        note = f": {', '.join(change.fields)}"
    print_text(f"{sign} {change.kind} {change.name}{note}", _COLORS.get(sign))
    for name, difference in change.fields.items() if verbose else ():
        for line in _format_difference(name, difference, is_new=change.action == "create"):
            print_text(f"    {line}", _COLORS.get(line[2:3]) if line.startswith("  ") else None)


def _format_difference(name: str, difference: "FieldDifference", *, is_new: bool) -> Iterator[str]:
    from difflib import unified_diff

    before, after = format_compact_json(difference.before), format_compact_json(difference.after)
    if len(before) + len(after) < 80:
        yield f"{name}: {after}" if is_new else f"{name}: {before} → {after}"
        return
    yield f"{name}:"
    lines = list(
        unified_diff(
            _split_value_lines(difference.before), _split_value_lines(difference.after), n=2
        )
    )[3:]
    yield from ("   …" if line.startswith("@@") else f"  {line}" for line in lines)


def _split_value_lines(value: Any) -> list[str]:
    import json

    if value is None:
        return []
    text = value if isinstance(value, str) else json.dumps(value, indent=1, ensure_ascii=False)
    return text.split("\n")
