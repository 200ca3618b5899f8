"""Applies the `models` section of a manifest."""

from typing import Any

from zupflow.core.agents.models import ModelConnection
from zupflow.core.ids import ModelConnectionId
from zupflow.core.records import Json
from zupflow.manifests.apply_context import (
    ApplyContext,
    build_writer,
    find_changed_secrets,
)
from zupflow.manifests.entries import (
    ManifestEntry,
)


def apply_model(context: ApplyContext, entry: ManifestEntry) -> Any:
    """Apply the model `entry` and its connection. A new URL creates a new pair."""
    model = dict(entry.fields)
    access = {name: model.pop(name) for name in ("provider", "base_url")}
    owner_name = model.pop("connection") or entry.name
    if owner_name not in context.model_connections:
        connection = _apply_model_connection(context, entry, owner_name, access)
        context.model_connections[owner_name] = connection
    connection = context.model_connections[owner_name]
    connection_id = connection.id if connection else ModelConnectionId("")
    sibling_names = {
        other.fields.get("name")
        for other in context.manifest["model"].values()
        if other.fields.get("connection") == owner_name
    }
    # Only the entry that declares the connection renames a model.
    current = min(
        (
            candidate
            for candidate in context.inventory.models
            if candidate.connection_id == connection_id
            and candidate.id not in context.state.ids.values()
            and (
                candidate.name == model["name"]
                or (owner_name == entry.name and candidate.name not in sibling_names)
            )
        ),
        key=lambda candidate: (candidate.name != model["name"], candidate.id),
        default=None,
    )
    if not model.get("context_tokens"):  # The server has taken it from the provider.
        model.pop("context_tokens", None)
    extra_fields = {} if current else {"connection_id": connection_id}
    return context.state.upsert_record(
        entry, current, model, build_writer(context.shared.models, current, **extra_fields)
    )


def _apply_model_connection(
    context: ApplyContext, entry: ManifestEntry, name: str, access: Json
) -> ModelConnection | None:
    current = context.state.find_unique(
        entry,
        (
            candidate
            for candidate in context.inventory.model_connections
            if (candidate.name, candidate.provider, candidate.base_url) == (name, *access.values())
        ),
    )
    secrets = find_changed_secrets(entry, context.shared, api_key=current and current.id)
    save = build_writer(context.shared.model_connections, current, name=name, **secrets)
    return context.state.upsert_record(
        entry, current, access, save, label=("model connection", name), secrets=secrets
    )
