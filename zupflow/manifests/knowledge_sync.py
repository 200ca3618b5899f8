"""Compares a directory with the documents of a knowledge base, and uploads the differences."""

import hashlib
import os
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from zupflow.client import Zupflow, ZupflowError
from zupflow.core.errors import ValidationError
from zupflow.core.files.records import check_file_size
from zupflow.core.formats.json_codec import sanitize_text
from zupflow.core.knowledge.records import Document
from zupflow.core.parsing.documents import FORMATS_BY_SUFFIX

DIRECTORY_KEY = "sync_directory"
"""The metadata key whose value is the name of the directory that a document came from."""

_IGNORED_PREFIXES = (".", "~$", "__MACOSX", "node_modules")  # Office's lock files begin with ~$.


@dataclass
class SyncPlan:
    """The differences between a directory and a base. Keys are `external_id`s: relative paths."""

    directory_name: str
    uploads: dict[str, Path] = field(default_factory=dict)
    existing: dict[str, Document] = field(default_factory=dict)
    unchanged: list[Document] = field(default_factory=list)
    deletions: list[Document] = field(default_factory=list)  # from this directory, and gone
    skipped: list[str] = field(default_factory=list)  # of an unsupported format

    @property
    def external_ids(self) -> set[str]:
        """The documents that the directory has, whether or not they are uploaded yet."""
        return {*self.uploads, *(document.external_id for document in self.unchanged)}


def plan_sync(directory: Path, documents: list[Document]) -> SyncPlan:
    """Return what makes `documents` match `directory`. A failed document is uploaded again.

    Raises:
        ValidationError: `directory` cannot be read, or has no supported file.
    """
    existing = {document.external_id: document for document in documents}
    plan = SyncPlan(sanitize_text(directory.resolve().name), existing=existing)
    try:
        paths = _list_files(directory)
        for external_id, path in paths.items():
            document = existing.get(external_id)
            if path.suffix.lower() not in FORMATS_BY_SUFFIX:
                plan.skipped.append(external_id)
            elif document and document.status != "failed" and document.sha256 == hash_file(path):
                plan.unchanged.append(document)
            else:
                plan.uploads[external_id] = path
    except OSError as error:
        raise ValidationError(f"{error.filename}: {error.strerror}.") from None
    if not (plan.uploads or plan.unchanged):
        raise ValidationError(f"{directory} has no file ending in {', '.join(FORMATS_BY_SUFFIX)}.")
    plan.deletions = [
        document
        for document in documents
        if document.metadata.get(DIRECTORY_KEY) == plan.directory_name
        and document.external_id not in paths
    ]
    return plan


def upload_document(client: Zupflow, base_id: str, plan: SyncPlan, external_id: str) -> Document:
    """Upload the file `external_id` of `plan`, and start indexing it. Raises `ZupflowError`."""
    path, current = plan.uploads[external_id], plan.existing.get(external_id)
    metadata = (current.metadata if current else {}) | {DIRECTORY_KEY: plan.directory_name}
    file_name = external_id.rpartition("/")[2]
    return create_file_document(
        client, base_id, path, file_name, external_id=external_id, metadata=metadata
    )


def create_file_document(
    client: Zupflow, base_id: str, path: Path, file_name: str, **fields: Any
) -> Document:
    """Upload `path` as `file_name`, and create a document with `fields` that owns the file."""
    try:
        check_file_size(path.stat().st_size)
        file = client.files.upload(file_name, path.read_bytes())
    except OSError as error:
        raise ValidationError(f"{error.strerror}.") from None
    try:
        return client.documents.create(base_id, file_id=file.id, owns_file=True, **fields)
    except ZupflowError as error:
        if error.status < 500:
            client.files.delete(file.id)
        raise


def _list_files(directory: Path) -> dict[str, Path]:
    def raise_error(error: OSError) -> None:
        raise error  # Otherwise the documents of an unreadable directory would be deleted.

    paths = []
    for parent, directory_names, file_names in os.walk(directory, onerror=raise_error):
        directory_names[:] = [n for n in directory_names if not n.startswith(_IGNORED_PREFIXES)]
        paths += [Path(parent, n) for n in file_names if not n.startswith(_IGNORED_PREFIXES)]
    return {
        unicodedata.normalize("NFC", sanitize_text(path.relative_to(directory).as_posix())): path
        for path in sorted(paths)
        if path.is_file()
    }


def hash_file(path: Path) -> str:
    """Return the SHA-256 of the file at `path`, as in a document's `sha256`."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
