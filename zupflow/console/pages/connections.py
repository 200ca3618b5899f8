"""Pages for chat connections and schedules."""

from collections import defaultdict

import msgspec

from zupflow.api import agents, flows, models, schedules
from zupflow.api.chat import connections, conversations
from zupflow.console.formats import build_choices
from zupflow.console.forms import Submission, parse_json_object, read_form
from zupflow.console.names import resolve_names
from zupflow.console.request_context import RequestContext
from zupflow.console.routing import ActionResult, Pages
from zupflow.core import limits
from zupflow.core.chat.connection_warnings import ConnectionWarning
from zupflow.core.chat.connections import ConnectionChange
from zupflow.core.chat.providers import ChannelProviderSpec
from zupflow.core.records import Json

pages = Pages()

_WEB_CHAT_FIELDS = ("allowed_origins", "allow_anonymous")
_REOPEN_PARAMETERS_FIELD = "reopen_template._parameters"


async def _load_providers(context: RequestContext) -> dict[str, ChannelProviderSpec]:
    page = await context.call(connections.list_channel_providers)
    return {spec.name: spec for spec in page.data}


def _drop_credentials(form: Submission, spec: ChannelProviderSpec | None = None) -> None:
    """Remove the credentials that are blank or, if `spec` is given, that it does not declare."""
    for field in list(form.values):
        group, _, name = field.partition(".")
        is_undeclared = spec is not None and name not in spec.credential_names
        if group == "credentials" and (is_undeclared or not form.get(field).strip()):
            del form.values[field]


async def _load_agent_and_flow_choices(context: RequestContext) -> Json:
    return {
        "agents": build_choices(await context.list_all(agents.list_agents)),
        "flows": build_choices(await context.list_all(flows.list_flows)),
    }


@pages("/connections", "connections")
async def list_connections(context: RequestContext) -> Json:
    """Show a page of chat connections with their warnings."""
    page = await context.list_page(connections.list_connections)
    warnings = {record.id: await _list_warnings(context, record.id) for record in page.data}
    providers = await _load_providers(context)
    providers_by_credential = defaultdict(list)
    for spec in providers.values():
        for name in spec.credential_names:
            providers_by_credential[name].append(spec.name)
    return {
        "page": page,
        "warnings": warnings,
        "provider_labels": {name: spec.label for name, spec in providers.items()},
        "providers_by_credential": providers_by_credential,
        "web_providers": [name for name, spec in providers.items() if not spec.posts_replies],
        **await _load_agent_and_flow_choices(context),
    }


async def _list_warnings(context: RequestContext, connection_id: str) -> list[ConnectionWarning]:
    page = await context.call(connections.list_connection_warnings, connection_id=connection_id)
    return page.data


@list_connections.register_action(connections.create_connection)
async def create_connection(context: RequestContext) -> ActionResult:
    """Without JavaScript, the browser also sends the fields of the other providers."""
    form = context.submission
    spec = (await _load_providers(context)).get(form.get("provider"))
    _drop_credentials(form, spec)
    if spec and spec.posts_replies:
        for name in _WEB_CHAT_FIELDS:
            form.values.pop(name, None)
    created = await context.submit_form(connections.create_connection)
    return ActionResult(
        "The connection is created.", context.build_url(f"/connections/{created.id}")
    )


@pages("/connections/<connection_id>")
async def show_connection(context: RequestContext, connection_id: str) -> Json:
    """Show the settings and warnings of `connection_id`."""
    connection_record = await context.call(connections.get_connection, connection_id=connection_id)
    options = await _load_agent_and_flow_choices(context)
    # A deleted agent or flow stays selected until the user removes it.
    for agent_id in connection_record.agent_ids:
        options["agents"].setdefault(agent_id, "A deleted agent")
    for flow_id in connection_record.referenced_flow_ids:
        options["flows"].setdefault(flow_id, "A deleted flow")
    options["models"] = build_choices(await context.list_all(models.list_models))
    if model_id := connection_record.transcription_model_id:
        options["models"].setdefault(model_id, "A deleted model")
    template = msgspec.to_builtins(connection_record.reopen_template) or {}
    return {
        "connection": connection_record,
        "reopen_parameters": {
            key: value for key, value in template.items() if key not in ("name", "language")
        },
        "provider": (await _load_providers(context)).get(connection_record.provider),
        "warnings": await _list_warnings(context, connection_record.id),
        **options,
    }


@show_connection.register_action(connections.update_connection)
async def update_connection(context: RequestContext, connection_id: str) -> ActionResult:
    """Save the form. A credential that is left blank keeps its stored value."""
    form = context.submission
    _drop_credentials(form)
    if not (
        form.get("reopen_template.name").strip() and form.get("reopen_template.language").strip()
    ):
        form.values.pop("reopen_template.language", None)
    body = read_form(form, ConnectionChange)
    if template := body.get("reopen_template"):
        parameters = parse_json_object(_REOPEN_PARAMETERS_FIELD, form.get(_REOPEN_PARAMETERS_FIELD))
        body["reopen_template"] = parameters | template
    await context.call(connections.update_connection, body=body, connection_id=connection_id)
    return ActionResult("The connection is saved.")


show_connection.offers(connections.rotate_connection_webhook, "It has a new address.")
show_connection.offers(connections.delete_connection, "The connection is deleted.", "/connections")


@pages("/schedules", "schedules")
async def list_schedules(context: RequestContext) -> Json:
    """Show a page of schedules, with the agents, flows and contacts that a new one can use."""
    page = await context.list_page(schedules.list_schedules)
    ids = [(schedule.workspace_id, schedule.agent_id or schedule.flow_id) for schedule in page.data]
    names = await resolve_names(
        context, ids + [(schedule.workspace_id, schedule.contact_id) for schedule in page.data]
    )
    options = await _load_agent_and_flow_choices(context)
    contacts = (
        await _load_contact_choices(context)
        if context.scope.workspace_id and options["flows"]
        else {}
    )
    return {"page": page, "names": names, "contacts": contacts, **options}


async def _load_contact_choices(context: RequestContext) -> dict[str, str]:
    if contact_id := context.args.get("contact"):
        contacts = [await context.call(conversations.get_contact, contact_id=contact_id)]
    else:
        query = {"limit": limits.MAX_PAGE_SIZE}
        contacts = (await context.call(conversations.list_contacts, query=query)).data
    return {
        contact.id: f"{contact.name} ({contact.external_id})"
        if contact.name
        else contact.external_id
        for contact in contacts
    }


list_schedules.offers(schedules.create_schedule, "The schedule is set.")
list_schedules.offers(schedules.update_schedule, "The schedule is saved.")
list_schedules.offers(schedules.delete_schedule, "The schedule is deleted.")
