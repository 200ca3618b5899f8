"""Routes for segments, and for importing and exporting contacts."""

from quart import Response

from zupflow.api.framework.downloads import build_csv_response
from zupflow.api.framework.routing import WS, Routes
from zupflow.core.records import Page, PageQuery
from zupflow.core.segments.imports import ContactExportQuery, ContactImport, ContactImportOptions
from zupflow.core.segments.records import (
    ConditionCountRequest,
    NewSegment,
    Segment,
    SegmentChange,
    SegmentCount,
    SegmentCountQuery,
    SegmentId,
)
from zupflow.core.tenancy.access import Caller
from zupflow.services.context import Services
from zupflow.services.files.storage import Upload
from zupflow.services.segments import csv_export, csv_import
from zupflow.services.segments.matching import compile_condition, count_matching_contacts

routes = Routes("segments")
SEGMENT = f"{WS}/segments/{{segment_id}}"


@routes.post(f"{WS}/segments", role="developer", status=201)
async def create_segment(services: Services, caller: Caller, body: NewSegment) -> Segment:
    """Create a segment: the contacts for which `condition` is true at the time of use."""
    await compile_condition(services, caller.scope, body.condition)
    return await services.stores.segments.create_segment(caller, body)


@routes.get(f"{WS}/segments", role="any")
async def list_segments(services: Services, caller: Caller, query: PageQuery) -> Page[Segment]:
    """List segments."""
    return await services.stores.segments.list_segments(caller.scope, query)


@routes.post(f"{WS}/segments/preview", role="viewer")
async def preview_condition(
    services: Services, caller: Caller, body: ConditionCountRequest
) -> SegmentCount:
    """Count the contacts that match a condition, without saving it."""
    return await count_matching_contacts(services, caller.scope, body.condition, body.connection_id)


@routes.get(SEGMENT, role="any")
async def get_segment(services: Services, caller: Caller, segment_id: SegmentId) -> Segment:
    """Return a segment."""
    return await services.stores.segments.get_segment(caller.scope, segment_id)


@routes.get(f"{SEGMENT}/count", role="viewer")
async def count_segment(
    services: Services, caller: Caller, segment_id: SegmentId, query: SegmentCountQuery
) -> SegmentCount:
    """Count the contacts that match a segment."""
    segment = await services.stores.segments.get_segment(caller.scope, segment_id)
    return await count_matching_contacts(
        services, caller.scope, segment.condition, query.connection_id
    )


@routes.patch(SEGMENT, role="developer")
async def update_segment(
    services: Services, caller: Caller, segment_id: SegmentId, body: SegmentChange
) -> Segment:
    """Update the fields of a segment that the body contains."""
    if body.condition:
        await compile_condition(services, caller.scope, body.condition)
    return await services.stores.segments.update_segment(caller, segment_id, body)


@routes.delete(SEGMENT, role="developer")
async def delete_segment(services: Services, caller: Caller, segment_id: SegmentId) -> None:
    """Delete a segment. Its contacts remain."""
    await services.stores.segments.delete_segment(caller, segment_id)


@routes.post(f"{WS}/contact-imports", role="developer")
async def import_contacts(
    services: Services, caller: Caller, query: ContactImportOptions, upload: Upload
) -> ContactImport:
    """Create or update contacts from the CSV file in the request body. A repeat is safe."""
    return await csv_import.import_contacts(services, caller, query, upload)


@routes.get(f"{WS}/contacts.csv", role="viewer")
async def download_contacts(
    services: Services, caller: Caller, query: ContactExportQuery
) -> Response:
    """Download contacts as CSV, with one column for each attribute."""
    chunks = await csv_export.open_contacts_csv(services, caller.scope, query)
    return build_csv_response(chunks, "contacts.csv")
