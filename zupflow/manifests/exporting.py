"""Builds the manifest of an environment, with the fields that `reading` accepts."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec

from zupflow.client import NotFound, Zupflow
from zupflow.core.agents.models import ModelConnection, validate_provider_access
from zupflow.core.errors import ValidationError
from zupflow.core.ids import ModelId, is_id
from zupflow.core.records import Json
from zupflow.core.schedules import Schedule
from zupflow.core.tools.apps import App
from zupflow.manifests.content_export import ContentExporter
from zupflow.manifests.entries import REFERENCE_FIELDS, URL_FIELDS
from zupflow.manifests.reading import FIELDS, SECRET_FIELDS, SECTIONS

_TOKEN_IN_PATH = re.compile(r"[\w=-]{24,}")


class ManifestExporter:
    """Reads the shared resources of the environment of `client`, and those of its workspace.

    Attributes:
        names: The name of each exported entry, by ID.
        variables: The environment variables that the manifest names in place of secrets.
        optional_variables: Those of `variables` that may be unset.
        warnings: The resources and values that the manifest does not reproduce.
    """

    def __init__(
        self, client: Zupflow, *, redact_urls: bool = True, output_directory: Path | None = None
    ) -> None:
        self._workspace, self._shared = client, client.shared
        self.names: dict[str, str] = {}
        self._redact_urls = redact_urls
        self._installed_app_ids: set[str] = set()
        self._sections: dict[str, Json] = {}  # by kind
        self.variables: list[str] = []
        self.optional_variables: set[str] = set()
        self.warnings: list[str] = []
        self._content = ContentExporter(client, output_directory, self.warnings)

    def export_shared_resources(self) -> Json:
        """Return the manifest without any resource of a workspace."""
        self._export_models()
        for app in _sort_by_age(self._shared.apps.list()):
            self._export_app(app)
        self._export_knowledge_bases()
        self._export_agents()
        self._export_flows()
        return {SECTIONS[kind]: entries for kind, entries in self._sections.items()}

    def export_manifest(self) -> Json:
        """Return the manifest. Raises `ZupflowError` if a request fails."""
        self._installed_app_ids = {item.app_id for item in self._workspace.installations.list()}
        self.export_shared_resources()
        self._export_connections()
        for kind, records in (
            ("schedule", self._list_pending_schedules()),
            ("segment", self._workspace.segments.list()),
            ("queue", self._workspace.queues.list()),
            ("saved_reply", self._workspace.saved_replies.list()),
        ):
            for record in _sort_by_age(records):
                with self._skip_if_unresolved(kind, record):
                    fields = self._select_fields(kind, record.name or record.id, record)
                    self._add_entry(kind, record.name, record).update(fields)
        for dataset in _sort_by_age(self._shared.datasets.list()):
            if not dataset.workspace_id:
                fields = self._select_fields(
                    "dataset", dataset.name, dataset, self._content.export_cases(dataset)
                )
                self._add_entry("dataset", dataset.name, dataset).update(
                    {name: value for name, value in fields.items() if value}
                )
        return {SECTIONS[kind]: entries for kind, entries in self._sections.items()}

    def _list_pending_schedules(self) -> Iterator[Schedule]:
        for schedule in self._workspace.schedules.list():
            if schedule.run_at and schedule.enabled and not schedule.next_tick_at:
                self.warnings.append(f"The schedule {schedule.id} is omitted, since it has run.")
            else:
                yield schedule

    def _add_entry(self, kind: str, name: str | None, record: Any) -> Json:
        entries = self._sections.setdefault(kind, {})
        if not name or name in entries:
            name = f"{name or kind} {record.id}"
            self.warnings.append(
                f"The {kind} {record.id} has no unique name, so it is exported as `{name}`. "
                "Applying the manifest to this environment creates a copy of it."
            )
        self.names[record.id], entries[name] = name, {}
        return entries[name]  # type: ignore[no-any-return]

    @contextmanager
    def _skip_if_unresolved(self, kind: str, record: Any) -> Iterator[None]:
        """Omit `record` with a warning if it refers to a resource outside the manifest."""
        try:
            yield
        except _UnresolvedReferenceError as error:
            self.warnings.append(
                f"The {kind} {record.id} is omitted. It uses {error}, which is deleted, "
                "unpublished or belongs to one workspace."
            )

    def _create_variable(self, *parts: str, is_optional: bool = False) -> str:
        name = re.sub("[^A-Z0-9]+", "_", "_".join(parts).upper()).strip("_")
        if name[:1].isdigit():  # A shell cannot set such a variable.
            name = f"_{name}"
        while name in self.variables:
            name += "_2"
        self.variables.append(name)
        if is_optional:
            self.optional_variables.add(name)
            return f"${{{name}:-}}"
        return f"${{{name}}}"

    def _get_name(self, record_id: str) -> str:
        if record_id not in self.names:
            raise _UnresolvedReferenceError(record_id)
        return self.names[record_id]

    def _select_fields(self, kind: str, entry_name: str, *records: Any) -> Json:
        """Return the fields of `kind` in `records` that differ from their defaults."""
        values: Json = {}
        for record in records:
            values |= record if isinstance(record, dict) else msgspec.to_builtins(record)
        fields: Json = {}
        for name, field in FIELDS[kind].items():
            has_factory = field.default_factory is not msgspec.NODEFAULT
            default = field.default_factory() if has_factory else field.default
            value = values.get(field.name)
            if value is None or value == default or name in SECRET_FIELDS:
                continue
            if field.name in REFERENCE_FIELDS:
                is_list = isinstance(value, list)
                value = [*map(self._get_name, value)] if is_list else self._get_name(value)
            elif name == "agent_senders":
                value = {self._get_name(agent_id): senders for agent_id, senders in value.items()}
            elif name in URL_FIELDS and self._redact_urls and _may_contain_secret(value):
                value = self._create_variable(entry_name, name)
            fields[name] = value
        return fields

    def _export_models(self) -> None:
        connections = {item.id: item for item in self._shared.model_connections.list()}
        owner_names: dict[str, str] = {}  # of the entry that declares each connection, by its ID
        for model in _sort_by_age(self._shared.models.list()):
            if owner_name := owner_names.get(model.connection_id):
                name = f"{owner_name[:80]}/{model.name[:80]}"
                entry = self._add_entry("model", name, model)
                entry |= {"connection": owner_name} | self._select_fields("model", name, model)
                continue
            connection = connections[model.connection_id]
            entry = self._add_entry("model", connection.name, model)
            entry |= self._select_fields("model", connection.name, connection, model)
            # The API does not tell whether a connection has a key that its provider can do without.
            entry["api_key"] = self._create_variable(
                connection.name, "api_key", is_optional=not _requires_api_key(connection)
            )
            owner_names[connection.id] = self.names[model.id]

    def _export_app(self, app: App) -> None:
        apps, entry = self._shared.apps, self._add_entry("app", app.key, app)
        entry |= self._select_fields("app", app.key, app, apps.levels(app.id))
        if app.openapi_hash:
            entry["openapi"] = self._content.export_openapi(app)
        if app.auth == "token" and (app.shared or app.id in self._installed_app_ids):
            entry["token"] = self._create_variable(app.key, "token")
        with suppress(NotFound):
            if app.uses_oauth and not (client := apps.oauth_client(app.id)).registered:
                fields = entry["oauth_client"] = self._select_fields(
                    "oauth_client", app.key, client
                )
                if client.client_auth != "none":
                    fields["client_secret"] = self._create_variable(app.key, "client_secret")

    def _export_knowledge_bases(self) -> None:
        for base in _sort_by_age(self._shared.knowledge_bases.list()):
            entry = self._add_entry("knowledge_base", base.name, base)
            documents = self._content.export_documents(base)
            entry |= self._select_fields("knowledge_base", base.name, base, documents)

    def _export_agents(self) -> None:
        agents = _sort_by_age(self._shared.agents.list())
        entries = [self._add_entry("agent", agent.name, agent) for agent in agents]
        for agent, entry in zip(agents, entries, strict=True):
            # An agent keeps the ids of deleted knowledge bases and sub-agents.
            sub_agents = [msgspec.to_builtins(item) for item in agent.sub_agents]
            references = {
                "knowledge_base_ids": [
                    base_id for base_id in agent.knowledge_base_ids if base_id in self.names
                ],
                "sub_agents": [
                    {"agent": self.names[item.pop("agent_id")], **item}
                    for item in sub_agents
                    if item["agent_id"] in self.names
                ],
            }
            entry |= self._select_fields("agent", agent.name, agent, references)
            self._export_grants(entry, self._shared.agent_grants.list(agent.id))

    def _export_grants(self, entry: Json, grants: Iterable[Any]) -> None:
        for grant in _sort_by_age(grants):
            key = self.names[grant.app_id]
            if grant.installation_id or key in entry.get("grants", ()):
                self.warnings.append(
                    f"The grant {grant.id} is omitted. A manifest has one grant for each app, "
                    "which covers all of its installations."
                )
            else:
                entry.setdefault("grants", {})[key] = self._select_fields("grant", key, grant)

    def _export_flows(self) -> None:
        flows = self._shared.flows
        for flow in _sort_by_age(flows.list()):
            if not flow.version:  # `apply` would publish it.
                self.warnings.append(f"The flow {flow.key} is omitted, since it is unpublished.")
                continue
            if flow.has_changes:
                self.warnings.append(
                    f"The flow {flow.key} is exported as published. Applying the manifest to this "
                    "environment overwrites its draft."
                )
            published = flows.version(flow.id, flow.version).definition
            definition = {"definition": self._replace_ids_with_names(published)}
            if definition["definition"] != published:
                self.warnings.append(
                    f"The flow {flow.key} is exported with names in place of ids. Applying the "
                    "manifest to this environment publishes that as a new version."
                )
            entry = self._add_entry("flow", flow.key, flow)
            entry |= self._select_fields("flow", flow.key, flow, definition)
            self._export_grants(entry, self._shared.flow_grants.list(flow.id))
            for credential in flow.credentials:
                entry.setdefault("credentials", {})[credential.name] = {
                    **self._select_fields("credential", credential.name, credential),
                    "secret": self._create_variable(flow.key, credential.name),
                }

    def _replace_ids_with_names(self, definition: Json) -> Json:
        """Return the flow `definition` with names in place of environment-specific IDs."""
        names = self.names | {
            record_id: self._sections["model"][name]["name"]
            for record_id, name in self.names.items()
            if is_id(ModelId, record_id)
        }
        nodes = []
        for node in definition["nodes"]:
            config = node.get("config") or {}
            replaced = {
                field: names[value]
                for field in ("agent", "model", "knowledge_base")
                if isinstance(value := config.get(field), str) and value in names
            }
            nodes.append(node | {"config": config | replaced} if replaced else node)
        return definition | {"nodes": nodes}

    def _export_connections(self) -> None:
        connections = self._workspace.connections
        specs = {spec.name: spec for spec in connections.list_providers().data}
        provisioned_ids = {app.connection_id for app in self._workspace.channel_apps.list()}
        for connection in _sort_by_age(connections.list()):
            if connection.id in provisioned_ids:
                continue
            with self._skip_if_unresolved("connection", connection):
                fields = self._select_fields("connection", connection.name, connection)
                spec = specs[connection.provider]
                secret_names = () if spec.registers_webhook else spec.secret_credentials
                for name in (*spec.token_credentials, *secret_names):
                    variable = self._create_variable(connection.name, name)
                    fields.setdefault("credentials", {})[name] = variable
                self._add_entry("connection", connection.name, connection).update(fields)


class _UnresolvedReferenceError(Exception):
    """A record refers to a resource that the manifest does not list."""


def _requires_api_key(connection: ModelConnection) -> bool:
    try:
        validate_provider_access(connection.provider, connection.base_url, has_key=False)
    except ValidationError:
        return True
    return False


def _sort_by_age(records: Iterable[Any]) -> list[Any]:
    return sorted(records, key=lambda record: record.id)


def _may_contain_secret(url: str) -> bool:
    """Return whether `url` has a query, user information or a path segment like a token."""
    parts = urlsplit(url)
    return bool(parts.query or parts.username or _TOKEN_IN_PATH.search(parts.path))
