"""Executing the effects of flow sessions, in a conversation or without a contact."""

from abc import ABC, abstractmethod

import msgspec

from zupflow.core.chat.conversations import Signal
from zupflow.core.chat.step import StepWrites
from zupflow.core.errors import NotFound
from zupflow.core.flows import records
from zupflow.core.flows.dispatching import FlowDispatcher
from zupflow.core.flows.engine import PendingEffect
from zupflow.core.flows.handlers import (
    EMITTED_EVENT_KIND,
    Announce,
    AskAgent,
    CallHttp,
    CallTool,
    Classify,
    Finished,
    HandedBack,
    Problem,
    Say,
    SearchKnowledge,
)
from zupflow.core.flows.records import FlowSession, FlowSessionUpdate, HttpTask, SearchTask
from zupflow.core.flows.sessions import FlowSessionId, FlowSessionState
from zupflow.core.formats import json_codec
from zupflow.core.ids import ModelId
from zupflow.core.jobs import NewJob
from zupflow.core.knowledge.citations import format_sources
from zupflow.core.records import Json
from zupflow.core.runs.records import DirectCall, NewRun, Run
from zupflow.services.context import Services

_AGENT_DELETED = Problem("agent_deleted", "The agent was deleted. Publish the flow with another.")
_MODEL_DELETED = Problem("model_deleted", "The model was deleted. Publish the flow with another.")
_RUN_CANCELLED = Problem("cancelled", "The run was cancelled.")


