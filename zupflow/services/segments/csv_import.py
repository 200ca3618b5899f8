"""Importing a contacts file: it is spooled to disk, validated, and then applied in batches."""

import io
import tempfile
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO

import trio

from zupflow.core import limits
from zupflow.core.chat.connections import Connection, ConnectionId
from zupflow.core.errors import ValidationError, ZupflowError
from zupflow.core.files.records import MAX_UPLOAD_SECONDS, check_file_size
from zupflow.core.parsing.documents import OFFICE_SIGNATURES, detect_encoding
from zupflow.core.records import PageQuery
from zupflow.core.scope import Scope
from zupflow.core.segments.csv_import import ContactFileReader
from zupflow.core.segments.imports import ContactImport, ContactImportOptions, ContactRow
from zupflow.core.segments.phone_numbers import validate_country
from zupflow.core.tenancy.access import Caller
from zupflow.services.context import Services
from zupflow.services.files.storage import Upload

MAX_IMPORT_BYTES = 200 * 1024 * 1024
BATCH_ROW_COUNT = 100
_SAMPLE_BYTES = 32 * 1024
_MAX_ERROR_FIELDS = 100
_CPU_QUEUE = "csv"


async def import_contacts(
    services: Services, caller: Caller, options: ContactImportOptions, upload: Upload
) -> ContactImport:
    """Create or update a contact for each row of `upload`.

    Raises:
        ValidationError: The file is unreadable or, without `options.skip_invalid`, has an invalid
            row. Nothing was imported.
        TooLarge: The file exceeds a limit. Nothing was imported.
        ZupflowError: A batch failed. The message states which rows were imported.
    """
    scope, result = caller.scope, ContactImport()
    connections = await _load_connections(services, scope, options.connection_id)
    await trio.to_thread.run_sync(validate_country, options.country)  # It imports a library.
    with tempfile.TemporaryFile() as file:
        await _spool_upload(upload, file)
        encoding = options.encoding or await trio.to_thread.run_sync(_detect_file_encoding, file)
        if not (options.encoding or encoding.startswith("utf")):
            message = f"The file was read as {encoding}. If names look wrong, save it as UTF-8."
            result.add_warning(None, message)
        try:
            reader = ContactFileReader(io.TextIOWrapper(file, encoding), connections, options)
            await services.cpu.run(scope, _CPU_QUEUE, reader.validate_rows, result)
        except (LookupError, UnicodeError):
            raise ValidationError.from_field(
                "encoding", f"The file cannot be read as {encoding}. Save it as UTF-8."
            ) from None
        if options.dry_run:
            return result
        if result.invalid and not options.skip_invalid:
            raise _create_rejection(result)
        await services.stores.contact_imports.begin_import(
            caller, options.connection_id or "", options
        )
        await _apply_rows(services, caller, reader.iterate_rows(ContactImport()), result)
    return result


async def _load_connections(
    services: Services, scope: Scope, connection_id: str | None
) -> dict[str, Connection]:
    """Return the connection `connection_id` or, if that is None, all connections, by ID."""
    store = services.stores.connections
    if connection_id:
        return {connection_id: await store.get_connection(scope, ConnectionId(connection_id))}
    connections: dict[str, Connection] = {}
    query = PageQuery(limit=limits.MAX_PAGE_SIZE)
    while True:
        page = await store.list_connections(scope, query)
        connections |= {connection.id: connection for connection in page.data}
        if not page.next_cursor:
            return connections
        query.cursor = page.next_cursor


async def _spool_upload(upload: Upload, file: BinaryIO) -> None:
    check_file_size(upload.size or 0, MAX_IMPORT_BYTES)
    with trio.move_on_after(MAX_UPLOAD_SECONDS) as cancel_scope:
        async for chunk in upload.chunks:
            check_file_size(file.tell() + len(chunk), MAX_IMPORT_BYTES)
            await trio.to_thread.run_sync(file.write, chunk)
    if cancel_scope.cancelled_caught:
        raise ValidationError(f"The upload took more than {MAX_UPLOAD_SECONDS} seconds.")
    if not file.tell():
        raise ValidationError("The file is empty.")


def _detect_file_encoding(file: BinaryIO) -> str:
    """Return the encoding of the first block of `file` that is not ASCII text, or else UTF-8."""
    file.seek(0)
    while block := file.read(_SAMPLE_BYTES) + file.readline(_SAMPLE_BYTES):
        if block.isascii() and b"\0" not in block:
            continue
        if block.startswith(OFFICE_SIGNATURES) or not (encoding := detect_encoding(block)):
            raise ValidationError("The file is not CSV. Save the sheet as CSV UTF-8.")
        return encoding.lower()
    return "utf-8"


def _create_rejection(result: ContactImport) -> ValidationError:
    first_error = result.errors[0]
    return ValidationError(
        f"Nothing was imported, because {result.invalid} of {result.rows} rows are invalid. "
        f"Correct them, or set skip_invalid to import the others. Row {first_error.row}: "
        f"{first_error.message}",
        fields={f"row {error.row}": error.message for error in result.errors[:_MAX_ERROR_FIELDS]},
    )


async def _apply_rows(
    services: Services, caller: Caller, rows: Iterator[ContactRow], result: ContactImport
) -> None:
    while batch := await services.cpu.run(
        caller.scope, _CPU_QUEUE, lambda: list(islice(rows, BATCH_ROW_COUNT))
    ):
        try:
            batch_result = await services.stores.contact_imports.apply_rows(caller, batch)
        except ZupflowError as error:
            error.message += (
                f" The import stopped at row {batch[0].number}, and earlier rows are imported. "
                "Import the same file again to finish."
            )
            raise
        result.created += batch_result.created
        result.updated += batch_result.updated
        result.unchanged += batch_result.unchanged
        for row_error in batch_result.errors:
            result.add_error(row_error.row or 0, row_error.message)
