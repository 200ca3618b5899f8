"""Reading a flow's collected answers."""

from collections.abc import AsyncIterator

from msgspec.structs import replace

from zupflow.core import limits
from zupflow.core.flows import analytics
from zupflow.core.flows.analytics import AnswerQuery, FlowAnswers
from zupflow.core.records import Page
from zupflow.core.scope import Scope
from zupflow.services.context import Services


async def list_answers(
    services: Services, scope: Scope, flow_id: str, query: AnswerQuery
) -> Page[FlowAnswers]:
    """Return the page `query` of the answers to `flow_id`, with their contacts' names."""
    page = await services.stores.flow_analytics.list_answers(scope, flow_id, query)
    contact_ids = {record.contact_id for record in page.data if record.contact_id}
    names = await services.stores.audit.get_names(scope, contact_ids)
    for record in page.data:
        record.contact_name = names.get(record.contact_id or "", "")
    return page


async def open_answers_csv(
    services: Services, scope: Scope, flow_id: str, version: int | None
) -> AsyncIterator[bytes]:
    """Return the chunks of a CSV file with all answers to `version` of `flow_id`, newest first.

    The answers are read twice, one page at a time, since the header needs all of their names.
    """
    first_query = AnswerQuery(limit=limits.MAX_PAGE_SIZE, version=version)
    first_page = await list_answers(services, scope, flow_id, first_query)
    names, page = dict.fromkeys(analytics.list_answer_names(first_page.data)), first_page
    while page.next_cursor:
        query = replace(first_query, cursor=page.next_cursor)
        page = await services.stores.flow_analytics.list_answers(scope, flow_id, query)
        names |= dict.fromkeys(analytics.list_answer_names(page.data))

    async def generate_chunks(page: Page[FlowAnswers]) -> AsyncIterator[bytes]:
        yield analytics.format_csv_header(list(names))
        while True:
            yield await services.cpu.run(
                scope, "csv", analytics.format_csv_rows, page.data, list(names)
            )
            if not page.next_cursor:
                return
            query = replace(first_query, cursor=page.next_cursor)
            page = await list_answers(services, scope, flow_id, query)

    return generate_chunks(first_page)
