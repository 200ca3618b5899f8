"""Pages to search, edit, tag, import, export and erase contacts."""

from quart import Response

from zupflow.api.chat import connections, conversations, segments
from zupflow.console.formats import build_choices
from zupflow.console.forms import read_form
from zupflow.console.names import resolve_names
from zupflow.console.request_context import RequestContext
from zupflow.console.routing import ActionResult, Pages, Screen
from zupflow.core.chat.contacts import Contact, ContactChange
from zupflow.core.records import Json
from zupflow.core.segments.imports import ContactExportQuery

pages = Pages()

_FIELD_ATTRIBUTES = ("name", "email")  # The edit form has a field for each.


@pages("/contacts", "contacts")
async def list_contacts(context: RequestContext) -> Json:
    """Show a page of contacts."""
    page = await context.list_page(conversations.list_contacts, "connection_id", "segment_id")
    names = await resolve_names(context, ((None, item.connection_id) for item in page.data))
    may_import = context.is_allowed(segments.import_contacts)
    import_targets = await context.list_all(connections.list_connections) if may_import else []
    return {
        "page": page,
        "names": names,
        "segments": build_choices(await context.list_all(segments.list_segments)),
        "connections": build_choices(import_targets),
        "export_filters": _get_export_filters(context),
        "may_export": context.is_allowed(segments.download_contacts),
    }


@pages("/contacts/export.csv")
async def download_contacts(context: RequestContext) -> Response:
    """Return the contacts that the query selects, as CSV."""
    return await context.call(segments.download_contacts, query=_get_export_filters(context))


def _get_export_filters(context: RequestContext) -> Json:
    names = ContactExportQuery.__struct_fields__
    return {name: context.args[name] for name in names if name in context.args}


@pages("/contacts/<contact_id>")
async def show_contact(context: RequestContext, contact_id: str) -> Json:
    """Show `contact_id` and a page of its conversations."""
    contact = await context.call(conversations.get_contact, contact_id=contact_id)
    context.args["contact_id"] = contact_id
    return {
        "contact": contact,
        "contact_form": build_form_values(contact),
        "page": await context.list_page(conversations.list_conversations, "contact_id"),
        "names": await resolve_names(context, [(None, contact.connection_id)]),
    }


def build_form_values(contact: Contact) -> Json:
    """Return the values of the edit form of `contact`, by field name."""
    attributes = dict(contact.attributes)
    values = {
        f"attributes.{name}": attributes.pop(name)
        for name in _FIELD_ATTRIBUTES
        if isinstance(attributes.get(name), str)
    }
    fields = {
        "tags": contact.tags,
        "language": contact.language,
        "banned": contact.banned,
        "opted_out": contact.opted_out,
    }
    return values | fields | {"attributes": attributes}


async def update_contact(context: RequestContext, **path: str) -> ActionResult:
    """Save the edit form, whose name and email fields are attributes."""
    form = context.submission
    body = read_form(form, ContactChange)
    for name in _FIELD_ATTRIBUTES:
        if value := form.get(f"attributes.{name}").strip():
            body["attributes"][name] = value
    await context.call(conversations.update_contact, body=body, contact_id=form.get("contact_id"))
    return ActionResult("The contact is saved.")


def offer_contact_actions(screen: Screen, path_after_erasure: str) -> None:
    """Register the forms of `contact_card.html` on `screen`."""
    screen.register_action(conversations.update_contact)(update_contact)
    screen.offers(conversations.delete_contact, "The contact is erased.", path_after_erasure)


offer_contact_actions(show_contact, "/contacts")
