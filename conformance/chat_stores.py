"""The suite for the chat stores of the `zf` fixture."""

import pytest
import trio
from msgspec.structs import replace

from conformance.jobs import claim_job
from zupflow.core.chat import routing
from zupflow.core.chat.channels import Address, Author, Bot, Message
from zupflow.core.chat.connections import (
    SENDER_JOB,
    BotCredentials,
    ConnectionChange,
    ConnectionId,
    NewConnection,
)
from zupflow.core.chat.contacts import ContactChange, ContactScanQuery, derive_contact_id
from zupflow.core.chat.conversations import (
    ConversationQuery,
    NewChatMessage,
    TranscriptQuery,
    derive_conversation_id,
)
from zupflow.core.chat.step import ChatStep
from zupflow.core.errors import Conflict, LeaseLostError, NotFound, StaleRevisionError
from zupflow.core.jobs import CONVERSATION_JOB
from zupflow.core.records import PageQuery
from zupflow.core.runs.records import NewRun
from zupflow.core.tenancy.access import Caller

ADDRESS = Address("D1")


class ChatStoreDriver:
    """Drives the stores for one connection in place of the actors, which are stopped."""

    def __init__(self, zf):
        self.zf, self.scope, self.stores = zf, zf.scope, zf.services.stores
        self.caller = Caller(zf.scope)

    async def create_connection(self, token_digest=None):
        services = self.zf.services
        self.connection = await self.stores.connections.create_connection(
            self.caller,
            services.ids.generate_id(ConnectionId),
            NewConnection("slack"),
            BotCredentials(bot=Bot("B", "bot"), token_digest=token_digest),
            services.connection_cache.generate_public_hash(),
        )
        self.contact_id = derive_contact_id(self.connection.id, "U1")
        self.conversation_id = derive_conversation_id(self.connection.id, ADDRESS)

    async def accept_messages(self, *keys):
        defaults = {"address": ADDRESS, "author": Author("U1"), "direct": True}
        messages = [Message(key=key, id=key, text=key, **defaults) for key in keys]
        return await self.stores.inbox.accept_deliveries(self.scope, self.connection.id, messages)

    async def claim_job(self, kind=CONVERSATION_JOB):
        return await claim_job(self.zf.services.queue, kind)

    async def build_echo_step(self, job, limit=100):
        state = await self.stores.conversations.load_state(job, limit)
        conversation = routing.ensure_conversation(job.key, state)
        step = ChatStep(self.scope, self.connection, conversation, state, self.zf.services.ids)
        for item in state.items:
            participant = step.upsert_contact(item.contact_id, item.content.author)
            step.record_inbound(participant, item.content)
            step.send_message(participant, f"re {item.content.text}")
        return step

    async def process_messages(self, *keys):
        await self.accept_messages(*keys)
        job = await self.claim_job()
        await self.stores.conversations.commit_step(job, await self.build_echo_step(job))

    async def list_messages(self):
        store = self.stores.conversations
        return (await store.list_messages(self.scope, self.conversation_id, TranscriptQuery())).data


