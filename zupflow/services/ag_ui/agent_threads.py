"""AG-UI for an API key. A thread is a session, and one run can span several AG-UI runs."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress

import msgspec
from msgspec.structs import replace

from zupflow.core.ag_ui import interrupts, run_events
from zupflow.core.ag_ui.encoder import AgUiEncoder
from zupflow.core.ag_ui.interrupts import AgUiRunError
from zupflow.core.ag_ui.run_input import AgUiMessage, AgUiPart, AgUiResumeEntry, AgUiRunInput
from zupflow.core.errors import Conflict, Forbidden, NotFound
from zupflow.core.files.records import FileId, InlineFile
from zupflow.core.formats import json_codec
from zupflow.core.ids import AgentId, RunId
from zupflow.core.records import Json
from zupflow.core.runs.client_tools import read_declaration
from zupflow.core.runs.records import (
    SETTLED_STATUSES,
    TERMINAL_STATUSES,
    ClientToolOptions,
    Delta,
    Event,
    NewRun,
    Run,
    RunQuery,
    StoredEvent,
    get_call_run_id,
)
from zupflow.core.tenancy.access import Caller, Idempotency
from zupflow.services.ag_ui.streaming import EventBatches, stream_error, stream_events
from zupflow.services.context import Services
from zupflow.services.files.inline import store_request_file
from zupflow.services.runs import client_tools, watching
from zupflow.services.streams.relays import BatchRelay

MAX_HISTORY_RUNS = 50
MAX_HISTORY_BYTES = 4 * 1024 * 1024


async def run_thread(
    services: Services,
    caller: Caller,
    agent_id: AgentId,
    run_input: AgUiRunInput,
    user: str | None,
    context: Json | None,
    relay: BatchRelay[Json] | None,
) -> EventBatches:
    """Commit what `run_input` asks for, and return the events that follow from it.

    Repeating an input has no further effect, and rejoins its run. Live text may go to `relay`.

    Raises:
        Conflict: The thread belongs to another agent or user.
        ValidationError: A message or a tool is invalid.
    """
    thread = _AgentThread(services, caller, agent_id, run_input, user, context)
    try:
        await thread.apply_input()
    except AgUiRunError as error:
        return stream_error(thread.encoder, error)
    return stream_events(thread.encoder, thread.follow_runs(relay))


class _AgentThread:
    def __init__(
        self,
        services: Services,
        caller: Caller,
        agent_id: AgentId,
        run_input: AgUiRunInput,
        user: str | None,
        context: Json | None,
    ) -> None:
        self._services, self._store = services, services.stores.runs
        self._caller, self._scope = replace(caller, idempotency=None), caller.scope
        self._agent_id, self._input, self._user, self._context = agent_id, run_input, user, context
        self._tools = run_input.build_client_tools()
        self._runs: list[Run] = []  # the thread's latest, oldest first
        self._followed: dict[RunId, int] = {}  # each with the last sequence that the client has
        self._events: dict[RunId, list[Event]] = {}
        self.encoder = AgUiEncoder(run_input)

    async def apply_input(self) -> None:
        await self._load_runs()
        if self._tools:
            await client_tools.validate_schemas(self._services, self._scope, self._tools)
        message = self._input.find_new_message()
        if message and run_events.is_stored_input(message):
            message = None
        creator = self._build_idempotent_caller(message) if message else self._caller
        is_repeat = bool(message) and await self._services.stores.idempotency.is_replay(creator)
        new_run = await self._build_new_run(message) if message else None
        is_new = bool(message) and not is_repeat
        active = next((run for run in self._runs if run.status not in TERMINAL_STATUSES), None)
        await self._apply_resume(active, has_new_message=is_new)
        if active:
            await self._submit_results(active, has_new_message=is_new)
            # A later run waits for this one, which may need the client first.
            self._followed.setdefault(active.id, active.last_sequence if is_new else 0)
        if new_run:
            run = await self._store.create_run(creator, self._agent_id, new_run)
            self._followed.setdefault((await self._retry_run(run) if is_repeat else run).id, 0)
        elif self._runs:
            self._followed.setdefault(self._runs[-1].id, 0)
        if not self._input.messages and not self._input.resume:
            await self._send_history()

    async def _load_runs(self) -> None:
        await self._services.stores.agents.get_agent(self._scope, self._agent_id)
        query = RunQuery(session_id=self._input.thread_id, top_level=True, limit=MAX_HISTORY_RUNS)
        self._runs = (await self._store.list_runs(self._scope, query)).data[::-1]
        if self._runs and self._runs[-1].user != self._user:
            message = "This thread belongs to another user. Use a different threadId."
            raise Conflict(message, code="session_mismatch", fields={"threadId": message})

    def _build_idempotent_caller(self, message: AgUiMessage) -> Caller:
        identity = [self._agent_id, self._input.thread_id, self._user, message.id, message.content]
        digest = self._services.vault.compute_digest("ag-ui", msgspec.json.encode(identity))
        return replace(self._caller, idempotency=Idempotency(f"ag-ui/{digest}", digest))

    async def _build_new_run(self, message: AgUiMessage) -> NewRun:
        fields = {
            "input": run_events.build_input_text(self._input, message),
            "session_id": self._input.thread_id,
            "user": self._user,
            "context": self._context,
            "file_ids": ["pending"] * len(message.media_parts),  # Their number is checked first.
        }
        new_run = json_codec.convert(fields, NewRun)
        new_run.client_tools = self._tools
        new_run.validate_fields()
        new_run.file_ids = [await self._store_part(part) for part in message.media_parts]
        return new_run

    async def _store_part(self, part: AgUiPart) -> FileId:
        file = part.parse_file()
        if not isinstance(file, InlineFile):
            return file
        return (await store_request_file(self._services, self._scope, self._user, file)).id

    async def _retry_run(self, run: Run) -> Run:
        """Return the run to rejoin. A failed one is retried, which repeats none of its calls."""
        while run.retried_as:
            run = await self._store.get_run(self._scope, run.retried_as)
        if run.status == "failed":
            with suppress(Conflict):
                return await self._store.retry_run(self._caller, run.id)
        return run

    async def _apply_resume(self, active: Run | None, *, has_new_message: bool) -> None:
        entries = self._input.resume or []
        open_ids = set(
            map(interrupts.build_interrupt_id, active.pending_approvals if active else ())
        )
        decisions = []
        for entry in entries:
            decision = await self._find_stored_decision(entry)
            if entry.interrupt_id in open_ids:
                decisions.append(interrupts.parse_decision(entry))
            else:
                interrupts.check_closed_interrupt(entry, decision)
        interrupts.require_complete_resume(entries, open_ids, has_new_message=has_new_message)
        # Only an approval can be forbidden, so no denial commits for a resume that is refused.
        for answer in sorted(decisions, key=lambda answer: answer.decision):
            assert active
            try:
                await self._store.decide_approval(self._caller, active.id, answer)
            except (Conflict, Forbidden) as error:
                raise AgUiRunError(error.code, error.message) from None

    async def _find_stored_decision(self, entry: AgUiResumeEntry) -> str | None:
        """Return the latest decision on the call of `entry`, and follow its run from that call."""
        call_id = interrupts.get_call_id(entry)
        try:
            owner = await self._store.get_run(self._scope, RunId(get_call_run_id(call_id)))
        except NotFound:
            raise interrupts.build_unknown_interrupt_error(entry) from None
        root = next((run for run in self._runs if run.id == (owner.root_run_id or owner.id)), None)
        root_events = await self._list_events(root.id) if root else []
        if not (root and self._follow_from_call(root, root_events, call_id)):
            raise interrupts.build_unknown_interrupt_error(entry)
        decisions = [
            event.data.get("decision")
            for event in (root_events if root.id == owner.id else await self._list_events(owner.id))
            if event.type == "approval.resolved" and event.data["call_id"] == call_id
        ]
        return decisions[-1] if decisions else None

    async def _list_events(self, run_id: RunId) -> list[Event]:
        if run_id not in self._events:
            self._events[run_id] = await watching.list_all_events(
                self._services, self._scope, run_id
            )
        return self._events[run_id]

    def _follow_from_call(self, run: Run, events: Sequence[Event], call_id: str) -> bool:
        """Follow `run` after the turn that made `call_id`. Return False if it has no such call."""
        turn = None
        for event in events:
            if event.type == "message.assistant":
                turn = event
            elif turn and event.data.get("call_id") == call_id:
                for known_id in (call_id, *(call["call_id"] for call in turn.data["calls"])):
                    self.encoder.assume_call(known_id)
                self._followed[run.id] = min(turn.sequence, self._followed.get(run.id, 10**9))
                return True
        return False

    async def _submit_results(self, run: Run, *, has_new_message: bool) -> None:
        provided = self._input.collect_tool_results()
        call_ids = [pending.call_id for pending in run.pending_tool_calls]
        if results := [provided[call_id] for call_id in call_ids if call_id in provided]:
            events = await self._list_events(run.id)
            self._follow_from_call(run, events, results[0].call_id)
            current = read_declaration(map(StoredEvent, events)) or ClientToolOptions()
            is_changed = self._tools and self._tools != current.client_tools
            declaration = replace(current, client_tools=self._tools) if is_changed else None
            with suppress(Conflict):  # It has just expired, or a repeated request came first.
                await self._store.submit_tool_results(self._caller, run.id, results, declaration)
        if has_new_message and len(results) < len(call_ids):
            await self._store.cancel_run(self._caller, run.id)  # The user has moved on.

    async def _send_history(self) -> None:
        messages: list[AgUiMessage] = []
        size = 0
        for run in reversed(self._runs):
            if size > MAX_HISTORY_BYTES:
                break
            if not run.retried_as:
                events = await watching.list_all_events(self._services, self._scope, run.id)
                history = run_events.build_history(self._input, run, events)
                messages, size = history + messages, size + json_codec.measure_size(history)
        self.encoder.send_snapshot(messages)

    async def follow_runs(self, relay: BatchRelay[Json] | None) -> AsyncGenerator[None, None]:
        """Encode the followed runs in order, until one needs the client or the last has ended."""
        translator, run = run_events.RunTranslator(self.encoder), None

        def send_deltas(batch: list[Event | Delta]) -> None:
            assert relay and run
            for delta in batch:
                translator.translate_item(run, delta)
            relay.send(self.encoder.take_events())

        delta_relay = BatchRelay(relay.is_ready, send_deltas) if relay else None
        for run_id, sequence in self._followed.items():
            run = await self._store.get_run(self._scope, run_id)
            batches = watching.stream_run_events(
                self._services, self._scope, run_id, sequence, delta_relay
            )
            is_first_batch = True
            async with aclosing(batches):
                async for batch in batches:
                    for item in batch:
                        translator.translate_item(run, item)
                        sequence = item.sequence if isinstance(item, Event) else sequence
                    yield
                    if is_first_batch or any(isinstance(item, Event) for item in batch):
                        is_first_batch = False
                        run = await self._store.get_run(self._scope, run_id)
                        if _is_settled(run) and run.last_sequence <= sequence:
                            break
                else:
                    return  # The server is stopping.
            translator.discard_draft(run)
            if run.status not in TERMINAL_STATUSES:
                break
        if run:
            translator.finish_run(run)
        else:
            self.encoder.finish_run()


def _is_settled(run: Run) -> bool:
    return run.status in (TERMINAL_STATUSES if run.cancel_requested else SETTLED_STATUSES)
