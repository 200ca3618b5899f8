"""Recordings: everything that a replay reads in place of live sessions, memories and tools."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from zupflow.core.agents.records import AgentOverrides, Instructions
from zupflow.core.files.records import FileReference
from zupflow.core.ids import ModelId, RunId
from zupflow.core.knowledge.citations import Citation
from zupflow.core.records import ApiInput, Json, Name, VersionNumber
from zupflow.core.runs.records import Snapshot, StoredEvent
from zupflow.core.runs.transcript import AGENT_STARTED_EVENT, RESULT_EVENTS, SessionHistory


class NewReplay(ApiInput, kw_only=True):
    audit = ("agent_version", "model_id")

    agent_version: VersionNumber | None = None
    instructions: Instructions | None = None
    model_id: ModelId | None = None

    @property
    def overrides(self) -> AgentOverrides | None:
        """The changes to the agent version, or None if there are none."""
        if self.instructions is None and not self.model_id:
            return None
        return AgentOverrides(self.instructions, self.model_id)


class RecordedCall(ApiInput, kw_only=True, omit_defaults=True):
    """The result of one call with exactly `arguments` or, without them, of every call of `tool`."""

    tool: Name
    app: Name | None = None  # the app's key; null matches every app
    arguments: Json | None = None
    result: Any = ""  # Text is passed to the model as it is, and any other value as JSON.
    is_error: bool = False
    files: list[FileReference] = []
    passages: list[Citation] = []  # that the result lets the answer cite


class RecordedContext(Struct, frozen=True):
    """The context `sections` that an agent with the `context_template` `template` was given."""

    template: str | None
    sections: list[str]


class Origin(Struct, frozen=True, kw_only=True):
    """The run that a recording was copied from. Erasing any of these erases the copy."""

    run_id: RunId
    root_run_id: RunId  # equals `run_id` for a run without a parent
    session_id: str | None
    conversation_id: str | None
    contact_id: str | None


class Recording(Struct, kw_only=True, omit_defaults=True):
    """The inputs of a replay."""

    queued: Json  # the data of the `run.queued` event
    queued_private: Any = None
    user: str | None = None
    context: Json | None = None
    calls: list[RecordedCall] = []
    overrides: AgentOverrides | None = None
    origin: Origin | None = None
    position: int = 0  # in the origin's session
    history: SessionHistory = SessionHistory()
    contexts: dict[str, RecordedContext] = {}  # by agent id
    started_at: datetime | None = None
    session_agent_id: str = ""
    output_retries: int | None = None


def list_run_agents(snapshot: Snapshot) -> list[tuple[str, int]]:
    """Return the id and version of each agent that the run of `snapshot` has had, in order."""
    run = snapshot.run
    previous = [(item.previous_agent_id, item.previous_agent_version) for item in run.handoffs]
    return [*previous, (run.agent_id, run.agent_version)]


def build_recording(
    snapshot: Snapshot,
    entries: Sequence[StoredEvent],
    history: SessionHistory,
    templates: Mapping[str, str | None],
) -> Recording:
    """Return the recording of an ended run.

    Args:
        entries: All events of the run.
        history: What preceded it in its session.
        templates: The `context_template` of each of its agents, by agent id.
    """
    run = snapshot.run
    starts = [item for item in entries if item.event.type in ("run.started", AGENT_STARTED_EVENT)]
    contexts = {
        agent_id: RecordedContext(
            templates[agent_id], entry.private["context"] if entry.private else []
        )
        for (agent_id, _), entry in zip(list_run_agents(snapshot), starts, strict=False)
    }
    origin = Origin(
        run_id=run.id,
        root_run_id=run.root_run_id or run.id,
        session_id=run.session_id,
        conversation_id=run.conversation_id,
        contact_id=(run.context or {}).get("contact_id") if run.conversation_id else None,
    )
    return Recording(
        queued=entries[0].event.data,
        queued_private=entries[0].private,
        user=run.user,
        context=run.context,
        calls=_list_recorded_calls(entries),
        origin=origin,
        position=snapshot.position,
        history=history,
        contexts=contexts,
        started_at=run.started_at,
        session_agent_id=snapshot.session_agent_id,
        output_retries=snapshot.output_retries,
    )


def list_requested_calls(entries: Sequence[StoredEvent]) -> list[Json]:
    """Return the `call_id`, `app`, `tool` and `arguments` of each call in `entries`, in order."""
    turns = (entry.event for entry in entries if entry.event.type == "message.assistant")
    return [call for turn in turns for call in turn.data["calls"]]


def _list_recorded_calls(entries: Sequence[StoredEvent]) -> list[RecordedCall]:
    results = {
        entry.event.data["call_id"]: entry.event
        for entry in entries
        if entry.event.type in RESULT_EVENTS
    }
    return [
        RecordedCall(
            tool=call["tool"],
            app=call["app"] or None,
            arguments=call["arguments"],
            result=event.data["result"],
            is_error=event.type != "tool_call.completed",
            files=msgspec.convert(event.data.get("files", []), list[FileReference]),
            passages=msgspec.convert(
                event.data.get("data", {}).get("passages", []), list[Citation]
            ),
        )
        for call in list_requested_calls(entries)
        if (event := results.get(call["call_id"]))
    ]
