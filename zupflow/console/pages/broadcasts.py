"""Pages to compose broadcasts, and to follow and control them."""

from zupflow.api import files, flows
from zupflow.api.chat import broadcasts, connections, conversations, segments
from zupflow.console.formats import build_choices
from zupflow.console.forms import Submission
from zupflow.console.markdown import render_markdown
from zupflow.console.names import resolve_names
from zupflow.console.pages.message_templates import list_approved_templates, read_template
from zupflow.console.request_context import RequestContext
from zupflow.console.routing import ActionResult, Pages
from zupflow.core.broadcasts.records import Broadcast
from zupflow.core.errors import ValidationError
from zupflow.core.records import Json

pages = Pages()


async def _resolve_broadcast_names(
    context: RequestContext, records: list[Broadcast]
) -> dict[str, str]:
    ids = (
        (None, record_id)
        for item in records
        for record_id in (item.connection_id, item.segment_id, item.flow_id)
    )
    return await resolve_names(context, ids)


@pages("/broadcasts")
async def show_broadcasts(context: RequestContext) -> Json:
    """Show a page of broadcasts."""
    page = await context.list_page(broadcasts.list_broadcasts, "status")
    return {"page": page, "names": await _resolve_broadcast_names(context, page.data)}


async def _load_templates(context: RequestContext) -> Json:
    """Return the variables of the template fields. The provider is called only if they are used."""
    form = context.submission
    if form.get("_kind") != "template":
        return {"templates": {}, "listing_error": ""}
    definitions, error = await list_approved_templates(context, form.get("connection_id"))
    templates = {f"{item.name}.{item.language}": item for item in definitions}
    return {
        "templates": templates,
        "template_choices": {key: f"{t.name} ({t.language})" for key, t in templates.items()},
        "listing_error": error or "This connection has no approved templates.",
    }


@pages("/broadcasts/new")
async def show_new_broadcast(context: RequestContext) -> Json:
    """Show the form of a new broadcast. It keeps its values after a preview or a test."""
    form, all_connections = context.submission, await context.list_all(connections.list_connections)
    all_flows = await context.list_all(flows.list_flows)
    all_files = await context.list_all(files.list_files)
    translation_count = sum(name.startswith("translation.") for name in form.values)
    return await _load_templates(context) | {
        "connections": build_choices(all_connections),
        "has_templates": any(item.reply_window_seconds for item in all_connections),
        "segments": build_choices(await context.list_all(segments.list_segments)),
        "flows": {flow.id: flow.name or flow.key for flow in all_flows if flow.live},
        "files": build_choices(file for file in all_files if not file.user),
        "draft": {name: form.get(name) for name in form.values},
        "translation_count": translation_count + (form.get("_step") == "translate"),
        "preview": None,
        "test_broadcast": None,
    }


def _read_text(form: Submission) -> str | dict[str, str] | None:
    """Return the form's text, by language if it has translations."""
    texts = {form.get("language").strip(): form.get("text")}
    for name in form.values:
        if name.startswith("translation.") and form.get(name).strip():
            language_field = name.replace("translation", "translation_language")
            if (language := form.get(language_field).strip()) in ("", *texts):
                raise ValidationError.from_field(language_field, "Give each text its own language.")
            texts[language] = form.get(name)
    return texts if len(texts) > 1 else form.get("text") or None


def _read_content(form: Submission) -> Json:
    """Return the fields of `BroadcastContent` for the kind of content that `form` selects."""
    body: Json = {"connection_id": form.get("connection_id")}
    if form.get("_kind") == "flow":
        return body | {"flow_id": form.get("flow_id")}
    if form.get("_kind") == "template":
        key = form.get("template")
        name, _, language = key.partition(".")
        return body | {"template": read_template(form, f"template.{key}", name, language)}
    if url := form.get("media.url").strip():
        body["media"] = {"kind": form.get("media.kind"), "url": url}
    return body | {"text": _read_text(form), "file_ids": form.get_list("file_ids")}


async def _find_test_contact_id(context: RequestContext) -> str:
    """Return the ID of the one contact of the form's connection that `contact_id` matches."""
    form = context.submission
    text = form.get("contact_id").strip()
    query = {"q": text, "connection_id": form.get("connection_id")}
    contacts = (await context.call(conversations.list_contacts, query=query)).data if text else []
    exact_matches = [item for item in contacts if text in (item.external_id, item.display_name)]
    if len(matches := exact_matches or contacts) != 1:
        raise ValidationError.from_field(
            "contact_id", f"{len(matches)} contacts of this connection match. Name exactly one."
        )
    return matches[0].id


@show_new_broadcast.register_action(broadcasts.create_broadcast)
async def compose_broadcast(context: RequestContext) -> ActionResult:
    """Perform the form's `_step`: add a translation, send a test, send, or else only preview."""
    form = context.submission
    step = form.get("_step")
    lacks_template = form.get("_kind") == "template" and not form.get("template")
    if step == "translate" or lacks_template:
        return ActionResult(variables={"preview": None})
    content, variables = _read_content(form), dict[str, object]()
    body = content | {
        name: form.get(name).strip() or None for name in ("name", "segment_id", "send_at")
    }
    if step == "send":
        broadcast = await context.call(broadcasts.create_broadcast, body=body)
        return ActionResult(url=context.build_url(f"/broadcasts/{broadcast.id}"))
    if step == "test":
        content["contact_id"] = await _find_test_contact_id(context)
        variables["test_broadcast"] = await context.call(
            broadcasts.send_test_broadcast, body=content
        )
    preview = await context.call(broadcasts.preview_broadcast, body=body)
    html_by_contact_id = await context.services.cpu.run(
        context.scope,
        "render",
        lambda: {item.contact_id: render_markdown(item.text or "") for item in preview.samples},
    )
    return ActionResult(
        variables=variables | {"preview": preview, "html_by_contact_id": html_by_contact_id}
    )


@pages("/broadcasts/<broadcast_id>")
async def show_broadcast(context: RequestContext, broadcast_id: str) -> Json:
    """Show the counts of `broadcast_id`, and a page of its recipients."""
    broadcast = await context.call(broadcasts.get_broadcast, broadcast_id=broadcast_id)
    return {
        "broadcast": broadcast,
        "page": await context.list_page(
            broadcasts.list_broadcast_recipients, "status", broadcast_id=broadcast_id
        ),
        "names": await _resolve_broadcast_names(context, [broadcast]),
    }


show_broadcast.offers(broadcasts.update_broadcast, "The broadcast is saved.")
show_broadcast.offers(broadcasts.pause_broadcast, "The broadcast is paused.")
show_broadcast.offers(broadcasts.resume_broadcast, "The broadcast is resumed.")
show_broadcast.offers(broadcasts.cancel_broadcast, "The broadcast is cancelled.")
show_broadcast.offers(broadcasts.delete_broadcast, "The broadcast is deleted.", "/broadcasts")
