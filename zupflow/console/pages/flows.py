"""Pages for flows: the list, versions, analytics, answers, sessions and settings."""

from importlib.resources import files

from quart import Response

from zupflow.api import flows
from zupflow.api.tools import grants
from zupflow.console.flow_diffs import diff_definitions
from zupflow.console.names import resolve_names
from zupflow.console.pages.agents import load_grant_variables
from zupflow.console.pages.flow_builder import check_definition, load_page_data
from zupflow.console.request_context import RequestContext
from zupflow.console.routing import ActionResult, Pages
from zupflow.core.errors import ValidationError
from zupflow.core.flows.analytics import list_answer_names
from zupflow.core.flows.records import Checked, Flow
from zupflow.core.formats import json_codec
from zupflow.core.formats.documents import read_document
from zupflow.core.formats.template_meter import format_value
from zupflow.core.records import Json

pages = Pages()

TEMPLATE_TITLES = {
    "greeting": "A greeting",
    "support": "Support menu with a handoff",
    "leads": "Lead capture",
    "survey": "Satisfaction survey",
    "blank": "An empty canvas",
}
"""The files in flow_templates, by stem."""


@pages("/flows", "flows")
async def list_flows(context: RequestContext) -> Json:
    """Show a page of flows."""
    return {"page": await context.list_page(flows.list_flows), "templates": TEMPLATE_TITLES}


@list_flows.register_action(flows.create_flow)
async def create_flow(context: RequestContext) -> ActionResult:
    """Create a flow from a template, and open the builder."""
    name = context.submission.get("template")
    if name not in TEMPLATE_TITLES:
        raise ValidationError.from_field("template", "Choose one of the templates.")
    template = read_document(
        (files("zupflow.console") / f"flow_templates/{name}.yaml").read_bytes()
    )
    context.submission.values["definition"] = [json_codec.encode(template.value)]
    flow = await context.submit_form(flows.create_flow)
    return ActionResult(url=context.build_url(f"/flows/{flow.id}"))


async def _get_definition(context: RequestContext, flow: Flow, version: str) -> Json:
    """Return the definition of `version`, which is a number, `draft`, or 0 for an empty one."""
    if version == "0":
        return {}
    if version == "draft":
        assert isinstance(flow.definition, dict)
        return flow.definition
    return (await context.call(flows.get_flow_version, flow_id=flow.id, version=version)).definition


@pages("/flows/<flow_id>/versions", "flow_versions")
async def list_versions(context: RequestContext, flow_id: str) -> Json:
    """Show the versions of `flow_id`, and the changes from the version `base` to `version`."""
    flow = await context.call(flows.get_flow, flow_id=flow_id)
    page = await context.list_page(flows.list_flow_versions, flow_id=flow_id)
    if not flow.version:
        return {"flow": flow, "page": page}
    version = context.args.get("version", "draft" if flow.has_changes else str(flow.version))
    after = await _get_definition(context, flow, version)
    previous_version = flow.version if version == "draft" else max(0, int(float(version)) - 1)
    base = context.args.get("base", str(previous_version))
    before = await _get_definition(context, flow, base)
    changes = await context.services.cpu.run(context.scope, "diff", diff_definitions, before, after)
    return {"flow": flow, "page": page, "base": base, "version": version, "changes": changes}


list_versions.offers(
    flows.roll_back_flow, "That version is published again.", "/flows/{0.id}/versions"
)


@pages("/flows/<flow_id>/analytics", "flow_analytics")
async def show_analytics(context: RequestContext, flow_id: str) -> Json:
    """Show a published version of `flow_id` on the canvas, with the counts of each node."""
    flow = await context.call(flows.get_flow, flow_id=flow_id)
    query = {"version": context.args.get("version")}
    analytics = await context.call(flows.get_flow_analytics, flow_id=flow_id, query=query)
    page_data: Json = {}
    if analytics.version:
        definition = await _get_definition(context, flow, str(analytics.version))
        handles = (await check_definition(context, flow, definition)).handles
        page_data = await load_page_data(context, flow) | {
            "definition": definition,
            "check": Checked([], [], handles),
            "can_edit": False,
            "analytics": analytics.nodes,
        }
    return {"flow": flow, "analytics": analytics, "page_data": json_codec.encode(page_data)}


@pages("/flows/<flow_id>/answers", "flow_answers")
async def list_answers(context: RequestContext, flow_id: str) -> Json:
    """Show a page of the answers that `flow_id` has collected."""
    flow = await context.call(flows.get_flow, flow_id=flow_id)
    page = await context.list_page(flows.list_flow_answers, "version", flow_id=flow_id)
    names = list_answer_names(page.data)
    return {"flow": flow, "page": page, "names": names, "format_answer": format_value}


@pages("/flows/<flow_id>/answers/download")
async def download_answers(context: RequestContext, flow_id: str) -> Response:
    """Return the answers that `flow_id` has collected, as CSV."""
    query = {"version": context.args.get("version")}
    return await context.call(flows.download_flow_answers, flow_id=flow_id, query=query)


@pages("/flows/<flow_id>/sessions", "flow_sessions")
async def list_sessions(context: RequestContext, flow_id: str) -> Json:
    """Show a page of the sessions of `flow_id`."""
    flow = await context.call(flows.get_flow, flow_id=flow_id)
    context.args["flow_id"] = flow_id
    page = await context.list_page(flows.list_flow_sessions, "flow_id", "status")
    names = await resolve_names(
        context,
        ((context.scope.workspace_id, flow_session.contact_id) for flow_session in page.data),
    )
    return {"flow": flow, "page": page, "names": names}


@pages("/flows/<flow_id>/sessions/<session_id>", "flow_session")
async def show_session(context: RequestContext, flow_id: str, session_id: str) -> Json:
    """Show `session_id` and a page of its steps."""
    query = {"cursor": context.args.get("cursor", 0)}
    return {
        "session": await context.call(flows.get_flow_session, session_id=session_id),
        "page": await context.call(flows.list_flow_steps, session_id=session_id, query=query),
    }


show_session.offers(flows.cancel_flow_session, "The session is being cancelled.")


@pages("/flows/<flow_id>/settings", "flow_settings")
async def show_settings(context: RequestContext, flow_id: str) -> Json:
    """Show the settings, grants and credentials of `flow_id`."""
    flow = await context.call(flows.get_flow, flow_id=flow_id)
    grant_variables = await load_grant_variables(context, flow_id, flow.workspace_id)
    return {"flow": flow, **grant_variables}


_SETTINGS_PATH = "/flows/{0.grantee_id}/settings"
show_settings.offers(flows.update_flow, "The flow is saved.")
show_settings.offers(flows.delete_flow, "The flow is deleted.", "/flows")
show_settings.offers(grants.create_grant, "The tools are granted.", _SETTINGS_PATH)
show_settings.offers(grants.update_grant, "The grant is saved.", _SETTINGS_PATH)
show_settings.offers(grants.delete_grant, "The grant is withdrawn.")
show_settings.offers(flows.put_flow_credential, "The credential is stored.")
show_settings.offers(flows.delete_flow_credential, "The credential is removed.")
