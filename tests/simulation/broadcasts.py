"""A workload that sends a broadcast while contacts opt out, and checks what each one received."""

from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial

import trio

from tests.simulation import chats
from tests.simulation.history import Json, SimulatedBot, WorkloadTask
from tests.simulation.network import PeerExchange, PeerResponse, build_json_response
from tests.simulation.system import SimulatedSystem

TEXT = "announcement"
USER_IDS = (101, 102, 103, 104, 105)
EARLY_OPT_OUT_ID, LATE_OPT_OUT_ID, LOST_RESPONSE_ID = USER_IDS[:3]


class BroadcastWorkload:
    """One contact opts out before the broadcast, and one between two attempts to post to them."""

    def __init__(
        self, system: SimulatedSystem, deliver: Callable[[SimulatedBot, Json], Awaitable[None]]
    ) -> None:
        self._system, self._simulator, self._deliver = system, system.simulator, deliver
        self._bot = system.simulator.choose(
            *(
                b
                for b in system.tenants.bots
                if b.provider in ("telegram", "slack") and not b.uses_flow
            )
        )
        is_telegram = self._bot.provider == "telegram"
        self._peer = system.cluster.peers["chat.test" if is_telegram else "slack.test"]
        self._handle_peer_request = self._peer.handle_request
        self._opted_out_chats: set[str] = set()
        self._post_counts = Counter[str]()

    async def run(self) -> None:
        self._peer.handle_request = self._intercept_request  # type: ignore[method-assign]
        contacts = await self._create_contacts()
        condition = "'news' in contact.tags"
        segment = await self._request("POST", "/segments", name="News", condition=condition)
        await self._opt_out(EARLY_OPT_OUT_ID)
        fields = {"connection_id": contacts[0]["connection_id"], "segment_id": segment["id"]}
        broadcast = await self._request("POST", "/broadcasts", text=TEXT, **fields)
        path = f"/broadcasts/{broadcast['id']}"
        for action in self._simulator.choose((), ("pause", "resume"), ("pause", "cancel")):
            await trio.sleep(self._simulator.draw_seconds(self._simulator.choose(0.2, 3)))
            workspace = self._bot.workspace
            await self._system.client.request_with_retries(
                workspace.key, "POST", f"{workspace.path}{path}/{action}"
            )
        while not broadcast["ended_at"] or broadcast["counts"]["sending"]:
            await trio.sleep(10)
            broadcast = await self._request("GET", path)
        await trio.sleep(100)  # for a stalled node's request
        recipients = (await self._request("GET", f"{path}/recipients"))["data"]
        self._check_outcomes(broadcast, recipients, contacts)

    async def _request(self, method: str, path: str, **body: object) -> Json:
        workspace = self._bot.workspace
        request = partial(self._system.client.request_json, workspace.key)
        response: Json = await request(method, workspace.path + path, **body)
        return response

    async def _create_contacts(self) -> list[Json]:
        """Create the contacts with `/stop`, which starts no run, and then opt them in."""
        for user_id in USER_IDS:
            await self._send_stop(user_id)
        contacts: list[Json] = []
        while len(contacts) < len(USER_IDS):
            await trio.sleep(1)
            page = await self._request("GET", "/contacts")
            contacts = [contact for contact in page["data"] if contact["opted_out"]]
        for contact in contacts:
            path = f"/contacts/{contact['id']}"
            await self._request("PATCH", path, opted_out=False, tags=["news"])
        return contacts

    async def _send_stop(self, user_id: int) -> None:
        task = WorkloadTask("", self._bot.workspace, 0, self._simulator.next_tick())
        task.chat, task.author, task.command = (self._bot, user_id), user_id, "/stop"
        await self._deliver(self._bot, chats.build_message_update(task))

    async def _opt_out(self, user_id: int) -> None:
        await self._send_stop(user_id)
        self._opted_out_chats.add(self._bot.format_chat_id(user_id))

    async def _intercept_request(self, exchange: PeerExchange) -> PeerResponse:
        simulator = self._simulator
        is_post = exchange.request.url.endswith(("/sendMessage", "/chat.postMessage"))
        if is_post and exchange.body["text"] == TEXT:
            chat = str(exchange.body.get("chat_id") or exchange.body["channel"])
            is_opted_out = chat in self._opted_out_chats
            simulator.check_invariant(not is_opted_out, 3, f"{chat} got a broadcast after /stop.")
            if chat == self._bot.format_chat_id(LATE_OPT_OUT_ID) and not is_opted_out:
                # Only this response allows another attempt, which therefore follows the opt-out.
                await self._opt_out(LATE_OPT_OUT_ID)
                simulator.count_event("opt-outs between attempts", chat)
                return build_json_response({}, 429, retry_after="1")
            self._post_counts[chat] += 1
            simulator.check_invariant(self._post_counts[chat] == 1, 2, f"{chat} got it twice.")
            if chat == self._bot.format_chat_id(LOST_RESPONSE_ID):
                await self._handle_peer_request(exchange)
                return build_json_response({}, 502)
        return await self._handle_peer_request(exchange)

    def _check_outcomes(
        self, broadcast: Json, recipients: list[Json], contacts: list[Json]
    ) -> None:
        simulator, check = self._simulator, self._simulator.check_invariant
        statuses = Counter(recipient["status"] for recipient in recipients)
        counts = +Counter(broadcast["counts"])
        check(counts == statuses + Counter(total=len(recipients)), 5, f"{counts} for {statuses}.")
        is_complete = broadcast["status"] == "cancelled" or len(recipients) == len(contacts)
        check(is_complete, 1, f"Recipients are missing from {recipients}.")
        user_ids = {c["id"]: int(c["external_id"].removeprefix("U")) for c in contacts}
        for recipient in recipients:
            user_id, status = user_ids[recipient["contact_id"]], recipient["status"]
            post_count = self._post_counts[self._bot.format_chat_id(user_id)]
            is_accurate = status == "unknown" or (status == "sent") == (post_count > 0)
            check(is_accurate, 2, f"{recipient} got {post_count} posts.")
            expected = "skipped" if user_id in (EARLY_OPT_OUT_ID, LATE_OPT_OUT_ID) else "sent"
            if user_id == LOST_RESPONSE_ID and self._bot.provider == "telegram":
                expected = "unknown"  # Slack can look the post up.
            is_excused = simulator.has_harmful_faults and status in ("unknown", "failed")
            is_cancelled = status == broadcast["status"] == "cancelled"
            check(status == expected or is_excused or is_cancelled, 1, f"Unexpected: {recipient}")
            simulator.count_event(f"broadcast recipients {status}", user_id)
