"""A workload in which replies to WhatsApp contacts are held, released and tracked."""

import hmac
import math
from collections import defaultdict
from collections.abc import Callable

import msgspec
import trio

from tests.simulation.history import Json
from tests.simulation.network import PeerExchange, PeerResponse, SimulatedPeer, build_json_response
from tests.simulation.system import SimulatedSystem
from tests.support.chat_service import PostedMessage
from tests.support.whatsapp import (
    APP_SECRET,
    FakeWhatsAppApi,
    build_phone_number,
    build_user_id,
)
from zupflow.core.chat.channels import Address
from zupflow.core.chat.conversations import derive_conversation_id

_USERS = (1, 2)
_NEW_ID_OFFSET = 10  # A user who changes their number becomes this much higher a user.
_WAIT_SECONDS = 1200
# The sender waits 60 s for a report, and a slow network may delay the first request by 40 s.
_MIN_RESEND_SECONDS = 15


class WhatsAppWorkload(SimulatedPeer):
    """Each contact's window is closed at first. An operator replies before and after it reopens."""

    def __init__(self, system: SimulatedSystem, start_activity: Callable[..., None]) -> None:
        self._system, self._simulator = system, system.simulator
        self._start_activity, self._check = start_activity, system.simulator.check_invariant
        self._workspace = system.tenants.workspaces[1]
        self._webhooks = FakeWhatsAppApi(now=system.simulator.now)
        self._connection: Json = {}
        self._open_users: set[int] = set()
        self._texts_by_user: dict[int, dict[str, str]] = defaultdict(dict)  # by callback ID
        self._post_times: dict[str, float] = {}  # by callback ID
        self._report_ticks: dict[str, int] = {}  # of the first acknowledged report

    async def run(self) -> None:
        self._system.cluster.peers["whatsapp.test"] = self  # type: ignore[index]
        self._connection = await self._request(
            "POST",
            "/connections",
            provider="whatsapp",
            credentials=self._webhooks.credentials,
            reopen_template={"name": "invitation"},
        )
        for user in _USERS:
            self._start_activity(self._run_conversation, user)

    async def _run_conversation(self, user: int) -> None:
        simulator = self._simulator
        address = Address(build_user_id(user))
        path = f"/conversations/{derive_conversation_id(self._connection['id'], address)}/messages"
        await self._deliver(self._webhooks.message("stale", user, age=25 * 3600))
        await self._wait_for_messages(path, bool)
        replies = [f"reply {index} to {user}" for index in range(4)]
        for text in replies[:2]:
            await self._request("POST", path, text=text)
        if awaits_invitation := simulator.choose(True, False):
            await self._wait_for_messages(path, lambda messages: len(messages) == 4)
        current_user = user + simulator.choose(0, _NEW_ID_OFFSET)
        if current_user != user:
            await self._deliver(self._webhooks.change_ids(user, current_user))
        self._open_users.add(user)
        self._start_activity(self._deliver, self._webhooks.message("fresh", current_user))
        for text in replies[2:]:
            await trio.sleep(simulator.draw_seconds(simulator.choose(0.05, 3)))
            await self._request("POST", path, text=text)

        def is_complete(messages: list[Json]) -> bool:
            statuses = [item["status"] for item in messages if item["role"] == "person"]
            return statuses == ["read"] * len(replies)

        messages = await self._wait_for_messages(path, is_complete)
        self._check(is_complete(messages), 4, f"Not every reply was read: {messages}")
        inbound = [item["text"] for item in messages if item["role"] == "contact"]
        self._check(inbound == ["stale", "fresh"], 4, f"User {user}'s transcript has {inbound}.")
        posted = list(self._texts_by_user[user].values())
        self._check([t for t in posted if t] == replies, 4, f"User {user} got {posted}.")
        invitation_count = sum(item["role"] == "system" for item in messages)
        self._check(awaits_invitation <= invitation_count <= 1, 4, f"Invitations: {messages}")

    async def _wait_for_messages(
        self, path: str, condition: Callable[[list[Json]], bool]
    ) -> list[Json]:
        """Return the transcript once it meets `condition`, or after `_WAIT_SECONDS`."""
        workspace, started_at = self._workspace, trio.current_time()
        while True:
            response = await self._system.client.request_with_retries(
                workspace.key, "GET", workspace.path + path
            )
            messages: list[Json] = response.json["data"] if response.ok else []
            waited_seconds = trio.current_time() - started_at
            if condition(messages) or waited_seconds > _WAIT_SECONDS:
                return messages
            await trio.sleep(1 + waited_seconds / 3)

    async def _request(self, method: str, path: str, **body: object) -> Json:
        workspace = self._workspace
        response: Json = await self._system.client.request_json(
            workspace.key, method, workspace.path + path, **body
        )
        return response

    async def _deliver(self, webhook: Json) -> None:
        simulator = self._simulator
        if simulator.should_inject("delivery duplicated"):
            self._start_activity(self._post_webhook, webhook, simulator.draw_seconds(20))
        is_late = simulator.should_inject("delivery reordered")
        await self._post_webhook(webhook, simulator.draw_seconds(5) if is_late else 0)

    async def _post_webhook(self, webhook: Json, delay_seconds: float) -> None:
        await trio.sleep(delay_seconds)
        digest = hmac.digest(APP_SECRET.encode(), msgspec.json.encode(webhook), "sha256").hex()
        headers = {"x-hub-signature-256": f"sha256={digest}"}
        path = self._connection["webhook_url"]
        path = path[path.index("/webhook/") :]
        while not (await self._system.client.request_once("POST", path, headers, webhook)).ok:
            await trio.sleep(self._simulator.draw_seconds(4))

    async def _report_status(self, post: PostedMessage, status: str) -> None:
        await trio.sleep(self._simulator.draw_seconds(self._simulator.choose(0.05, 5)))
        await self._deliver(self._webhooks.status(post, status))
        callback_id = post.fields["biz_opaque_callback_data"]
        self._report_ticks.setdefault(callback_id, self._simulator.next_tick())

    def is_exempt_from_faults(self, exchange: PeerExchange) -> bool:
        return exchange.request.method == "GET"

    async def handle_request(self, exchange: PeerExchange) -> PeerResponse:
        if exchange.request.method == "GET":
            return build_json_response({"verified_name": "Shop"})
        simulator, body = self._simulator, exchange.body
        user = (int(body["to"]) - int(build_phone_number(0))) % _NEW_ID_OFFSET
        callback_id, text = body["biz_opaque_callback_data"], body.get("text", {}).get("body", "")
        self._check(not text or user in self._open_users, 4, f"`{text}` was outside the window.")
        # A node that stalls between its last check and the request may send at any time.
        if callback_id in self._post_times and "stalls" not in simulator.plan:
            is_reported = self._report_ticks.get(callback_id, math.inf) < exchange.began_at
            is_early = simulator.now() - self._post_times[callback_id] < _MIN_RESEND_SECONDS
            self._check(not (is_reported or is_early), 4, f"`{text}` was resent without waiting.")
        self._post_times.setdefault(callback_id, simulator.now())
        self._texts_by_user[user].setdefault(callback_id, text)
        self._system.history.exposed_content.append(("a chat", exchange.request.body))
        simulator.count_event("WhatsApp replies" if text else "WhatsApp invitations", user, text)
        post = PostedMessage(f"wamid.{simulator.next_tick()}", body["to"], "", text, body)
        for status in (simulator.choose("sent", "delivered"), "read"):
            self._start_activity(self._report_status, post, status)
        return build_json_response({"messages": [{"id": post.id}]})
