"""`zupflow run`, `zupflow chat` and `zupflow runs`."""

import sys
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal

import click

from zupflow.cli.remote import ExitCode, find_agent_id, with_client
from zupflow.cli.terminal import format_compact_json, format_line, print_json, print_text

if TYPE_CHECKING:
    from zupflow.client import Run, Zupflow
    from zupflow.core.runs.context.inspection import TurnRequest

_STATUSES = [
    "queued",
    "running",
    "waiting_for_approval",
    "waiting_for_client",
    "completed",
    "failed",
    "cancelled",
]
_STOP_REASON_MESSAGES = {
    "length": "The answer was cut off. Raise the model's max_output_tokens, or its context size.",
    "refusal": "The model or its provider declined to give the whole answer.",
}
_session_option = click.option("--session", help="Continue the session with this name.")


@click.command()
@click.argument("agent")
@click.argument("text", nargs=-1, required=True)
@_session_option
@with_client
def run(
    client: "Zupflow", agent: str, text: tuple[str, ...], session: str | None, as_json: bool
) -> ExitCode:
    """Give AGENT a task, and print its answer.

    A TEXT of - is read from standard input.
    """
    from zupflow.cli.following import RunPrinter

    task = _read_task() if text == ("-",) else " ".join(text)
    created_run = client.runs.create(
        find_agent_id(client, agent), _sanitize_text(task), session_id=session
    )
    prompt_for_approval = sys.stdin.isatty() and not as_json
    settled_run = RunPrinter(
        client,
        prompt_for_approval=prompt_for_approval,
        output_mode="nothing" if as_json else "text",
    ).follow_run(created_run.id)
    if as_json:
        print_json(settled_run)
    return _report_outcome(settled_run)


@click.command()
@click.argument("agent", required=False)
@_session_option
@with_client
def chat(client: "Zupflow", agent: str | None, session: str | None, as_json: bool) -> ExitCode:
    """Talk to AGENT, and approve its calls inline.

    Ctrl-C stops an answer, and Ctrl-D ends the chat. With --json, each event is one line.
    """
    from uuid import uuid4

    from zupflow.cli.following import RunPrinter

    agent_id, exit_code = find_agent_id(client, agent), ExitCode.OK
    session = session or f"chat-{uuid4().hex[:12]}"
    printer = RunPrinter(
        client, prompt_for_approval=True, output_mode="events" if as_json else "text"
    )
    print_text(f"Ctrl-D ends the chat, and --session {session} resumes it.", "cyan", err=True)
    while line := _read_line():
        if line.strip():
            created_run = client.runs.create(
                agent_id, _sanitize_text(line.strip()), session_id=session
            )
            exit_code = _report_outcome(printer.follow_run(created_run.id))
    return exit_code


@click.group()
def runs() -> None:
    """List, show, approve and cancel runs."""


@runs.command("list")
@click.option("--status", type=click.Choice(_STATUSES))
@click.option("--agent", help="Its name or id.")
@click.option("--search", default="", help="Words from the start of the input.")
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True)
@with_client
def list_runs(
    client: "Zupflow", status: Any, agent: str | None, search: str, limit: int, as_json: bool
) -> None:
    """List the workspace's runs, newest first."""
    agent_id = find_agent_id(client, agent) if agent else None
    run_iterator = client.runs.list(
        status=status, agent_id=agent_id, q=search, limit=min(limit, 200)
    )
    run_records = list(islice(run_iterator, limit))
    if as_json:
        print_json(run_records)
        return
    for run_record in run_records:
        created_at = f"{run_record.created_at.astimezone():%Y-%m-%d %H:%M}"
        print_text(
            f"{run_record.id}  {created_at}  {run_record.status:<20}  "
            f"{format_line(run_record.summary, 60)}"
        )
    if not run_records:
        print_text("No runs.", err=True)


@runs.command()
@click.argument("run_id")
@click.option(
    "--turn", type=click.IntRange(1), help="Show the request that the model was sent in this turn."
)
@with_client
def show(client: "Zupflow", run_id: str, turn: int | None, as_json: bool) -> None:
    """Show a run's timeline and what it waits for, or the request of one turn."""
    from zupflow.cli.following import describe_event

    if turn:
        (print_json if as_json else _print_request)(client.runs.request(run_id, turn))
        return
    run_record, events = client.runs.get(run_id), list(client.runs.events(run_id))
    wait_reasons = client.runs.holdups(run_id).data
    if as_json:
        print_json({"run": run_record, "events": events, "holdups": wait_reasons})
        return
    tokens = f"{run_record.usage.input_tokens} tokens in, {run_record.usage.output_tokens} out"
    print_text(f"{run_record.id}  {run_record.status}  {run_record.turns} turns, {tokens}")
    for event in events:
        seconds = (event.created_at - run_record.created_at).total_seconds()
        text = describe_event(event).replace("\n", "\n" + " " * 33)
        print_text(f"{seconds:9.2f}s  {event.type:<21}{text}".rstrip())
    for wait_reason in wait_reasons:
        deadline = (
            wait_reason.deadline
            and f" Deadline: {wait_reason.deadline.astimezone():%b %d, %H:%M %Z}."
        )
        print_text(f"{wait_reason.message}{deadline or ''}", "yellow", err=True)
    _report_outcome(run_record)


