"""Pages for agents, their grants and versions, and models."""

import re
from functools import partial

from quart import Response

from zupflow.api import agents, knowledge, models, runs
from zupflow.api.framework.routing import build_json_response
from zupflow.api.tools import apps, grants
from zupflow.console.diffs import diff_fields, diff_text
from zupflow.console.formats import build_choices
from zupflow.console.pages import runs as run_pages
from zupflow.console.request_context import RequestContext
from zupflow.console.routing import ActionResult, Pages
from zupflow.console.sub_agent_actions import add_sub_agent, remove_sub_agent, update_sub_agent
from zupflow.console.tool_search import search_tools
from zupflow.core.agents.records import Agent, AgentChange
from zupflow.core.errors import NotFound, ZupflowError
from zupflow.core.formats import json_codec
from zupflow.core.ids import AppId
from zupflow.core.records import Json

pages = Pages()


@pages("/agents", "agents")
async def list_agents(context: RequestContext) -> Json:
    """Show a page of agents with the names of their models."""
    page = await context.list_page(agents.list_agents)
    return {"page": page, "models": await _get_model_names(context)}


list_agents.offers(agents.create_agent, "The agent is ready to try.", "/agents/{0.id}")


async def _get_model_names(context: RequestContext) -> dict[str, str]:
    return build_choices(await context.list_all(models.list_models))


@pages("/agents/<agent_id>")
async def show_agent(context: RequestContext, agent_id: str) -> Json:
    """Show the settings, grants and latest versions of `agent_id`, and a chat with it."""
    agent_record = await context.call(agents.get_agent, agent_id=agent_id)
    chat = {}
    if context.scope.workspace_id:
        chat = await run_pages.load_chat_variables(context, run_pages.get_chat_session_id(context))
    return {
        "agent": agent_record,
        "models": await _get_model_names(context),
        "versions": await context.call(
            agents.list_agent_versions, agent_id=agent_id, query={"limit": 5}
        ),
        "knowledge_bases": await _get_knowledge_base_choices(context, agent_record),
        "sub_agent_choices": await _get_sub_agent_choices(context, agent_record),
        **await load_grant_variables(context, agent_id, agent_record.workspace_id),
        **chat,
    }


async def _get_knowledge_base_choices(context: RequestContext, agent: Agent) -> dict[str, str]:
    owner_scope = context.scope.workspace(agent.workspace_id)
    choices = build_choices(
        await context.list_all(knowledge.list_knowledge_bases, within=owner_scope)
    )
    return {str(base_id): base_id for base_id in agent.knowledge_base_ids} | choices


async def _get_sub_agent_choices(context: RequestContext, agent: Agent) -> dict[str, str]:
    owner_scope = context.scope.workspace(agent.workspace_id)
    candidates = await context.list_all(agents.list_agents, within=owner_scope)
    return build_choices([candidate for candidate in candidates if candidate.id != agent.id])


async def load_grant_variables(
    context: RequestContext, grantee_id: str, owner_workspace_id: str | None
) -> Json:
    """Return the variables of grants.html for the agent or flow `grantee_id`.

    `owner_workspace_id` is the grantee's workspace, or None if the grantee is shared.
    """
    list_grants = partial(context.list_all, grants.list_grants, grantee_id=grantee_id)
    current_grants = await list_grants()
    owner_scope = context.scope.workspace(owner_workspace_id)
    shared_grant_ids = (
        {grant.id for grant in await list_grants(within=owner_scope)}
        if not owner_workspace_id
        else ()
    )
    app_id = context.args.get("app")
    # Choosing an app that already has a grant edits that grant.
    matching_grants = (
        grant
        for grant in current_grants
        if grant.id == context.args.get("grant") or grant.app_id == app_id
    )
    edited_grant = next(matching_grants, None)
    app_id = edited_grant.app_id if edited_grant else app_id
    registry = context.services.stores.tools
    tools = (await registry.get_current_tools(context.scope, AppId(app_id))).tools if app_id else []
    granted_tools: Json = dict.fromkeys(edited_grant.tools if edited_grant else ())
    matches = search_tools(tools, context.args.get("q", ""))
    shown_names = {*granted_tools, *(tool.name for tool in matches)}
    return {
        "grants": current_grants,
        "shared_grant_ids": shared_grant_ids,
        "apps": {app.id: app for app in await context.list_all(apps.list_apps)},
        "edited_grant": edited_grant,
        "selected_app_id": app_id,
        "tools": granted_tools | {tool.name: tool for tool in tools if tool.name in shown_names},
        "tool_count": len(tools),
    }


