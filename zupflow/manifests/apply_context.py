"""What the functions that apply each kind of entry share during one pass."""

from collections.abc import Callable
from functools import partial
from typing import Any

from zupflow.client import Zupflow
from zupflow.core.agents.models import ModelConnection
from zupflow.core.records import Json
from zupflow.manifests.apply_state import (
    ApplyState,
)
from zupflow.manifests.entries import (
    Manifest,
    ManifestEntry,
)
from zupflow.manifests.inventory import ResourceInventory
from zupflow.manifests.server_checks import ServerChecker


class ApplyContext:
    """The clients, the manifest and the server's resources of one pass.

    Attributes:
        workspace: The client of the selected workspace.
        shared: The client of the environment's shared resources.
        is_partial: As in `apply_manifest`.
    """

    def __init__(
        self, client: Zupflow, manifest: Manifest, state: ApplyState, is_partial: bool = False
    ) -> None:
        self.workspace, self.shared = client, client.shared
        self.manifest, self.state, self.is_partial = manifest, state, is_partial
        self.inventory = inventory = ResourceInventory(client, manifest)
        self.checker = ServerChecker(client, manifest, state)
        # By name. None if a dry run would create it.
        self.model_connections: dict[str, ModelConnection | None] = {}
        # By flow key. None if a dry run would publish a new version.
        self.published_versions: dict[str, int | None] = {}
        records = *inventory.models, *inventory.knowledge_bases, *inventory.agents, *inventory.flows
        state.names |= {record.id: record.name for record in records}


def find_changed_secrets(entry: ManifestEntry, client: Zupflow, /, **names: str | None) -> Json:
    """Return the secrets of `entry` that differ from the server's.

    `names` maps each field to its secret's name on the server, or to None if it has none.
    """
    return {
        field: secret
        for field, secret in entry.secrets.items()
        if not (name := names.get(field)) or not client.checks.secret(name, secret).ok
    }


def build_writer(
    resource: Any, current: Any, *owner_ids: str, **extra_fields: Any
) -> Callable[[Json], Any]:
    """Return a function that updates the record `current` of `resource`, or else creates one."""
    write = (
        partial(resource.update, *owner_ids, current.id)
        if current
        else partial(resource.create, *owner_ids)
    )
    return lambda fields: write(**fields | extra_fields)


def ignore_fields(write: Callable[[], Any]) -> Callable[[Json], Any]:
    """Return `write` as a writer for a record that is replaced whole."""
    return lambda _: write()
