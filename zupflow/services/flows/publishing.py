"""Checking, publishing and previewing flows, and encrypting their credentials."""

from collections.abc import Sequence
from typing import Literal

from zupflow.core import limits
from zupflow.core.agents.models import Model
from zupflow.core.agents.records import Agent
from zupflow.core.flows import checks, records, simulation
from zupflow.core.flows.definition import MAX_DEFINITION_BYTES, Fault
from zupflow.core.flows.programs import FlowProgram, Source
from zupflow.core.flows.records import Checked, Flow, FlowCredential, NewFlowCredential
from zupflow.core.flows.scripts import FlowTestResult, run_inline_tests
from zupflow.core.flows.simulation import NewPreview, Preview
from zupflow.core.formats import json_codec
from zupflow.core.knowledge.records import KnowledgeBase
from zupflow.core.records import Json, PageQuery
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller
from zupflow.services.agents.search import search_agents
from zupflow.services.context import Services
from zupflow.services.urls import check_url

_MAX_REFERENCES_PER_KIND = 50
_MAX_AGENT_MATCHES = 200
_MAX_BYTES_WITH_SUBFLOWS = 4 * MAX_DEFINITION_BYTES


async def check_flow(
    services: Services, scope: Scope, key: str, definition: Json, flow_id: str = ""
) -> tuple[list[Source], Checked]:
    """Check `definition` as the flow `key`, against the current agents and subflows of `scope`.

    Returns:
        The sources that publishing would store, root first, and the errors and warnings.
    """
    records.check_size("definition", definition, MAX_DEFINITION_BYTES)
    registry = services.programs.registry
    report = await services.cpu.run(scope, "check", checks.check_definition, definition, registry)
    subflows = await _load_published_subflows(services, scope, report.list_referenced_names("flow"))
    reachable_keys = checks.check_subflows(
        key,
        report,
        lambda subflow_key: subflows[subflow_key].subflows if subflow_key in subflows else None,
    )
    agents = await _resolve_ids(services, scope, report, "agent")
    models = await _resolve_ids(services, scope, report, "model")
    bases = await _resolve_ids(services, scope, report, "knowledge base")
    root = Source(
        flow_id, key, 0, definition, agents, report.list_referenced_names("flow"), models, bases
    )
    sources = [root, *(subflows[subflow_key] for subflow_key in reachable_keys)]
    if len(json_codec.encode(sources)) > _MAX_BYTES_WITH_SUBFLOWS:
        error_message = f"Keep the flow and its subflows within {_MAX_BYTES_WITH_SUBFLOWS} bytes."
        report.errors.append(Fault("nodes", error_message))
    return sources, Checked(report.errors, report.warnings, report.handles)


async def require_read_access(services: Services, caller: Caller, flow_id: str) -> None:
    """Raise `Forbidden` if `flow_id` is shared and `caller` is limited to one workspace."""
    if caller.confined:
        flow = await services.stores.flows.get_flow(caller.scope, flow_id)
        if not flow.workspace_id:
            caller.require_unconfined(f"look into a shared flow, as {flow.key} is")


async def check_draft(
    services: Services, caller: Caller, flow_id: str
) -> tuple[list[Source], Checked]:
    """Run `check_flow` on the stored draft of `flow_id`, after `require_read_access`."""
    await require_read_access(services, caller, flow_id)
    flow = await services.stores.flows.get_flow(caller.scope, flow_id)
    assert isinstance(flow.definition, dict)
    return await check_flow(
        services, caller.scope.workspace(flow.workspace_id), flow.key, flow.definition, flow.id
    )


async def publish_flow(services: Services, caller: Caller, flow_id: str) -> Flow:
    """Publish the draft of `flow_id`. Raises `ValidationError` if `check_draft` finds errors."""
    sources, check_result = await check_draft(services, caller, flow_id)
    if check_result.faults:
        raise records.build_invalid_flow_error(check_result.faults)
    return await services.stores.flows.publish_flow(caller, flow_id, sources)


