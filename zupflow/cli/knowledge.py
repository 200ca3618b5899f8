"""The `zupflow knowledge` commands."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from zupflow.cli.remote import ExitCode, match_name, select_by_name, with_client
from zupflow.cli.terminal import format_line, print_json, print_text

if TYPE_CHECKING:
    from zupflow.client import Zupflow
    from zupflow.core.knowledge.records import Document
    from zupflow.manifests.knowledge_sync import SyncPlan

_POLL_SECONDS = 0.3


@click.group()
def knowledge() -> None:
    """Fill and search knowledge bases."""


@knowledge.command()
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--base", "base_name", help="Its name or id. By default, the directory's name.")
@click.option("--shared", is_flag=True, help="Use a base that serves every workspace.")
@with_client
def sync(
    client: "Zupflow", directory: Path, base_name: str | None, shared: bool, as_json: bool
) -> ExitCode:
    """Make a knowledge base match DIRECTORY, and wait until it is indexed.

    New and changed files are uploaded, and the documents of removed files are deleted. A base that
    does not exist is created.
    """
    from zupflow.client import NotFound
    from zupflow.manifests.knowledge_sync import plan_sync

    client = client.shared if shared else client
    base_name = base_name or directory.resolve().name
    matches = match_name(client.knowledge_bases.list(), base_name)
    base = select_by_name(matches, "knowledge base", base_name) if matches else None
    if not base and base_name.startswith("kb_"):
        raise NotFound("knowledge base", base_name)
    plan = plan_sync(directory, list(client.documents.list(base.id)) if base else [])
    base = base or client.knowledge_bases.create(base_name)
    client = client if base.workspace_id else client.shared
    errors = _upload_files(client, base.id, plan)
    for document in plan.deletions:
        client.documents.delete(base.id, document.id)
        print_text(f"Deleted {document.external_id}", err=True)
    for external_id in plan.skipped:
        print_text(f"Skipped {external_id}: its format is not supported.", "yellow", err=True)
    print_progress = partial(print_text, err=True)
    for document in wait_for_indexing(
        client, base.id, plan.external_ids - errors.keys(), print_progress
    ):
        if document.error:
            errors[document.external_id] = document.error.message
        for warning in document.warnings:
            print_text(f"{document.external_id}: {warning}", "yellow", err=True)
    for external_id, message in errors.items():
        print_text(f"Failed {external_id}: {message}", "red", err=True)
    counts = {
        "indexed": len(plan.uploads.keys() - errors.keys()),
        "unchanged": len(plan.unchanged),
        "deleted": len(plan.deletions),
        "skipped": len(plan.skipped),
        "failed": len(errors),
    }
    if as_json:
        print_json({"knowledge_base_id": base.id, **counts, "errors": errors})
    else:
        summary = ", ".join(f"{count} {name}" for name, count in counts.items() if count)
        print_text(f"{base.name} ({base.id}): {summary}.")
    return ExitCode.FAILED if errors else ExitCode.OK


@knowledge.command()
@click.argument("base_name", metavar="BASE")
@click.argument("query")
@click.option("--limit", type=click.IntRange(1, 50), default=5, show_default=True)
@with_client
def search(client: "Zupflow", base_name: str, query: str, limit: int, as_json: bool) -> None:
    """Print the passages that best match QUERY in the base with the name or id BASE."""
    base = select_by_name(list(client.knowledge_bases.list()), "knowledge base", base_name)
    results = client.knowledge_bases.search(base.id, query, limit)
    if as_json:
        return print_json(results)
    for warning in results.warnings:
        print_text(warning, "yellow", err=True)
    for passage in results.data:
        location = passage.title, passage.heading, passage.page and f"p. {passage.page}"
        print_text(f"{passage.score:.2f}  {', '.join(part for part in location if part)}", "cyan")
        print_text(f"      {format_line(passage.text, 300)}")
    return None


def _upload_files(client: "Zupflow", base_id: str, plan: "SyncPlan") -> dict[str, str]:
    """Upload the files of `plan`, and return the error message of each that was rejected."""
    from zupflow.client import ZupflowError
    from zupflow.manifests.knowledge_sync import upload_document

    errors = {}
    for number, external_id in enumerate(plan.uploads, 1):
        print_text(f"Uploading {number}/{len(plan.uploads)} {external_id}", err=True)
        try:
            upload_document(client, base_id, plan, external_id)
        except ZupflowError as error:
            if error.status not in (400, 413):
                raise
            errors[external_id] = error.message
    return errors


def wait_for_indexing(
    client: "Zupflow", base_id: str, external_ids: set[str], report: Callable[[str], None]
) -> list["Document"]:
    """Pass the progress of `external_ids` to `report`, and return their finished documents."""

    def select_documents(documents: Iterable["Document"]) -> list["Document"]:
        return [document for document in documents if document.external_id in external_ids]

    last_line = ""
    while pending := select_documents(client.documents.list(base_id, status="indexing")):
        done_count = len(external_ids) - len(pending)
        progress = (done_count + sum(document.progress for document in pending)) / len(external_ids)
        retry_cause = next((document.error.message for document in pending if document.error), "")
        line = f"Indexing {done_count}/{len(external_ids)} ({progress:.0%}) {retry_cause}".rstrip()
        if line != last_line:
            report(last_line := line)
        time.sleep(_POLL_SECONDS + len(pending) / 1000)
    return select_documents(client.documents.list(base_id))
