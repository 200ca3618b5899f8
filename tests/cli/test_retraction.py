"""How `zupflow run` shows a draft that the model's adapter retracts."""

import sys
from unittest.mock import Mock

from zupflow.cli.following import RunPrinter
from zupflow.client import Delta


def follow_retracted_draft():
    deltas = [Delta(1, 0, "Check\nfirst.", tentative=True), Delta(1, 0, ""), Delta(1, 0, "Friday.")]
    client = Mock()
    client.runs.stream.return_value = (delta for delta in deltas)
    client.with_retries().runs.holdups().data = []
    RunPrinter(client, prompt_for_approval=False, output_mode="text").follow_run("run")


def test_pipe_receives_only_final_response(capsys):
    follow_retracted_draft()
    assert capsys.readouterr() == ("Friday.", "")


def test_terminal_draft_is_printed_and_then_erased(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "5")
    monkeypatch.setenv("LINES", "24")
    follow_retracted_draft()
    assert capsys.readouterr() == ("Check\nfirst.\r\x1b[A\x1b[A\x1b[JFriday.", "")
