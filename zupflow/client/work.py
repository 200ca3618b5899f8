"""Client resources for runs, conversations and flow sessions."""

from collections.abc import Coroutine
from typing import Any, TypeVar, overload

from msgspec import Struct

from zupflow.client import outputs, watching
from zupflow.client.modes import AsyncMode, BlockingMode
from zupflow.client.operations import (
    NO_CONTENT,
    ApiResource,
    IteratorOperation,
    M,
    Operation,
    define_call,
    define_list,
)
from zupflow.core.chat import conversations as chat
from zupflow.core.evaluations.recordings import NewReplay
from zupflow.core.flows.records import (
    FlowEvent,
    FlowSession,
    FlowSessionQuery,
    HandBack,
    NewFlowSession,
)
from zupflow.core.flows.sessions import Step
from zupflow.core.records import Page
from zupflow.core.runs.context.inspection import TurnRequest
from zupflow.core.runs.records import (
    ApprovalDecision,
    ClientToolResult,
    Event,
    NewRun,
    Run,
    RunQuery,
)
from zupflow.core.runs.wait_reasons import Holdup

T = TypeVar("T")


class _EventListParameters(Struct):
    after: int = 0
    limit: int | None = None


class _StepListParameters(Struct):
    limit: int | None = None


class RunsResource(ApiResource[M]):
    create = define_call(outputs.CREATE_ROUTE, Run, NewRun).by_id()
    list = define_list("GET O|W/runs", Run, RunQuery)
    get = define_call(watching.RUN_ROUTE, Run).by_id()
    wait = Operation(watching.RUN_ROUTE, watching.wait_for_run)
    events = define_list(watching.EVENTS_ROUTE, Event, _EventListParameters).by_id()
    stream = IteratorOperation(watching.EVENTS_ROUTE, watching.stream_run)
    request = define_call("GET W/runs/{id}/turns/{turn}/request", TurnRequest).by_number().by_id()
    holdups = define_call("GET W/runs/{id}/holdups", Page[Holdup]).by_id()
    decide = define_call("POST W/runs/{id}/approvals", Run, ApprovalDecision).by_id()
    submit_tool_result = define_call("POST W/runs/{id}/tool-results", Run, ClientToolResult).by_id()
    cancel = define_call("POST W/runs/{id}/cancel", Run).by_id()
    retry = define_call("POST W/runs/{id}/retry", Run).by_id()
    replay = define_call("POST W/runs/{id}/replays", Run, NewReplay).by_id()
    delete = define_call("DELETE W/runs/{id}", NO_CONTENT).by_id()

    @overload
    def parse(
        self: "RunsResource[BlockingMode]",
        agent_id: str,
        output_type: type[T],
        /,
        input: str,
        *,
        timeout: float = ...,
        **fields: Any,
    ) -> T: ...
    @overload
    def parse(
        self: "RunsResource[AsyncMode]",
        agent_id: str,
        output_type: type[T],
        /,
        input: str,
        *,
        timeout: float = ...,
        **fields: Any,
    ) -> Coroutine[Any, Any, T]: ...
    def parse(
        self,
        agent_id: str,
        output_type: Any,
        /,
        input: str,
        *,
        timeout: float = float("inf"),
        **fields: Any,
    ) -> Any:
        """Run the agent with `input` and the `fields` of `create`, and return an `output_type`.

        Raises:
            OutputError: The run failed, waits for an approval or a client tool, or is unfinished
                after `timeout` seconds.
        """
        session, fields = self._session, {"input": input, **fields}
        return session.mode.adapt_coroutine(
            outputs.run_and_parse(session, agent_id, output_type, timeout, fields)
        )


class UsersResource(ApiResource[M]):
    delete = define_call("DELETE W/users/{user}", NO_CONTENT).by_id()


class ConversationsResource(ApiResource[M]):
    list = define_list("GET W/conversations", chat.Conversation, chat.ConversationQuery)
    get = define_call("GET W/conversations/{id}", chat.Conversation).by_id()
    delete = define_call("DELETE W/conversations/{id}", NO_CONTENT).by_id()
    messages = define_list(
        "GET W/conversations/{id}/messages", chat.ChatMessage, chat.TranscriptQuery
    ).by_id()
    send = define_call(
        "POST W/conversations/{id}/messages", NO_CONTENT, chat.NewChatMessage
    ).by_id()
    take_over = define_call("POST W/conversations/{id}/take-over", NO_CONTENT).by_id()
    release = define_call("POST W/conversations/{id}/release", NO_CONTENT).by_id()


class FlowSessionsResource(ApiResource[M]):
    start = define_call("POST W/flows/{id}/sessions", FlowSession, NewFlowSession).by_id()
    send_event = define_call("POST W/flow-events", Page[FlowSession], FlowEvent)
    list = define_list("GET W/flow-sessions", FlowSession, FlowSessionQuery)
    get = define_call("GET W/flow-sessions/{id}", FlowSession).by_id()
    steps = define_list("GET W/flow-sessions/{id}/steps", Step, _StepListParameters).by_id()
    cancel = define_call("POST W/flow-sessions/{id}/cancel", FlowSession).by_id()
    reply = define_call("POST W/flow-sessions/{id}/reply", FlowSession, chat.NewChatMessage).by_id()
    hand_back = define_call("POST W/flow-sessions/{id}/hand-back", FlowSession, HandBack).by_id()
