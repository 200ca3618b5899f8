"""The state of one pass over a manifest: resolved IDs, errors and reported changes."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from zupflow.client import Conflict, Invalid
from zupflow.core.records import Json
from zupflow.manifests.entries import (
    REFERENCE_FIELDS,
    ManifestEntry,
    ManifestError,
    ManifestErrorDetail,
    to_manifest_name,
)
from zupflow.manifests.sub_agents import resolve_sub_agents

R = TypeVar("R")

REDACTED = "(hidden)"


class FieldDifference(Struct):
    """A field's current and desired values."""

    before: Any
    after: Any


class ManifestChange(Struct):
    """One change to a resource, as reported to the user."""

    action: Literal["create", "update", "delete", "keep"]  # keep: only --prune would delete it
    kind: str
    name: str
    fields: dict[str, FieldDifference] = {}


class ApplyState:
    """Passes each change to `report`, and executes it unless `dry_run` is set."""

    def __init__(
        self, *, dry_run: bool, prune: bool, report: Callable[[ManifestChange], None]
    ) -> None:
        self.dry_run, self.prune, self._report = dry_run, prune, report
        self.errors: list[ManifestErrorDetail] = []
        self.ids: dict[tuple[str, str], str] = {}  # by kind and name
        self.names: dict[str, str] = {}  # by id

    def find_unique(self, entry: ManifestEntry, candidates: Iterable[R]) -> R | None:
        """Return the first of `candidates` or None. Several candidates are an error in `entry`."""
        matches = list(candidates)
        if matches[1:]:
            message = (
                f"The server has {len(matches)} resources with this name. Rename or delete all "
                "but one."
            )
            self.errors.append(entry.location.build_error(message))
        return matches[0] if matches else None

    def find_by_name(self, entry: ManifestEntry, records: Iterable[Any]) -> Any:
        """Return the one of `records` that has the name of `entry`, as `find_unique` does."""
        return self.find_unique(entry, (record for record in records if record.name == entry.name))

    def save_id(self, entry: ManifestEntry, record: Any) -> None:
        """Record the ID of `entry`. If `record` is None, as in a dry run, the name is the ID."""
        self.ids[entry.kind, entry.name] = record.id if record else entry.name
        self.names[self.ids[entry.kind, entry.name]] = entry.name

    def resolve_references(self, entry: ManifestEntry, **extra_fields: Any) -> Json:
        """Return the fields of `entry` and `extra_fields`, with references resolved to IDs."""
        fields = entry.fields | extra_fields
        for name, kind in REFERENCE_FIELDS.items():
            if isinstance(reference := fields.get(name), list):
                fields[name] = [self.ids[kind, referenced_name] for referenced_name in reference]
            elif reference:
                fields[name] = self.ids[kind, reference]
        if items := fields.get("sub_agents"):
            fields["sub_agents"] = resolve_sub_agents(items, self.ids)
        if senders := fields.get("agent_senders"):
            fields["agent_senders"] = {self.ids["agent", k]: v for k, v in senders.items()}
        return fields

    def upsert_record(
        self,
        entry: ManifestEntry,
        current: R | None,
        desired: Json,
        write: Callable[[Json], R],
        *,
        label: tuple[str, str] | None = None,
        secrets: Collection[str] = (),
        patch_type: type[Struct] | None = None,
    ) -> R | None:
        """Create or update a record if it differs from `desired`, and return the record.

        Args:
            current: The existing record, or None.
            write: Called with the fields that differ.
            label: The kind and name to report. Defaults to those of `entry`.
            secrets: The names of the secrets that differ.
            patch_type: The update request type. Changing a field that it lacks is an error.
        """
        current_values = {name: getattr(current, name) for name in desired} if current else {}
        changed = {
            k: v
            for k, v in desired.items()
            if not current or not is_json_equal(current_values[k], v)
        }
        if current and not changed and not secrets:
            return current
        for name in changed:
            if current and patch_type and name not in patch_type.__struct_fields__:
                message = (
                    "This field cannot change after creation. Give the entry a new name, and "
                    "apply with --prune."
                )
                self.errors.append(entry.location.build_error(message, to_manifest_name(name)))
        differences = {
            to_manifest_name(name): self._build_difference(
                entry, name, current_values.get(name), value
            )
            for name, value in changed.items()
            if current or entry.location.has_field(to_manifest_name(name)) or name == "definition"
        }
        differences |= {
            name: FieldDifference(REDACTED if current else None, REDACTED) for name in secrets
        }
        kind, name = label or (entry.kind.replace("_", " "), entry.name)
        change = ManifestChange("update" if current else "create", kind, name, differences)
        return self.apply_change(entry, change, lambda: write(changed)) or current

    def apply_change(
        self, entry: ManifestEntry, change: ManifestChange, write: Callable[[], R]
    ) -> R | None:
        """Report `change`, and return the result of `write`, or None in a dry run.

        Raises:
            ManifestError: The server rejected the write.
        """
        try:
            result = None if self.dry_run else write()
        except (Invalid, Conflict) as error:
            fields = (error.fields or {"": error.message}).items()
            raise ManifestError(
                [
                    entry.location.build_error(message, to_manifest_name(name))
                    for name, message in fields
                ]
            ) from None
        self._report(change)
        return result

    def prune_record(self, kind: str, name: str, delete: Callable[[], object]) -> None:
        """Report an unlisted record, and call `delete` if pruning outside a dry run."""
        if self.prune and not self.dry_run:
            delete()
        self._report(ManifestChange("delete" if self.prune else "keep", kind, name))

    def _build_difference(
        self, entry: ManifestEntry, name: str, before: Any, after: Any
    ) -> FieldDifference:
        if name in entry.redacted_fields:
            return FieldDifference(before and REDACTED, REDACTED)
        if name in REFERENCE_FIELDS or name == "agent_senders":
            return FieldDifference(
                self._replace_ids_with_names(before), self._replace_ids_with_names(after)
            )
        return FieldDifference(msgspec.to_builtins(before), msgspec.to_builtins(after))

    def _replace_ids_with_names(self, ids: Any) -> Any:
        if isinstance(ids, dict):
            return {self._replace_ids_with_names(key): value for key, value in ids.items()}
        return (
            list(map(self._replace_ids_with_names, ids))
            if isinstance(ids, list)
            else self.names.get(ids, ids)
        )


def is_json_equal(stored: Any, desired: Any) -> bool:
    """Compare as JSON, where `1` differs from `true`. A top-level number may be a float."""
    if isinstance(stored, float):
        return bool(stored == desired)
    return msgspec.json.encode(stored, order="sorted") == msgspec.json.encode(
        desired, order="sorted"
    )
