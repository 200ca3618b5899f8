"""An evaluation's report as terminal text and as JUnit XML."""

import re
from collections import defaultdict
from collections.abc import Sequence
from xml.etree import ElementTree

from zupflow.cli.terminal import print_text
from zupflow.core.evaluations.records import Evaluation, EvaluationResult
from zupflow.core.evaluations.reports import (
    BLOCKING_VERDICTS,
    CaseReport,
    EvaluationReport,
    ResultCounts,
)

_INVALID_XML_CHARACTER = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_JUNIT_TAGS = {"regressed": "failure", "failed": "failure", "error": "error", "pending": "error"}


def print_report(
    evaluation: Evaluation, report: EvaluationReport, failures: Sequence[EvaluationResult]
) -> None:
    """Print each case that improved or did not fully pass, and then the totals.

    `failures` are the candidate's results that did not pass.
    """
    reasons = _group_reasons(failures)
    for case in report.cases:
        if case.verdict == "improved" or case.case_id in reasons:
            color = "red" if case.verdict in BLOCKING_VERDICTS else None
            print_text(f"{case.verdict}: {_get_name(case)}: {_describe_counts(case)}", color)
            for reason in reasons.get(case.case_id, ()):
                print_text(f"  {reason}")
    if counts := ", ".join(f"{count} {name}" for name, count in report.counts.items()):
        print_text(f"Cases: {counts}.")
    if report.pass_rate is not None:
        label = " Rubric scores are model-labelled." if report.model_labelled else ""
        print_text(f"Pass rate: {report.pass_rate:.0%}.{label}")
    if difference := report.difference:
        print_text(
            f"Against the baseline: {100 * difference.mean:+.0f} points, with a "
            f"{difference.confidence_level:.0%} confidence interval from "
            f"{100 * difference.low:+.0f} to {100 * difference.high:+.0f}."
        )
    cost = f", {usage.cost} USD" if (usage := evaluation.usage).cost else ""
    print_text(f"{evaluation.id}: {usage.total_tokens:,} tokens{cost}.")
    if evaluation.status != "completed":
        print_text(_describe_failure(evaluation), "red")
    print_text(*(("Passed.", "green") if report.passed else ("Failed.", "red")))


def build_junit_xml(
    suite_name: str,
    evaluation: Evaluation,
    report: EvaluationReport,
    failures: Sequence[EvaluationResult],
) -> bytes:
    """Return a test for each case. One that fails as it did in the baseline is skipped."""
    reasons, root = _group_reasons(failures), ElementTree.Element("testsuites")
    suite_name = _escape_invalid(suite_name)
    suite = ElementTree.SubElement(root, "testsuite", name=suite_name, id=evaluation.id)

    def add_test(name: str, tag: str | None, message: str, details: Sequence[str] = ()) -> None:
        test = ElementTree.SubElement(
            suite, "testcase", classname=suite_name, name=_escape_invalid(name)
        )
        if tag:
            outcome = ElementTree.SubElement(test, tag, message=_escape_invalid(message))
            outcome.text = _escape_invalid("\n".join(details))

    for case in report.cases:
        tag = _JUNIT_TAGS.get(case.verdict) or (None if case.candidate.passed else "skipped")
        message = f"{case.verdict}: {_describe_counts(case)}"
        add_test(_get_name(case), tag, message, reasons.get(case.case_id, ()))
    if evaluation.status != "completed":
        add_test("The evaluation completes", "error", _describe_failure(evaluation))
    suite.set("tests", str(len(suite)))
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"*/{tag}"))))
    if evaluation.ended_at:
        suite.set("time", f"{(evaluation.ended_at - evaluation.created_at).total_seconds():.3f}")
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))


def _group_reasons(failures: Sequence[EvaluationResult]) -> dict[str, list[str]]:
    """Return the distinct reasons by case id, each with the first run that shows it."""
    run_ids: dict[str, dict[str, str]] = defaultdict(dict)
    for result in failures:
        messages = [
            f"Rubric score {check.score} of 5 (model-labelled): {check.message}"
            if check.model_labelled
            else check.message
            for check in result.checks
            if not check.passed
        ]
        for message in messages + ([result.error.message] if result.error else []):
            run_ids[result.case_id].setdefault(message, result.run_id)
    return {
        case_id: [f"{message} ({run_id})" for message, run_id in by_message.items()]
        for case_id, by_message in run_ids.items()
    }


def _get_name(case: CaseReport) -> str:
    return case.name or case.case_id


def _describe_counts(case: CaseReport) -> str:
    def format_counts(counts: ResultCounts) -> str:
        errors = f" ({counts.error} in error)" if counts.error else ""
        return f"{counts.passed}/{counts.passed + counts.failed}{errors}"

    baseline = f", baseline {format_counts(case.baseline)}" if case.baseline else ""
    return f"passed {format_counts(case.candidate)}{baseline}"


def _describe_failure(evaluation: Evaluation) -> str:
    return evaluation.error.message if evaluation.error else "The evaluation was cancelled."


def _escape_invalid(text: str) -> str:
    return _INVALID_XML_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)
