"""The `ToolExecutor` for the tools of apps, and the requests that a slot holder can send."""

import math
from contextlib import suppress

import trio
from msgspec.structs import replace

from zupflow.core.errors import UnavailableError
from zupflow.core.runs.records import PendingCall, Run
from zupflow.core.runs.setup import GrantedTool, RunSetup
from zupflow.core.scope import Scope
from zupflow.core.tools.apps import ToolDefinition
from zupflow.core.tools.outcomes import NotExecuted, Outcome, ToolResult
from zupflow.ports.tools import ToolRequest, ToolServerError
from zupflow.services.chat.web_progress import create_progress_publisher
from zupflow.services.context import Services
from zupflow.services.outages import retry_during_outage
from zupflow.services.tools.credentials import BearerCredential
from zupflow_actors.runtime.job_context import JobContext
from zupflow_actors.runtime.slots import CRASH_RETRY_SECONDS, Ticket
from zupflow_actors.tools.executor import Blocker, CallSlot, CallTicketKey
from zupflow_actors.tools.installation import (
    InstallationActor,
    InstallationActors,
    RequestReport,
    SlotTicket,
)
from zupflow_actors.tools.session_opener import check_missing_scopes


class AppToolExecutor:
    """Queues a call for its installation's limit, and then for its app's share of the node."""

    def __init__(self, services: Services, installations: InstallationActors) -> None:
        self._services = services
        self._installations = installations

    async def request_slot(
        self, job_context: JobContext, call: PendingCall, granted_tool: GrantedTool
    ) -> CallSlot | Blocker:
        actor = self._installations.get_actor(granted_tool.target)
        key, app_key = CallTicketKey(call.id, "installation"), CallTicketKey(call.id, "app")
        tenant, slots = job_context.job.scope.tenant, self._installations.call_slots
        ticket = job_context.get_ticket(key, actor, lambda: actor.request_slot(tenant))
        await ticket.replied.wait()  # The actor has then also applied all earlier reports.
        now = trio.current_time()
        retry_at = now + CRASH_RETRY_SECONDS if actor.has_crashed else actor.outage.retry_at
        if retry_at > now:
            job_context.release_ticket(key)
            job_context.release_ticket(app_key)
            return Blocker(-math.inf, retry_at=retry_at)
        if not ticket.granted:
            job_context.release_ticket(app_key)
            return Blocker(ticket.requested_at, ticket)
        app_ticket = job_context.get_ticket(
            app_key, slots, lambda: slots.request_ticket(granted_tool.target.app.id)
        )
        if not app_ticket.granted:
            return Blocker(app_ticket.requested_at, app_ticket)
        del job_context.tickets[key], job_context.tickets[app_key]
        return AppCallSlot(
            self._services, job_context.job.scope, actor, granted_tool, ticket, app_ticket
        )


