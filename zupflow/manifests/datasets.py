"""The `datasets` section of a manifest. It manages declared cases, and never those from runs."""

from functools import partial
from typing import Any

from msgspec import Struct

from zupflow.core.agents.records import Description
from zupflow.core.errors import ValidationError
from zupflow.core.evaluations.checks import validate_checks
from zupflow.core.evaluations.datasets import Dataset, NewCase, NewDataset, parse_cases
from zupflow.core.formats import json_codec
from zupflow.core.formats.documents import DocumentError
from zupflow.core.records import build_record
from zupflow.manifests.apply_context import ApplyContext, build_writer
from zupflow.manifests.apply_state import ManifestChange, is_json_equal
from zupflow.manifests.entries import ManifestEntry, ManifestErrorDetail


class DatasetEntryFields(Struct):
    description: Description = ""
    checks: Any = None
    cases: Any = None
    file: str | None = None  # YAML or JSON Lines, in place of `cases`


def read_dataset(entry: ManifestEntry) -> list[ManifestErrorDetail]:
    """Convert the `checks` and the `cases` or `file` of `entry` to records. Return any errors."""
    fields, location = entry.fields, entry.location
    file, cases = fields.pop("file", None), fields.get("cases") or []
    try:
        new = {"name": "dataset", "checks": fields.get("checks") or []}
        fields["checks"] = json_codec.convert(new, NewDataset).checks
        validate_checks(fields["checks"])
    except ValidationError as error:
        return [location.build_error(message, name) for name, message in error.fields.items()]
    if (file and cases) or not isinstance(cases, list):
        return [location.build_error("Give either a list of `cases` or a `file`.")]
    path = location.resolve_path(file or "")
    try:
        text = path.read_text("utf-8-sig") if file else "\n".join(map(json_codec.encode, cases))
        fields["cases"] = parse_cases(text) if text.strip() else []
    except OSError as error:
        return [location.build_error(f"{error.filename}: {error.strerror}.", "file")]
    except UnicodeDecodeError:
        return [location.build_error("Save the file as UTF-8.", "file")]
    except DocumentError as error:
        if file:
            return [ManifestErrorDetail(str(path), error.line, "", error.hint)]
        return [location.build_error(error.hint, f"cases[{error.line - 1}]")]
    return []


def apply_dataset(context: ApplyContext, entry: ManifestEntry) -> Dataset | None:
    """Apply the shared dataset `entry` with its declared cases."""
    client, state = context.shared, context.state
    current = state.find_by_name(entry, context.inventory.datasets)
    desired: dict[str, Any] = entry.fields | {"name": entry.name}
    cases: list[NewCase] = desired.pop("cases")
    dataset: Dataset | None = state.upsert_record(
        entry, current, desired, build_writer(client.datasets, current)
    )
    dataset_id = dataset.id if dataset else ""
    unlisted = {
        case.name: case
        for case in (client.cases.list(current.id) if current else ())
        if not case.workspace_id
    }
    for case in cases:
        stored = unlisted.pop(case.name or "", None)
        if stored and is_json_equal(
            build_record(NewCase, stored), build_record(NewCase, case, checks=case.checks or [])
        ):
            continue
        change = ManifestChange(
            "update" if stored else "create", "case", f"{entry.name}/{case.name}"
        )
        save = partial(client.datasets.import_cases, dataset_id, text=json_codec.encode(case))
        state.apply_change(entry, change, save)
    for name, stored_case in unlisted.items():
        delete = partial(client.cases.delete, dataset_id, stored_case.id)
        state.prune_record("case", f"{entry.name}/{name}", delete)
    return dataset
