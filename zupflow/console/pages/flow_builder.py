"""The flow builder's page, and the JSON actions that its script calls.

The script's source is in frontend/builder.
"""

import hashlib
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from functools import wraps
from typing import Any

import trio
from msgspec import Struct
from quart import Response

from zupflow.api import agents, flows, knowledge, models
from zupflow.api.tools import apps, grants
from zupflow.console.request_context import Handler, RequestContext
from zupflow.console.routing import ActionResult, Pages
from zupflow.core.errors import Conflict, NotFound, PreconditionFailed, ZupflowError
from zupflow.core.flows.definition import FlowHeader
from zupflow.core.flows.forms import describe_config
from zupflow.core.flows.records import Checked, Flow
from zupflow.core.formats import json_codec
from zupflow.core.formats.documents import DocumentError, read_document
from zupflow.core.records import Json
from zupflow.core.tools.apps import App
from zupflow.services.flows.publishing import check_flow

pages = Pages()

JsonAction = Callable[[RequestContext, Flow, bytes], Awaitable[object]]


class _DraftReference(Struct):
    revision: str  # of the draft that the builder last loaded or saved


class _DraftEdit(_DraftReference):
    definition: Json


class _YamlText(Struct):
    source: str


class _ToolChoice(Struct):
    app: str  # its key
    tool: str = ""


def _compute_revision(definition: object) -> str:
    """Return a digest of `definition`. Unlike the ETag, it ignores renaming and publishing."""
    return hashlib.blake2b(json_codec.encode(definition).encode(), digest_size=12).hexdigest()


def _require_revision(flow: Flow, revision: str) -> None:
    if revision != _compute_revision(flow.definition):
        raise Conflict("The draft was changed after you opened it.", code="draft_changed")


async def _describe_draft(context: RequestContext, flow: Flow) -> Json:
    assert isinstance(flow.definition, dict)
    return {
        "revision": _compute_revision(flow.definition),
        "check": await check_definition(context, flow, flow.definition),
        "status": {
            "version": flow.version,
            "has_changes": flow.has_changes,
            "enabled": flow.enabled,
        },
    }


async def check_definition(context: RequestContext, flow: Flow, definition: Json) -> Checked:
    """Check `definition` as if it were the draft of `flow`."""
    owner_scope = context.scope.workspace(flow.workspace_id)
    return (await check_flow(context.services, owner_scope, flow.key, definition, flow.id))[1]


def _build_name_options(records: Iterable[Any]) -> list[Json]:
    """Return picker options whose value is a record's name, or its ID if others have that name."""
    records = sorted(records, key=lambda record: record.name.casefold())
    name_counts = Counter(record.name.casefold() for record in records)
    return [
        {"value": record.name, "label": record.name}
        if name_counts[record.name.casefold()] == 1
        else {"value": record.id, "label": f"{record.name} ({record.id[-6:]})"}
        for record in records
    ]


async def load_page_data(context: RequestContext, flow: Flow) -> Json:
    """Return the node types, and the options of each picker, for the builder of `flow`."""
    scope = context.scope.workspace(flow.workspace_id)
    return {
        "node_types": (await context.call(flows.list_node_types)).data,
        "header_fields": [field for field in describe_config(FlowHeader) if field.name != "start"],
        "is_shared": not flow.workspace_id,
        "options": {
            "agent": _build_name_options(await context.list_all(agents.list_agents, within=scope)),
            "model": _build_name_options(await context.list_all(models.list_models)),
            "knowledge_base": _build_name_options(
                await context.list_all(knowledge.list_knowledge_bases, within=scope)
            ),
            "app": [
                {"value": app.key, "label": app.name}
                for app in await context.list_all(apps.list_apps)
            ],
            "flow": [
                {"value": other.key, "label": other.name}
                for other in await context.list_all(flows.list_flows, within=scope)
                if other.version and other.id != flow.id
            ],
            "credential": [{"value": item.name, "label": item.name} for item in flow.credentials],
        },
    }


@pages("/flows/<flow_id>", "flow")
async def show_builder(context: RequestContext, flow_id: str) -> Json:
    """Show the builder with the draft of `flow_id`."""
    flow = await context.call(flows.get_flow, flow_id=flow_id)
    page_data = await load_page_data(context, flow) | await _describe_draft(context, flow)
    page_data |= {"definition": flow.definition, "can_edit": context.is_allowed(flows.update_flow)}
    return {"flow": flow, "page_data": json_codec.encode(page_data)}


