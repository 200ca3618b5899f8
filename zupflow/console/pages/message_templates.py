"""The page from which an operator sends a WhatsApp template to a conversation."""

from zupflow.api.chat import connections, conversations, inbox
from zupflow.console.forms import Submission
from zupflow.console.request_context import RequestContext
from zupflow.console.routing import ActionResult, Pages
from zupflow.core.chat.message_templates import TemplateDefinition
from zupflow.core.records import Json
from zupflow.services.chat.connections import ChannelProviderUnavailableError

pages = Pages()


@pages("/conversations/<conversation_id>/templates")
async def choose_template(context: RequestContext, conversation_id: str) -> Json:
    """List the approved templates, or show the form of the one in `name` and `language`."""
    conversation = await context.call(
        conversations.get_conversation, conversation_id=conversation_id
    )
    templates, listing_error = await list_approved_templates(context, conversation.connection_id)
    selected_key = context.args.get("name"), context.args.get("language")
    return {
        "entry": await context.call(inbox.get_inbox_entry, conversation_id=conversation_id),
        "conversation": conversation,
        "templates": templates,
        "listing_error": listing_error,
        "selected": next(
            (item for item in templates if (item.name, item.language) == selected_key), None
        ),
    }


@choose_template.register_action(conversations.send_message)
async def send_template(context: RequestContext, conversation_id: str) -> ActionResult:
    """Send the template in the form, and return to the conversation."""
    form = context.submission
    name, language = form.get("template.name"), form.get("template.language")
    template = read_template(form, "template", name, language)
    body = {"template": template, "take_over": form.get("take_over") == "true"}
    await context.call(conversations.send_message, body=body, conversation_id=conversation_id)
    return ActionResult("", context.build_url(f"/conversations/{conversation_id}"))


async def list_approved_templates(
    context: RequestContext, connection_id: str
) -> tuple[list[TemplateDefinition], str]:
    """Return the approved templates of `connection_id`, and the error if the listing failed."""
    try:
        page = await context.call(
            connections.list_connection_templates, connection_id=connection_id
        )
    except ChannelProviderUnavailableError as error:
        return [], error.message
    return [template for template in page.data if template.status == "approved"], ""


def read_template(form: Submission, prefix: str, name: str, language: str) -> Json:
    """Return the `MessageTemplate` whose parameters are the fields of `form` under `prefix`."""
    template: Json = {"name": name, "language": language}
    for group in ("parameters", "header_parameters", "header_media", "button_parameters"):
        if values := _read_group(form, f"{prefix}.{group}."):
            template[group] = values
    return template


def _read_group(form: Submission, prefix: str) -> dict[str, str]:
    return {
        name.removeprefix(prefix): form.get(name) for name in form.values if name.startswith(prefix)
    }
