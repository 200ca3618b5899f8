"""Prints a run's progress. The response goes to stdout, and everything else to stderr."""

import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import click
import msgspec

from zupflow.cli.terminal import (
    erase_text,
    format_compact_json,
    format_line,
    print_json,
    print_text,
)
from zupflow.client import Conflict, Delta, Event, Forbidden, Run, Zupflow, ZupflowError
from zupflow.core.knowledge.citations import Citation, describe_source
from zupflow.core.records import Json

_WAIT_REASON_POLL_SECONDS = 2.0


def describe_event(event: Event) -> str:
    """Return a short description of `event`, or an empty string."""
    data = event.data
    if event.type in ("tool_call.started", "approval.requested"):
        reason = f" ({data['reason']})" if event.type == "approval.requested" else ""
        return f"{_format_call(data)}{reason}"
    if event.type.startswith("tool_call."):
        return f"{data['tool']}: {data['result']}"
    if event.type == "approval.resolved":
        return f"{data['tool']}: {data['decision']}"
    if event.type in ("run.failed", "model.failed"):
        return f"{data['error']['code']}: {data['error']['message']}"
    return str(data.get("input") or data.get("text") or data.get("message") or "")


def _format_call(data: Json) -> str:
    return f"{data['tool']} {format_compact_json(data['arguments'])}"


class RunPrinter:
    """Streams runs to the terminal.

    Args:
        prompt_for_approval: Prompt for each approval. If false, stop at the first one.
        output_mode: "text", "events" or "nothing".
    """

    def __init__(self, client: Zupflow, *, prompt_for_approval: bool, output_mode: str) -> None:

        self._client, self._prompt_for_approval, self._output_mode = (
            client,
            prompt_for_approval,
            output_mode,
        )
        self._printed_text = ""  # of the current turn

    def follow_run(self, run_id: str) -> Run:
        """Print the run `run_id` until it settles, and return it. Ctrl-C cancels the run."""
        runs = self._client.runs
        try:
            with self._report_wait_reasons(run_id), closing(runs.stream(run_id)) as items:
                for item in items:
                    self._print_item(item)
                    if isinstance(item, Event) and item.type == "approval.requested":
                        if not self._prompt_for_approval:
                            break
                        self._prompt_for_decision(run_id, item.data)
        except (KeyboardInterrupt, click.Abort):
            self._end_line()
            with suppress(Conflict):  # It has just ended.
                runs.cancel(run_id)
        return runs.wait(run_id)

    @contextmanager
    def _report_wait_reasons(self, run_id: str) -> Iterator[None]:
        """Poll in a thread and print each wait reason once, as a blocked run sends no events."""
        finished, reported = threading.Event(), set()

        def print_wait_reasons() -> None:
            with suppress(ZupflowError):  # The stream reports an unreachable server.
                for wait_reason in self._client.with_retries(0).runs.holdups(run_id).data:
                    # One app can lack tools for several reasons.
                    subject = (
                        wait_reason.message
                        if wait_reason.code == "tools_missing"
                        else wait_reason.subject_id
                    )
                    if (wait_reason.code, subject) not in reported and not self._printed_text:
                        reported.add((wait_reason.code, subject))
                        print_text(wait_reason.message, "yellow", err=True)

        def poll_wait_reasons() -> None:
            while not finished.wait(_WAIT_REASON_POLL_SECONDS):
                print_wait_reasons()

        threading.Thread(target=poll_wait_reasons, daemon=True).start()
        try:
            yield
        finally:
            finished.set()
        print_wait_reasons()

    def _print_item(self, item: Event | Delta) -> None:
        if self._output_mode == "events":
            print_json({"type": "message.delta", "data": item} if isinstance(item, Delta) else item)
        elif self._output_mode != "text":
            return
        elif isinstance(item, Delta):
            if item.offset == 0:
                self._discard_draft()
            # A pipe cannot erase text, so it gets tentative text from the stored message.
            if item.offset == len(self._printed_text) and (
                not item.tentative or sys.stdout.isatty()
            ):
                self._write_text(item.text)
        else:
            self._print_event(item)

    def _print_event(self, item: Event) -> None:
        if item.type == "message.assistant":
            # Deltas are not stored, so some may have been missed.
            text = item.data["text"]
            if not text.startswith(self._printed_text):
                self._discard_draft()
            self._write_text(text[len(self._printed_text) :])
            self._end_line()
        elif item.type == "run.completed":
            for citation in msgspec.convert(item.data.get("citations", []), list[Citation]):
                print_text(f"{describe_source(citation)} {citation.url or ''}".rstrip(), "cyan")
        elif item.type.startswith("tool_call."):
            arrow = "→" if item.type == "tool_call.started" else "←"
            print_text(f"{arrow} {format_line(describe_event(item), 200)}", "cyan", err=True)
        elif item.type == "context.compacted" and item.data["reason"] != "earlier_run":
            print_text(describe_event(item), "yellow", err=True)
        elif item.type == "context.summarized":
            print_text(item.data["message"], "yellow", err=True)
        elif item.type in ("run.failed", "run.cancelled"):
            self._end_line()

    def _write_text(self, text: str) -> None:
        self._printed_text += text
        print_text(text, nl=False)

    def _discard_draft(self) -> None:
        """Erase the draft of a retried or retracted turn, or else print a notice."""
        if self._printed_text and erase_text(self._printed_text):
            self._printed_text = ""
        elif self._printed_text:
            self._end_line()
            print_text("The answer was interrupted, and starts again.", "yellow", err=True)

    def _end_line(self) -> None:
        if self._printed_text:
            print_text()
        self._printed_text = ""

    def _prompt_for_decision(self, run_id: str, pending_call: Json) -> None:
        # Never truncate the arguments: the user must see everything that they approve.
        print_text(
            f"{pending_call['reason']}\nApprove {_format_call(pending_call)}? [y/N] ",
            "yellow",
            err=True,
            nl=False,
        )
        user_input = sys.stdin.readline()
        if not user_input:
            raise click.Abort
        if not sys.stdin.isatty():
            print_text(err=True)
        is_approved = user_input.strip().lower() in ("y", "yes")
        try:
            self._client.runs.decide(
                run_id, pending_call["call_id"], "approved" if is_approved else "denied"
            )
        except Conflict as error:
            print_text(error.message, "yellow", err=True)
        except Forbidden as error:
            print_text(f"{error.message} Waiting for an authorized approver.", "yellow", err=True)
