"""Translation of a run's events to AG-UI's, for a caller that may see all of them."""

import re
from collections.abc import Iterable

from zupflow.core.ag_ui import interrupts
from zupflow.core.ag_ui.encoder import AgUiEncoder
from zupflow.core.ag_ui.run_input import AgUiMessage, AgUiRunInput
from zupflow.core.records import Json
from zupflow.core.runs.records import Delta, Event, Run
from zupflow.core.runs.transcript import RESULT_EVENTS

_STORED_INPUT_ID = re.compile(r"run_[0-9a-f]{26}_input")
_CONTEXT_HEADING = "\n\n[Context from the application]\n"


def build_input_text(run_input: AgUiRunInput, message: AgUiMessage) -> str:
    """Return the text of `message`, followed by the `context` items of `run_input`."""
    lines = [f"{item.description}: {item.value}" for item in run_input.context or ()]
    return message.text + (_CONTEXT_HEADING + "\n".join(lines) if lines else "")


def is_stored_input(message: AgUiMessage) -> bool:
    """Return whether `message` came from `build_history`, so that it has a run already."""
    return bool(_STORED_INPUT_ID.fullmatch(message.id))


def build_history(run_input: AgUiRunInput, run: Run, events: Iterable[Event]) -> list[AgUiMessage]:
    """Return the messages for the stored `events` of `run`."""
    translator = RunTranslator(AgUiEncoder(AgUiRunInput(run_input.thread_id, run_input.run_id)))
    inputs: list[AgUiMessage] = []
    for event in events:
        if event.type == "run.queued" and not inputs:
            text = event.data.get("input", "").partition(_CONTEXT_HEADING)[0]
            inputs.append(AgUiMessage(f"{run.id}_input", "user", text))
        translator.translate_item(run, event)
    return [*inputs, *translator.encoder.messages.values()]


class RunTranslator:
    """Writes the events and deltas of runs to `encoder`."""

    def __init__(self, encoder: AgUiEncoder) -> None:
        self.encoder = encoder
        self._draft: tuple[str, int] = ("", 0)  # the message being streamed, and its length
        self._usage: list[Json] = []

    def translate_item(self, run: Run, item: Event | Delta) -> None:
        """Encode `item`, which belongs to `run`."""
        if isinstance(item, Delta):
            self._translate_delta(f"{run.id}_{item.turn}", item)
        elif item.type == "message.assistant":
            self._translate_turn(f"{run.id}_{item.data['turn']}", item.data)
        elif item.type in RESULT_EVENTS:
            self.encoder.send_result(item.data["call_id"], item.data.get("result", ""))
        elif item.type == "approval.resolved" and item.data.get("descendant_run_id"):
            # A sub-agent's result is not in this run's events.
            self.encoder.send_result(item.data["call_id"], "The approval is no longer pending.")

    def _translate_delta(self, message_id: str, delta: Delta) -> None:
        if delta.offset == 0:
            self.encoder.retract_text(message_id)
        elif self._draft != (message_id, delta.offset):
            return  # After a missed delta, the stored message supplies the remaining text.
        if delta.text and not delta.tentative:  # Tentative text may be reasoning.
            self.encoder.append_text(message_id, delta.text)
            self._draft = message_id, delta.offset + len(delta.text)
        else:
            self._draft = "", 0

    def _translate_turn(self, message_id: str, turn: Json) -> None:
        self.encoder.complete_text(message_id, turn.get("text", ""))
        for call in turn.get("calls", ()):
            name = format_tool_name(call["app"], call["tool"])
            self.encoder.send_call(message_id, call["call_id"], name, call["arguments"])
        if usage := turn.get("usage"):
            input_tokens, output_tokens = usage["input_tokens"], usage["output_tokens"]
            self._usage.append(
                {
                    "model": turn["model"],
                    "inputTokens": input_tokens,
                    "outputTokens": output_tokens,
                    "totalTokens": input_tokens + output_tokens,
                    "cachedInputTokens": usage.get("cached_tokens", 0),
                }
            )

    def discard_draft(self, run: Run) -> None:
        """Retract the text of a turn that the ended `run` did not store."""
        self.encoder.retract_text(f"{run.id}_{run.turns + 1}")

    def finish_run(self, run: Run) -> None:
        """End the stream with the state of `run`, which has ended or waits for its caller."""
        if run.status == "failed" and run.error:
            self.encoder.fail_run(run.error.code, run.error.message)
            return
        for pending in run.pending_approvals:  # The client has all but a sub-agent's calls.
            name = format_tool_name(pending.app, pending.tool)
            self.encoder.send_call(pending.call_id, pending.call_id, name, pending.arguments)
        self.encoder.finish_run(
            interrupts=[
                interrupts.build_interrupt(pending, pending.reason)
                for pending in run.pending_approvals
            ],
            pending_call_ids=[pending.call_id for pending in run.pending_tool_calls],
            is_cancelled=run.status == "cancelled",
            result=run.output_json,
            usage=self._usage or None,
        )


def format_tool_name(app: str, tool: str) -> str:
    """Return `tool` with the prefix `app`, so that no client mistakes it for its own tool."""
    return f"{app}__{tool}" if app else tool
