"""Runs the official suite's client scenarios against the driver: `make mcp-conformance`.

Arguments: the suite's program, and then optionally the scenarios to run.
"""

import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

EXCLUDED_SCENARIOS = ("elicitation",)  # The client has no interactive user during a call.
DRIVER_COMMAND = shlex.join([sys.executable, "-m", "tests.mcp_conformance.driver"])


def list_scenarios(program):
    """Yield each client scenario with each revision it applies to. Extensions have none."""
    result = subprocess.run(
        [program, "list", "--client"], capture_output=True, text=True, check=True
    )
    for name, revisions in re.findall(r"- (\S+) \[(\d[\d,-]+)\]", result.stdout):
        if not name.startswith(EXCLUDED_SCENARIOS):
            yield from ((name, revision) for revision in revisions.split(","))


def run_scenario(program, name, revision):
    options = ["--command", DRIVER_COMMAND, "--scenario", name, "--spec-version", revision]
    result = subprocess.run([program, "client", *options], capture_output=True, text=True)
    if result.returncode:
        print(result.stdout[-3000:], result.stderr[-3000:], sep="\n", file=sys.stderr)
    print("FAILED" if result.returncode else "passed", name, revision, flush=True)
    return not result.returncode


def main(program, *scenario_names):
    selected = [
        case for case in list_scenarios(program) if not scenario_names or case[0] in scenario_names
    ]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda case: run_scenario(program, *case), selected))
    print(f"{sum(results)} of {len(results)} passed")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