class EffectExecutor(ABC):
    """Adds the effects and transitions of a dispatcher's sessions to `step`."""

    def __init__(
        self,
        services: Services,
        step: StepWrites,
        contact_id: str | None = None,
        conversation_id: str | None = None,
    ) -> None:
        self._services = services
        self._step = step
        self._contact_id = contact_id
        self._conversation_id = conversation_id

    @abstractmethod
    async def send_message(self, message: Say) -> None:
        """Send `message` to the contact."""

    @abstractmethod
    def start_run(self, agent_id: str, new_run: NewRun, direct: DirectCall | None = None) -> str:
        """Queue `new_run`, whose end resumes a session, and return its ID."""

    async def execute_effects(self, dispatcher: FlowDispatcher) -> None:
        """Execute the pending effects of `dispatcher`, and record its sessions' transitions."""
        # `executors` grows when an event starts a flow, or when a call cannot be made.
        for executor in dispatcher.executors:
            session = executor.session
            for pending_effect in executor.pending_effects:
                effect = pending_effect.effect
                if problem := await self._execute_effect(session, pending_effect):
                    failure = Finished(problem=problem)
                    await self._services.cpu.run(
                        self._step.scope, "flow", dispatcher.resume_session, session, failure
                    )
                elif isinstance(effect, Announce) and effect.kind == EMITTED_EVENT_KIND:
                    await self._start_event_triggered_flows(dispatcher, session, effect.data)
            record = FlowSession.from_state(session, self._conversation_id, self._contact_id)
            transition = FlowSessionUpdate(record, executor.steps)
            if session.answers is not None:  # Otherwise its earlier nodes were not counted.
                transition.node_counts = executor.node_counts
                transition.active_node = None if session.ended_at else session.frames[0].node
            self._step.flow_transitions.append(transition)

    async def _start_event_triggered_flows(
        self, dispatcher: FlowDispatcher, source_session: FlowSessionState, event: Json
    ) -> None:
        services, step = self._services, self._step
        name, data = event.get("name", ""), event.get("data", {})
        for flow in await services.stores.flows.list_triggered_flows(step.scope, name):
            if dispatcher.accepts_events:
                await services.cpu.run(
                    step.scope,
                    "flow",
                    dispatcher.start_from_event,
                    source_session,
                    await services.programs.get(step.scope, flow.id, flow.live),
                    step.ids.generate_id(FlowSessionId),
                    name,
                    data,
                )

    async def _execute_effect(
        self, session: FlowSessionState, pending_effect: PendingEffect
    ) -> Problem | None:
        """Add `pending_effect` to the step. Return a problem if its call cannot be made."""
        step, source = self._step, pending_effect.source
        match effect := pending_effect.effect:
            case Say():
                await self.send_message(effect)
            case Announce():
                identifiers = {
                    "session_id": session.id,
                    "flow_id": session.flow_id,
                    "contact_id": self._contact_id,
                    "conversation_id": self._conversation_id,
                }
                step.enqueue_webhook_event(effect.kind, session.id, identifiers | effect.data)
            case CallHttp():
                task = HttpTask(
                    session.id, session.steps, source.flow_id, effect, records_intents=True
                )
                step.jobs.append(NewJob(step.scope, records.HTTP_JOB, msgspec.json.encode(task)))
            case SearchKnowledge():
                base_id = source.knowledge_bases.get(effect.knowledge_base, "")
                payload = msgspec.json.encode(
                    SearchTask(session.id, session.steps, base_id, effect)
                )
                step.jobs.append(NewJob(step.scope, records.SEARCH_JOB, payload))
            case CallTool():
                new_run = NewRun(
                    f"{effect.app}/{effect.tool}", context={"flow_session_id": session.id}
                )
                call = DirectCall(effect.app, effect.tool, effect.arguments)
                self._await_run(session, source.flow_id, new_run, call)
            case Classify():
                model_id = ModelId(source.models.get(effect.model, ""))
                try:
                    await self._services.stores.models.get_model(step.scope.shared, model_id)
                except NotFound:
                    return _MODEL_DELETED
                new_run = NewRun(
                    json_codec.sanitize_text(effect.input),
                    context={"flow_session_id": session.id},
                    output_schema=effect.output_schema,
                )
                self._await_run(session, model_id, new_run)
            case AskAgent():
                agent_id = source.agents.get(effect.agent, "")
                conversations = self._services.stores.conversations
                if not await conversations.list_candidates(step.scope, [agent_id]):
                    return _AGENT_DELETED
                session_id = pending_effect.token
                if effect.history:
                    session_id = session.agent_session_id = session.agent_session_id or session_id
                new_run = NewRun(
                    json_codec.sanitize_text(effect.input),
                    session_id=session_id,
                    file_ids=list(effect.file_ids),
                    context={**(effect.context or {}), "flow_session_id": session.id},
                    output_schema=effect.output_schema,
                    output_retries=effect.output_retries,
                )
                self._await_run(session, agent_id, new_run)
        return None

    def _await_run(
        self,
        session: FlowSessionState,
        agent_id: str,
        new_run: NewRun,
        direct: DirectCall | None = None,
    ) -> None:
        assert session.waiting
        session.waiting.run_id = self.start_run(agent_id, new_run, direct)


def apply_signal(
    step: StepWrites, dispatcher: FlowDispatcher, session: FlowSessionState, signal: Signal
) -> None:
    """Apply `signal` to `session`, unless the session has left the wait that it was sent for."""
    data = signal.data
    if signal.kind == records.CANCEL_SIGNAL:
        if session.waiting and (run_id := session.waiting.run_id):
            step.cancelled_run_ids.append(run_id)
        dispatcher.cancel_session(session, "It was cancelled through the API.")
    elif signal.kind == records.HAND_BACK_SIGNAL:
        if session.is_waiting_for("person") and session.visit <= data["steps"]:
            dispatcher.resume_session(session, HandedBack(data["outcome"], data["data"]))
    elif signal.kind == records.HTTP_DONE_SIGNAL and session.steps == data["steps"]:
        dispatcher.resume_session(session, msgspec.convert(data["finished"], Finished))


def build_finished_event(run: Run) -> Finished:
    """Return the event with which the ended `run` resumes its session."""
    if run.status == "completed":
        return Finished(run.output or "", sources=format_sources(run.citations))
    error = run.error
    return Finished(problem=Problem(error.code, error.message) if error else _RUN_CANCELLED)
