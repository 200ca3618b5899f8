"""Exporting contacts as a stream of CSV."""

from collections.abc import AsyncIterator

from zupflow.core.chat.connections import ConnectionId
from zupflow.core.chat.contacts import Contact, ContactScanQuery
from zupflow.core.scope import Scope
from zupflow.core.segments import csv_export
from zupflow.core.segments.imports import ContactExportQuery
from zupflow.services.context import Services
from zupflow.services.segments.matching import (
    SCAN_BATCH_SIZE,
    load_condition,
    scan_matching_contacts,
)


async def open_contacts_csv(
    services: Services, scope: Scope, filters: ContactExportQuery
) -> AsyncIterator[bytes]:
    """Return the chunks of a CSV file with the contacts that `filters` select, newest first.

    The contacts are read twice, one batch at a time, since the header names their attributes.
    """
    if filters.connection_id:
        await services.stores.connections.get_connection(scope, ConnectionId(filters.connection_id))
    condition = await load_condition(services, scope, filters.segment_id)

    async def read_batch(cursor: str | None) -> tuple[list[Contact], str | None]:
        query = ContactScanQuery(
            connection_id=filters.connection_id, q=filters.q, cursor=cursor, limit=SCAN_BATCH_SIZE
        )
        page = await scan_matching_contacts(services, scope, condition, query)
        return page.data, page.next_cursor

    names: list[str] = []
    cursor: str | None = ""
    while cursor is not None:
        contacts, cursor = await read_batch(cursor)
        new_names = sorted(csv_export.list_attribute_names(contacts).difference(names))
        names = (names + new_names)[: csv_export.MAX_ATTRIBUTE_COLUMNS]
    names.sort()

    async def generate_chunks(cursor: str | None) -> AsyncIterator[bytes]:
        yield csv_export.format_header(names)
        while cursor is not None:
            contacts, cursor = await read_batch(cursor)
            if contacts:
                yield await services.cpu.run(scope, "csv", csv_export.format_rows, contacts, names)

    return generate_chunks("")
