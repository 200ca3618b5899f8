"""Routes for flows, their versions and credentials, and flow sessions."""

from typing import Annotated

from msgspec import UNSET, Meta
from msgspec.structs import replace
from quart import Response

from zupflow.api.framework.downloads import build_csv_response
from zupflow.api.framework.routing import WS, Routes, get_org_and_workspace_paths
from zupflow.core import limits
from zupflow.core.agents.records import Rollback
from zupflow.core.chat.conversations import NewChatMessage
from zupflow.core.flows.analytics import (
    AnalyticsQuery,
    AnswerFilter,
    AnswerQuery,
    FlowAnalytics,
    FlowAnswers,
)
from zupflow.core.flows.forms import NodeType, describe_node_type
from zupflow.core.flows.records import (
    Checked,
    Flow,
    FlowChange,
    FlowCredential,
    FlowEvent,
    FlowSession,
    FlowSessionQuery,
    FlowVersion,
    HandBack,
    NewFlow,
    NewFlowCredential,
    NewFlowSession,
    VersionSummary,
)
from zupflow.core.flows.scripts import FlowTestResult
from zupflow.core.flows.sessions import Step
from zupflow.core.flows.simulation import NewPreview, Preview
from zupflow.core.formats import json_codec
from zupflow.core.records import ApiInput, Key, Page, PageQuery
from zupflow.core.tenancy.access import Caller, has_role
from zupflow.services.context import Services
from zupflow.services.flows import analytics, executions, publishing

routes = Routes("flows")
FLOWS = get_org_and_workspace_paths("/flows")
SESSION = f"{WS}/flow-sessions/{{session_id}}"


def _build_flow_paths(suffix: str = "") -> list[str]:
    return [f"{path}/{{flow_id}}{suffix}" for path in FLOWS]


class StepQuery(ApiInput):
    cursor: Annotated[int, Meta(ge=0, le=10**9)] = 0
    limit: Annotated[int, Meta(ge=1, le=limits.MAX_PAGE_SIZE)] = limits.MAX_PAGE_SIZE


class _CredentialName(ApiInput):
    name: Key


@routes.post(*FLOWS, role="developer", status=201)
async def create_flow(services: Services, caller: Caller, body: NewFlow) -> Flow:
    """Create a draft flow, which may have errors. Under the organization, it is shared."""
    return await services.stores.flows.create_flow(caller, body)


@routes.get(*FLOWS, role="viewer")
async def list_flows(services: Services, caller: Caller, query: PageQuery) -> Page[Flow]:
    """List flows. A workspace's list includes the shared ones."""
    return await services.stores.flows.list_flows(caller.scope, query)


@routes.get(*_build_flow_paths(), role="viewer")
async def get_flow(services: Services, caller: Caller, flow_id: str) -> Flow:
    """Return a flow. A workspace-limited key gets no `definition` for a shared flow."""
    flow = await services.stores.flows.get_flow(caller.scope, flow_id)
    return flow if caller.can_inspect(flow.workspace_id) else replace(flow, definition=UNSET)


@routes.patch(*_build_flow_paths(), role="developer")
async def update_flow(services: Services, caller: Caller, flow_id: str, body: FlowChange) -> Flow:
    """Update a flow. A new `definition` changes only the draft."""
    return await services.stores.flows.update_flow(caller, flow_id, body)


@routes.delete(*_build_flow_paths(), role="developer")
async def delete_flow(services: Services, caller: Caller, flow_id: str) -> None:
    """Delete a flow. Active sessions continue, without its grants and credentials."""
    await services.stores.flows.delete_flow(caller, flow_id)


@routes.post(*_build_flow_paths("/check"), role="viewer")
async def check_flow(services: Services, caller: Caller, flow_id: str) -> Checked:
    """Validate the draft, and return its errors (`faults`) and `warnings`."""
    return (await publishing.check_draft(services, caller, flow_id))[1]


@routes.post(*_build_flow_paths("/preview"), role="developer")
async def preview_flow(
    services: Services, caller: Caller, flow_id: str, body: NewPreview
) -> Preview:
    """Simulate a conversation with the draft. Nothing is stored, sent or called."""
    return await publishing.preview_flow(services, caller, flow_id, body)


@routes.post(*_build_flow_paths("/test"), role="developer")
async def run_flow_tests(services: Services, caller: Caller, flow_id: str) -> Page[FlowTestResult]:
    """Run the draft's `tests` in the simulator. Nothing is stored, sent or called."""
    return Page(await publishing.run_tests(services, caller, flow_id))


@routes.get(*get_org_and_workspace_paths("/flow-node-types"), role="viewer")
async def list_node_types(services: Services, caller: Caller) -> Page[NodeType]:
    """List the node types of this server, with the fields of their configs."""
    handlers = services.programs.registry.list_handlers()
    return Page([describe_node_type(handler) for handler in handlers])


@routes.get(*_build_flow_paths("/analytics"), role="viewer")
async def get_flow_analytics(
    services: Services, caller: Caller, flow_id: str, query: AnalyticsQuery
) -> FlowAnalytics:
    """Return each node's entries, completions and drop-offs in one version.

    Under the organization, the counts cover every workspace.
    """
    await publishing.require_read_access(services, caller, flow_id)
    return await services.stores.flow_analytics.get_analytics(caller.scope, flow_id, query.version)


@routes.get(f"{WS}/flows/{{flow_id}}/answers", role="viewer")
async def list_flow_answers(
    services: Services, caller: Caller, flow_id: str, query: AnswerQuery
) -> Page[FlowAnswers]:
    """List the answers that the flow has collected, one record for each session that has any."""
    return await analytics.list_answers(services, caller.scope, flow_id, query)


