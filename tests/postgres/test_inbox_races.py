"""Operators on different nodes never get the same conversation."""

from functools import partial

from tests.support.inbox import create_operator
from tests.support.nodes import (
    run_concurrently,
    start_additional_node,
    start_first_node,
    wait_until,
)
from zupflow.testing import Api, Chat

CONVERSATION_COUNT = 12


async def test_claims_from_two_nodes_have_one_winner(postgres_url):
    async with start_first_node(postgres_url) as zf, start_additional_node(zf) as other:
        chat = await Chat.connect(zf)
        for index in range(CONVERSATION_COUNT):
            await chat.deliver(chat.fake.message("Help", f"U{index}"))

        async def are_all_waiting():
            return (await zf.ws.get("/inbox-summary"))["waiting_count"] == CONVERSATION_COUNT

        await wait_until(are_all_waiting)
        operators = [
            Api(node.http, zf.ws.path, (await create_operator(zf)).key) for node in (zf, other)
        ]
        entries = await run_concurrently(
            [partial(api.post, "/inbox-claims") for api in operators * (CONVERSATION_COUNT // 2)]
        )
        assert len({entry["id"] for entry in entries}) == CONVERSATION_COUNT
        for entry in entries:
            path = f"/inbox/{entry['id']}"
            await zf.ws.post(f"{path}/assign", assignee_id=None)
            responses = await run_concurrently(
                [partial(api.request, "POST", f"{path}/claim") for api in operators]
            )
            assert sorted(response.status_code for response in responses) == [200, 409]
