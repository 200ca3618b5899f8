"""Exports the bulk content of a manifest: documents, OpenAPI documents and dataset cases."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from zupflow.client import NotFound, Zupflow
from zupflow.core.evaluations.datasets import Dataset, NewCase
from zupflow.core.formats import json_codec
from zupflow.core.knowledge.records import DEFAULT_REFRESH_SECONDS, Document, KnowledgeBase
from zupflow.core.openapi.documents import parse_document
from zupflow.core.records import Json, build_record
from zupflow.core.tools.apps import App
from zupflow.manifests.knowledge_bases import URL_METADATA, DocumentFields

_MAX_STEM_BYTES = 200  # of a file name; most file systems allow 255 with the suffix


class ContentExporter:
    """Returns manifest fields, and writes the files that they name under `output_directory`.

    Without `output_directory`, content is inline, and uploaded documents are omitted.
    """

    def __init__(self, client: Zupflow, output_directory: Path | None, warnings: list[str]) -> None:
        self._shared, self._output_directory = client.shared, output_directory
        self._warnings = warnings

    def export_openapi(self, app: App) -> Json | str:
        """Return the `openapi` field of `app`, which has an uploaded document."""
        text = self._shared.apps.document(app.id).openapi
        if not self._output_directory:
            return parse_document(text.encode())
        suffix = "json" if text.lstrip().startswith("{") else "yaml"
        return self._write_file(f"openapi/{app.key}.{suffix}", [text.encode()])

    def export_documents(self, base: KnowledgeBase) -> Json:
        """Return the `urls` and `documents` fields of `base`."""
        urls, documents, omitted_count = [], [], 0
        for document in sorted(self._shared.documents.list(base.id), key=lambda item: item.id):
            if document.sitemap_id:
                continue
            if document.metadata == URL_METADATA:
                urls.append(document.url)
            elif document.url:
                documents.append(build_record(DocumentFields, document))
            elif file := self._export_file(document):
                fields = {"file": file, "refresh_seconds": DEFAULT_REFRESH_SECONDS}
                documents.append(build_record(DocumentFields, document, **fields))
            else:
                omitted_count += 1
        if omitted_count:
            reason = (
                "They were sent as text, or their files belong to a workspace or a user."
                if self._output_directory
                else "Use --output-directory to export uploaded files."
            )
            self._warnings.append(
                f"{omitted_count} documents of the knowledge base {base.name} are omitted. {reason}"
            )
        return {"urls": urls, "documents": msgspec.to_builtins(documents)}

    def _export_file(self, document: Document) -> str | None:
        """Download the file of `document` and return its path, unless it is a customer's data."""
        if not (self._output_directory and document.file_id):
            return None
        with suppress(NotFound):
            file = self._shared.files.get(document.file_id)
            if not (file.workspace_id or file.user):
                path = f"documents/{file.sha256[:16]}/{_to_file_name(file.name)}"
                return self._write_file(path, self._shared.files.download(file.id))
        return None

    def export_cases(self, dataset: Dataset) -> Json:
        """Return the `cases` or the `file` field of `dataset`."""
        stored_cases = sorted(self._shared.cases.list(dataset.id), key=lambda case: case.id)
        cases = [
            {
                name: value
                for name, value in msgspec.to_builtins(build_record(NewCase, case)).items()
                if value not in (None, [])
            }
            for case in stored_cases
            if not case.workspace_id
        ]
        if omitted_count := len(stored_cases) - len(cases):
            self._warnings.append(
                f"{omitted_count} cases of the dataset {dataset.name} are omitted. They were "
                "copied from runs, and erasing their users would not reach an export."
            )
        if not (cases and self._output_directory):
            return {"cases": cases or None}
        lines = (f"{json_codec.encode(case)}\n".encode() for case in cases)
        file_name = _to_file_name(f"{dataset.name[:40]}-{dataset.id[-6:]}.jsonl")
        return {"file": self._write_file(f"datasets/{file_name}", lines)}

    def _write_file(self, relative_path: str, chunks: Iterable[bytes]) -> str:
        assert self._output_directory
        path = self._output_directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as stream:
            stream.writelines(chunks)
        return relative_path


def _to_file_name(name: str) -> str:
    """Return `name` as one path segment that common file systems accept, with the same suffix."""
    path = Path(re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", name).strip(". ") or "file")
    return path.stem.encode()[:_MAX_STEM_BYTES].decode(errors="ignore") + path.suffix[:10]
