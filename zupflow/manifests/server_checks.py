"""The dry run's checks for what the server would reject only when an entry is written."""

from datetime import UTC, datetime
from typing import Any

from zupflow.client import Invalid, NotFound, Zupflow
from zupflow.core import schedules
from zupflow.core.chat.connections import Connection
from zupflow.core.errors import ValidationError
from zupflow.core.flows.programs import FlowProgram, Source
from zupflow.core.flows.records import MAX_FLOWS_PER_SCOPE
from zupflow.core.knowledge.records import MAX_BASES_PER_SCOPE
from zupflow.core.records import apply_patch
from zupflow.core.schedules import Schedule, ScheduleChange
from zupflow.manifests import rules
from zupflow.manifests.apply_state import ApplyState
from zupflow.manifests.entries import URL_FIELDS, Manifest, ManifestEntry
from zupflow.services.flows.programs import load_node_registry

_MAX_COUNTS_BY_KIND = {
    "knowledge_base": MAX_BASES_PER_SCOPE,
    "flow": MAX_FLOWS_PER_SCOPE,
    "schedule": schedules.MAX_SCHEDULES_PER_WORKSPACE,
}


class ServerChecker:
    """Adds errors to `state`. Outside a dry run, each method returns without a request."""

    def __init__(self, client: Zupflow, manifest: Manifest, state: ApplyState) -> None:
        self._workspace, self._shared = client, client.shared
        self._manifest, self._state = manifest, state
        self._bot_names: dict[tuple[str, ...], str] = {}  # entry names by provider and token

    def _add_error(self, entry: ManifestEntry, message: str, field: str = "") -> None:
        self._state.errors.append(entry.location.build_error(message, field))

    def check_provider(self, entry: ManifestEntry) -> None:
        """Check a connection `entry` against the declarations of the server's channel providers."""
        if entry.kind != "connection" or not self._state.dry_run or "provider" not in entry.fields:
            return
        specs = self._workspace.connections.list_providers().data
        try:
            spec = rules.validate_connection_provider(entry, specs)
        except ValidationError as error:
            entry.is_invalid = True
            for field, message in error.fields.items():
                self._add_error(entry, message, field)
            return
        if spec.registers_webhook and not entry.is_invalid:
            token = spec.name, *(entry.secrets[name] for name in spec.token_credentials)
            if (first_name := self._bot_names.setdefault(token, entry.name)) != entry.name:
                message = (
                    f"The connection `{first_name}` has the same bot. A bot can have only one."
                )
                self._add_error(entry, message, "credentials")

    def check_urls(self, entry: ManifestEntry) -> None:
        """Check that the server's outbound rules allow each URL of `entry`."""
        for part in entry.entries_with_secrets:
            for name in URL_FIELDS if self._state.dry_run else ():
                if (url := part.fields.get(name)) and (
                    reason := self._shared.checks.url(url).reason
                ):
                    self._add_error(part, reason, name)

    def check_credentials(
        self, entry: ManifestEntry, current: Connection | None, credentials: dict[str, str]
    ) -> None:
        """Have the server verify the changed `credentials` of the connection `entry`."""
        if not (self._state.dry_run and credentials):
            return
        checks = self._workspace.checks
        verdict = (
            checks.connection_change(current.id, credentials)
            if current
            else checks.connection(entry.fields["provider"], credentials)
        )
        if verdict.reason:
            self._add_error(entry, verdict.reason, verdict.field or "")

    def check_embedding_model(self, entry: ManifestEntry) -> None:
        """Check that the provider of the knowledge base `entry` has an embeddings API."""
        for name in entry.get_referenced_names("embedding_model_id"):
            if self._manifest["model"][name].fields["provider"] == "anthropic":
                message = "Anthropic has no embeddings API. Use another provider's model."
                self._add_error(entry, message, "embedding_model")

    def check_flow_references(self, entry: ManifestEntry) -> None:
        """Check that each reference of the flow `entry` will match exactly one resource."""
        for reference in entry.references if self._state.dry_run else ():
            kind = reference.kind.replace(" ", "_")
            entries = self._manifest.get(kind, {})
            if kind == "flow" or any(item.is_invalid for item in entries.values()):
                continue
            names_by_id = {item.id: item.name for item in getattr(self._shared, f"{kind}s").list()}
            names_by_id |= {
                self._state.ids[kind, name]: item.fields.get("name", name)
                for name, item in entries.items()
            }
            match_count = sum(
                name.casefold() == reference.name.casefold()
                or (record_id == reference.name and record_id not in entries)
                for record_id, name in names_by_id.items()
            )
            if match_count != 1:
                message = (
                    f"{match_count} {reference.kind}s would be called `{reference.name}`. Rename "
                    "or delete all but one."
                    if match_count
                    else f"No {reference.kind} is called `{reference.name}`. Add it."
                )
                self._state.errors.append(reference.location.build_error(message, reference.path))

    def check_schedule(self, entry: ManifestEntry, current: Schedule | None) -> None:
        """Check the `run_at` of the schedule `entry` and, if it is new, its flow and contact."""
        if not self._state.dry_run:
            return
        fields = entry.fields
        timing = ScheduleChange(enabled=fields["enabled"], run_at=fields["run_at"])
        is_rescheduled = not current or apply_patch(current, timing).timing != current.timing
        run_at = fields["run_at"]
        if is_rescheduled and fields["enabled"] and run_at and run_at <= datetime.now(UTC):
            self._add_error(entry, "This time has passed. Choose a time in the future.", "run_at")
        if current:
            return
        for kind in ("contact", "conversation"):
            if record_id := fields[f"{kind}_id"]:
                try:
                    getattr(self._workspace, f"{kind}s").get(record_id)
                except (NotFound, Invalid):
                    self._add_error(entry, f"This workspace has no such {kind}.", f"{kind}_id")
        if (
            fields["flow_id"]
            and not fields["contact_id"]
            and (reason := self._explain_contact_requirement(fields["flow_id"]))
        ):
            self._add_error(entry, reason, "contact_id")

    def _explain_contact_requirement(self, flow_key: str) -> str:
        flows, keys = self._manifest["flow"], [flow_key]
        for key in keys:  # The list grows during the iteration.
            if flows[key].is_invalid:
                return ""
            keys += [subflow for subflow in flows[key].subflows if subflow not in keys]
        sources = [Source(key, key, 0, flows[key].fields["definition"]) for key in keys]
        return FlowProgram(sources, load_node_registry()).explain_contact_requirement()

    def check_count(self, kind: str, existing: list[Any]) -> None:
        """Check the server's limit for `kind`, which `existing` records count against too."""
        entries, limit = self._manifest.get(kind, {}), _MAX_COUNTS_BY_KIND[kind]
        existing_names = {getattr(record, "key", record.name) for record in existing}
        new_entries = [entry for name, entry in entries.items() if name not in existing_names]
        if new_entries and (count := len(existing) + len(new_entries)) > limit:
            message = f"There would be {count} {kind.replace('_', ' ')}s. The limit is {limit}."
            self._add_error(new_entries[-1], message)