class AppCallSlot:
    """Both tickets of a call and, once prepared, the credential to send it with."""

    def __init__(
        self,
        services: Services,
        scope: Scope,
        actor: InstallationActor,
        granted_tool: GrantedTool,
        ticket: SlotTicket,
        app_ticket: Ticket,
    ) -> None:
        self._services = services
        self._scope = scope
        self._actor = actor
        self._granted_tool = granted_tool
        self._ticket = ticket
        self._app_ticket = app_ticket
        self._bearer = actor.get_valid_bearer()

    @property
    def is_prepared(self) -> bool:
        return self._bearer is not None

    async def prepare(self) -> NotExecuted | None:
        try:
            # Raising `UnavailableError` would abandon the run's other calls in flight.
            self._bearer = await retry_during_outage(self._actor.obtain_bearer)
        except ToolServerError as error:
            is_final = self._actor.outage.timed_out or self._actor.has_crashed
            return NotExecuted(error.reason, error.transient and not is_final)
        return None

    async def execute(self, run: Run, call: PendingCall, setup: RunSetup) -> Outcome:
        assert self._bearer
        app = self._granted_tool.target.app
        run_values = _collect_run_values(run, call, setup.external_id)
        request = ToolRequest(
            name=call.tool,
            arguments=call.arguments,
            input_schema=self._granted_tool.tool.input_schema,
            meta={f"zupflow/{k}": v for k, v in run_values.items()} if app.shared else {},
            annotations=self._granted_tool.tool.annotations,
            run_values=run_values,
            repeatable=call.repeatable,
            timeout=app.timeout_seconds,
            on_progress=create_progress_publisher(self._services, self._scope, run, call.id),
        )
        outcome = await call_tool(self._services, self._actor, self._ticket, self._bearer, request)
        if self._granted_tool.target.installation.status == "reconnect_required":
            await self._clear_rejection(outcome)
        return outcome

    async def _clear_rejection(self, outcome: Outcome) -> None:
        """Only a call can show that a REST API accepts a credential that it once rejected."""
        target = self._granted_tool.target
        is_success = isinstance(outcome, ToolResult) and not outcome.is_error
        if is_success and not target.app.mcp_url and not target.installation.missing_scopes:
            with suppress(UnavailableError):
                store = self._services.stores.installations
                await store.record_accepted_credential(target.scope, target.installation)

    def release(self) -> None:
        self._ticket.release()
        self._app_ticket.release()


async def call_tool(
    services: Services,
    actor: InstallationActor,
    ticket: SlotTicket,
    bearer: BearerCredential,
    request: ToolRequest,
) -> Outcome:
    """Send `request` once, and set the report that releasing `ticket` sends to `actor`."""
    attempted_at = trio.current_time()
    outcome = await actor.session.call(request, bearer.token)
    if isinstance(outcome, ToolResult):
        ticket.outcome = RequestReport("answered", bearer, attempted_at)
    elif isinstance(outcome, NotExecuted) and outcome.unauthorized:
        if error := await check_missing_scopes(services, actor.target, outcome.challenge):
            return NotExecuted(error.reason, transient=False)
        ticket.outcome = RequestReport("rejected", bearer, attempted_at)
    elif isinstance(outcome, NotExecuted) and outcome.transient:
        ticket.outcome = RequestReport("unreachable", bearer, attempted_at)
        outage = actor.outage.add_failure(attempted_at, trio.current_time())
        return replace(outcome, transient=not outage.timed_out)
    else:
        ticket.outcome = RequestReport("authorized", bearer, attempted_at)
    return outcome


async def list_tools(
    services: Services, actor: InstallationActor, *, may_renew: bool = True
) -> list[ToolDefinition]:
    """Wait for a slot of `actor`, and return the tools that its server lists.

    With `may_renew`, a rejected credential is renewed and the request is repeated once.

    Raises:
        ToolServerError: The server is unreachable, or rejected the request.
        UnavailableError: The database is unavailable.
    """
    ticket = actor.request_slot("discovery")
    try:
        await ticket.wait_until_granted()
        bearer, attempted_at = await actor.obtain_bearer(), trio.current_time()
        try:
            tools = await actor.session.list_tools(bearer.token)
        except ToolServerError as error:
            if scope_error := await check_missing_scopes(services, actor.target, error.challenge):
                raise scope_error from None
            if error.unauthorized:
                ticket.outcome = RequestReport("rejected", bearer, attempted_at)
            if not (error.unauthorized and may_renew):
                raise
        else:
            ticket.outcome = RequestReport("authorized", bearer, attempted_at)
            return tools
    finally:
        ticket.release()
    return await list_tools(services, actor, may_renew=False)


def _collect_run_values(run: Run, call: PendingCall, external_id: str | None) -> dict[str, object]:
    """Return the values that identify the tenant and the user for whom `call` is made."""
    fields = {
        "workspace_id": run.workspace_id,
        "external_id": external_id,
        "run_id": run.id,
        "call_id": call.id,
        "user": run.user,
        "context": run.context,
    }
    return {name: value for name, value in fields.items() if value is not None}
