"""The demo and the test harness, run from a built wheel outside the checkout."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

ROOT = Path(__file__).parents[2]
HARNESS_PROGRAM = """
import trio
import actors
import zupflow.testing
import zupflow_actors

async def main():
    async with zupflow.testing.Harness.start() as zf:
        run = await zf.run(await zf.agent(), actors.NAME)
        print(run["output"], zupflow_actors.__file__, sep="\\n")

trio.run(main)
"""


@pytest.fixture(scope="module")
def install_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("installed")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", directory]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile"]
    subprocess.run(
        [*install, "-t", directory, *directory.glob("*.whl")], check=True, capture_output=True
    )
    return directory


def start_demo(install_directory, directory, *arguments):
    env = os.environ | {"PYTHONPATH": str(install_directory), "TMPDIR": str(directory)}
    env["ZUPFLOW_DATABASE"] = str(directory / "the-users-own.db")
    command = [install_directory / "bin/zupflow", "demo", *arguments]
    return subprocess.Popen(command, cwd=directory, env=env, stdout=subprocess.PIPE, text=True)


def test_demo_refunds_once_and_leaves_no_files(install_directory, tmp_path):
    with start_demo(install_directory, tmp_path) as demo:
        output = demo.stdout.read()
    assert demo.returncode == 0
    expected_parts = (
        "Billing calls +look_up_order",
        "kill -9",
        "approved",
        r"receipt R-1\. An item that arrives broken is refunded in full\. \[1]",
        "Returns policy, Damaged items",
        "I am sorry for the trouble",
        "same customer +You prefer email",
        "another one +You have not told me",
        "made once",
        "zupflow demo --stay",
    )
    assert re.search(".*".join(expected_parts), output, re.DOTALL), output
    assert len(set(re.findall(r"process (\d+)", output))) == 2
    assert not list(tmp_path.iterdir())


def test_demo_with_stay_serves_its_console_link_and_example_request(install_directory, tmp_path):
    with start_demo(install_directory, tmp_path, "--stay") as demo:
        try:
            console_url = next(line for line in demo.stdout if "Console" in line).split()[1]
            sign_in_page = httpx.get(console_url, timeout=30, trust_env=False)
            url = next(line for line in demo.stdout if "curl" in line).split("'")[1]
            header = next(demo.stdout).split("'")[1].split(": ")
            body = {"input": "Refund order 1042"}
            run = httpx.post(url, headers=[header], json=body, timeout=30, trust_env=False).json()
        finally:
            demo.send_signal(signal.SIGINT)
    assert sign_in_page.status_code == 200
    assert "Sign in" in sign_in_page.text
    assert run["pending_approvals"][0]["tool"].endswith("refund_order")
    assert demo.returncode == 0
    assert not list(tmp_path.iterdir())


def test_harness_runs_beside_user_module_named_actors(install_directory, tmp_path):
    (tmp_path / "actors.py").write_text('NAME = "Hamlet"')
    (tmp_path / "program.py").write_text(HARNESS_PROGRAM)
    env = os.environ | {"PYTHONPATH": str(install_directory)}
    output = subprocess.check_output([sys.executable, tmp_path / "program.py"], env=env, text=True)
    package_path = install_directory / "zupflow_actors/__init__.py"
    assert output.splitlines() == ["You said: Hamlet", str(package_path)]
