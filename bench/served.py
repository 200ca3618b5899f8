"""The standard run through the API, with the model and the MCP server over loopback HTTP."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import repeat
from typing import Any

import httpx

from bench.measuring import BASELINE_CONCURRENCIES, BenchmarkRow
from bench.peers import AGNO_RUNS_PATH
from bench.prompt_data import get_prompt
from bench.runs import ENGINES
from bench.sockets import (
    build_form_request,
    build_post_request,
    find_free_port,
    measure_load,
    start_listening_process,
    start_server_process,
)

RUN_REQUEST = {"input": "Where are my orders?"}
EXPECTED_OUTPUT = b"Both have shipped."
ZUPFLOW_COMMAND = [sys.executable, "-m", "zupflow"]


class Deployment:
    """A database, and real server processes on it."""

    def __init__(self, database: str, checkout: str | None = None, **settings: object) -> None:
        """`checkout` is the directory of another version of Zupflow, to run in place of this."""
        defaults = {"database": database, "outbound_allow": "127.0.0.1", "log_level": "warning"}
        self.env = os.environ | {
            f"ZUPFLOW_{k.upper()}": str(v) for k, v in (defaults | settings).items()
        }
        self._checkout = checkout
        if checkout:
            self.env["PYTHONPATH"] = os.path.abspath(f"{checkout}/actors")
        created = json.loads(
            subprocess.check_output(
                [*ZUPFLOW_COMMAND, "init", "--json"], env=self.env, cwd=checkout
            )
        )
        self.key = created["api_key"]
        self.org = f"/v1/organizations/{created['organization_id']}"
        self.ws = f"/v1/workspaces/{created['workspace_id']}"

    @contextmanager
    def start_node(self, role: str = "all") -> Iterator[int]:
        self.port = find_free_port()
        env = self.env | {"ZUPFLOW_LISTEN": f"127.0.0.1:{self.port}"}
        with start_listening_process(
            [*ZUPFLOW_COMMAND, "serve", "--role", role], self.port, env=env, cwd=self._checkout
        ) as self.process:
            yield self.port

    def send_request(self, method: str, path: str, /, **body: object) -> Any:
        url, headers = (
            f"http://127.0.0.1:{self.port}{path}",
            {"Authorization": f"Bearer {self.key}"},
        )
        response = httpx.request(method, url, json=body or None, headers=headers, trust_env=False)
        assert response.is_success, response.text
        return response.json()

    def create_resource(self, path: str, **body: object) -> str:
        return str(self.send_request("POST", path, **body)["id"])

    def create_agent(self, model_port: int, scheme: str = "http") -> str:
        org, url = self.org, f"{scheme}://127.0.0.1:{model_port}/v1"
        connection_id = self.create_resource(
            f"{org}/model-connections", provider="openai_compatible", base_url=url
        )
        model = self.create_resource(f"{org}/models", connection_id=connection_id, name="bench")
        instructions = get_prompt(url).instructions
        return self.create_resource(
            f"{org}/agents", name="Support", instructions=instructions, model_id=model
        )

    def prepare_standard_run(
        self, stub_port: int, scheme: str = "http", level: str = "allow"
    ) -> Iterator[bytes]:
        org, url = self.org, f"{scheme}://127.0.0.1:{stub_port}/mcp"
        agent = self.create_agent(stub_port, scheme)
        levels = {tool["name"]: level for tool in get_prompt(url).tools}
        app = self.create_resource(f"{org}/apps", key="shop", name="Shop", mcp_url=url, auth="none")
        self.send_request("PATCH", f"{org}/apps/{app}/tool-levels", levels=levels)
        self.create_resource(f"{self.ws}/installations", app_id=app)
        self.create_resource(f"{org}/agents/{agent}/grants", app_id=app, tools=list(levels))
        return repeat(
            build_post_request(f"{self.ws}/agents/{agent}/runs?wait=55", RUN_REQUEST, self.key)
        )


@contextmanager
def start_deployment(checkout: str | None = None) -> Iterator[Deployment]:
    """Yield a deployment with a temporary SQLite database and one running node."""
    with (
        tempfile.TemporaryDirectory() as directory,
        (deployment := Deployment(f"{directory}/zupflow.db", checkout)).start_node(),
    ):
        yield deployment


def measure_zupflow(
    stub_port: int, connections: int, scheme: str = "http", **timing: float
) -> float:
    with start_deployment() as deployment:
        requests = deployment.prepare_standard_run(stub_port, scheme)
        return measure_load([deployment.port], requests, EXPECTED_OUTPUT, connections, **timing)


def measure_peer(stub_url: str, target: str, request: bytes, **arguments: str) -> float:
    with (
        tempfile.TemporaryDirectory() as directory,
        start_server_process(target, directory=directory, stub_url=stub_url, **arguments) as port,
    ):
        return max(
            measure_load([port], repeat(request), EXPECTED_OUTPUT, connections)
            for connections in BASELINE_CONCURRENCIES
        )


def compare_with_peers(description: str, stub_port: int, scheme: str = "http") -> BenchmarkRow:
    """Return the row of Zupflow's rate beside the best peer's, and print every peer's."""
    url, request = f"{scheme}://127.0.0.1:{stub_port}", build_post_request("/runs", RUN_REQUEST)
    peer_rates = {
        f"{engine} behind FastAPI": measure_peer(
            url, "bench.peers:serve_engine", request, engine=engine
        )
        for engine in ENGINES
    }
    request = build_form_request(AGNO_RUNS_PATH, message=RUN_REQUEST["input"], stream="false")
    peer_rates["Agno AgentOS"] = measure_peer(url, "bench.peers:serve_agno", request)
    print(f"  {description}: {peer_rates}", file=sys.stderr)
    best = max(peer_rates, key=peer_rates.__getitem__)
    rate = measure_zupflow(stub_port, 64, scheme)
    return BenchmarkRow(description, "runs/s", rate, best, peer_rates[best], at_least=6)


def run_benchmarks() -> Iterator[BenchmarkRow]:
    with start_server_process("bench.sockets:serve_stubs") as stub_port:
        yield (row := compare_with_peers("Standard run over HTTP", stub_port))
    with start_server_process("bench.sockets:serve_stubs", model_seconds=1) as stub_port:
        slow_model_rate = measure_zupflow(stub_port, 1000, seconds=15, warm_up=6)
    description, ceiling = (
        "The same, 1,000 in flight on a 1 s model",
        min(row.value, 1000 / 3),
    )
    yield BenchmarkRow(
        description,
        "runs/s",
        slow_model_rate,
        "the lower of the above and 333",
        ceiling,
        at_least=0.8,
    )
