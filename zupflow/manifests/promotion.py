"""Promotes a shared agent or flow to another environment, by exporting and applying a manifest."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import msgspec

from zupflow.client import Zupflow
from zupflow.core.errors import ValidationError
from zupflow.core.flows import checks
from zupflow.core.formats.documents import read_document
from zupflow.core.records import Json
from zupflow.manifests import applying, reading
from zupflow.manifests.entries import URL_FIELDS, ManifestError, SourceLocation
from zupflow.manifests.exporting import ManifestExporter
from zupflow.services.flows.programs import load_node_registry

_ENVIRONMENT_SECTIONS = ("models", "apps", "knowledge_bases")  # The target keeps those that it has.
_UNCHANGED = "UNCHANGED"  # the variable, and its value, for a secret that the target has


@dataclass
class Promotion:
    """What a promotion would do.

    Attributes:
        before: The target's entries among those in `after`.
        after: The manifest to apply.
        secrets: For each variable that needs a value, the path of its field in `after`.
        optional_secrets: The variables that may be left empty.
    """

    before: Json
    after: Json
    secrets: dict[str, str]
    optional_secrets: set[str]

    @property
    def digest(self) -> str:
        """A hash that changes when either environment changes a promoted entry."""
        return hashlib.sha256(msgspec.json.encode([self.before, self.after])).hexdigest()


def plan_promotion(source: Zupflow, target: Zupflow, record_id: str) -> Promotion:
    """Return the promotion of the agent or flow `record_id`, and of everything that it uses.

    Raises:
        ValidationError: It is not a shared agent or a shared, published flow of `source`.
    """
    exporter = ManifestExporter(source)
    exported = exporter.export_shared_resources()
    existing = ManifestExporter(target, redact_urls=False).export_shared_resources()
    if not (name := exporter.names.get(record_id)):
        raise ValidationError("Only a shared agent, or a shared and published flow, is promoted.")
    for fields, field_name, _ in _find_variables(existing):
        fields[field_name] = f"${{{_UNCHANGED}}}"
    # A knowledge base that the target keeps may use a model that only the target has.
    exported["models"] = existing.get("models", {}) | exported.get("models", {})
    promotion = Promotion({}, {}, {}, exporter.optional_variables)
    pending = [("agents" if record_id.startswith("agent_") else "flows", name)]
    for section, name in pending:
        if name in promotion.after.get(section, ()) or name not in exported.get(section, ()):
            continue
        entry = exported[section][name]
        if (current := existing.get(section, {}).get(name)) is not None:
            promotion.before.setdefault(section, {})[name] = current
            if section in _ENVIRONMENT_SECTIONS:
                entry = current
            elif "credentials" in current:
                entry["credentials"] = entry.get("credentials", {}) | current["credentials"]
        promotion.after.setdefault(section, {})[name] = entry
        pending += _list_dependencies(entry, exported)
    for fields, field_name, path in _find_variables(promotion.after):
        if (variable := fields[field_name].strip("${:-}")) != _UNCHANGED:
            promotion.secrets[variable] = path
    return promotion


def apply_promotion(target: Zupflow, promotion: Promotion, secrets: Mapping[str, str]) -> None:
    """Apply `promotion` with the values `secrets`. Raises `ValidationError` if it is rejected."""
    variables = {name: secrets.get(name, "").strip() for name in promotion.secrets}
    required_names = [name for name in variables if name not in promotion.optional_secrets]
    if missing_names := [name for name in required_names if not variables[name]]:
        raise ValidationError.from_field(missing_names[0], "This secret is required.")
    document = read_document(msgspec.json.encode(promotion.after))
    try:
        root = SourceLocation("promotion", document)
        manifest = reading.read_manifest(root, variables | {_UNCHANGED: _UNCHANGED})
        for entries in manifest.values():
            for part in (part for entry in entries.values() for part in entry.entries_with_secrets):
                part.secrets = {
                    name: secret for name, secret in part.secrets.items() if secret != _UNCHANGED
                }
        applying.apply_manifest(target, manifest, lambda _: None, is_partial=True)
    except ManifestError as error:
        messages = (f"{detail.path}: {detail.message}" for detail in error.errors)
        raise ValidationError(" ".join(messages)) from None


def _find_variables(manifest: Json) -> Iterator[tuple[Json, str, str]]:
    """Yield the mapping, the field name and the path of each variable in `manifest`."""
    for section, entries in manifest.items():
        for name, entry in entries.items():
            parts = {"": entry, ".oauth_client": entry.get("oauth_client", {})}
            parts |= {f".{key}": fields for key, fields in entry.get("credentials", {}).items()}
            for suffix, fields in parts.items():
                for field_name in (*reading.SECRET_FIELDS, *URL_FIELDS):
                    if re.fullmatch(r"\$\{\w+(:-)?\}", fields.get(field_name, "")):
                        yield fields, field_name, f"{section}.{name}{suffix}.{field_name}"


def _list_dependencies(entry: Json, manifest: Json) -> list[tuple[str, str]]:
    """Return the section and the name of each entry of `manifest` that `entry` uses."""
    model_fields = "model", "embedding_model", "transcription_model", "connection"
    models = *map(entry.get, model_fields), *entry.get("fallback_models", ())
    dependencies = [
        *(("models", name) for name in models if name),
        *(("apps", key) for key in entry.get("grants", ())),
        *(("knowledge_bases", name) for name in entry.get("knowledge_bases", ())),
        *(("agents", item["agent"]) for item in entry.get("sub_agents", ())),
    ]
    if "definition" in entry:
        report = checks.check_definition(entry["definition"], load_node_registry())
        for kind in ("agent", "flow", "model", "knowledge_base"):
            names = report.list_referenced_names(kind.replace("_", " "))
            referenced = {name.casefold() for name in names}
            dependencies += [
                (f"{kind}s", name)
                for name, fields in manifest.get(f"{kind}s", {}).items()
                if (fields["name"] if kind == "model" else name).casefold() in referenced
            ]
    return dependencies
