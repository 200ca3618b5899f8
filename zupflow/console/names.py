"""Resolves record IDs to display names."""

from collections.abc import Iterable

from zupflow.console.request_context import RequestContext


async def resolve_names(
    context: RequestContext, ids: Iterable[tuple[str | None, str | None]]
) -> dict[str, str]:
    """Map each ID in `ids` to its record's name, or to itself if the record is deleted.

    `ids` holds pairs of a workspace ID and a record ID, either of which may be None. There is no
    role check, so pass only IDs from records that the user is authorized to read.
    """
    names = {record_id: record_id for pair in ids for record_id in pair if record_id}
    if names:
        names |= await context.services.stores.audit.get_names(context.scope, names)
    return names
