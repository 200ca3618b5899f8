"""Runs `zupflow` commands against a harness, and fakes a local Ollama server."""

import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import trio
from click.testing import CliRunner
from quart import request
from quart_trio import QuartTrio

from tests.support.loopback import serve_app
from zupflow.cli import main
from zupflow.tasks import open_background_nursery
from zupflow.testing import Harness

ROOT = Path(__file__).parents[2]
OLLAMA_URL = "http://localhost:11434/v1"


async def invoke_cli(env, *arguments, input=None):
    run = partial(CliRunner().invoke, main, list(map(str, arguments)), input, env, False, True)
    return await trio.to_thread.run_sync(run)


class CommandRunner:
    def __init__(self, zf, url):
        self.zf = zf
        self.env = {"ZUPFLOW_URL": url, "ZUPFLOW_API_KEY": zf.org.key, "ZUPFLOW_WORKSPACE": None}

    @classmethod
    @asynccontextmanager
    async def start(cls):
        async with Harness.start() as zf:
            yield cls(zf, await zf.listen())

    async def __call__(self, *arguments, input=None, status=0, **env):
        result = await invoke_cli(self.env | env, *arguments, input=input)
        assert result.exit_code == status, result.output
        return result

    async def json(self, *arguments, **options):
        return json.loads((await self(*arguments, "--json", **options)).stdout)


@asynccontextmanager
async def serve_ollama(answer):
    """`answer(body)` gives text, or a tool's name and arguments. Yields the base URL."""
    app = QuartTrio("ollama")

    @app.get("/v1/models")
    async def list_models():
        return {"data": [{"id": "qwen3"}]}

    @app.post("/v1/chat/completions")
    async def complete_chat():
        body = await request.get_json()
        reply = answer(body)
        message = {"role": "assistant", "content": reply}
        if isinstance(reply, tuple):
            offered = (tool["function"]["name"] for tool in body["tools"])
            name = next(tool_name for tool_name in offered if tool_name.endswith(reply[0]))
            function = {"name": name, "arguments": json.dumps(reply[1])}
            call = {"id": "call_1", "type": "function", "function": function}
            message |= {"content": "", "tool_calls": [call]}
        return {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}

    async with serve_app(app) as url:
        yield f"{url}/v1"


def build_shell_environment(**overrides):
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith("ZUPFLOW_")
    }
    return inherited | {"PYTHONPATH": str(ROOT), "ZUPFLOW_LISTEN": "127.0.0.1:0"} | overrides


class CommandProcess:
    """A command that keeps running, with its output and errors read line by line."""

    @classmethod
    @asynccontextmanager
    async def start(cls, command, **options):
        async def kill_process(process):
            process.kill()

        self = cls()
        options |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "check": False}
        async with open_background_nursery() as nursery:
            run = partial(trio.run_process, command, deliver_cancel=kill_process, **options)
            self.process, self.output, self._read_offset = await nursery.start(run), b"", 0
            yield self

    async def wait_for_line(self, text):
        while True:
            while (end := self.output.find(b"\n", self._read_offset)) >= 0:
                line, self._read_offset = self.output[self._read_offset : end].decode(), end + 1
                if text in line:
                    return line
            with trio.move_on_after(120):
                if chunk := await self.process.stdout.receive_some():
                    self.output += chunk
                    continue
            raise AssertionError(f"No {text} in: {self.output.decode()}")


def start_dev_server(file, **env):
    command = [sys.executable, "-P", "-m", "zupflow", "dev", str(file), "--json"]
    return CommandProcess.start(command, env=build_shell_environment(**env))
