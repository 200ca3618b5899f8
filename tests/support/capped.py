"""Runs expensive cases in a child process with limits on memory and CPU time."""

import importlib.util
import resource
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
MAX_CASE_CPU_SECONDS = 4  # CPU time, which does not grow on a busy machine as wall time does
MAX_ADDRESS_SPACE_BYTES = 768 * 1024 * 1024


def run_with_resource_limits(file):
    """Run each function of the file whose name starts with `case_`. Returns their number."""
    command = [sys.executable, "-m", __name__, file]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    started_cases = result.stdout.split()
    assert result.returncode == 0, (
        f"{started_cases[-1:]} ended with {result.returncode}\n{result.stderr[-3000:]}"
    )
    return len(started_cases)


def _main(file):
    spec = importlib.util.spec_from_file_location("cases", file)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_AS, (MAX_ADDRESS_SPACE_BYTES, MAX_ADDRESS_SPACE_BYTES))
    for name, case in vars(module).items():
        if name.startswith("case_"):
            cpu_limit = int(time.process_time()) + 1 + MAX_CASE_CPU_SECONDS
            resource.setrlimit(resource.RLIMIT_CPU, (cpu_limit, resource.RLIM_INFINITY))
            print(name, flush=True)
            case()


if __name__ == "__main__":
    _main(sys.argv[1])