class ChatStoresSuite:
    @pytest.fixture
    async def driver(self, zf):
        await zf.node.shut_down()
        driver = ChatStoreDriver(zf)
        await driver.create_connection()
        return driver

    async def test_delivery_key_is_accepted_once_per_connection(self, driver):
        counts = []

        async def accept():
            counts.append(await driver.accept_messages("a", "a", "b"))

        async with trio.open_nursery() as nursery:
            for _ in range(4):
                nursery.start_soon(accept)
        assert sum(counts) == 2
        await driver.create_connection()
        assert await driver.accept_messages("a") == 1

    async def test_inbox_items_are_in_commit_order_and_deleted_with_their_step(self, driver):
        await driver.accept_messages("c", "a")
        await driver.accept_messages("b")
        job, store = await driver.claim_job(), driver.stores.conversations
        await store.commit_step(job, await driver.build_echo_step(job, limit=2))
        await store.commit_step(job, await driver.build_echo_step(job, limit=2))
        texts = [message.text for message in await driver.list_messages()]
        assert texts == ["c", "re c", "a", "re a", "b", "re b"]
        assert await driver.claim_job() is None

    async def test_message_received_during_a_step_is_in_the_next_step(self, driver):
        await driver.accept_messages("a")
        step = await driver.build_echo_step(job := await driver.claim_job())
        await driver.accept_messages("b")
        await driver.stores.conversations.commit_step(job, step)
        following = await driver.build_echo_step(await driver.claim_job())
        assert [item.content.text for item in following.state.items] == ["b"]

    async def test_step_without_a_valid_lease_changes_nothing(self, driver):
        await driver.accept_messages("a")
        step = await driver.build_echo_step(job := await driver.claim_job())
        with pytest.raises(LeaseLostError):
            await driver.stores.conversations.commit_step(replace(job, lease="lease_0"), step)
        assert await driver.claim_job(SENDER_JOB) is None
        assert len((await driver.build_echo_step(job)).state.items) == 1

    @pytest.mark.parametrize("change", ["edited", "deleted", "agent"])
    async def test_step_from_changed_state_is_stale(self, driver, change):
        await driver.process_messages("a")
        await driver.accept_messages("b")
        step, contacts = (
            await driver.build_echo_step(job := await driver.claim_job()),
            driver.stores.contacts,
        )
        if change == "edited":
            await contacts.update_contact(
                driver.caller, driver.contact_id, ContactChange(banned=True)
            )
        elif change == "deleted":
            await contacts.delete_contact(driver.caller, driver.contact_id)
        else:
            step.start_run(step.ensure_participant(driver.contact_id), "agent_gone", NewRun("b"))
        with pytest.raises(StaleRevisionError):
            await driver.stores.conversations.commit_step(job, step)

    async def test_due_timer_loads_its_participant(self, driver):
        await driver.accept_messages("a")
        step = await driver.build_echo_step(job := await driver.claim_job())
        step.ensure_participant(driver.contact_id).wake_at = step.now + 100
        await driver.stores.conversations.commit_step(job, step)
        await driver.zf.advance(99)
        assert await driver.claim_job() is None
        await driver.zf.advance(2)
        assert list(
            (await driver.build_echo_step(await driver.claim_job())).state.participants
        ) == [driver.contact_id]

    async def test_message_ids_increase_despite_clock_skew(self, driver):
        await driver.accept_messages("a")
        step = await driver.build_echo_step(job := await driver.claim_job())
        step.conversation.last_message_id = "msg_" + "e" * 26
        step.send_message(step.ensure_participant(driver.contact_id), "from the future")
        await driver.stores.conversations.commit_step(job, step)
        await driver.process_messages("b")
        assert [message.text for message in await driver.list_messages()][2:] == [
            "from the future",
            "b",
            "re b",
        ]

    async def test_reply_is_pending_until_finished(self, driver):
        await driver.process_messages("a", "b", "c")
        job, store = await driver.claim_job(SENDER_JOB), driver.stores.outgoing
        first, second, third = (await store.get_backlog(job, [])).unsent
        assert (await store.get_backlog(job, [first.queue_key])).unsent == []
        await store.finish_message(job, first)
        await store.finish_message(job, second, "Refused.")
        await store.save_progress(job, replace(third, parts_sent=1))
        assert [message.status for message in await driver.list_messages()][1::2] == [
            "sent",
            "failed",
            "pending",
        ]
        assert [item.parts_sent for item in (await store.get_backlog(job, [])).unsent] == [1]
        with pytest.raises(NotFound):
            await store.save_progress(job, first)

    async def test_bot_token_is_unique_across_connections(self, driver):
        await driver.create_connection("digest")
        with pytest.raises(Conflict):
            await driver.create_connection("digest")

    async def test_deleted_connection_is_not_found_and_accepts_no_deliveries(self, driver):
        store, connection = driver.stores.connections, driver.connection
        assert (await store.find_by_public_hash(connection.public_hash)).scope == driver.scope
        await store.delete_connection(driver.caller, connection.id)
        assert await store.find_by_public_hash(connection.public_hash) is None
        assert await driver.accept_messages("a") == 0

    async def test_chat_records_are_not_found_in_another_workspace(self, driver):
        await driver.process_messages("a")
        scope = driver.scope.workspace(
            (await driver.zf.org.post("/workspaces", name="Other"))["id"]
        )
        stores, caller, connection_id = driver.stores, Caller(scope), driver.connection.id
        for method, *arguments in [
            (stores.connections.get_connection, scope, connection_id),
            (stores.connections.update_connection, caller, connection_id, ConnectionChange(), None),
            (stores.connections.rotate_public_hash, caller, connection_id, "hash"),
            (stores.connections.delete_connection, caller, connection_id),
            (stores.contacts.get_contact, scope, driver.contact_id),
            (stores.contacts.update_contact, caller, driver.contact_id, ContactChange()),
            (stores.contacts.delete_contact, caller, driver.contact_id),
            (stores.conversations.get_conversation, scope, driver.conversation_id),
            (stores.conversations.list_messages, scope, driver.conversation_id, TranscriptQuery()),
            (
                stores.inbox.send_operator_message,
                caller,
                driver.conversation_id,
                NewChatMessage("Hi"),
            ),
        ]:
            with pytest.raises(NotFound):
                await method(*arguments)
        assert await stores.connections.find_encrypted_connection(scope, connection_id) is None
        assert (await stores.connections.list_connections(scope, PageQuery())).data == []
        assert (await stores.contacts.list_contacts(scope, ContactScanQuery())).data == []
        assert (
            await stores.conversations.list_conversations(scope, ConversationQuery())
        ).data == []
