"""Simulated Telegram and Slack servers, and their webhook deliveries."""

import hmac
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import parse_qsl

import msgspec
import trio

from tests.simulation.history import Json, ObservedHistory, SimulatedBot, WorkloadTask
from tests.simulation.network import PeerExchange, PeerResponse, build_json_response
from tests.simulation.peers import TASK_PATTERN, RecordingPeer
from tests.simulation.simulator import Simulator

USER_IDS = (7, 8)  # The first is an approver.
GROUP_CHAT_ID = -100


class SimulatedTelegram(RecordingPeer):
    on_buttons: Callable[[SimulatedBot, int, Json], None]

    def __init__(
        self, simulator: Simulator, history: ObservedHistory, bots: list[SimulatedBot]
    ) -> None:
        super().__init__(simulator, history)
        self._bots = {bot.token: bot for bot in bots}
        self._unconfirmed: dict[SimulatedBot, list[tuple[Json, trio.Event]]] = defaultdict(list)
        self._update_added = trio.Event()
        self.registered: dict[SimulatedBot, Json] = {}

    async def queue_update(self, bot: SimulatedBot, update: Json) -> None:
        """Return the update from every poll, and wait until a poll confirms it."""
        confirmed = trio.Event()
        self._unconfirmed[bot].append((update, confirmed))
        self._update_added.set()
        self._update_added = trio.Event()
        await confirmed.wait()

    async def handle_request(self, exchange: PeerExchange) -> PeerResponse:
        bot, body = self._bots[exchange.secret], exchange.body
        result: object = True
        match exchange.request.url.rpartition("/")[2]:
            case "getMe":
                result = {"id": bot.id, "is_bot": True, "username": "zupbot"}
            case "setWebhook":
                self.registered[bot] = body
            case "getUpdates":
                result = await self._poll_updates(bot, body)
            case "sendMessage":
                result = {"message_id": self.simulator.next_tick()}
                _record_visible_post(self, exchange, bot, str(body["chat_id"]))
                if body.get("reply_markup", {}).get("inline_keyboard"):
                    self.on_buttons(bot, body["chat_id"], body)
        return build_json_response({"ok": True, "result": result})

    async def _poll_updates(self, bot: SimulatedBot, body: Json) -> list[Json]:
        pending_updates = self._unconfirmed[bot]
        while pending_updates and pending_updates[0][0]["update_id"] < body.get("offset", 0):
            pending_updates.pop(0)[1].set()
        with trio.move_on_after(body["timeout"]):
            while not pending_updates:
                await self._update_added.wait()
        return [update for update, _ in pending_updates]


class _SlackPost(NamedTuple):
    began: int
    arrived: int
    body: Json


class SimulatedSlack(RecordingPeer):
    """Simulated Slack. It supports looking up a post, so duplicate posts are rarely allowed."""

    def __init__(self, simulator: Simulator, history: ObservedHistory, bot: SimulatedBot) -> None:
        super().__init__(simulator, history)
        self._bot = bot
        self._posts: list[_SlackPost] = []
        self._lookup_ticks: list[int] = []

    async def handle_request(self, exchange: PeerExchange) -> PeerResponse:
        result: Json = {}
        self.simulator.check_invariant(
            exchange.secret == self._bot.token, 6, "Slack got another bot's token."
        )
        match exchange.request.url.rpartition("/")[2]:
            case "auth.test":
                result = {"user_id": "UBOT", "team_id": "T1", "bot_id": "B1"}
            case "users.info":
                user_id = dict(parse_qsl(exchange.request.body.decode()))["user"]
                result = {"user": {"id": user_id, "name": f"Person {user_id}", "team_id": "T1"}}
            case "conversations.history" | "conversations.replies":
                self._lookup_ticks.append(self.simulator.next_tick())
                self.simulator.count_event("posts looked for", exchange.sender)
                result = {
                    "messages": [{"ts": f"{post.arrived}.0", **post.body} for post in self._posts]
                }
            case "chat.postMessage":
                self._record_post(
                    _SlackPost(exchange.began_at, self.simulator.next_tick(), exchange.body)
                )
                _record_visible_post(self, exchange, self._bot, exchange.body["channel"])
        return build_json_response({"ok": True, **result})

    def _record_post(self, post: _SlackPost) -> None:
        for first in self._posts:
            if first.body["metadata"] == post.body["metadata"]:
                started_at = min(first.began, post.began)
                was_in_flight = any(
                    started_at < tick < first.arrived for tick in self._lookup_ticks
                )
                self.simulator.check_invariant(
                    was_in_flight, 4, f"Slack shows `{post.body['text']}` twice."
                )
        self._posts.append(post)


def _record_visible_post(
    provider: RecordingPeer, exchange: PeerExchange, bot: SimulatedBot, chat: str
) -> None:
    text = exchange.body["text"]
    is_same_tenant = all(
        provider.history.tasks[task_text].workspace is bot.workspace
        for task_text in TASK_PATTERN.findall(text)
    )
    provider.simulator.check_invariant(
        is_same_tenant, 6, f"`{text}` was posted by another workspace's bot."
    )
    provider.history.posts[bot, chat].append(text)
    provider.history.exposed_content.append(("a chat", exchange.request.body))
    provider.simulator.count_event("replies posted", exchange.sender, chat, text)


def build_message_update(task: WorkloadTask) -> Json:
    assert task.chat
    bot, chat = task.chat
    if bot.provider == "telegram":
        prefix = task.command or ("@zupbot" if chat == GROUP_CHAT_ID else "")
        fields = _build_telegram_message(task.sent, chat, task.author) | {
            "text": f"{prefix} {task.text}"
        }
        return {"message": fields}
    event = {"channel": bot.format_chat_id(chat), "user": f"U{task.author}", "ts": f"{task.sent}.0"}
    event |= {"type": "message", "text": f"<@UBOT> {task.command} {task.text}"}
    event |= {"thread_ts": "1.0"} if chat == GROUP_CHAT_ID else {"channel_type": "im"}
    return {"type": "event_callback", "team_id": "T1", "event": event}


def build_press_update(bot: SimulatedBot, chat: int, user_id: int, button: Json) -> Json:
    origin = {"message": _build_telegram_message(1, chat, bot.id), "from": _build_user(user_id)}
    return {"callback_query": {"id": "1", "data": button["callback_data"], **origin}}


def build_signature_headers(bot: SimulatedBot, delivery: Json, now: float) -> dict[str, str]:
    if bot.provider == "telegram":
        return {"x-telegram-bot-api-secret-token": bot.webhook_secret}
    content = b"v0:%d:%s" % (now, msgspec.json.encode(delivery))
    digest = hmac.digest(bot.webhook_secret.encode(), content, "sha256").hex()
    return {"x-slack-request-timestamp": str(int(now)), "x-slack-signature": f"v0={digest}"}


def _build_user(number: int) -> Json:
    return {"id": number, "first_name": f"Person {number}"}


def _build_telegram_message(number: int, chat: int, author: int) -> Json:
    kind = "group" if chat == GROUP_CHAT_ID else "private"
    return {"message_id": number, "chat": {"id": chat, "type": kind}, "from": _build_user(author)}
