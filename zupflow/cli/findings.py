"""The read-only checks of `zupflow doctor`."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Literal

from msgspec import Struct

from zupflow.cli.tool_warnings import find_grant_warnings
from zupflow.client import Forbidden, Invalid, Zupflow, ZupflowError
from zupflow.core.settings import Settings

_MAX_CHECKED_RECORDS = 1000  # of each kind
_QUEUE_AGE_THRESHOLD = timedelta(minutes=2)


class Finding(Struct):
    """The result of one check."""

    status: Literal["ok", "note", "problem"]
    subject: str
    detail: str


def run_checks() -> Iterator[Finding]:
    """Yield the findings for the shell's settings and for the server at ZUPFLOW_URL."""
    try:
        Settings.read(os.environ)
        yield Finding("ok", "settings", "The settings in this shell are valid.")
    except ZupflowError as error:
        yield Finding("problem", "settings", error.message)
    try:
        workspace_id = os.environ.get("ZUPFLOW_WORKSPACE") or None
        with Zupflow(workspace_id=workspace_id, retries=0) as client:
            client.ready()
            yield Finding("ok", "server", f"{client.url} is ready.")
            me = client.me()
            yield Finding("ok", "key", f"{me.role} in {me.environment}.")
            yield from _check_environment(client if me.confined else client.shared)
            yield from _check_grants(client, is_selected=me.confined or bool(workspace_id))
    except ZupflowError as error:
        yield Finding("problem", "key" if error.status == 401 else "server", error.message)


def _check_environment(client: Zupflow) -> Iterator[Finding]:
    for check in (
        _check_models,
        _check_apps,
        _check_connections,
        _check_webhooks,
        _check_controls,
        _check_runs,
    ):
        try:
            yield from check(client)
        except ZupflowError as error:
            is_inaccessible = isinstance(error, Forbidden) or error.status == 404
            subject = check.__name__.removeprefix("_check_")
            yield Finding(
                "note" if is_inaccessible else "problem", subject, f"Not checked. {error.message}"
            )


def _check_models(client: Zupflow) -> Iterator[Finding]:
    models = list(client.models.list())
    if not models:
        yield Finding("problem", "models", "No model is configured. Add one with `zupflow apply`.")
    for connection in client.model_connections.list():
        subject = f"model connection {connection.name}"
        try:
            available_names = {
                available_model.name
                for available_model in client.model_connections.available(connection.id).data
            }
        except ZupflowError as error:
            if error.status != 424:
                raise
            yield Finding("problem", subject, error.message)
            continue
        yield Finding("ok", subject, "The provider is reachable.")
        for model in models:
            # Providers also accept aliases, which they do not list.
            if model.connection_id == connection.id and model.name not in available_names:
                yield Finding("note", f"model {model.name}", "The provider does not list it.")


def _check_apps(client: Zupflow) -> Iterator[Finding]:
    installations = list(islice(client.installations.list(), _MAX_CHECKED_RECORDS))
    failing_installations = [
        installation
        for installation in installations
        if installation.status not in ("active", "pending")
    ]
    for installation in failing_installations:
        yield Finding(
            "problem",
            f"app {installation.name} ({installation.id})",
            f"{installation.status}: {installation.error}",
        )
    if installations and not failing_installations:
        yield Finding("ok", "apps", f"No errors in {len(installations)} installation(s).")
    for app in client.apps.list():
        if changed_tools := {
            tool.name for tool in client.apps.tools(app.id) if tool.status != "active"
        }:
            detail = (
                f"Changed, so calls are held until reviewed: {', '.join(sorted(changed_tools))}."
            )
            yield Finding("note", f"app {app.name}", detail)


def _check_grants(client: Zupflow, *, is_selected: bool) -> Iterator[Finding]:
    """Check `client`'s workspace. `is_selected` is false if that is only the default one."""
    try:
        note_codes = {"tool_denied", "ineffective_rule"}
        if not is_selected and len(list(islice(client.workspaces.list(), 2))) > 1:
            # Each customer installs only the apps that it uses.
            note_codes.add("app_not_installed")
        for warning in find_grant_warnings(client):
            yield Finding(
                "note" if warning.code in note_codes else "problem",
                warning.subject,
                warning.message,
            )
    except (
        Forbidden,
        Invalid,
    ) as error:  # The key is confined, or no workspace is selected.
        yield Finding("note", "grants", f"Not checked. {error.message}")


def _check_connections(client: Zupflow) -> Iterator[Finding]:
    for connection in islice(client.connections.list(), _MAX_CHECKED_RECORDS):
        subject = f"connection {connection.name}"
        if not connection.enabled:
            yield Finding("note", subject, "It is disabled.")
        elif connection.status != "active":
            yield Finding("problem", subject, f"{connection.status}: {connection.error}")
        elif not (connection.agent_ids or connection.referenced_flow_ids):
            yield Finding("note", subject, "It has no agent and no flow, so nobody answers.")
        else:
            yield Finding("ok", subject, "It is active.")


def _check_webhooks(client: Zupflow) -> Iterator[Finding]:
    for webhook in client.webhooks.list():
        reason = webhook.disabled_reason or webhook.error
        if reason or (webhook.enabled and webhook.failing_since):
            detail = reason or f"Failing since {webhook.failing_since:%Y-%m-%d %H:%M} UTC."
            yield Finding("problem", f"webhook {webhook.id}", detail)


def _check_controls(client: Zupflow) -> Iterator[Finding]:
    for pause in islice(client.controls.pauses(), _MAX_CHECKED_RECORDS):
        paused_target = pause.app_id or pause.workspace_id or "The environment"
        yield Finding(
            "problem", "pause", f"{paused_target} is paused. Its work waits until it is resumed."
        )
    if dead_jobs := list(islice(client.dead_jobs.list(), _MAX_CHECKED_RECORDS)):
        yield Finding(
            "problem",
            "jobs",
            f"{len(dead_jobs)} dead job(s). The latest error: {dead_jobs[0].error}",
        )


def _check_runs(client: Zupflow) -> Iterator[Finding]:
    cutoff = datetime.now(UTC) - _QUEUE_AGE_THRESHOLD
    queued_runs = islice(client.runs.list(status="queued"), _MAX_CHECKED_RECORDS)
    if stalled_runs := [
        run for run in queued_runs if run.created_at < cutoff and not run.session_id
    ]:
        yield Finding(
            "problem",
            "runs",
            f"{len(stalled_runs)} queued for over {_QUEUE_AGE_THRESHOLD.seconds} seconds. Check "
            "that a worker is running.",
        )
    if waiting_runs := list(
        islice(client.runs.list(status="waiting_for_approval"), _MAX_CHECKED_RECORDS)
    ):
        yield Finding(
            "note",
            "runs",
            f"{len(waiting_runs)} waiting for approval, such as {waiting_runs[0].id}.",
        )
    latest_runs = list(islice(client.runs.list(limit=20), 20))
    if errors := [run.error for run in latest_runs if run.status == "failed" and run.error]:
        detail = f"{len(errors)} of the last {len(latest_runs)} failed. {errors[0].message}"
        yield Finding("note", "runs", detail)
