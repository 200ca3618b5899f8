"""The simulator's command line: `python -m tests.simulation`."""

import multiprocessing
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator

import click

from tests.simulation.breaks import BREAKS
from tests.simulation.seeds import SeedResult, find_break_violation, find_seeds, simulate_seed
from tests.simulation.simulator import CONFIGURATION_VARIANTS, FAULTS, WORKLOADS
from tests.simulation.system import get_database_template
from zupflow.tuning import tune_process

_PROGRESS_SECONDS = 30


@click.command()
@click.option("--seeds", type=click.IntRange(1), default=200, help="How many to run.")
@click.option("--first-seed", type=int, default=0)
@click.option("--jobs", type=click.IntRange(1), default=1, help="How many processes to use.")
@click.option("--seed", type=int, help="Replay this one, and print all that happens.")
@click.option(
    "--break",
    "broken",
    type=click.Choice(["all", *BREAKS]),
    help="Break the code on purpose, and succeed only if that is caught.",
)
@click.option(
    "--with",
    "needs",
    multiple=True,
    type=click.Choice([*FAULTS, *WORKLOADS, *CONFIGURATION_VARIANTS]),
    help="Skip the seeds that lack this. It may be repeated.",
)
def main(
    seeds: int, first_seed: int, jobs: int, seed: int | None, broken: str | None, needs: list[str]
) -> None:
    """Run several Zupflow nodes under injected faults, and check the guarantees."""
    get_database_template()
    tune_process()
    if broken:
        sys.exit(_check_breaks(list(BREAKS) if broken == "all" else [broken], seeds, first_seed))
    if seed is None:
        violations = _summarize_results(
            _iter_results(find_seeds(needs, seeds, first_seed), jobs), seeds
        )
    else:
        result = simulate_seed(seed, traced=True)
        click.echo("\n".join([*result.trace, f"Digest: {result.digest}"]))
        seeds, violations = 1, _report_violations(result)
    click.echo(f"{seeds} seeds, {violations} violations")
    sys.exit(bool(violations))


def _iter_results(seeds: Iterable[int], jobs: int) -> Iterator[SeedResult]:
    if jobs == 1:
        yield from map(simulate_seed, seeds)
        return
    with multiprocessing.Pool(jobs) as pool:
        yield from pool.imap(simulate_seed, seeds, chunksize=10)


def _summarize_results(results: Iterable[SeedResult], total: int) -> int:
    counts, violations, reported_at = Counter[str](), 0, time.monotonic()
    for completed_count, result in enumerate(results, 1):
        counts += result.counts
        violations += _report_violations(result)
        if time.monotonic() - reported_at > _PROGRESS_SECONDS:
            reported_at = time.monotonic()
            click.echo(
                f"{completed_count} of {total}, with {violations} violations so far", err=True
            )
    faults = [fault for family in FAULTS.values() for fault in family]
    for title, names in (("Work", sorted(counts.keys() - faults)), ("Faults", faults)):
        click.echo("\n".join([title, *(f"{counts[name]:>11,}  {name}" for name in names)]))
    return violations


def _report_violations(result: SeedResult) -> int:
    for violation in result.violations:
        click.echo(f"Seed {result.seed}: {violation}")
    if result.violations:
        click.echo(f"Replay it with: python -m tests.simulation --seed {result.seed}")
    return len(result.violations)


def _check_breaks(names: list[str], seed_count: int, first_seed: int) -> bool:
    missed_count = 0
    for name in names:
        caught = find_break_violation(
            BREAKS[name], find_seeds(BREAKS[name].needs, seed_count, first_seed)
        )
        click.echo(f"{name}: " + ("caught by seed {}, {}".format(*caught) if caught else "MISSED"))
        missed_count += not caught
    click.echo(f"{len(names)} breaks, {missed_count} missed")
    return bool(missed_count)


if __name__ == "__main__":
    main()
