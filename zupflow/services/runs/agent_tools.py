"""Starting and finding the runs of MCP tool calls."""

import secrets

import msgspec
from msgspec.structs import replace

from zupflow.core.agents.records import Agent
from zupflow.core.errors import NotFound, ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.ids import RunId
from zupflow.core.records import Name
from zupflow.core.runs.agent_tools import SESSION_PREFIX, AgentToolArguments, index_by_tool_name
from zupflow.core.runs.records import NewRun, Run, RunQuery
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller, Idempotency
from zupflow.core.tools.mcp_server import McpParams
from zupflow.services.agents.search import index_agents_by_name
from zupflow.services.context import Services


class _CallMetadata(msgspec.Struct):
    call_id: Name | None = msgspec.field(default=None, name="zupflow/call_id")


async def list_agent_tools(services: Services, scope: Scope) -> dict[str, Agent]:
    """Return the agents of `scope`, keyed by tool name."""
    return index_by_tool_name(await index_agents_by_name(services, scope))


async def start_run(
    services: Services, caller: Caller, agent: Agent, params: McpParams, user: str | None
) -> Run:
    """Start the run of `agent` that `params` request for `user`, or return the one they name.

    Raises:
        ValidationError: An argument is invalid, or names a session that is not `user`'s.
        NotFound: `run_id` is not a run that an MCP call started for `user`.
    """
    arguments = json_codec.convert(params.arguments or {}, AgentToolArguments)
    if arguments.run_id:
        return await get_run(services, caller.scope, arguments.run_id, user)
    if arguments.session_id:
        await _validate_session(services, caller.scope, arguments.session_id, user)
    if call_id := json_codec.convert(params.meta, _CallMetadata).call_id:
        request = msgspec.json.encode([agent.id, user, arguments])
        fingerprint = services.vault.compute_digest("mcp", request)
        caller = replace(caller, idempotency=Idempotency(f"mcp/{call_id}", fingerprint))
    session_id = arguments.session_id or SESSION_PREFIX + secrets.token_hex(12)
    fields = {"input": arguments.input, "session_id": session_id, "user": user}
    return await services.stores.runs.create_run(
        caller, agent.id, json_codec.convert(fields, NewRun)
    )


async def get_run(services: Services, scope: Scope, run_id: str, user: str | None) -> Run:
    """Return `run_id` if an MCP call started it for `user`, or else raise `NotFound`."""
    run = await services.stores.runs.get_run(scope, RunId(run_id))
    if not _is_accessible(run, user):
        raise NotFound("run", run_id, scope)
    return run


async def _validate_session(
    services: Services, scope: Scope, session_id: str, user: str | None
) -> None:
    page = await services.stores.runs.list_runs(scope, RunQuery(session_id=session_id, limit=1))
    if not (page.data and _is_accessible(page.data[0], user)):
        raise ValidationError.from_field(
            "session_id", "Pass the session_id of an earlier result, or omit it."
        )


def _is_accessible(run: Run, user: str | None) -> bool:
    """The calling model chooses the IDs, so they must not reach another user's conversation."""
    return run.user == user and (run.session_id or "").startswith(SESSION_PREFIX)
