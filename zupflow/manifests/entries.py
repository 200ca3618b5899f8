"""Manifest entries, their source locations and their errors."""

import pathlib
from dataclasses import dataclass, field

from msgspec import Struct

from zupflow.core.formats.documents import Document, Path
from zupflow.core.records import Json

REFERENCE_FIELDS = {
    "model_id": "model",
    "fallback_model_ids": "model",
    "transcription_model_id": "model",
    "embedding_model_id": "model",
    "knowledge_base_ids": "knowledge_base",
    "agent_id": "agent",
    "agent_ids": "agent",
    "flow_id": "flow",
    "flow_ids": "flow",
    "default_flow_id": "flow",
    "opening_flow_id": "flow",
}
"""The fields that hold IDs in the API and names in a manifest, with the referenced kind."""

URL_FIELDS = (
    "base_url",
    "mcp_url",
    "openapi_url",
    "origin",
    "issuer",
    "authorization_url",
    "token_url",
)


def to_manifest_name(name: str) -> str:
    """Return the manifest's name for the API field `name`, such as `agents` for `agent_ids`."""
    return name.replace("_id", "") if name in REFERENCE_FIELDS else name


class ManifestErrorDetail(Struct, frozen=True, order=True):
    """One error, with its file, line and field path."""

    file: str
    line: int
    path: str
    message: str

    def __str__(self) -> str:
        return ": ".join(filter(None, (f"{self.file}:{self.line}", self.path, self.message)))


class ManifestError(Exception):
    """A manifest is invalid. `errors` is sorted by location."""

    def __init__(
        self, errors: list[ManifestErrorDetail], manifest: "Manifest | None" = None
    ) -> None:
        self.errors = sorted(set(errors))
        self.manifest = manifest or {}  # the entries that could be parsed


@dataclass(frozen=True)
class SourceLocation:
    """A path within a parsed file. `location / segment` returns a child location."""

    file: str
    document: Document
    path: Path = ()

    def __truediv__(self, segment: str | int) -> "SourceLocation":
        return SourceLocation(self.file, self.document, (*self.path, segment))

    def resolve_path(self, relative_path: str) -> pathlib.Path:
        """Return `relative_path`, which may have backslashes, from the directory of `file`."""
        return pathlib.Path(self.file).parent / relative_path.replace("\\", "/")

    def has_field(self, name: str) -> bool:
        """Return whether the file sets the field `name` at this location."""
        return (*self.path, name) in self.document.lines

    def build_error(self, message: str, subpath: str = "") -> ManifestErrorDetail:
        """Return an error with `message` at `subpath`, an API path such as `nodes[2].config`."""
        depth, lines = len(self.path), self.document.lines
        nested_lines = {
            path[depth:]: line for path, line in lines.items() if path[:depth] == self.path
        }
        subdocument = Document(None, {(): self.document.find_line_number(self.path)} | nested_lines)
        path = ".".join(filter(None, (*map(str, self.path), subpath))).replace(".[", "[")
        return ManifestErrorDetail(self.file, subdocument.find_line_number(subpath), path, message)


@dataclass(frozen=True)
class FlowReference:
    """The `name` of a resource of `kind`, at `path` in the flow definition at `location`."""

    kind: str
    name: str
    location: SourceLocation
    path: str


@dataclass
class ManifestEntry:
    """One resource that a manifest declares."""

    kind: str
    name: str
    location: SourceLocation
    fields: Json = field(default_factory=dict)  # by API name; invalid fields are omitted
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    # The fields that contain an environment variable.
    redacted_fields: set[str] = field(default_factory=set)
    parts: dict[str, dict[str, "ManifestEntry"]] = field(default_factory=dict)  # by kind and name
    agents: dict[str, str] = field(default_factory=dict)  # manifest names by a flow's references
    subflows: list[str] = field(default_factory=list)
    references: list[FlowReference] = field(default_factory=list)
    is_invalid: bool = False

    @property
    def entries_with_secrets(self) -> list["ManifestEntry"]:
        """This entry, and its parts that have their own URLs and secrets."""
        kinds = "credential", "oauth_client"
        return [self, *(part for kind in kinds for part in self.parts.get(kind, {}).values())]

    def get_referenced_names(self, field_name: str) -> list[str]:
        """Return the entry names in the reference field `field_name`."""
        names = self.fields.get(field_name) or []
        return [names] if isinstance(names, str) else names


Manifest = dict[str, dict[str, ManifestEntry]]
"""Entries by kind and name, in dependency order. Kinds without a section are absent."""
