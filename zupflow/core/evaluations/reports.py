"""Comparing an evaluation with its baseline, case by case and overall."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import Literal

from msgspec import Struct

from zupflow.core.evaluations.datasets import CaseId

CONFIDENCE_LEVEL = 0.95
_ROUNDING_MARGIN = 1e-9

Verdict = Literal["regressed", "improved", "unchanged", "passed", "failed", "error", "pending"]
"""The first three compare a case with its baseline. `passed` and `failed` mean that it has none."""


class ResultCounts(Struct):
    """The results of the repetitions of one case."""

    passed: int = 0
    failed: int = 0
    error: int = 0
    running: int = 0

    @property
    def pass_rate(self) -> float | None:
        """The share of the graded repetitions that passed, or None if there are none."""
        return self.passed / graded if (graded := self.passed + self.failed) else None


class CaseReport(Struct, kw_only=True):
    case_id: CaseId
    name: str | None  # null if the case has been deleted
    verdict: Verdict = "pending"
    candidate: ResultCounts
    baseline: ResultCounts | None = (
        None  # null if the baseline did not run this version of the case
    )
    model_labelled: bool = False  # whether a rubric contributed to a result


class Difference(Struct, frozen=True, kw_only=True):
    """The candidate's mean pass rate minus the baseline's, and its confidence interval."""

    mean: float
    low: float
    high: float
    case_count: int  # that both have results for
    confidence_level: float = CONFIDENCE_LEVEL
    method: str = "bonett_price"


class EvaluationReport(Struct, kw_only=True):
    passed: bool  # whether it completed, and no case is regressed, failed, in error or pending
    pass_rate: float | None
    baseline_pass_rate: float | None
    difference: Difference | None
    counts: dict[str, int]  # of cases, by verdict
    model_labelled: bool
    cases: list[CaseReport]  # those that need attention first


_VERDICT_ORDER: tuple[Verdict, ...] = (
    *("regressed", "failed", "error", "pending"),
    *("improved", "unchanged", "passed"),
)
BLOCKING_VERDICTS = _VERDICT_ORDER[:4]


def estimate_difference(differences: Sequence[float]) -> Difference:
    """Return the mean of the per-case `differences`, each in [-1, 1], and its interval.

    This is Bonett and Price's adjusted Wald interval for paired proportions: it adds one pair that
    differs in each direction, so that it is never empty. With repetitions, a case contributes its
    difference in pass rate. Cases are the sampling unit, since repetitions are not independent.
    """
    adjusted = [*differences, 1, -1]
    center = fmean(adjusted)
    variance = fmean([(value - center) ** 2 for value in adjusted])
    z_score = NormalDist().inv_cdf((1 + CONFIDENCE_LEVEL) / 2)
    margin = z_score * math.sqrt(variance / len(adjusted))
    return Difference(
        mean=fmean(differences),
        low=max(-1.0, center - margin),
        high=min(1.0, center + margin),
        case_count=len(differences),
    )


def build_report(
    cases: list[CaseReport], tolerance: float, *, is_complete: bool
) -> EvaluationReport:
    """Return the report on `cases`, whose verdicts it sets. A drop up to `tolerance` is ignored."""
    rates, baseline_rates, differences = [], [], []
    for case in cases:
        case.verdict = _decide_verdict(case, tolerance + _ROUNDING_MARGIN)
        if (rate := case.candidate.pass_rate) is None:
            continue
        rates.append(rate)
        if case.baseline and (baseline_rate := case.baseline.pass_rate) is not None:
            baseline_rates.append(baseline_rate)
            differences.append(rate - baseline_rate)
    verdicts = [case.verdict for case in cases]
    return EvaluationReport(
        passed=is_complete and bool(cases) and {*verdicts}.isdisjoint(BLOCKING_VERDICTS),
        pass_rate=fmean(rates) if rates else None,
        baseline_pass_rate=fmean(baseline_rates) if baseline_rates else None,
        difference=estimate_difference(differences) if differences else None,
        counts={name: verdicts.count(name) for name in _VERDICT_ORDER if name in verdicts},
        model_labelled=any(case.model_labelled for case in cases),
        cases=sorted(cases, key=lambda case: _VERDICT_ORDER.index(case.verdict)),
    )


def _decide_verdict(case: CaseReport, tolerance: float) -> Verdict:
    candidate, baseline = case.candidate, case.baseline or ResultCounts()
    if candidate.running or baseline.running or candidate == ResultCounts():
        return "pending"
    if (rate := candidate.pass_rate) is None:
        return "error"
    if (baseline_rate := baseline.pass_rate) is None:
        return "failed" if 1 - rate > tolerance else "passed"
    if abs(rate - baseline_rate) <= tolerance:
        return "unchanged"
    return "improved" if rate > baseline_rate else "regressed"