@show_agent.register_action(runs.create_run)
async def create_run(context: RequestContext, agent_id: str) -> ActionResult:
    """Send the chat's message, and put its session in the URL."""
    await context.submit_form(runs.create_run, agent_id=agent_id)
    session_id = context.submission.get("session_id")
    return ActionResult(url=context.build_url(f"/agents/{agent_id}", session=session_id) + "#try")


show_agent.register_action(runs.decide_approval)(run_pages.decide_approval)
show_agent.offers(runs.cancel_run)
show_agent.offers(agents.update_agent, "Saved. Runs that have begun keep their version.")
show_agent.offers(agents.delete_agent, "The agent is deleted.", "/agents")
for action in (add_sub_agent, update_sub_agent, remove_sub_agent):
    show_agent.register_action(agents.update_agent)(action)
show_agent.offers(grants.create_grant, "The tools are granted.", "/agents/{0.grantee_id}")
show_agent.offers(grants.update_grant, "The grant is saved.", "/agents/{0.grantee_id}")
show_agent.offers(grants.delete_grant, "The grant is withdrawn.")


@pages("/agents/<agent_id>/versions", "agent_versions")
async def list_versions(context: RequestContext, agent_id: str) -> Json:
    """Show a page of the versions of `agent_id`."""
    return {
        "agent": await context.call(agents.get_agent, agent_id=agent_id),
        "versions": await context.list_page(agents.list_agent_versions, agent_id=agent_id),
        "models": await _get_model_names(context),
    }


@pages("/agents/<agent_id>/versions/<number>", "agent_version")
async def show_version(context: RequestContext, agent_id: str, number: str) -> Json:
    """Show version `number` of `agent_id`, and its diff from the previous or current version."""
    current = await context.call(agents.get_agent, agent_id=agent_id)
    if not re.fullmatch("[0-9]{1,8}", number) or not int(number):
        raise NotFound("version")
    query = {"cursor": str(int(number) + 1), "limit": 2}
    page = await context.call(agents.list_agent_versions, agent_id=agent_id, query=query)
    if page.data[0].version != int(number):
        raise NotFound("version")
    version, previous = page.data[0], page.data[-1]
    baseline = current if context.args.get("compare") == "current" else previous
    names = await _get_model_names(context) | await _get_knowledge_base_choices(context, current)
    settings = _get_settings(version, names)
    return {
        "agent": current,
        "version": version,
        "baseline": baseline,
        "settings": settings,
        "settings_diff": diff_fields(_get_settings(baseline, names), settings),
        "instructions_diff": diff_text(baseline.instructions, version.instructions),
    }


def _get_settings(version: Agent, names: dict[str, str]) -> Json:
    """Return the versioned fields that are set, except `instructions`. IDs get their `names`."""
    settings: Json = {}
    for field in AgentChange.__struct_fields__:
        value = getattr(version, field)
        if field == "context_template":
            settings[field] = "Default" if value is None else value
        elif field == "sub_agents":
            for item in version.sub_agents:
                text = f"{item.mode} {item.agent_id} {item.description}"
                settings[f"sub-agent {item.name}"] = text.strip()
        elif field == "instructions" or value in (None, "", []):
            continue
        elif field.endswith(("_id", "_ids")):
            ids = value if isinstance(value, list) else [value]
            labels = (f"{names.get(record_id, '')} ({record_id})" for record_id in ids)
            settings[field.replace("_id", "")] = ", ".join(labels)
        else:
            settings[field] = json_codec.encode(value) if isinstance(value, dict | bool) else value
    return settings


for screen in (show_agent, list_versions, show_version):
    screen.offers(
        agents.roll_back_agent, "That version is the current one again.", "/agents/{0.id}"
    )


@pages("/models", "models")
async def list_models(context: RequestContext) -> Json:
    """Show the model connections and a page of models."""
    connections = await context.list_all(models.list_model_connections)
    return {"page": await context.list_page(models.list_models), "connections": connections}


list_models.offers(models.create_model_connection, "The provider is connected. Now add a model.")
list_models.offers(models.update_model_connection, "The provider is saved.")
list_models.offers(models.delete_model_connection, "The provider is removed.")
list_models.offers(models.create_model, "The model is added.")
list_models.offers(models.update_model, "The model is saved.")
list_models.offers(models.delete_model, "The model is removed.")


@pages("/models/available")
async def list_available_models(context: RequestContext) -> Response:
    """Return a provider's model names as JSON. A separate request, since a provider may be slow."""
    connection_id = context.args.get("connection_id", "")
    try:
        page = await context.call(models.list_available_models, connection_id=connection_id)
    except ZupflowError as error:
        return build_json_response({"names": [], "problem": error.message})
    return build_json_response({"names": [model.name for model in page.data], "problem": ""})
