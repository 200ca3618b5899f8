import json
import socket
import subprocess
import sys
from typing import get_args
from unittest.mock import Mock

import trio

from tests.support.commands import CommandProcess, build_shell_environment
from zupflow.cli import following, main
from zupflow.client import Delta
from zupflow.core.agents.turns import Completion
from zupflow.core.runs.records import Status
from zupflow.main import call
from zupflow.ports.models import ProviderError

CONTROL_SEQUENCES = "\x1b]0;title\x07\x1b[2J\x9b31m\rover\u202e [bold red]x[/]"


def refund(order: int, note: str = "") -> str:
    return f"refunded {note}"


async def create_support_agent(cli, *lines):
    cli.zf.model.script(*lines)
    return await cli.zf.agent(await cli.zf.app(refund, level="approve"), name="Support")


async def test_run_prints_only_response_to_stdout(cli):
    await create_support_agent(cli)
    assert (await cli("run", "support", "Hello", "there")).stdout == "You said: Hello there\n"
    piped = await cli.json("run", "Support", "-", input="\ufeffПривет".encode())
    assert piped["output"] == "You said: Привет"


async def test_incomplete_response_prints_stop_reason(cli):
    await create_support_agent(cli)
    for stop, note in [("length", "cut off"), ("refusal", "declined")]:
        cli.zf.model.script(Completion("Tea is a", stop=stop))
        result = await cli("run", "Support", "Hi")
        assert result.stdout == "Tea is a\n" and note in result.stderr


def test_restarted_response_prints_notice(capsys):
    deltas = [Delta(turn=1, offset=0, text=text) for text in ("1. Gre", "1. Green")]
    client = Mock()
    client.runs.stream.return_value = (delta for delta in deltas)
    client.with_retries().runs.holdups().data = []
    following.RunPrinter(client, prompt_for_approval=False, output_mode="text").follow_run("run")
    assert capsys.readouterr() == (
        "1. Gre\n1. Green",
        "The answer was interrupted, and starts again.\n",
    )


async def test_run_awaiting_approval_exits_with_3_and_can_be_approved_denied_or_cancelled(cli):
    await create_support_agent(cli, call("refund", order=7), "Done.")
    first, second, third = [await cli.json("run", "Support", "Hi", status=3) for _ in range(3)]
    show_result = await cli("runs", "show", first["id"])
    assert 'approval.requested   refund {"order": 7}' in show_result.stdout
    assert f"zupflow runs approve {first['id']}" in show_result.stderr
    assert (await cli("runs", "approve", first["id"])).stdout == "Done.\n"
    await cli("runs", "approve", first["id"], status=2)
    await cli("runs", "deny", second["id"], "--reason", "Too late")
    assert "Too late" in (await cli("runs", "show", second["id"])).stdout
    await cli("runs", "cancel", third["id"])
    listed = await cli.json("runs", "list", "--status", "completed", "--limit", "1")
    assert [run["id"] for run in listed] == [second["id"]]


async def test_chat_reuses_session_and_prompts_for_approval(cli):
    await create_support_agent(
        cli, call("refund", order=7), lambda turn: turn.messages[-1].content[:8]
    )
    result = await cli("chat", input="One\ny\n\nTwo\n\nThree\n", status=1)
    assert result.stdout.splitlines()[0] == "refunded"
    assert result.stdout.count("refunded") == 1
    assert result.stderr.count('Approve refund {"order": 7}? [y/N]') == 3
    runs = await cli.json("runs", "list")
    assert [run["status"] for run in runs] == ["cancelled", "completed", "completed"]
    assert len({run["session_id"] for run in runs}) == 1


async def test_chat_waits_for_external_approval_when_key_cannot_approve(cli):
    zf = cli.zf
    await zf.agent(await zf.app(refund, level="approve", shared=True))
    zf.model.script(call("refund", order=7), "It is refunded.")
    limited = {"role": "developer", "workspace_id": zf.scope.workspace_id}
    key = (await zf.org.post("/api-keys", name="Theirs", **limited))["secret"]
    env = build_shell_environment(ZUPFLOW_URL=cli.env["ZUPFLOW_URL"], ZUPFLOW_API_KEY=key)
    command = [sys.executable, "-m", "zupflow", "chat"]
    async with CommandProcess.start(command, env=env, stdin=b"Refund me\ny\n") as chat:
        assert "Waiting for an authorized approver" in await chat.wait_for_line("shared app")
        await zf.decide((await zf.ws.get("/runs"))["data"][0])
        await chat.wait_for_line("It is refunded.")


