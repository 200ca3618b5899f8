"""A `zupflow serve` subprocess that tests can kill and restart. It requires the real clock."""

import json
import os
import subprocess
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import httpx
import trio

from zupflow.core.errors import StartupError
from zupflow.core.records import Json
from zupflow.tasks import open_background_nursery
from zupflow.testing.harness import Api

COMMAND = [sys.executable, "-P", "-m", "zupflow"]
_MAX_LOG_RECORDS = 10_000


class ServerProcess:
    """A server subprocess. `org` and `ws` are API clients, and `logs` holds recent log records."""

    process: trio.Process
    url: str

    def __init__(
        self,
        nursery: trio.Nursery,
        http: httpx.AsyncClient,
        settings: Json,
        arguments: Sequence[str],
    ) -> None:
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("ZUPFLOW_")}
        self.env |= {f"ZUPFLOW_{name.upper()}": str(value) for name, value in settings.items()}
        self.env["PYTHONPATH"] = _build_python_path()
        self.http = http
        self.logs: list[Json] = []
        self._nursery = nursery
        self._arguments = arguments
        self._wakeup = trio.Event()

    async def run_command(self, *arguments: str) -> str:
        """Return the output of `zupflow` with `arguments`. Raises `StartupError` if it fails."""
        result = await trio.run_process(
            [*COMMAND, *arguments],
            env=self.env,
            capture_stdout=True,
            capture_stderr=True,
            check=False,
        )
        if result.returncode:
            raise StartupError(f"`zupflow {arguments[0]}` failed. {result.stderr.decode().strip()}")
        return result.stdout.decode()

    def set_credentials(self, credentials: dict[str, str]) -> None:
        """Create `org` and `ws` from `credentials`, the output of `zupflow init --json`."""
        self.credentials = credentials
        self.org = Api(
            self.http, f"/v1/organizations/{credentials['organization_id']}", credentials["api_key"]
        )
        self.ws = Api(
            self.http, f"/v1/workspaces/{credentials['workspace_id']}", credentials["api_key"]
        )

    async def start(self) -> None:
        """Start the server on the same database, and update `url` and `http` to its port."""
        self._records_by_action: dict[str, Json] = {}
        self._has_exited = False
        run_process = partial(
            trio.run_process,
            [*COMMAND, "serve", *self._arguments],
            env=self.env,
            check=False,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            deliver_cancel=_kill_process,
        )
        self.process = await self._nursery.start(run_process)
        self._nursery.start_soon(self._read_logs)
        self.url = (await self.wait_for_log("server.started"))["url"]
        self.http.base_url = httpx.URL(self.url)

    async def wait_for_log(self, action: str) -> Json:
        """Return the current process's first log record with `action`, waiting for it if needed.

        Raises:
            StartupError: The process exited without logging `action`.
        """
        while action not in self._records_by_action:
            if self._has_exited:
                recent_output = "\n".join(
                    record.get("text") or str(record) for record in self.logs[-20:]
                )
                raise StartupError(f"The server ended without logging {action}.\n{recent_output}")
            await self._wakeup.wait()
        return self._records_by_action[action]

    async def kill(self) -> None:
        """Send SIGKILL and wait for the process to exit."""
        self.process.kill()
        await self.wait()

    def terminate(self) -> None:
        """Send SIGTERM without waiting."""
        self.process.terminate()

    async def wait(self) -> int:
        """Wait for the process to end, and return its exit status."""
        while not self._has_exited:
            await self._wakeup.wait()
        return await self.process.wait()

    async def restart(self) -> None:
        """Kill the process and start a new one."""
        await self.kill()
        await self.start()

    async def _read_logs(self) -> None:
        assert self.process.stdout
        partial_line = b""
        async with self.process.stdout as output:
            async for chunk in output:
                *lines, partial_line = (partial_line + chunk).split(b"\n")
                for record in map(_parse_log_line, lines):
                    self.logs.append(record)
                    self._records_by_action.setdefault(record["action"], record)
                del self.logs[:-_MAX_LOG_RECORDS]
                self._notify_waiters()
        self._has_exited = True
        self._notify_waiters()

    def _notify_waiters(self) -> None:
        self._wakeup.set()
        self._wakeup = trio.Event()


def _build_python_path() -> str:
    """Return a PYTHONPATH with which a subprocess imports the same Zupflow as this process."""
    # In a checkout, the two packages have different source roots.
    specs = map(find_spec, ("zupflow", "zupflow_actors"))
    source_roots = [str(Path(spec.origin).parents[1]) for spec in specs if spec and spec.origin]
    return os.pathsep.join(dict.fromkeys(source_roots))


def _parse_log_line(line: bytes) -> Json:
    text = line.decode(errors="replace")
    return json.loads(text) if text.startswith("{") else {"action": "printed", "text": text}


async def _kill_process(process: trio.Process) -> None:
    process.kill()


@asynccontextmanager
async def serve_process(
    directory: Path | str,
    *arguments: str,
    credentials: dict[str, str] | None = None,
    **settings: object,
) -> AsyncIterator[ServerProcess]:
    """Start a server with its database in `directory`, and yield it.

    Args:
        arguments: Appended to `zupflow serve`.
        credentials: Those of another server on the same database. Without them, `zupflow init` runs
            first.
        settings: Each is passed as its `ZUPFLOW_` environment variable.
    """
    defaults = {
        "database": Path(directory, "zupflow.db"),
        "listen": "127.0.0.1:0",
        "outbound_allow": "127.0.0.1",
    }
    async with (
        httpx.AsyncClient(timeout=60, trust_env=False) as http,
        open_background_nursery() as nursery,
    ):
        server = ServerProcess(nursery, http, defaults | settings, arguments)
        server.set_credentials(
            credentials or json.loads(await server.run_command("init", "--json"))
        )
        await server.start()
        yield server
