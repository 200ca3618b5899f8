"""Applies the `flows` section of a manifest."""

from functools import partial

from zupflow.core.flows.records import Flow
from zupflow.core.records import Json
from zupflow.manifests.apply_context import (
    ApplyContext,
    find_changed_secrets,
    ignore_fields,
)
from zupflow.manifests.apply_state import (
    FieldDifference,
    ManifestChange,
    is_json_equal,
)
from zupflow.manifests.entries import (
    ManifestEntry,
)
from zupflow.manifests.grants import apply_grants


def apply_flow(context: ApplyContext, entry: ManifestEntry) -> Flow | None:
    """Apply the flow `entry` with its grants and credentials, and publish any change."""
    flows = context.shared.flows
    current = next(
        (
            flows.get(candidate.id)
            for candidate in context.inventory.flows
            if candidate.key == entry.name
        ),
        None,
    )

    def save_flow(fields: Json) -> Flow:
        if current:
            return flows.update(current.id, **fields)
        created = flows.create(entry.name, fields["definition"], fields["name"])
        return created if fields["enabled"] else flows.update(created.id, enabled=False)

    flow = context.state.upsert_record(entry, current, entry.fields, save_flow)
    flow_id = flow.id if flow else ""
    apply_grants(context, entry, context.shared.flow_grants, flow_id)
    _apply_credentials(context, entry, flow)
    context.published_versions[entry.name] = version = flow.version if flow else None
    if not flow or not _is_published(context, entry, flow):
        context.checker.check_flow_references(entry)
        differences = {"version": FieldDifference(version, (version or 0) + 1)}
        change = ManifestChange("create", "flow version", entry.name, differences)
        created = context.state.apply_change(entry, change, partial(flows.publish, flow_id))
        context.published_versions[entry.name] = created.version if created else None
    return flow


def _is_published(context: ApplyContext, entry: ManifestEntry, flow: Flow) -> bool:
    """Return whether the published version matches, including agents and subflow versions."""
    if not flow.version:
        return False
    published_version = context.shared.flows.version(flow.id, flow.version)
    agents = {name: context.state.ids["agent", key] for name, key in entry.agents.items()}
    is_unchanged = (
        is_json_equal(published_version.definition, entry.fields["definition"])
        and published_version.agents == agents
        and all(
            context.state.ids.get(("knowledge_base", name), base_id) == base_id
            for name, base_id in published_version.knowledge_bases.items()
        )
    )
    return is_unchanged and all(
        context.published_versions.get(subflow.key) == subflow.version
        for subflow in published_version.subflows
    )


def _apply_credentials(context: ApplyContext, entry: ManifestEntry, flow: Flow | None) -> None:
    existing_credentials = (
        {credential.name: credential for credential in flow.credentials} if flow else {}
    )
    flows, flow_id = context.shared.flows, flow.id if flow else ""
    for name, credential in entry.parts["credential"].items():
        current = existing_credentials.pop(name, None)
        secrets = find_changed_secrets(
            credential, context.shared, secret=f"{flow_id}/{name}" if current else None
        )
        replace_record = partial(
            flows.set_credential, flow_id, name, **credential.fields, **credential.secrets
        )
        label = "credential", f"{entry.name}/{name}"
        context.state.upsert_record(
            credential,
            current,
            credential.fields,
            ignore_fields(replace_record),
            label=label,
            secrets=secrets,
        )
    for name in existing_credentials:
        delete = partial(flows.delete_credential, flow_id, name)
        context.state.prune_record("credential", f"{entry.name}/{name}", delete)
