"""Runs the code blocks of the guides in order, as a reader would."""

import json
import re
import shlex
import sys
from contextlib import AsyncExitStack

import trio

from tests.support.commands import ROOT, CommandProcess, build_shell_environment, serve_ollama
from tests.support.loopback import reserve_port

CODE_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def read_guide(name):
    return (ROOT / "docs/guides" / name).read_text()


def install_commands(directory):
    """Create the commands that the guides use, and return an environment that has them on PATH."""
    directory.mkdir()
    commands = {"python": "", "zupflow": "-P -m zupflow", "pytest": "-m pytest -p no:schemathesis"}
    for name, arguments in commands.items():
        path = directory / name
        path.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments} "$@"\n')
        path.chmod(0o755)
    env = build_shell_environment()
    return env | {"PATH": f"{directory}:{env['PATH']}"}


async def run_guide(guide, directory, env):
    """Save each file block, run each `sh` block, and look for each `text` block in the output."""
    sourced, output = "", ""
    async with AsyncExitStack() as servers:
        for language, code in CODE_BLOCK.findall(guide):
            if language == "text":
                assert code.strip() in output
            elif language != "sh":
                (directory / re.match(r"# (\S+)", code)[1]).write_text(code)
            elif "leave it running" in code:
                *setup, last_line = code.splitlines()
                command = ["bash", "-ec", "\n".join([*setup, f"exec {last_line}"])]
                server = CommandProcess.start(command, cwd=directory, env=env)
                await (await servers.enter_async_context(server)).wait_for_line("http://127.0.0.1:")
            else:
                result = await trio.run_process(
                    ["bash", "-ec", sourced + code],
                    capture_stdout=True,
                    cwd=directory,
                    env=env,
                    check=False,
                )
                output = result.stdout.decode()
                assert result.returncode == 0, code + output
                sourced += "".join(re.findall(r"^source .*\n", code, re.MULTILINE))
    return output


def answer_as_support_agent(body):
    message = body["messages"][-1]
    if message["role"] == "tool":
        return message["content"]
    if "refund" in str(message["content"]):
        return "refund_order", {"order": 1042, "amount": 80}
    return "look_up_order", {"order": 1042}


async def run_guide_on_free_ports(name, directory, answer):
    """Run the guide `name` with only its ports changed, and with `answer` as its model."""
    env = install_commands(directory / "bin")
    async with serve_ollama(answer) as model_url:
        ports = {port: str(reserve_port()) for port in ("8080", "8090", "8091")}
        env["ZUPFLOW_LISTEN"] = f"127.0.0.1:{ports['8080']}"
        guide = re.sub("|".join(ports), lambda match: ports[match[0]], read_guide(name))
        guide = guide.replace("localhost:11434", model_url.split("/")[2])
        return await run_guide(guide, directory, env)


async def test_embedding_guide_runs_with_only_its_ports_changed(tmp_path):
    output = await run_guide_on_free_ports("embedding.md", tmp_path, answer_as_support_agent)
    assert output == "Model turns: 4\n"


def answer_or_grade_return(body):
    instructions, request = body["messages"][0]["content"], body["messages"][-1]["content"]
    if "Rubric:" in instructions:
        is_met = "30 days" in instructions and "30 days" in json.loads(request)[-1]["text"]
        return json.dumps({"reason": "Compared with the comment.", "score": 5 if is_met else 1})
    if "30 days" in instructions:
        return "Sorry, returns are accepted for only 30 days."
    return "Yes, at any time."


async def test_guide_takes_a_downvoted_answer_to_a_fix_in_production(tmp_path):
    output = await run_guide_on_free_ports("fixing-answers.md", tmp_path, answer_or_grade_return)
    assert "only 30 days" in output


async def test_agent_testing_guide_passes(tmp_path):
    env = install_commands(tmp_path / "bin")
    assert "4 passed" in await run_guide(read_guide("testing-agents.md"), tmp_path, env)
