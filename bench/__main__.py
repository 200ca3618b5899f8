"""`python -m bench [NAME...]`: run the benchmarks, and print their rows as Markdown."""

import os
import sys
from importlib import import_module
from pathlib import Path

from bench.chart import render_chart
from bench.measuring import BenchmarkRow

BENCHMARK_NAMES = (
    "runs",
    "served",
    "prompts",
    "streams",
    "listeners",
    "postgres",
    "jobs",
    "channels",
    "flows",
    "builder",
    "scale",
    "knowledge",
    "pages",
    "inbox",
    "contacts",
    "broadcasts",
    "stalls",
    "tracing",
    "wide",
)


def format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def format_row(row: BenchmarkRow) -> str:
    suffix = "×" if row.baseline_name else f" {row.unit}"
    target = f"≥ {row.at_least:g}" if row.at_least else f"≤ {row.at_most:g}" if row.at_most else ""
    cells = [
        row.description,
        f"{format_number(row.value)} {row.unit}",
        f"{row.baseline_name}: {format_number(row.baseline_value)}" if row.baseline_name else "",
        f"{format_number(row.ratio)}×" if row.baseline_name else "",
        target and target + suffix + ("" if row.meets_target else " (missed)"),
    ]
    return f"| {' | '.join(cells)} |"


def main(names: list[str]) -> None:
    if unknown := set(names) - set(BENCHMARK_NAMES):
        sys.exit(f"Unknown benchmark: {', '.join(unknown)}. Choose: {', '.join(BENCHMARK_NAMES)}.")
    modules = [import_module(f"bench.{name}") for name in names or BENCHMARK_NAMES]
    rows: list[BenchmarkRow] = []
    try:
        for module in modules:
            rows.extend(module.run_benchmarks())
    finally:  # What has taken minutes to measure is shown even if a later benchmark fails.
        print("| Work | Zupflow | Beside | Ratio | Target |\n| --- | --- | --- | --- | --- |")
        print(*map(format_row, rows), sep="\n")
    if path := os.environ.get("CHART"):
        Path(path).write_text(render_chart(rows), "utf-8")


main(sys.argv[1:])
