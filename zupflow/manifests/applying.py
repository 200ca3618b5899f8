"""Applies a manifest to an environment.

The same pass runs twice. The first is a dry run, which finds the errors that depend on the server's
state. No state is stored between invocations: resources are matched by name.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from zupflow.client import Zupflow, ZupflowError
from zupflow.core.agents.records import Agent
from zupflow.core.chat.connections import ConnectionChange
from zupflow.core.schedules import ScheduleChange
from zupflow.manifests.apply_context import (
    ApplyContext,
    build_writer,
    find_changed_secrets,
)
from zupflow.manifests.apply_state import (
    ApplyState,
    ManifestChange,
)
from zupflow.manifests.apps import apply_app
from zupflow.manifests.datasets import apply_dataset
from zupflow.manifests.entries import (
    REFERENCE_FIELDS,
    Manifest,
    ManifestEntry,
    ManifestError,
    ManifestErrorDetail,
)
from zupflow.manifests.flows import apply_flow
from zupflow.manifests.grants import apply_grants
from zupflow.manifests.knowledge_bases import apply_knowledge_base
from zupflow.manifests.models import apply_model


def apply_manifest(
    client: Zupflow,
    manifest: Manifest,
    report: Callable[[ManifestChange], None],
    *,
    prune: bool = False,
    dry_run: bool = False,
    is_partial: bool = False,
) -> dict[tuple[str, str], str]:
    """Make the environment of `client` match `manifest`, and return IDs by kind and name.

    Args:
        report: Called with each change.
        prune: Delete the resources that the manifest's sections do not list.
        dry_run: Report the changes without making them.
        is_partial: Touch no workspace, ignore unlisted resources, and withdraw the unlisted grants
            of the listed agents and flows.

    Raises:
        ManifestError: The server rejects an entry.
        ZupflowError: A request failed.
    """
    planned_changes: list[ManifestChange] = []
    state = ApplyState(dry_run=True, prune=prune, report=planned_changes.append)
    _run_pass(ApplyContext(client, manifest, state, is_partial))
    if not dry_run and any(change.action != "keep" for change in planned_changes):
        state = ApplyState(dry_run=False, prune=prune, report=report)
        _run_pass(ApplyContext(client, manifest, state, is_partial))
    else:
        for change in planned_changes:
            report(change)
    return state.ids


def find_server_errors(client: Zupflow, manifest: Manifest) -> list[ManifestErrorDetail]:
    """Return the server-dependent errors of an invalid `manifest`, to report with its others."""
    state = ApplyState(dry_run=True, prune=False, report=lambda _: None)
    # The entries are not in dependency order, so a reference may precede its target.
    state.ids = {(kind, name): name for kind, entries in manifest.items() for name in entries}
    # A failed request must not hide the errors already found.
    with suppress(ManifestError, ZupflowError):
        _run_pass(ApplyContext(client, manifest, state))
    return state.errors


def _run_pass(context: ApplyContext) -> None:
    """Apply each entry in order, and prune. Raises `ManifestError` with the errors of all."""
    state, checker, inventory = context.state, context.checker, context.inventory
    for kind, entries in context.manifest.items():
        for entry in entries.values():
            checker.check_provider(entry)
            entry.is_invalid = entry.is_invalid or _references_invalid_entry(
                context.manifest, entry
            )
            checker.check_urls(entry)
            state.save_id(entry, None if entry.is_invalid else _APPLIERS[kind](context, entry))
    checker.check_count("knowledge_base", inventory.knowledge_bases)
    checker.check_count("flow", inventory.flows)
    checker.check_count("schedule", inventory.schedules)
    if not context.is_partial:
        used_ids: set[str] = {item.id for item in context.model_connections.values() if item}
        inventory.prune_unlisted(state, used_ids)
    if state.errors:
        raise ManifestError(state.errors)


def _references_invalid_entry(manifest: Manifest, entry: ManifestEntry) -> bool:
    return any(
        manifest[kind][referenced_name].is_invalid
        for name, kind in REFERENCE_FIELDS.items()
        for referenced_name in entry.get_referenced_names(name)
    )


def _apply_agent(context: ApplyContext, entry: ManifestEntry) -> Agent | None:
    current = context.state.find_by_name(entry, context.inventory.agents)
    desired = context.state.resolve_references(entry, name=entry.name)
    agent = context.state.upsert_record(
        entry, current, desired, build_writer(context.shared.agents, current)
    )
    apply_grants(context, entry, context.shared.agent_grants, agent.id if agent else "")
    return agent


def _apply_connection(context: ApplyContext, entry: ManifestEntry) -> Any:
    current = context.state.find_by_name(entry, context.inventory.connections)
    stored_names = {name: f"{current.id}/{name}" for name in entry.secrets} if current else {}
    secrets = find_changed_secrets(entry, context.workspace, **stored_names)
    context.checker.check_credentials(entry, current, secrets)
    extra_fields = {"credentials": secrets} if secrets else {}
    desired = context.state.resolve_references(entry, name=entry.name)
    save = build_writer(context.workspace.connections, current, **extra_fields)
    return context.state.upsert_record(
        entry, current, desired, save, secrets=secrets, patch_type=ConnectionChange
    )


def _apply_named(section: str, context: ApplyContext, entry: ManifestEntry) -> Any:
    """Apply `entry`, which has no references or secrets, to the workspace's resource `section`."""
    current = context.state.find_by_name(entry, getattr(context.inventory, section))
    save = build_writer(getattr(context.workspace, section), current)
    return context.state.upsert_record(entry, current, entry.fields | {"name": entry.name}, save)


def _apply_schedule(context: ApplyContext, entry: ManifestEntry) -> Any:
    current = context.state.find_by_name(entry, context.inventory.schedules)
    context.checker.check_schedule(entry, current)
    desired = context.state.resolve_references(entry, name=entry.name)
    save = build_writer(context.workspace.schedules, current)
    return context.state.upsert_record(entry, current, desired, save, patch_type=ScheduleChange)


_APPLIERS: dict[str, Callable[[ApplyContext, ManifestEntry], Any]] = {
    "model": apply_model,
    "app": apply_app,
    "knowledge_base": apply_knowledge_base,
    "agent": _apply_agent,
    "flow": apply_flow,
    "connection": _apply_connection,
    "schedule": _apply_schedule,
    "dataset": apply_dataset,
    "segment": partial(_apply_named, "segments"),
    "queue": partial(_apply_named, "queues"),
    "saved_reply": partial(_apply_named, "saved_replies"),
}
