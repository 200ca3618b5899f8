"""Running flows without a contact."""

import msgspec

from zupflow.core.chat.conversations import Signal
from zupflow.core.chat.step import RunStart
from zupflow.core.errors import ValidationError
from zupflow.core.flows import dispatching, records
from zupflow.core.flows.dispatching import FlowDispatcher
from zupflow.core.flows.environment import FlowEnvironment
from zupflow.core.flows.executions import ExecutionStep
from zupflow.core.flows.handlers import Say
from zupflow.core.flows.records import FlowSession
from zupflow.core.ids import RunId
from zupflow.core.runs.records import TERMINAL_STATUSES, DirectCall, NewRun
from zupflow.core.scope import Scope
from zupflow.services.context import Services
from zupflow.services.flows.effects import EffectExecutor, apply_signal, build_finished_event


async def require_no_chat_nodes(services: Services, scope: Scope, flow_id: str) -> None:
    """Raise `ValidationError` if the published version of `flow_id` needs a contact."""
    live_versions = await services.stores.flows.get_live_versions(scope, [flow_id])
    for version in live_versions.values():
        program = await services.programs.get(scope, flow_id, version)
        if await services.cpu.run(scope, "check", program.explain_contact_requirement):
            raise ValidationError.from_field(
                "contact_id",
                "Required for a flow with nodes that write to, wait for or change a contact.",
            )


async def advance_execution(services: Services, step: ExecutionStep, execution_id: str) -> None:
    """Apply the ended runs, signals and due timers of `step.state` to its sessions."""
    scope, state = step.scope, step.state
    programs = {
        session.id: await services.programs.get(scope, session.flow_id, session.version)
        for session in state.sessions
    }
    environment = FlowEnvironment(step.now, {}, {"workspace_id": scope.workspace_id})
    dispatcher = FlowDispatcher(state.sessions, programs, environment)
    await services.cpu.run(scope, "flow", _resume_after_runs, step, dispatcher)
    executor = _ContactlessEffectExecutor(services, step)
    await executor.execute_effects(dispatcher)
    for item in state.items:
        assert isinstance(item.content, Signal)
        dispatcher.executors.clear()
        await _handle_signal(services, step, dispatcher, item.content)
        await executor.execute_effects(dispatcher)
    deadline = dispatching.get_next_deadline(dispatcher.sessions)
    if deadline is not None and deadline <= step.now:
        dispatcher.executors.clear()
        await services.cpu.run(scope, "flow", dispatcher.fire_next_timer)
        await executor.execute_effects(dispatcher)
    step.sessions = dispatcher.sessions
    for transition in step.flow_transitions:
        transition.session.root_session_id = execution_id


def _resume_after_runs(step: ExecutionStep, dispatcher: FlowDispatcher) -> None:
    for session in step.state.sessions:
        if not (session.waiting and session.waiting.run_id):
            continue
        run = step.state.runs.get(session.waiting.run_id)
        if not run:
            dispatcher.cancel_session(session, "The run that it waited for was erased.")
        elif run.status in TERMINAL_STATUSES:
            dispatcher.resume_session(session, build_finished_event(run))


async def _handle_signal(
    services: Services, step: ExecutionStep, dispatcher: FlowDispatcher, signal: Signal
) -> None:
    scope = step.scope
    if signal.kind == records.START_SIGNAL:
        queued = msgspec.convert(signal.data["session"], FlowSession)
        program = await services.programs.get(scope, queued.flow_id, queued.version)
        arguments = program, queued.id, queued.trigger, queued.variables
        await services.cpu.run(scope, "flow", dispatcher.start_session, *arguments)
        return
    for session in dispatcher.sessions:
        if session.id == signal.data["session_id"]:
            await services.cpu.run(scope, "flow", apply_signal, step, dispatcher, session, signal)
            return


class _ContactlessEffectExecutor(EffectExecutor):
    async def send_message(self, message: Say) -> None:
        """Drop `message`. The engine lets only a closing notice, such as `error_text`, get here."""

    def start_run(self, agent_id: str, new_run: NewRun, direct: DirectCall | None = None) -> str:
        run_id = self._step.ids.generate_id(RunId)
        self._step.run_starts.append(RunStart(run_id, agent_id, new_run, direct))
        return run_id
