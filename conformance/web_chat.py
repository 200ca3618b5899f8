"""The suite for the `WebChatStore` of the `zf` fixture."""

import pytest
import trio

from zupflow.core.chat.web_chat import ConversationStatus, MessageQuota
from zupflow.core.errors import RateLimited
from zupflow.testing import Harness


async def _try_consume_quotas(
    zf: Harness, *quotas: MessageQuota, connection_id: str = "conn_1"
) -> bool:
    try:
        await zf.services.stores.web_chat.consume_quotas(zf.scope, connection_id, "key", quotas)
    except RateLimited:
        return False
    return True


class WebChatStoreSuite:
    async def test_concurrent_messages_consume_exactly_the_quota(self, zf: Harness) -> None:
        outcomes = []

        async def try_consume_quota() -> None:
            outcomes.append(await _try_consume_quotas(zf, MessageQuota("all", 3)))

        async with trio.open_nursery() as nursery:
            for _ in range(8):
                nursery.start_soon(try_consume_quota)
        assert outcomes.count(True) == 3
        assert await _try_consume_quotas(zf, MessageQuota("all", 3), connection_id="conn_2")

    async def test_rejected_message_consumes_no_other_quota(self, zf: Harness) -> None:
        assert not await _try_consume_quotas(zf, MessageQuota("one", 1), MessageQuota("all", 0))
        assert await _try_consume_quotas(zf, MessageQuota("one", 1))

    async def test_rejection_reports_when_the_quota_resets(self, zf: Harness) -> None:
        single_message_quotas = [MessageQuota("one", 1)]
        assert await _try_consume_quotas(zf, *single_message_quotas)
        await zf.advance(hours=1)
        with pytest.raises(RateLimited) as raised:
            await zf.services.stores.web_chat.consume_quotas(
                zf.scope, "conn_1", "key", single_message_quotas
            )
        assert raised.value.retry_after == pytest.approx(23 * 3600, abs=60)

    async def test_unknown_contact_has_an_empty_status(self, zf: Harness) -> None:
        store = zf.services.stores.web_chat
        assert (
            await store.get_conversation_status(zf.scope, "conv_1", "contact_1")
            == ConversationStatus()
        )
