"""Checks and tests flows in local files. A flow's key defaults to its file's stem."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import click

from zupflow.core.errors import StartupError
from zupflow.core.flows import checks, fields
from zupflow.core.flows.programs import FlowProgram, Source
from zupflow.core.flows.registry import NodeRegistry
from zupflow.core.flows.scripts import (
    FlowTestScript,
    ScriptCase,
    ScriptCaseRunner,
    parse_inline_tests,
)
from zupflow.core.flows.simulation import FlowSimulation
from zupflow.core.formats.documents import (
    MAX_DOCUMENT_BYTES,
    Document,
    DocumentError,
    read_document,
)
from zupflow.core.formats.escaping import unescape_markdown
from zupflow.services.flows.programs import load_node_registry

_SUFFIXES = (".yaml", ".yml", ".json")


@dataclass
class _FlowFile:
    path: Path
    document: Document
    key: str
    definition: Any
    report: checks.FlowCheckReport

    def print_errors(self, *, with_warnings: bool) -> None:
        path_prefix = "" if self.definition is self.document.value else "definition."
        warnings = self.report.warnings if with_warnings else []
        for prefix, errors in (("", self.report.errors), ("warning: ", warnings)):
            numbered_errors = [
                (self.document.find_line_number(path_prefix + error.path), error)
                for error in errors
            ]
            for line_number, error in sorted(numbered_errors, key=lambda pair: pair[0]):
                click.echo(f"{self.path}:{line_number}: {prefix}{error}")


def check_file(path: Path) -> bool:
    """Print the errors of the flow or test script at `path`, and return whether it is valid."""
    document = _read_file(path)
    if document and _is_script(document):
        return _load_script(path, document) is not None
    program = document and _load_program(path, document, require_subflows=False)
    if program:
        click.echo(f"{path}: no faults in {len(program.root.source.definition['nodes'])} nodes")
    return program is not None


def run_test_file(path: Path, *, verbose: bool) -> bool:
    """Run the test script at `path`, or the tests in and beside the flow at `path`.

    Return whether all passed.
    """
    document = _read_file(path)
    if not document or _is_script(document):
        return _run_script(path, document, verbose)
    flow_file, results = _parse_flow_file(path, document), []
    if isinstance(flow_file.definition, dict) and flow_file.definition.get("tests"):
        program = _load_program(path, document, require_subflows=True)
        if not program:
            return False
        prefix = () if flow_file.definition is document.value else ("definition",)
        cases = parse_inline_tests(program)
        results.append(_run_cases(path, document, program, cases, verbose, prefix))
    if script_path := _find_sibling_file(path, f"{path.stem}.test"):
        results.append(_run_script(script_path, _read_file(script_path), verbose))
    if not results:
        click.echo(f"{path}:1: There is no test script. Write {path.stem}.test.yaml beside it.")
    return bool(results) and all(results)


def _run_script(path: Path, document: Document | None, verbose: bool) -> bool:
    loaded = document and _load_script(path, document)
    if not (document and loaded):
        return False
    script, program = loaded
    return _run_cases(path, document, program, script.tests, verbose)


def _run_cases(
    path: Path,
    document: Document,
    program: FlowProgram,
    cases: list[ScriptCase],
    verbose: bool,
    path_prefix: tuple[str, ...] = (),
) -> bool:
    failed_count = 0
    for index, case in enumerate(cases):
        runner = ScriptCaseRunner(program, case)
        error = runner.run_case()
        click.echo(f"{'FAILED' if error else 'ok    '} {case.name}")
        if error or verbose:
            _print_simulation(runner.simulation, verbose)
        if error:
            failed_count += 1
            step_path: list[str | int] = [*path_prefix, "tests", index, "steps", error[0]]
            click.echo(f"{path}:{document.find_line_number(step_path)}: {error[1]}")
    click.echo(f"{len(cases) - failed_count} passed, {failed_count} failed")
    return not failed_count


def _print_simulation(simulation: FlowSimulation, with_steps: bool) -> None:
    for message in simulation.messages:
        text = message.text if message.role == "contact" else unescape_markdown(message.text)
        buttons = "".join(f" [{label}]" for label in message.buttons)
        click.echo(f"  {message.role:>8}: {text}{buttons}")
    for step in simulation.steps if with_steps else ():
        click.echo(f"  {step.number:>8}. {step.node} {step.result}  {step.note}".rstrip())


@cache
def _load_registry() -> NodeRegistry:
    try:
        return load_node_registry()
    except StartupError as error:
        raise click.ClickException(error.message) from None


def _read_file(path: Path) -> Document | None:
    try:
        with path.open("rb") as file:
            return read_document(file.read(MAX_DOCUMENT_BYTES + 1))
    except DocumentError as error:
        click.echo(f"{path}:{error.line}: {error.hint}")
    except OSError as error:
        click.echo(f"{path}: {error.strerror}.")
    return None


def _is_script(document: Document) -> bool:
    keys = {*document.value} if isinstance(document.value, dict) else set()
    return bool({"tests", "flow"} & keys) and "nodes" not in keys


def _find_sibling_file(path: Path, stem: str) -> Path | None:
    candidates = (candidate for candidate in path.parent.iterdir() if candidate.stem == stem)
    return min(
        (candidate for candidate in candidates if candidate.suffix.lower() in _SUFFIXES),
        default=None,
    )


def _load_script(path: Path, document: Document) -> tuple[FlowTestScript, FlowProgram] | None:
    script, field_errors = fields.parse_config(document.value, FlowTestScript)
    for field_path, message in field_errors:
        click.echo(f"{path}:{document.find_line_number(field_path)}: {field_path}: {message}")
    if not script:
        return None
    explicit_path = path.parent / script.flow if script.flow else None
    flow_path = explicit_path or _find_sibling_file(path, path.stem.removesuffix(".test"))
    if not flow_path or flow_path == path or not flow_path.is_file():
        click.echo(
            f"{path}:{document.find_line_number('flow')}: flow: Name the file that holds the flow."
        )
        return None
    flow_document = _read_file(flow_path)
    program = flow_document and _load_program(flow_path, flow_document, require_subflows=True)
    return (script, program) if program else None


def _parse_flow_file(path: Path, document: Document) -> _FlowFile:
    """Parse and check a file that holds a definition or a `POST /flows` body."""
    key, definition = path.stem, document.value
    if isinstance(definition, dict) and "definition" in definition:
        key, definition = str(definition.get("key", key)), definition["definition"]
    return _FlowFile(
        path, document, key, definition, checks.check_definition(definition, _load_registry())
    )


def _load_program(path: Path, document: Document, *, require_subflows: bool) -> FlowProgram | None:
    """Load the flow at `path` with its subflows from sibling files, or print the errors.

    Without `require_subflows`, a missing subflow is not an error, since a server may have it.
    """
    root = _parse_flow_file(path, document)
    files, unreadable_paths = {root.key: root}, list[Path]()

    def list_subflows(key: str) -> list[str] | None:
        subflow_path = _find_sibling_file(path, key)
        if not subflow_path:
            click.echo(f"{path}: The subflow `{key}` was not checked: no {key}.yaml is beside it.")
        if subflow_path and (subflow_document := _read_file(subflow_path)):
            files[key] = _parse_flow_file(subflow_path, subflow_document)
            return files[key].report.list_referenced_names("flow")
        if subflow_path or require_subflows:
            unreadable_paths.append(subflow_path or path)
        return []

    checks.check_subflows(root.key, root.report, list_subflows)
    for file in files.values():
        file.print_errors(with_warnings=not require_subflows)
    if unreadable_paths or any(file.report.errors for file in files.values()):
        return None
    sources = [Source(f"flow_{key}", key, 0, file.definition) for key, file in files.items()]
    return FlowProgram(sources, _load_registry())
