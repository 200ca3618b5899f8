"""Parses a manifest into entries, with the fields, types and defaults of the API's requests."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import FieldInfo

from zupflow.core import limits
from zupflow.core.agents.models import NewModel, NewModelConnection
from zupflow.core.agents.records import NewAgent, NewGrant
from zupflow.core.chat.connections import NewConnection
from zupflow.core.errors import ValidationError
from zupflow.core.flows import checks
from zupflow.core.flows.definition import MAX_DEFINITION_BYTES
from zupflow.core.flows.fields import parse_config
from zupflow.core.flows.records import MAX_CREDENTIALS_PER_FLOW, NewFlowCredential, check_size
from zupflow.core.formats import documents
from zupflow.core.inbox.records import NewQueue, NewSavedReply
from zupflow.core.policy import ToolLevelsChange
from zupflow.core.records import Json, Key, Name, Token
from zupflow.core.schedules import NewSchedule
from zupflow.core.segments.records import NewSegment
from zupflow.core.spelling import suggest_spelling
from zupflow.core.tools.apps import NewApp
from zupflow.core.tools.connect import NewOAuthClient
from zupflow.manifests import datasets, openapi_apps, rules, sub_agents
from zupflow.manifests.entries import (
    REFERENCE_FIELDS,
    URL_FIELDS,
    FlowReference,
    Manifest,
    ManifestEntry,
    ManifestError,
    ManifestErrorDetail,
    SourceLocation,
    to_manifest_name,
)
from zupflow.manifests.knowledge_bases import KnowledgeBaseFields
from zupflow.services.flows.programs import load_node_registry


class _FlowEntryFields(msgspec.Struct):
    name: Name | None = None
    enabled: bool = True
    definition: Any = None
    file: str | None = None


def _collect_fields(*model_types: type[msgspec.Struct], exclude: str = "") -> dict[str, FieldInfo]:
    all_fields = (
        field for model_type in model_types for field in msgspec.structs.fields(model_type)
    )
    return {
        to_manifest_name(field.name): field
        for field in all_fields
        if field.name not in exclude.split()
    }


FIELDS = {
    "model": _collect_fields(NewModelConnection, NewModel, exclude="connection_id")
    | {"connection": FieldInfo("connection", "connection", Name | None, default=None)},
    "app": _collect_fields(NewApp, ToolLevelsChange, exclude="key")
    | {"openapi": openapi_apps.DOCUMENT_FIELD},
    "knowledge_base": _collect_fields(KnowledgeBaseFields),
    "agent": _collect_fields(NewAgent, exclude="name")
    | {"sub_agents": sub_agents.SUB_AGENTS_FIELD},
    "flow": _collect_fields(_FlowEntryFields),
    "connection": _collect_fields(NewConnection, exclude="name credentials"),
    "schedule": _collect_fields(NewSchedule, exclude="name"),
    "segment": _collect_fields(NewSegment, exclude="name"),
    "queue": _collect_fields(NewQueue, exclude="name"),
    "saved_reply": _collect_fields(NewSavedReply, exclude="name"),
    "dataset": _collect_fields(datasets.DatasetEntryFields),
    "grant": _collect_fields(NewGrant, exclude="app_id installation_id"),
    "credential": _collect_fields(NewFlowCredential),
    "oauth_client": _collect_fields(NewOAuthClient),
}
_CREDENTIAL_FIELD = FieldInfo("secret", "secret", Token)
SECTIONS = {
    kind: f"{kind}s"
    for kind in ("model", "app", "knowledge_base", "agent", "flow", "connection", "schedule")
} | {
    "segment": "segments",
    "queue": "queues",
    "saved_reply": "saved_replies",
    "dataset": "datasets",
}
_PARTS = {"agent": ["grant"], "flow": ["grant", "credential"]}
_MAX_PART_COUNTS = {"grant": limits.MAX_GRANTS_PER_AGENT, "credential": MAX_CREDENTIALS_PER_FLOW}
_MODEL_CONNECTION_FIELDS = ("provider", "base_url", "api_key")
_NESTED_FIELDS = {"connection": ["credentials"], "app": ["oauth_client"]}
_KEYED_KINDS = ("app", "flow", "credential")
SECRET_FIELDS = ("api_key", "token", "secret", "client_secret")
_INTERPOLATED_FIELDS = (*SECRET_FIELDS, *URL_FIELDS, "client_id")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_OPTIONAL_VARIABLE = re.compile(r"\$\{(\w+):-\}")


def load_file(file: Path) -> SourceLocation:
    """Parse `file` and return its root location. Raises `ManifestError` or `OSError`."""
    with file.open("rb") as stream:
        data = stream.read(documents.MAX_DOCUMENT_BYTES + 1)
    try:
        return SourceLocation(str(file), documents.read_document(data))
    except documents.DocumentError as error:
        raise ManifestError([ManifestErrorDetail(str(file), error.line, "", error.hint)]) from None


def read_manifest(root: SourceLocation, environ: Mapping[str, str]) -> Manifest:
    """Return the manifest at `root`, with `${NAME}` resolved from `environ`.

    Raises:
        ManifestError: It holds every error that can be detected without a server.
    """
    reader = _ManifestReader(environ)
    manifest = reader.read(root)
    if reader.errors:
        raise ManifestError(reader.errors, manifest)
    if agents := manifest.get("agent"):
        manifest["agent"] = sub_agents.sort_agents(agents)
    if flows := manifest.get("flow"):
        order = TopologicalSorter({key: flow.subflows for key, flow in flows.items()})
        manifest["flow"] = {key: flows[key] for key in order.static_order()}
    return manifest


class _ManifestReader:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._manifest: Manifest = {}
        self.errors: list[ManifestErrorDetail] = []

    def read(self, root: SourceLocation) -> Manifest:
        provided_fields = self._validate_mapping(root, root.document.value, list(SECTIONS.values()))
        for kind, section in SECTIONS.items():
            if section in provided_fields:
                self._manifest[kind] = self._read_entries(
                    kind, root / section, provided_fields[section]
                )
        for entries in self._manifest.values():
            for entry in entries.values():
                with self._mark_invalid_on_error(entry):
                    self._validate_entry(entry)
        self._check_flows(self._manifest.get("flow", {}))
        return self._manifest

    def _validate_mapping(
        self, location: SourceLocation, raw_value: Any, allowed_keys: list[str] | None = None
    ) -> Json:
        if raw_value is not None and not isinstance(raw_value, dict):
            self.errors.append(
                location.build_error("Write `name: value` pairs here, and no list or text.")
            )
            return {}
        for name in raw_value or ():
            if allowed_keys and name not in allowed_keys:
                self.errors.append(
                    (location / name).build_error(
                        f"Unknown. {suggest_spelling(name, allowed_keys)}"
                    )
                )
        return raw_value or {}

    def _read_entries(
        self, kind: str, location: SourceLocation, raw_value: Any
    ) -> dict[str, ManifestEntry]:
        raw_entries = self._validate_mapping(location, raw_value)
        entries = {name: ManifestEntry(kind, name, location / name) for name in raw_entries}
        for name, raw_entry in raw_entries.items():
            with self._mark_invalid_on_error(entry := entries[name]):
                if kind == "model" and isinstance(raw_entry, dict) and raw_entry.get("connection"):
                    self._read_entry(entry, self._inherit_connection(entry, raw_entries))
                else:
                    self._read_entry(entry, raw_entry)
        if len(entries) > (limit := _MAX_PART_COUNTS.get(kind, len(entries))):
            self.errors.append(location.build_error(f"Exceeds the limit of {limit} {kind}s."))
        return entries

    def _inherit_connection(self, entry: ManifestEntry, raw_entries: Json) -> Json:
        """Return the raw model `entry` with the connection fields of the entry that it names."""
        fields: Json = raw_entries[entry.name]
        owner = raw_entries.get(str(fields["connection"]))
        if not isinstance(owner, dict) or owner.get("connection"):
            message = "Name another entry of `models` that has a `provider`."
        elif fields.keys() & _MODEL_CONNECTION_FIELDS:
            message = "Cannot be combined with provider, base_url or api_key."
        else:
            return fields | {name: owner.get(name) for name in _MODEL_CONNECTION_FIELDS}
        self.errors.append(entry.location.build_error(message, "connection"))
        return fields

    @contextmanager
    def _mark_invalid_on_error(self, entry: ManifestEntry) -> Iterator[None]:
        error_count = len(self.errors)
        yield
        entry.is_invalid |= len(self.errors) > error_count

    def _read_entry(self, entry: ManifestEntry, raw_value: Any) -> None:
        kind, name, location = entry.kind, entry.name, entry.location
        parts = _PARTS.get(kind, [])
        model_type: Any = Key if kind in _KEYED_KINDS else Name
        if parse_config(name, model_type)[1]:
            requirement = (
                "up to 40 ASCII letters, digits, - and _"
                if kind in _KEYED_KINDS
                else "1 to 200 characters"
            )
            self.errors.append(location.build_error(f"Name it with {requirement}."))
        nested = _NESTED_FIELDS.get(kind) or [f"{part}s" for part in parts]
        provided_fields = self._validate_mapping(location, raw_value, [*FIELDS[kind], *nested])
        self._read_fields(
            entry,
            FIELDS[kind],
            location,
            ({"name": name} if kind == "app" else {}) | provided_fields,
        )
        if kind == "connection":
            self._read_credentials(entry, provided_fields.get("credentials"))
        if kind == "app" and provided_fields.get("oauth_client") is not None:
            client = ManifestEntry("oauth_client", name, location / "oauth_client")
            entry.parts["oauth_client"], fields = {name: client}, FIELDS["oauth_client"]
            client_fields = self._validate_mapping(
                client.location, provided_fields["oauth_client"], [*fields]
            )
            self._read_fields(client, fields, client.location, client_fields)
        for part in parts:
            entry.parts[part] = self._read_entries(
                part, location / f"{part}s", provided_fields.get(f"{part}s")
            )

    def _read_credentials(self, entry: ManifestEntry, raw_value: Any) -> None:
        """Read a connection's credentials. Only the server knows which names are valid."""
        location = entry.location / "credentials"
        for name, raw_secret in self._validate_mapping(location, raw_value).items():
            if raw_secret is not None:
                secret = self._read_value(entry, _CREDENTIAL_FIELD, location / name, raw_secret)
                entry.secrets[name] = secret or ""

    def _read_fields(
        self,
        entry: ManifestEntry,
        fields: dict[str, FieldInfo],
        location: SourceLocation,
        provided_fields: Json,
    ) -> None:
        for name, field in fields.items():
            raw_value, value = provided_fields.get(name), None
            if name in SECRET_FIELDS and (match := _OPTIONAL_VARIABLE.fullmatch(str(raw_value))):
                raw_value = f"${{{match[1]}}}" if self._environ.get(match[1], "").strip() else None
            if raw_value is None and field.required:
                self.errors.append((location / name).build_error("This field is required."))
            elif raw_value is not None:
                value = self._read_value(entry, field, location / name, raw_value)
            elif name not in SECRET_FIELDS:
                has_no_default = field.default is msgspec.NODEFAULT
                entry.fields[field.name] = (
                    field.default_factory() if has_no_default else field.default
                )
            if name in SECRET_FIELDS and raw_value is not None:
                entry.secrets[name] = value or ""
            elif value is not None:
                entry.fields[field.name] = value

    def _read_value(
        self, entry: ManifestEntry, field: FieldInfo, location: SourceLocation, raw_value: Any
    ) -> Any:
        if field.name in SECRET_FIELDS and not _VARIABLE.fullmatch(str(raw_value).strip()):
            message = (
                "Keep secrets out of the file. Write ${NAME}, and set NAME in the environment."
            )
            self.errors.append(location.build_error(message))
            return None
        if field.name in _INTERPOLATED_FIELDS and isinstance(raw_value, str):
            names = _VARIABLE.findall(raw_value)
            if missing_variables := [
                name for name in names if not self._environ.get(name, "").strip()
            ]:
                self.errors.append(
                    location.build_error(
                        f"Set {' and '.join(missing_variables)} in the environment."
                    )
                )
                return None
            raw_value = _VARIABLE.sub(
                lambda match: self._environ[match[1]].strip(), raw_value
            ).strip()
            entry.redacted_fields |= {field.name} if names else set()
        if field.name in REFERENCE_FIELDS:  # A name may look like a number.
            raw_value = (
                [str(item) for item in raw_value] if isinstance(raw_value, list) else str(raw_value)
            )
        if field.name == "prices" and isinstance(raw_value, dict):  # written without quotes
            raw_value = {
                name: f"{Decimal(str(price)):f}" if type(price) in (int, float) else price
                for name, price in raw_value.items()
            }
        value, field_errors = parse_config(raw_value, field.type)
        self.errors += [location.build_error(message, subpath) for subpath, message in field_errors]
        return value

    def _validate_entry(self, entry: ManifestEntry) -> None:
        if entry.kind == "dataset":
            self.errors += datasets.read_dataset(entry)
        for name, kind in REFERENCE_FIELDS.items():
            for referenced_name in entry.get_referenced_names(name):
                self._validate_reference(
                    entry.location / to_manifest_name(name), kind, referenced_name
                )
        for index, name in enumerate(sub_agents.list_agent_names(entry)):
            self._validate_reference(entry.location / "sub_agents" / index / "agent", "agent", name)
        with self._collect_errors(entry.location):
            sub_agents.validate_entry(entry, self._manifest.get("agent", {}))
        for app, grant in entry.parts.get("grant", {}).items():
            self._validate_reference(grant.location, "app", app)
            with self._collect_errors(grant.location):
                rules.validate_grant(grant, self._manifest.get("app", {}).get(app))
        for part in entry.entries_with_secrets:
            is_complete = all(
                field.name in part.fields or name in SECRET_FIELDS
                for name, field in FIELDS[part.kind].items()
            )
            for rule in rules.VALIDATORS_BY_KIND.get(part.kind, ()) if is_complete else ():
                with self._collect_errors(part.location):
                    rule(part)

    def _validate_reference(self, location: SourceLocation, kind: str, name: str) -> None:
        if name not in (existing_entries := self._manifest.get(kind, {})):
            hint = suggest_spelling(name, existing_entries, f"Add it under `{kind}s`.")
            self.errors.append(location.build_error(f"The manifest has no {kind} `{name}`. {hint}"))

    @contextmanager
    def _collect_errors(self, location: SourceLocation) -> Iterator[None]:
        try:
            yield
        except ValidationError as error:
            self.errors += [
                location.build_error(message, to_manifest_name(name))
                for name, message in error.fields.items()
            ]

    def _check_flows(self, flows: dict[str, ManifestEntry]) -> None:
        registry, reports = load_node_registry(), []
        agents = {name.casefold(): name for name in self._manifest.get("agent", {})}
        for flow in flows.values():
            with self._mark_invalid_on_error(flow):
                location = self._load_definition(flow)
            if location:
                with self._mark_invalid_on_error(flow), self._collect_errors(flow.location):
                    check_size("definition", flow.fields["definition"], MAX_DEFINITION_BYTES)
                report = checks.check_definition(flow.fields["definition"], registry)
                flow.subflows = report.list_referenced_names("flow")
                flow.references = [
                    FlowReference(reference.kind, reference.name, location, detail.path)
                    for reference, detail in report.references
                ]
                reports.append((flow, location, report))
        for flow, location, report in reports:
            for name in report.list_referenced_names("agent"):
                flow.agents[name] = agents.get(name.casefold(), "")
                if not flow.agents[name]:
                    report.add_reference_error(
                        "agent", name, f"The manifest has no agent `{name}`. Add it."
                    )
            for key in {*flow.subflows} - {*flows}:
                report.add_reference_error(
                    "flow", key, f"The manifest has no flow `{key}`. Add it."
                )
            checks.check_subflows(
                flow.name, report, lambda k: flows[k].subflows if k in flows else ()
            )
            flow.is_invalid |= bool(report.errors)
            self.errors += [
                location.build_error(flow_error.message, flow_error.path)
                for flow_error in report.errors
            ]

    def _load_definition(self, flow: ManifestEntry) -> SourceLocation | None:
        file = flow.fields.pop("file", None)
        flow.fields["name"] = flow.fields.get("name") or flow.name
        if (file is None) == (flow.fields.get("definition") is None):
            self.errors.append(flow.location.build_error("Give either `definition` or `file`."))
            return None
        if file is None:
            return flow.location / "definition"
        try:
            location = load_file(flow.location.resolve_path(file))
        except OSError as error:
            self.errors.append(
                flow.location.build_error(f"{error.filename}: {error.strerror}.", "file")
            )
        except ManifestError as manifest_error:
            self.errors += manifest_error.errors
        else:
            flow.fields["definition"] = location.document.value
            return location
        return None
