"""Finding and counting the contacts that match a condition, in batches of bounded size."""

from msgspec.structs import replace

from zupflow.core.chat.connections import ConnectionId
from zupflow.core.chat.contacts import Contact, ContactScanQuery
from zupflow.core.records import Page
from zupflow.core.scope import Scope
from zupflow.core.segments.conditions import ConditionResult, SegmentCondition
from zupflow.core.segments.records import ContactQuery, SegmentCount
from zupflow.services.context import Services

SCAN_BATCH_SIZE = 500
_CPU_QUEUE = "segments"


async def compile_condition(services: Services, scope: Scope, source: str) -> SegmentCondition:
    """Return the compiled `source`. Raises `ValidationError` for the field `condition`."""
    return await services.cpu.run(scope, "check", SegmentCondition, source)


async def load_condition(
    services: Services, scope: Scope, segment_id: str | None
) -> SegmentCondition | None:
    """Return the compiled condition of `segment_id`, or None if `segment_id` is None."""
    if segment_id is None:
        return None
    segment = await services.stores.segments.get_segment(scope, segment_id)
    return await compile_condition(services, scope, segment.condition)


async def scan_matching_contacts(
    services: Services, scope: Scope, condition: SegmentCondition | None, query: ContactScanQuery
) -> Page[Contact]:
    """Return the matches among the next `SCAN_BATCH_SIZE` contacts of `query`, newest first.

    The page has at most `query.limit` contacts. It may be empty and still have a `next_cursor`,
    which stays valid across restarts. If `condition` is None, every contact matches.
    """
    page, results = await _evaluate_batch(services, scope, condition, query)
    matches = [entry for entry, value in zip(page.data, results, strict=True) if value is True]
    next_cursor = matches[query.limit - 1][1] if len(matches) > query.limit else page.next_cursor
    return Page([contact for contact, _ in matches[: query.limit]], next_cursor)


async def list_segment_contacts(
    services: Services, scope: Scope, query: ContactQuery
) -> Page[Contact]:
    """Return a full page of the contacts of `query` that match `query.segment_id`."""
    condition = await load_condition(services, scope, query.segment_id)
    contacts: list[Contact] = []
    while True:
        page = await scan_matching_contacts(services, scope, condition, query)
        contacts += page.data
        if not page.next_cursor or len(page.data) == query.limit:
            return Page(contacts, page.next_cursor)
        query = replace(query, cursor=page.next_cursor, limit=query.limit - len(page.data))


async def count_matching_contacts(
    services: Services, scope: Scope, source: str, connection_id: str | None
) -> SegmentCount:
    """Count the contacts of `connection_id`, or of all connections, that match `source`."""
    condition = await compile_condition(services, scope, source)
    if connection_id:
        await services.stores.connections.get_connection(scope, ConnectionId(connection_id))
    result, query = SegmentCount(), ContactScanQuery(connection_id=connection_id)
    while True:
        page, results = await _evaluate_batch(services, scope, condition, query)
        reasons = [value for value in results if isinstance(value, str)]
        result.count += results.count(True)
        result.total += len(results)
        result.unevaluated += len(reasons)
        result.unevaluated_reason = result.unevaluated_reason or next(iter(reasons), None)
        if not page.next_cursor:
            return result
        query.cursor = page.next_cursor


async def _evaluate_batch(
    services: Services, scope: Scope, condition: SegmentCondition | None, query: ContactScanQuery
) -> tuple[Page[tuple[Contact, str]], list[ConditionResult]]:
    """Return the next batch of the contacts of `query`, and the result for each."""
    page = await services.stores.segments.scan_contacts(
        scope, replace(query, limit=SCAN_BATCH_SIZE)
    )
    now = services.clock.now()

    def evaluate_contacts() -> list[ConditionResult]:
        return [
            condition.evaluate_contact(contact, now) if condition else True
            for contact, _ in page.data
        ]

    return page, await services.cpu.run(scope, _CPU_QUEUE, evaluate_contacts)