def _register_json_action(handler: Handler[Any]) -> Callable[[JsonAction], JsonAction]:
    """Return a decorator for an action that needs the role of `handler`, and answers with JSON.

    The action receives the flow and the form's `body`. The response has a `result` or an `error`,
    and status 200, since the builder expects errors such as an invalid draft.
    """

    def register_action(action: JsonAction) -> JsonAction:
        @wraps(action)
        async def perform_action(context: RequestContext, flow_id: str) -> ActionResult:
            try:
                flow = await context.call(flows.get_flow, flow_id=flow_id)
                body = context.submission.get("body").encode()
                payload = {"result": await action(context, flow, body)}
            except PreconditionFailed:
                raise  # The Console repeats the action.
            except ZupflowError as error:
                payload = {"error": error.to_json()}
            response = Response(json_codec.encode(payload), mimetype="application/json")
            return ActionResult(response=response)

        show_builder.register_action(handler)(perform_action)
        return action

    return register_action


@_register_json_action(flows.update_flow)
async def load_draft(context: RequestContext, flow: Flow, body: bytes) -> Json:
    """Return the stored draft, with which the builder resolves a conflict."""
    return await _describe_draft(context, flow) | {"definition": flow.definition}


@_register_json_action(flows.update_flow)
async def save_draft(context: RequestContext, flow: Flow, body: bytes) -> Json:
    """Store and check a definition. Raises `Conflict` if it is based on an outdated draft."""
    edit = json_codec.decode(body, _DraftEdit)
    if _compute_revision(edit.definition) != _compute_revision(flow.definition):
        _require_revision(flow, edit.revision)
        flow = await context.call(
            flows.update_flow,
            within=context.scope.workspace(flow.workspace_id),
            flow_id=flow.id,
            body={"definition": edit.definition},
        )
    return await _describe_draft(context, flow)


@_register_json_action(flows.publish_flow)
async def publish_draft(context: RequestContext, flow: Flow, body: bytes) -> Json:
    """Publish the draft. Raises `Conflict` if it is not the one that the builder shows."""
    _require_revision(flow, json_codec.decode(body, _DraftReference).revision)
    owner_scope = context.scope.workspace(flow.workspace_id)
    flow = await context.call(flows.publish_flow, within=owner_scope, flow_id=flow.id)
    return await _describe_draft(context, flow)


@_register_json_action(flows.update_flow)
async def parse_yaml(context: RequestContext, flow: Flow, body: bytes) -> Json:
    """Return the definition in a YAML or JSON text, or the line and message of its error."""
    source = json_codec.decode(body, _YamlText).source
    try:
        document = await trio.to_thread.run_sync(read_document, source.removeprefix("\ufeff"))
    except DocumentError as error:
        return {"line": error.line, "message": error.hint}
    if not isinstance(document.value, dict):
        return {"line": 1, "message": "Write an object with start, nodes and edges."}
    return {"definition": document.value}


@_register_json_action(flows.preview_flow)
async def preview_draft(context: RequestContext, flow: Flow, body: bytes) -> object:
    """Simulate a conversation with the draft."""
    request = json_codec.decode(body, dict)
    return await context.call(flows.preview_flow, flow_id=flow.id, body=request)


@_register_json_action(flows.run_flow_tests)
async def test_draft(context: RequestContext, flow: Flow, body: bytes) -> object:
    """Run the draft's tests."""
    return (await context.call(flows.run_flow_tests, flow_id=flow.id)).data


async def _get_app(context: RequestContext, key: str) -> App:
    for app in await context.list_all(apps.list_apps):
        if app.key == key:
            return app
    raise NotFound("app", key)


@_register_json_action(flows.update_flow)
async def list_tools(context: RequestContext, flow: Flow, body: bytes) -> list[Json]:
    """List an app's tools that are not denied, and whether each is granted to the flow."""
    app = await _get_app(context, json_codec.decode(body, _ToolChoice).app)
    flow_grants = await context.list_all(grants.list_grants, grantee_id=flow.id)
    granted_names = {
        name for grant in flow_grants if grant.app_id == app.id for name in grant.tools
    }
    current_tools = await context.services.stores.tools.get_current_tools(context.scope, app.id)
    return [
        {
            "name": tool.name,
            "description": tool.description,
            "input_schema": tool.input_schema,
            "is_granted": tool.name in granted_names,
        }
        for tool in current_tools.tools
        if tool.level != "deny"
    ]


@_register_json_action(grants.create_grant)
async def grant_tool(context: RequestContext, flow: Flow, body: bytes) -> object:
    """Add a tool to the flow's grant for its app, and return the result of `list_tools`."""
    choice = json_codec.decode(body, _ToolChoice)
    app = await _get_app(context, choice.app)
    path: Json = {"within": context.scope.workspace(flow.workspace_id), "grantee_id": flow.id}
    flow_grants = await context.list_all(grants.list_grants, **path)
    if grant := next((grant for grant in flow_grants if grant.app_id == app.id), None):
        tools = sorted({*grant.tools, choice.tool})
        await context.call(grants.update_grant, grant_id=grant.id, body={"tools": tools}, **path)
    else:
        new_grant = {"app_id": app.id, "tools": [choice.tool]}
        await context.call(grants.create_grant, body=new_grant, **path)
    return await list_tools(context, flow, body)
