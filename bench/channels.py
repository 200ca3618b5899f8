"""Telegram webhooks to a real server process, and its replies to a stub."""

import asyncio
import json
import sqlite3
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count
from queue import SimpleQueue

from bench.measuring import MEASUREMENT_SECONDS, BenchmarkRow
from bench.served import Deployment
from bench.sockets import (
    build_post_request,
    build_response,
    measure_load,
    read_message,
    start_server_process,
)
from zupflow.services.chat.bursts import MAX_PRIORITY_SECONDS

_RESULTS = {
    "getMe": {"id": 1, "is_bot": True, "username": "bench_bot", "first_name": "Bench"},
    "sendMessage": {"message_id": 1},
}


class TelegramStub:
    """Responds to every method immediately, in a thread, and reports the two that are measured."""

    def __init__(self) -> None:
        self.secrets: SimpleQueue[str] = SimpleQueue()
        self.replied_at: SimpleQueue[float] = SimpleQueue()
        loop = asyncio.new_event_loop()
        listener = loop.run_until_complete(
            asyncio.start_server(self._handle_connection, "127.0.0.1", 0)
        )
        self.url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        threading.Thread(target=loop.run_forever, daemon=True).start()

    def record_message(self, body: bytes) -> None:
        """Handle the request `body` of `sendMessage`."""
        self.replied_at.put(time.perf_counter())

    async def _handle_connection(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                head, body = await read_message(reader)
                method = head.split()[1].decode().rpartition("/")[2]
                if method == "setWebhook":
                    self.secrets.put(json.loads(body)["secret_token"])
                elif method == "sendMessage":
                    self.record_message(body)
                text = json.dumps({"ok": True, "result": _RESULTS.get(method, True)})
                writer.write(build_response("application/json", text))
        writer.close()


def generate_updates(path: str, secret: str) -> Iterator[bytes]:
    for number in count(1):
        user = {"id": 1000 + number % 1000, "is_bot": False, "first_name": "Contact"}
        chat = {"id": user["id"], "type": "private"}
        message = {"message_id": number, "date": 0, "from": user, "chat": chat, "text": "Hello"}
        update = {"update_id": number, "message": message}
        yield build_post_request(path, update, secret, "x-telegram-bot-api-secret-token:")


@contextmanager
def deploy_bot(telegram: TelegramStub) -> Iterator[tuple[Deployment, str, Iterator[bytes]]]:
    """Yield a deployment with no running node, its connection's ID, and webhook requests."""
    with tempfile.TemporaryDirectory() as directory:
        deployment = Deployment(
            f"{directory}/zupflow.db",
            model_provider="scripted",
            telegram_api_url=telegram.url,
            public_url="https://bench.example",
        )
        with deployment.start_node():
            connection = deployment.send_request(
                "POST",
                f"{deployment.ws}/connections",
                provider="telegram",
                credentials={"bot_token": "1:" + "b" * 35},
                agent_ids=[deployment.create_agent(1)],
            )
            path = connection["webhook_url"].removeprefix("https://bench.example")
            deliveries = generate_updates(path, telegram.secrets.get(timeout=30))
        yield deployment, connection["id"], deliveries


def serve_empty_route(port: int) -> None:
    """A stock Quart application, on the same HTTP server as Zupflow."""
    import trio
    from quart_trio import QuartTrio

    from zupflow.api.framework.serving import serve_app
    from zupflow.tuning import tune_process

    app = QuartTrio("empty")

    @app.post("/webhook")
    async def handle_webhook() -> str:
        return ""

    tune_process()
    trio.run(serve_app, app, f"127.0.0.1:{port}")


def measure_acknowledgement_rate(role: str, warm_up: float = 1) -> float:
    with (
        deploy_bot(TelegramStub()) as (deployment, _, deliveries),
        deployment.start_node(role) as port,
    ):
        rate = measure_load([port], deliveries, b" 200 ", 64, warm_up=warm_up)
        with closing(sqlite3.connect(deployment.env["ZUPFLOW_DATABASE"])) as database:
            [(stored_count,)] = database.execute("SELECT COUNT(*) FROM inbox_keys")
        assert stored_count >= rate * MEASUREMENT_SECONDS
        return rate


async def measure_replies_ms(
    port: int,
    telegram: TelegramStub,
    deliveries: Iterator[bytes],
    interval_seconds: float,
    is_done: Callable[[int], bool],
) -> list[float]:
    """Return each time from webhook to reply. `is_done` takes the number of samples so far."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    durations_ms: list[float] = []
    while len(durations_ms) < 2 or not is_done(len(durations_ms)):
        await asyncio.sleep(interval_seconds)
        started_at = time.perf_counter()
        writer.write(next(deliveries))
        await read_message(reader)
        durations_ms.append(1000 * (telegram.replied_at.get(timeout=30) - started_at))
    writer.close()
    return durations_ms


def measure_reply_latency_ms() -> float:
    telegram, interval_seconds = TelegramStub(), 0.05  # under Telegram's 30 messages a second
    with deploy_bot(telegram) as (deployment, _, deliveries), deployment.start_node() as port:
        replies = measure_replies_ms(
            port, telegram, deliveries, interval_seconds, lambda count: count >= 100
        )
        return statistics.median(asyncio.run(replies))


def run_benchmarks() -> Iterator[BenchmarkRow]:
    with start_server_process("bench.channels:serve_empty_route") as port:
        baseline_rate = measure_load([port], generate_updates("/webhook", "secret"), b" 200 ", 64)
    description, baseline_name = "Durable webhook acknowledgements", "an empty Quart route"
    yield BenchmarkRow(
        f"{description}, on a gateway node",
        "/s",
        measure_acknowledgement_rate("gateway"),
        baseline_name,
        baseline_rate,
        at_least=0.8,
    )
    yield BenchmarkRow(
        "The same, in a 5 s burst on a node that also answers the messages",
        "/s",
        measure_acknowledgement_rate("all"),
        baseline_name,
        baseline_rate,
        at_least=0.6,
    )
    yield BenchmarkRow(
        "The same, sustained after the priority of acknowledgements has ended",
        "/s",
        measure_acknowledgement_rate("all", warm_up=1.5 * MAX_PRIORITY_SECONDS),
        baseline_name,
        baseline_rate,
    )
    yield BenchmarkRow(
        "From webhook to reply, on an instant model", "ms", measure_reply_latency_ms()
    )
