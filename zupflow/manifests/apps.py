"""Applies the `apps` section of a manifest."""

from contextlib import suppress
from functools import partial

from zupflow.client import NotFound
from zupflow.core.origins import is_same_origin
from zupflow.core.policy import ToolLevelsChange, ToolPolicy
from zupflow.core.records import Json
from zupflow.core.tools.apps import App
from zupflow.manifests import openapi_apps
from zupflow.manifests.apply_context import (
    ApplyContext,
    build_writer,
    find_changed_secrets,
    ignore_fields,
)
from zupflow.manifests.entries import (
    ManifestEntry,
)


def apply_app(context: ApplyContext, entry: ManifestEntry) -> App | None:
    """Apply the app `entry` with its levels, OAuth client and installation."""
    desired = entry.fields | {"key": entry.name}
    policy = {name: desired.pop(name) for name in ToolLevelsChange.__struct_fields__}
    current = context.state.find_unique(
        entry, (candidate for candidate in context.inventory.apps if candidate.key == entry.name)
    )
    document = openapi_apps.replace_document_with_hash(context.shared, desired, current)
    url_field = "mcp_url" if desired["mcp_url"] else "base_url"
    has_new_origin = current and not is_same_origin(current.server_url, desired[url_field])
    secrets = {}
    if desired["shared"]:  # The server requires the token again when the origin changes.
        secret_key_name = current.installation_id if current and not has_new_origin else None
        secrets = find_changed_secrets(entry, context.shared, token=secret_key_name)
    if (
        current
        and has_new_origin
        and current.auth != "none"
        and not secrets
        and context.inventory.list_installations(current)
    ):
        message = "Stored credentials never go to another origin. Give the app a new key."
        context.state.errors.append(entry.location.build_error(message, url_field))
    save = build_writer(context.shared.apps, current, **secrets)
    app = context.state.upsert_record(
        entry,
        current,
        desired,
        lambda changed: save(openapi_apps.restore_document(changed, document)),
        secrets=secrets,
        patch_type=openapi_apps.EditableAppFields,
    )
    _apply_levels(context, entry, app, policy)
    _apply_oauth_client(context, entry, app)
    if not (desired["shared"] or context.is_partial) and (
        entry.secrets or desired["auth"] == "none"
    ):
        _apply_installation(context, entry, app)
    return app


def _apply_levels(
    context: ApplyContext, entry: ManifestEntry, app: App | None, desired: Json
) -> None:
    current = context.shared.apps.levels(app.id) if app else ToolPolicy()
    desired["levels"] = dict.fromkeys(current.levels, "approve") | desired["levels"]
    save = partial(context.shared.apps.set_levels, app.id if app else "")
    context.state.upsert_record(
        entry, current, desired, lambda fields: save(**fields), label=("levels", entry.name)
    )


def _apply_oauth_client(context: ApplyContext, entry: ManifestEntry, app: App | None) -> None:
    apps, app_id, current = context.shared.apps, app.id if app else "", None
    if app and app.uses_oauth:
        with suppress(NotFound):
            current = apps.oauth_client(app_id)
    label = "oauth client", entry.name
    if not (client_entry := entry.parts.get("oauth_client", {}).get(entry.name)):
        if current:
            context.state.prune_record(*label, partial(apps.delete_oauth_client, app_id))
        return
    # The server derives omitted fields, so they are not compared.
    desired = {name: value for name, value in client_entry.fields.items() if value is not None}
    had_secret = current and current.client_auth != "none"
    if had_secret and not client_entry.secrets and "client_auth" not in desired:
        message = (
            "Omitting client_secret would erase the stored secret. Give it, or write "
            "`client_auth: none`."
        )
        context.state.errors.append(client_entry.location.build_error(message, "client_secret"))
    secret_key_name = current.secret_name(app_id) if current else None
    secrets = find_changed_secrets(client_entry, context.shared, client_secret=secret_key_name)
    fields: Json = desired | client_entry.secrets
    replace_record = partial(apps.set_oauth_client, app_id, **fields)
    context.state.upsert_record(
        client_entry,
        current,
        desired,
        ignore_fields(replace_record),
        label=label,
        secrets=secrets,
    )


def _apply_installation(context: ApplyContext, entry: ManifestEntry, app: App | None) -> None:
    app_id = app.id if app else None
    current = context.state.find_unique(
        entry,
        (
            installation
            for installation in context.workspace.installations.list()
            if installation.app_id == app_id
        ),
    )
    secrets = find_changed_secrets(entry, context.workspace, token=current.id if current else None)
    extra_fields = secrets if current else secrets | {"app_id": app_id}
    save, label = (
        build_writer(context.workspace.installations, current, **extra_fields),
        ("installation", entry.name),
    )
    context.state.upsert_record(entry, current, {}, save, label=label, secrets=secrets)
