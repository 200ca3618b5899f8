"""The client resources for contacts and segments."""

from typing import Any

from zupflow.client.decoding import decode_response
from zupflow.client.operations import (
    NO_CONTENT,
    ApiResource,
    M,
    Operation,
    define_call,
    define_download,
    define_list,
)
from zupflow.client.session import ClientSession
from zupflow.core.chat.contacts import Contact, ContactChange
from zupflow.core.records import PageQuery
from zupflow.core.segments import records
from zupflow.core.segments.imports import ContactExportQuery, ContactImport, ContactImportOptions
from zupflow.core.segments.records import Segment, SegmentCount

_IMPORT_ROUTE = "POST W/contact-imports"
_IMPORT_TIMEOUT_SECONDS = 3600  # The response follows the last row.


async def import_contacts(
    session: ClientSession, content: bytes, /, **options: Any
) -> ContactImport:
    """Import the CSV file `content`. `options` are the fields of `ContactImportOptions`."""
    ContactImportOptions(**options)  # rejects an unknown name
    request = await session.build_request(_IMPORT_ROUTE, (), options, content)
    request.headers["Content-Type"] = "text/csv"
    request.extensions["timeout"]["read"] = max(session.timeout, _IMPORT_TIMEOUT_SECONDS)
    return decode_response(await session.send_with_retries(request), ContactImport)


class ContactsResource(ApiResource[M]):
    list = define_list("GET W/contacts", Contact, records.ContactQuery)
    get = define_call("GET W/contacts/{id}", Contact).by_id()
    update = define_call("PATCH W/contacts/{id}", Contact, ContactChange).by_id()
    delete = define_call("DELETE W/contacts/{id}", NO_CONTENT).by_id()
    import_csv = Operation(_IMPORT_ROUTE, import_contacts)
    export_csv = define_download("GET W/contacts.csv", ContactExportQuery)


class SegmentsResource(ApiResource[M]):
    create = define_call("POST W/segments", Segment, records.NewSegment)
    list = define_list("GET W/segments", Segment, PageQuery)
    get = define_call("GET W/segments/{id}", Segment).by_id()
    update = define_call("PATCH W/segments/{id}", Segment, records.SegmentChange).by_id()
    delete = define_call("DELETE W/segments/{id}", NO_CONTENT).by_id()
    count = define_call(
        "GET W/segments/{id}/count", SegmentCount, records.SegmentCountQuery
    ).by_id()
    preview = define_call("POST W/segments/preview", SegmentCount, records.ConditionCountRequest)