async def test_chat_json_prints_one_event_per_line(cli):
    await create_support_agent(cli)
    lines = (await cli("chat", "--json", input="Hi\n")).stdout.splitlines()
    assert json.loads(lines[-1])["data"]["output"] == "You said: Hi"


async def test_terminal_control_sequences_are_escaped(cli):
    await create_support_agent(
        cli, call("refund", order=7, note=CONTROL_SEQUENCES), CONTROL_SEQUENCES
    )
    outputs = [await cli("chat", input=f"{CONTROL_SEQUENCES.replace(chr(13), '')}\ny\n")]
    [run] = await cli.json("runs", "list")
    assert run["output"] == CONTROL_SEQUENCES
    outputs += [await cli("runs", "show", run["id"], *options) for options in ([], ["--json"])]
    outputs += [await cli("runs", "list"), await cli("run", CONTROL_SEQUENCES, "Hi", status=2)]
    for result in outputs:
        text = result.output_bytes.decode()
        assert "[bold red]x[/]" in text
        assert not any(
            sequence in text for sequence in ("\x1b]", "\x1b[2J", "\x07", "\x9b", "\r", "\u202e")
        )


async def test_unencodable_characters_are_printed_as_escapes(cli):
    await create_support_agent(cli, "Café 茶")
    env = build_shell_environment(PYTHONIOENCODING="latin-1") | {
        k: v for k, v in cli.env.items() if v
    }
    command = [sys.executable, "-m", "zupflow", "run", "Support", "Hi"]
    result = await trio.run_process(command, env=env, capture_stdout=True)
    assert result.stdout == b"Caf\xe9 \\u8336\n"


async def test_exit_codes_distinguish_failures(cli):
    await create_support_agent(cli, ProviderError("billing", "No credit is left."))
    assert "No credit is left." in (await cli("run", "Support", "Hi", status=1)).stderr
    assert "Support" in (await cli("run", "Suport", "Hi", status=2)).stderr
    rejected = await cli.json("runs", "list", status=4, ZUPFLOW_API_KEY="wrong")
    assert rejected["error"]["code"] == "unauthenticated"
    assert "ZUPFLOW_API_KEY" in (await cli("runs", "list", status=4, ZUPFLOW_API_KEY="")).stderr
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}"
        assert url in (await cli("runs", "list", status=4, ZUPFLOW_URL=url)).stderr
        assert url in (await cli("doctor", status=1, ZUPFLOW_URL=url)).stdout


async def test_doctor_reports_each_problem(cli):
    await create_support_agent(cli)
    assert {finding["status"] for finding in await cli.json("doctor")} == {"ok"}
    reader = await cli.zf.org.post(
        "/api-keys", name="Reader", role="viewer", workspace_id=cli.zf.scope.workspace_id
    )
    await cli("doctor", ZUPFLOW_API_KEY=reader["secret"])
    await cli.zf.org.post("/model-connections", provider="anthropic", api_key="refused-key")
    await cli.zf.ws.post("/pause")
    findings = await cli.json("doctor", status=1, ZUPFLOW_LISTEN="nonsense")
    problems = [finding["subject"] for finding in findings if finding["status"] == "problem"]
    assert problems == ["settings", "model connection anthropic", "pause"]


def test_status_option_choices_match_run_statuses():
    option = next(p for p in main.commands["runs"].commands["list"].params if p.name == "status")
    assert tuple(option.type.choices) == get_args(Status)


def test_help_imports_only_click_and_cli_modules():
    code = """
import sys
before = set(sys.modules)
from zupflow.cli import main
for name in ["", *main.commands]:
    main([*name.split(), "--help"], standalone_mode=False)
print(*set(sys.modules) - before, file=sys.stderr)
"""
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    modules = result.stderr.split()
    assert {name.split(".")[0] for name in modules} - sys.stdlib_module_names == {
        "click",
        "zupflow",
    }
    assert not [name for name in modules if name.startswith(("zupflow.core", "zupflow.client"))]


async def test_blocked_run_prints_wait_reason(cli, monkeypatch):
    def resume_when_reported(text="", *_, **__):
        if "paused" in text:
            trio.from_thread.run(cli.zf.ws.post, "/resume", trio_token=token)

    token = trio.lowlevel.current_trio_token()
    monkeypatch.setattr(following, "_WAIT_REASON_POLL_SECONDS", 0.01)
    monkeypatch.setattr(following, "print_text", resume_when_reported)
    await cli.zf.agent()
    await cli.zf.ws.post("/pause")
    assert (await cli.json("run", "Assistant", "Hello"))["status"] == "completed"