def _print_request(request: "TurnRequest") -> None:
    print_text(f"Turn {request.turn}, to {request.model}")
    for notice in filter(None, (request.note, (request.compaction or {}).get("message"))):
        print_text(notice, "yellow", err=True)
    print_text("\n[instructions]", "cyan")
    print_text(request.instructions)
    for message in request.messages:
        label = (message.role, message.tool_call_id, "error" if message.is_error else None)
        print_text(f"\n[{' '.join(filter(None, label))}]", "cyan")
        if message.content:
            print_text(message.content)
        for call in message.tool_calls:
            print_text(f"→ {call.id} {call.name} {format_compact_json(call.arguments)}")
    if request.tools:
        print_text("\n[tools]", "cyan")
    for tool in request.tools:
        print_text(f"{tool.name}: {tool.description} {format_compact_json(tool.parameters)}")


def _register_decision_command(name: str, decision: Literal["approved", "denied"]) -> None:
    @runs.command(name, help=f"{name.capitalize()} a held call, and wait for the run to settle.")
    @click.argument("run_id")
    @click.option("--call", help="Its id. Needed when several are held.")
    @click.option("--reason", help="For the record, and for the model.")
    @with_client
    def decide(
        client: "Zupflow", run_id: str, call: str | None, reason: str | None, as_json: bool
    ) -> ExitCode:
        from zupflow.client import Invalid

        pending_call_ids = [
            approval.call_id for approval in client.runs.get(run_id).pending_approvals
        ]
        if not call and len(pending_call_ids) != 1:
            ambiguity_message = f"Choose with --call: {', '.join(pending_call_ids)}."
            raise Invalid(
                ambiguity_message if pending_call_ids else "The run holds no call for approval."
            )
        client.runs.decide(run_id, call or pending_call_ids[0], decision, reason)
        settled_run = client.runs.wait(run_id)
        if as_json:
            print_json(settled_run)
        elif settled_run.output:
            print_text(settled_run.output)
        return _report_outcome(settled_run)


_register_decision_command("approve", "approved")
_register_decision_command("deny", "denied")


@runs.command()
@click.argument("run_id")
@with_client
def cancel(client: "Zupflow", run_id: str, as_json: bool) -> None:
    """Cancel a run."""
    cancelled_run = client.runs.wait(client.runs.cancel(run_id).id)
    if as_json:
        print_json(cancelled_run)
    else:
        print_text(f"{cancelled_run.id}  {cancelled_run.status}")


def _report_outcome(run_record: "Run") -> ExitCode:
    if run_record.status == "completed":
        if stop_message := _STOP_REASON_MESSAGES.get(run_record.stop_reason or ""):
            print_text(stop_message, "yellow", err=True)
        return ExitCode.OK
    for approval in run_record.pending_approvals:
        print_text(
            f"Waiting for approval of {approval.tool} {format_compact_json(approval.arguments)}",
            "yellow",
            err=True,
        )
        print_text(f"  zupflow runs approve {run_record.id} --call {approval.call_id}", err=True)
    for tool_call in run_record.pending_tool_calls:
        print_text(f"Waiting for the client to execute {tool_call.tool}", "yellow", err=True)
    if run_record.status == "failed" and run_record.error:
        print_text(
            f"{run_record.id} failed ({run_record.error.code}). {run_record.error.message}",
            "red",
            err=True,
        )
    elif run_record.status == "cancelled":
        print_text(f"{run_record.id} was cancelled.", "red", err=True)
    is_waiting = run_record.pending_approvals or run_record.pending_tool_calls
    return ExitCode.WAITING if is_waiting else ExitCode.FAILED


def _read_task() -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise click.UsageError("Standard input is not UTF-8 text.") from None


def _read_line() -> str:
    if sys.stdin.isatty():
        print_text("> ", "green", err=True, nl=False)
    return sys.stdin.readline()


def _sanitize_text(text: str) -> str:
    from zupflow.core.formats import json_codec

    return json_codec.sanitize_text(text)
