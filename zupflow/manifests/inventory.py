"""The server's existing resources, and pruning of those that a manifest does not list."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from zupflow.client import Conflict, Zupflow
from zupflow.core.tools.apps import App, Installation
from zupflow.manifests.apply_state import ApplyState
from zupflow.manifests.entries import Manifest


class ResourceInventory:
    """A snapshot of the server's resources, of the kinds for which `manifest` has a section."""

    def __init__(self, client: Zupflow, manifest: Manifest) -> None:
        self._workspace, self._shared, self._manifest = client, client.shared, manifest
        self.model_connections = self._list_existing("model", self._shared.model_connections.list)
        self.models = self._list_existing("model", self._shared.models.list)
        self.apps = self._list_existing("app", self._shared.apps.list)
        self.knowledge_bases = self._list_existing(
            "knowledge_base", self._shared.knowledge_bases.list
        )
        self.agents = self._list_existing("agent", self._shared.agents.list)
        self.flows = self._list_existing("flow", self._shared.flows.list)
        self.connections = self._list_existing("connection", self._workspace.connections.list)
        self.segments = self._list_existing("segment", self._workspace.segments.list)
        self.queues = self._list_existing("queue", self._workspace.queues.list)
        self.saved_replies = self._list_existing("saved_reply", self._workspace.saved_replies.list)
        self.datasets = self._list_existing("dataset", self._shared.datasets.list)
        self.schedules = self._list_existing("schedule", self._workspace.schedules.list)

    def list_installations(self, app: App) -> list[Installation]:
        """Return the installations of `app` in all workspaces."""
        return [
            installation
            for installation in self._shared.installations.list()
            if installation.app_id == app.id
        ]

    def prune_unlisted(self, state: ApplyState, used_ids: set[str]) -> None:
        """Prune the resources whose IDs are in neither `state.ids` nor `used_ids`.

        Dependents are deleted before their dependencies.

        Raises:
            Conflict: A dry run found that a resource outside the manifest uses one of them.
        """
        retained_ids = {*state.ids.values(), *used_ids}
        # A provisioned Slack app owns its connection, which a manifest cannot list.
        retained_ids |= {
            record.connection_id
            for record in self._list_existing("connection", self._workspace.channel_apps.list)
        }
        for kind, records, delete in (
            ("saved reply", self.saved_replies, self._workspace.saved_replies.delete),
            ("segment", self.segments, self._workspace.segments.delete),
            ("queue", self.queues, self._workspace.queues.delete),
            ("dataset", self.datasets, self._shared.datasets.delete),
            ("schedule", self.schedules, self._workspace.schedules.delete),
            ("connection", self.connections, self._workspace.connections.delete),
            ("flow", self.flows, self._shared.flows.delete),
            ("agent", self.agents, self._shared.agents.delete),
            ("knowledge base", self.knowledge_bases, self._shared.knowledge_bases.delete),
            ("app", self.apps, self._delete_app),
            ("model", self.models, self._shared.models.delete),
            ("model connection", self.model_connections, self._shared.model_connections.delete),
        ):
            for record in records:
                if record.id not in retained_ids:
                    name = getattr(record, "key", None) or record.name or record.id
                    if state.prune and state.dry_run:
                        self._check_unused(kind, name, record)
                    state.prune_record(kind, name, partial(delete, record.id))

    def _check_unused(self, kind: str, name: str, record: Any) -> None:
        dependents: list[object] = []
        if kind == "app" and not record.shared:
            workspace_installation_ids = {
                installation.id for installation in self._workspace.installations.list()
            }
            dependents = [
                installation.workspace_id
                for installation in self.list_installations(record)
                if installation.id not in workspace_installation_ids
            ]
        elif kind == "model":
            dependents = [*self._list_model_dependents(record.id)]
        if dependents:
            raise Conflict(
                f"Nothing was changed. The {kind} {name} is still used by {dependents[0]}."
            )

    def _list_model_dependents(self, model_id: str) -> Iterator[str]:
        """Yield the names of the agents and bases outside the manifest that use `model_id`."""
        for agent in self._workspace.agents.list():
            is_retained = bool(agent.workspace_id) or "agent" not in self._manifest
            if is_retained and model_id in (agent.model_id, *agent.fallback_model_ids):
                yield agent.name
        for base in self._workspace.knowledge_bases.list():
            is_retained = bool(base.workspace_id) or "knowledge_base" not in self._manifest
            if is_retained and base.embedding_model_id == model_id:
                yield base.name

    def _delete_app(self, app_id: str) -> None:
        for installation in list(self._workspace.installations.list()):
            if installation.app_id == app_id:
                self._workspace.installations.delete(installation.id)
        self._shared.apps.delete(app_id)

    def _list_existing(self, kind: str, list_records: Callable[[], Iterable[Any]]) -> list[Any]:
        return list(list_records()) if kind in self._manifest else []