async def preview_flow(
    services: Services, caller: Caller, flow_id: str, request: NewPreview
) -> Preview:
    """Simulate the turns in `request` against the draft. Nothing is stored, sent or called."""
    program, now = await _compile_draft(services, caller, flow_id), services.clock.now()
    return await services.cpu.run(
        caller.scope, "preview", simulation.run_preview, program, request, now
    )


async def run_tests(services: Services, caller: Caller, flow_id: str) -> list[FlowTestResult]:
    """Run the `tests` of the draft in the simulator."""
    program = await _compile_draft(services, caller, flow_id)
    return await services.cpu.run(caller.scope, "preview", run_inline_tests, program)


async def _compile_draft(services: Services, caller: Caller, flow_id: str) -> FlowProgram:
    sources, check_result = await check_draft(services, caller, flow_id)
    for subflow in sources[1:]:  # A preview would show their steps and calls too.
        await require_read_access(services, caller, subflow.flow_id)
    if check_result.faults:
        raise records.build_invalid_flow_error(check_result.faults)
    return FlowProgram(sources, services.programs.registry)


async def put_credential(
    services: Services, caller: Caller, flow_id: str, name: str, request: NewFlowCredential
) -> FlowCredential:
    """Encrypt and store the credential `name` of `flow_id`, replacing any existing one."""
    credential = FlowCredential.from_request(name, request)
    check_url(services, "origin", credential.origin)
    encrypted = await services.vault.encrypt(
        caller.scope, f"{flow_id}/{name}", request.secret.strip()
    )
    return await services.stores.flows.put_credential(caller, flow_id, credential, encrypted)


async def _load_published_subflows(
    services: Services, scope: Scope, keys: list[str]
) -> dict[str, Source]:
    store, subflows, pending_keys = services.stores.flows, dict[str, Source](), list(keys)
    for index, key in enumerate(pending_keys):  # The list grows during the iteration.
        if index > checks.MAX_SUBFLOWS:
            break
        flow = await store.find_by_key(scope, key)
        if flow and flow.version:
            subflows[key] = (await store.get_sources(scope, flow.id, flow.version))[0]
            pending_keys.extend(
                subflow_key
                for subflow_key in subflows[key].subflows
                if subflow_key not in pending_keys
            )
    return subflows


async def _resolve_ids(
    services: Services,
    scope: Scope,
    report: checks.FlowCheckReport,
    kind: Literal["agent", "model", "knowledge base"],
) -> dict[str, str]:
    """Return the ID of each resource of `kind` that `report` names, and add errors for the rest."""
    resolved_ids: dict[str, str] = {}
    for index, name in enumerate(report.list_referenced_names(kind)):
        if index >= _MAX_REFERENCES_PER_KIND:
            report.add_reference_error(
                kind, name, f"The flow exceeds the limit of {_MAX_REFERENCES_PER_KIND} {kind}s."
            )
            continue
        query = PageQuery(limit=limits.MAX_PAGE_SIZE, q=name)
        candidates: Sequence[Agent | Model | KnowledgeBase]
        if kind == "agent":
            candidates = await search_agents(services, scope, name, _MAX_AGENT_MATCHES)
        elif kind == "model":
            candidates = (await services.stores.models.list_models(scope, query)).data
        else:
            candidates = (await services.stores.knowledge.list_bases(scope, query)).data
        matching_ids = [
            candidate.id
            for candidate in candidates
            if name == candidate.id or name.casefold() == candidate.name.casefold()
        ]
        if len(matching_ids) == 1:
            resolved_ids[name] = matching_ids[0]
        elif matching_ids:
            report.add_reference_error(
                kind, name, f"Several {kind}s are called `{name}`. Give one's id."
            )
        else:
            report.add_reference_error(
                kind, name, f"No {kind} has the name or id `{name}`. Create it first."
            )
    return resolved_ids