@routes.get(f"{WS}/flows/{{flow_id}}/answers/download", role="viewer")
async def download_flow_answers(
    services: Services, caller: Caller, flow_id: str, query: AnswerFilter
) -> Response:
    """Download the collected answers as CSV, with one column for each answer."""
    chunks = await analytics.open_answers_csv(services, caller.scope, flow_id, query.version)
    return build_csv_response(chunks, "answers.csv")


@routes.post(*_build_flow_paths("/publish"), role="developer")
async def publish_flow(services: Services, caller: Caller, flow_id: str) -> Flow:
    """Publish the draft as a new version. Active sessions keep their version.

    If the draft is invalid, the error lists every problem in `fields`.
    """
    return await publishing.publish_flow(services, caller, flow_id)


@routes.post(*_build_flow_paths("/rollback"), role="developer")
async def roll_back_flow(services: Services, caller: Caller, flow_id: str, body: Rollback) -> Flow:
    """Publish the flow's earlier `version` again."""
    return await services.stores.flows.roll_back_flow(caller, flow_id, body.version)


@routes.get(*_build_flow_paths("/versions"), role="viewer")
async def list_flow_versions(
    services: Services, caller: Caller, flow_id: str, query: PageQuery
) -> Page[VersionSummary]:
    """List the flow's published versions."""
    return await services.stores.flows.list_versions(caller.scope, flow_id, query)


@routes.get(*_build_flow_paths("/versions/{version}"), role="viewer")
async def get_flow_version(
    services: Services, caller: Caller, flow_id: str, version: str
) -> FlowVersion:
    """Return a published version with its definition."""
    version_number = json_codec.convert({"version": version}, Rollback, from_text=True).version
    await publishing.require_read_access(services, caller, flow_id)
    flow_version = await services.stores.flows.get_version(caller.scope, flow_id, version_number)
    # Subflows may be shared flows, which a workspace-limited key may not read.
    return replace(flow_version, subflows=[]) if caller.confined else flow_version


@routes.put(*_build_flow_paths("/credentials/{name}"), role="developer")
async def put_flow_credential(
    services: Services, caller: Caller, flow_id: str, name: str, body: NewFlowCredential
) -> FlowCredential:
    """Store a credential for `http` nodes. It is never returned, and is sent only to its origin."""
    json_codec.convert({"name": name}, _CredentialName)
    return await publishing.put_credential(services, caller, flow_id, name, body)


@routes.delete(*_build_flow_paths("/credentials/{name}"), role="developer")
async def delete_flow_credential(
    services: Services, caller: Caller, flow_id: str, name: str
) -> None:
    """Delete the flow's credential called `name`."""
    await services.stores.flows.delete_credential(caller, flow_id, name)


@routes.post(f"{WS}/flows/{{flow_id}}/sessions", role="developer", status=201)
async def start_flow(
    services: Services, caller: Caller, flow_id: str, body: NewFlowSession
) -> FlowSession:
    """Start a flow session. Returns 409 `taken_over` while an operator has the conversation.

    A flow without chat nodes needs no `contact_id`.
    """
    if not body.contact_id:
        await executions.require_no_chat_nodes(services, caller.scope, flow_id)
    return await services.stores.flow_sessions.start_session(caller, flow_id, body)


@routes.post(f"{WS}/flow-events", role="developer")
async def send_flow_event(services: Services, caller: Caller, body: FlowEvent) -> Page[FlowSession]:
    """Start a session for the contact in each flow that has the event as a trigger."""
    return Page(await services.stores.flow_sessions.start_by_event(caller, body))


@routes.get(f"{WS}/flow-sessions", role="viewer")
async def list_flow_sessions(
    services: Services, caller: Caller, query: FlowSessionQuery
) -> Page[FlowSession]:
    """List flow sessions. `status=handed_off` selects those that wait for an operator."""
    return await services.stores.flow_sessions.list_sessions(caller.scope, query)


@routes.get(SESSION, role="viewer")
async def get_flow_session(services: Services, caller: Caller, session_id: str) -> FlowSession:
    """Return a flow session."""
    return await services.stores.flow_sessions.get_session(caller.scope, session_id)


@routes.get(f"{SESSION}/steps", role="viewer")
async def list_flow_steps(
    services: Services, caller: Caller, session_id: str, query: StepQuery
) -> Page[Step]:
    """List the steps that a flow session has executed."""
    store = services.stores.flow_sessions
    return await store.list_steps(caller.scope, session_id, query.cursor, query.limit)


@routes.post(f"{SESSION}/cancel", role="developer", status=202)
async def cancel_flow_session(services: Services, caller: Caller, session_id: str) -> FlowSession:
    """Request the cancellation of a flow session."""
    return await services.stores.flow_sessions.cancel_session(caller, session_id)


@routes.post(f"{SESSION}/reply", role="developer", status=202)
async def reply_in_handoff(
    services: Services, caller: Caller, session_id: str, body: NewChatMessage
) -> FlowSession:
    """Send an operator's message to the contact of a handed-off session."""
    return await services.stores.flow_sessions.send_reply(caller, session_id, body)


@routes.post(f"{SESSION}/hand-back", role="operator", status=202)
async def hand_back(
    services: Services, caller: Caller, session_id: str, body: HandBack
) -> FlowSession:
    """End a handoff, so that the flow continues. The operator role gets no variables back."""
    session = await services.stores.flow_sessions.hand_back_session(caller, session_id, body)
    if has_role(caller.role, "viewer"):
        return session
    return replace(session, variables={}, answers=None, error=None)
