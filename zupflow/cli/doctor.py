"""The `zupflow doctor` command."""

import click

from zupflow.cli.remote import ExitCode, json_option
from zupflow.cli.terminal import print_json, print_text

_COLORS = {"ok": "green", "note": "yellow", "problem": "red"}


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Diagnose problems that prevent agents from responding."""
    from zupflow.cli.findings import run_checks

    findings = []
    for finding in run_checks():
        findings.append(finding)
        if not as_json:
            print_text(f"{finding.status:<9}", _COLORS[finding.status], nl=False)
            print_text(f"{finding.subject}: {finding.detail}")
    if as_json:
        print_json(findings)
    raise SystemExit(
        ExitCode.FAILED if any(finding.status == "problem" for finding in findings) else ExitCode.OK
    )
