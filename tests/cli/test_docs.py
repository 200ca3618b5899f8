"""Executes the code blocks of the tutorial and of the reference pages."""

import re
import shlex
import subprocess
import sys

import httpx
import trio

from tests.support.commands import (
    OLLAMA_URL,
    ROOT,
    CommandProcess,
    build_shell_environment,
    serve_ollama,
)
from zupflow.client import Zupflow

USER_INPUT = re.compile(r"(?:^> |(?<=\[y/N\] ))(.*\n)", re.MULTILINE)


def read_code_blocks(page):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def build_model_reply(body):
    last = body["messages"][-1]
    text = str(last["content"])
    if "oolong" in text:
        is_result = last["role"] == "tool" and "four minutes" in text
        return (
            "Steep it for four minutes [1]." if is_result else ("search_knowledge", {"query": text})
        )
    if last["role"] == "tool":
        is_refunded = text.startswith("Refunded")
        return (
            "Your refund is on its way." if is_refunded else "Your teapot was delivered on Monday."
        )
    if order := re.search(r"order (\d+)", text):
        return "refund_order" if "refund" in text else "look_up_order", {"order": int(order[1])}
    return "Rooibos."


async def run_tutorial(directory, env):
    """Execute the blocks after the installation step, with a fake server at Ollama's URL."""
    _, (_, bot_source), (_, start_command), *steps = read_code_blocks("guides/tutorial.md")
    activate, sourced, outputs = "source .venv/bin/activate\n", "", []
    async with serve_ollama(build_model_reply) as model:
        (directory / "bot.py").write_text(bot_source.replace(OLLAMA_URL, model))
        command = ["bash", "-c", f"{activate}exec {start_command}"]
        async with CommandProcess.start(command, cwd=directory, env=env) as server:
            await server.wait_for_line("source .zupflow/bot/env")
            for (kind, text), (next_kind, transcript) in zip(
                steps, [*steps[1:], ("", "")], strict=True
            ):
                if kind == "python":
                    name = re.match(r"# ([\w.]+)", text)[1]
                    with (directory / name).open("a") as file:
                        file.write(text)
                    if name == "bot.py":
                        await server.wait_for_line("Reloaded")
                elif kind == "sh":
                    transcript = transcript if next_kind == "text" else ""
                    outputs.append(await run_script(sourced + text, transcript, directory, env))
                    sourced += "".join(re.findall(r"^source .*\n", text, re.MULTILINE))
            await check_console_login(re.search(r"http\S+/console/login\S+", "".join(outputs))[0])
    return outputs


async def run_script(script, transcript, directory, env):
    process = await trio.run_process(
        ["bash", "-ec", script],
        stdin="".join(USER_INPUT.findall(transcript)).encode(),
        capture_stdout=True,
        stderr=subprocess.STDOUT,
        check=False,
        cwd=directory,
        env=env,
    )
    output = process.stdout.decode()
    assert process.returncode == 0, output
    assert USER_INPUT.sub(lambda match: "" if match[0][0] == ">" else "\n", transcript) in output
    return output


async def check_console_login(link):
    async with httpx.AsyncClient(trust_env=False, timeout=60, follow_redirects=True) as browser:
        page = (await browser.get(link)).raise_for_status()
        form = dict(re.findall(r'<input type="hidden" name="(\w+)" value="(.*?)"', page.text))
        url = httpx.URL(link).copy_with(query=None)
        origin = {"Origin": f"http://{url.netloc.decode()}"}
        home = (await browser.post(url, data=form, headers=origin)).raise_for_status()
        runs = await browser.get(url.join(re.search(r'href="([^"]+/runs)"', home.text)[1]))
        assert "Please refund order 1042." in runs.text


async def test_the_tutorial_works_as_written(tmp_path):
    python = shlex.quote(sys.executable)
    (bin_directory := tmp_path / ".venv/bin").mkdir(parents=True)
    (bin_directory / "activate").write_text(
        f"export PATH={shlex.quote(str(bin_directory))}:$PATH\n"
    )
    for name, command in {"zupflow": f"{python} -P -m zupflow", "python": python}.items():
        (bin_directory / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (bin_directory / name).chmod(0o755)
    outputs = await run_tutorial(tmp_path, build_shell_environment())
    assert outputs[0] == "Rooibos.\n"


async def test_the_reference_pages_snippets_run(cli, tmp_path, monkeypatch, capsys):
    secrets = dict.fromkeys(("OPENAI_API_KEY", "CRM_CLIENT_ID", "CRM_CLIENT_SECRET"), "sk-01234567")
    for _, manifest in read_code_blocks("reference/cli.md"):
        (tmp_path / "zupflow.yaml").write_text(manifest)
        await cli("apply", tmp_path / "zupflow.yaml", **secrets)
    for name in ("ZUPFLOW_URL", "ZUPFLOW_API_KEY"):
        monkeypatch.setenv(name, cli.env[name])
    names = {}
    for _, code in read_code_blocks("reference/client.md"):
        await trio.to_thread.run_sync(exec, code, names)
    names["client"].close()
    assert "In full: You said: Tell me about oolong" in capsys.readouterr().out
    assert names["receive"]("whsec_" + "A" * 32, {}, b"{}") == 401


def test_the_clients_page_names_every_resource():
    page = (ROOT / "docs/reference/client.md").read_text()
    with Zupflow("key", "http://zupflow.test") as client:
        assert [name for name in vars(client) if name[0] != "_" and f"`{name}`" not in page] == []
