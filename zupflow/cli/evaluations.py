"""The `zupflow eval` command."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from zupflow.cli.remote import ExitCode, find_agent_id, match_name, select_by_name, with_client
from zupflow.cli.terminal import print_json

if TYPE_CHECKING:
    from zupflow.client import Zupflow
    from zupflow.core.agents.records import Agent
    from zupflow.core.evaluations.datasets import Dataset
    from zupflow.core.evaluations.records import Evaluation

_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.05, 1
_EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("eval")
@click.argument("dataset_name", metavar="DATASET")
@click.option("--agent", "agent_name", metavar="NAME", help="By default the only agent.")
@click.option("--version", default="live", metavar="live|draft|N", help="By default live.")
@click.option(
    "--baseline",
    metavar="live|draft|N|EVALUATION_ID",
    help="What to compare with. Without it, every case must pass.",
)
@click.option("--instructions", type=_EXISTING_FILE, help="Use the instructions in this file.")
@click.option("--model", metavar="NAME", help="Use this model.")
@click.option("--grader", metavar="NAME", help="The model that grades rubrics.")
@click.option(
    "--cases",
    type=_EXISTING_FILE,
    help="First import this YAML or JSON Lines file, creating the dataset if needed.",
)
@click.option("--repetitions", type=int, default=1, help="Runs of each case.")
@click.option("--tolerance", type=float, default=0, help="The drop in a pass rate to ignore.")
@click.option("--concurrency", type=int, default=4, help="Runs in progress at once.")
@click.option("--max-tokens", type=int, help="Stop after this many tokens.")
@click.option("--max-cost", metavar="USD", help="Stop at this cost.")
@click.option(
    "--junit", type=click.Path(dir_okay=False, path_type=Path), help="Write JUnit XML to this file."
)
@with_client
def evaluate(client: "Zupflow", dataset_name: str, as_json: bool, **options: Any) -> ExitCode:
    """Evaluate an agent on DATASET, without executing any tool call.

    The exit status is 1 if a case regressed, or failed without a baseline.
    """
    from zupflow.cli import evaluation_output

    agent = client.agents.get(find_agent_id(client, options["agent_name"]))
    fields = _build_request(client, agent, options)
    dataset = _load_dataset(client, dataset_name, options["cases"])
    if not (dataset.workspace_id or agent.workspace_id):  # Include every workspace's cases.
        workspace_id = click.get_current_context().params["workspace"]
        fields["run_workspace_id"] = workspace_id or client.me().workspace_id
        client = client.shared
    evaluation = client.evaluations.create(dataset_id=dataset.id, agent_id=agent.id, **fields)
    try:
        evaluation = _wait_for_evaluation(client, evaluation)
    except KeyboardInterrupt:
        client.evaluations.cancel(evaluation.id)
        raise
    report = client.evaluations.report(evaluation.id)
    failures = [
        result
        for status in ("failed", "error")
        for result in client.evaluations.results(evaluation.id, variant="candidate", status=status)
    ]
    if as_json:
        print_json({"evaluation": evaluation, "report": report})
    else:
        evaluation_output.print_report(evaluation, report, failures)
    if junit_path := options["junit"]:
        junit_path.parent.mkdir(parents=True, exist_ok=True)
        junit_path.write_bytes(
            evaluation_output.build_junit_xml(dataset.name, evaluation, report, failures)
        )
    return ExitCode.OK if report.passed else ExitCode.FAILED


def _build_request(client: "Zupflow", agent: "Agent", options: dict[str, Any]) -> dict[str, Any]:
    fields = {name: options[name] for name in ("repetitions", "tolerance", "concurrency")}
    fields["agent_version"] = _resolve_version(agent, options["version"])
    if (baseline := options["baseline"]) and baseline.startswith("eval_"):
        fields["baseline_id"] = baseline
    elif baseline:
        fields["baseline_version"] = _resolve_version(agent, baseline)
    if options["instructions"]:
        fields["instructions"] = _read_text(options["instructions"])
    for option, field in (("model", "model_id"), ("grader", "grader_model_id")):
        if options[option]:
            models = list(client.shared.models.list())
            fields[field] = select_by_name(models, "model", options[option]).id
    if options["max_tokens"] is not None or options["max_cost"]:
        fields["budget"] = {"tokens": options["max_tokens"], "cost": options["max_cost"]}
    return fields


def _resolve_version(agent: "Agent", name: str) -> int:
    from zupflow.client import Invalid

    if name == "live":
        return agent.version
    if name == "draft":
        if not agent.draft_version:
            raise Invalid(f"The agent {agent.name} has no draft. Give live or a number.")
        return agent.draft_version
    if name.isascii() and name.isdigit():
        return int(name)
    raise Invalid(f"{name} is not a version. Give live, draft or a number.")


def _read_text(file: Path) -> str:
    from zupflow.client import Invalid

    try:
        return file.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise Invalid(f"Save {file} as UTF-8.") from None


def _load_dataset(client: "Zupflow", name: str, case_file: Path | None) -> "Dataset":
    """Return the dataset `name`, after importing `case_file` in place of its declared cases."""
    from zupflow.client import Invalid
    from zupflow.core.evaluations.datasets import parse_cases
    from zupflow.core.formats.documents import DocumentError

    datasets = list(client.datasets.list())
    if not case_file:
        return select_by_name(datasets, "dataset", name)
    try:
        parse_cases(text := _read_text(case_file))
    except DocumentError as error:
        raise Invalid(f"{case_file}:{error.line}: {error.hint}") from None
    if not match_name(datasets, name):
        datasets.append(client.datasets.create(name=name))
    dataset = select_by_name(datasets, "dataset", name)
    owner = client if dataset.workspace_id else client.shared
    owner.datasets.import_cases(dataset.id, text=text, prune=True)
    return dataset


def _wait_for_evaluation(client: "Zupflow", evaluation: "Evaluation") -> "Evaluation":
    """Return `evaluation` once it has ended, and show its progress on stderr meanwhile."""
    is_terminal, delay, last_line = sys.stderr.isatty(), _MIN_POLL_SECONDS, ""
    while True:
        line = f"{evaluation.finished_count}/{evaluation.run_count} runs"
        if line != last_line:
            click.echo(f"\r{line}" if is_terminal else line, err=True, nl=not is_terminal)
        if evaluation.status != "running":
            click.echo(err=True, nl=is_terminal)
            return evaluation
        time.sleep(delay)
        delay, last_line = min(_MAX_POLL_SECONDS, delay * 1.5), line
        evaluation = client.evaluations.get(evaluation.id)
