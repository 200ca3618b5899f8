"""Applies the `grants` of an agent or a flow."""

from functools import partial
from typing import Any

from zupflow.manifests.apply_context import (
    ApplyContext,
    build_writer,
)
from zupflow.manifests.apply_state import (
    ManifestChange,
)
from zupflow.manifests.entries import (
    ManifestEntry,
)


def apply_grants(context: ApplyContext, entry: ManifestEntry, resource: Any, owner_id: str) -> None:
    """Apply the grants of `entry` through `resource`. `owner_id` is empty if it is not created."""
    existing_grants = list(resource.list(owner_id)) if owner_id else []
    for key, grant in entry.parts["grant"].items():
        app_id = context.state.ids["app", key]
        current = next(
            (
                candidate
                for candidate in existing_grants
                if candidate.app_id == app_id and not candidate.installation_id
            ),
            None,
        )
        existing_grants = [
            existing_grant for existing_grant in existing_grants if existing_grant is not current
        ]
        save = build_writer(resource, current, owner_id, **{} if current else {"app_id": app_id})
        context.state.upsert_record(
            grant, current, grant.fields, save, label=("grant", f"{entry.name}/{key}")
        )
    keys = {app.id: app.key for app in context.inventory.apps}
    for existing_grant in existing_grants:
        name = f"{entry.name}/{keys.get(existing_grant.app_id, existing_grant.app_id)}"
        delete = partial(resource.delete, owner_id, existing_grant.id)
        if context.is_partial and not existing_grant.installation_id:
            context.state.apply_change(entry, ManifestChange("delete", "grant", name), delete)
        else:
            context.state.prune_record("grant", name, delete)
