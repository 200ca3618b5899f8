"""A broadcast on a real server: its memory, and the latency of live replies on its connection.

`python -m bench.broadcasts [CONTACTS [SAMPLES]]` prints the measurements for another size.
"""

import asyncio
import json
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

import httpx
from msgspec.structs import replace

from bench.channels import TelegramStub, deploy_bot, measure_replies_ms
from bench.measuring import BenchmarkRow, build_command, read_process_statistic
from bench.served import Deployment
from bench.sockets import find_free_port, start_listening_process

CONTACT_COUNT = 100_000
SAMPLE_COUNT = 300

_TEXT = "News for {{ contact.name }}"
_FIRST_CONTACT_ID = 1_000_000
_IMPORT_BATCH_SIZE = 10_000
_REPLY_INTERVAL_SECONDS = 0.2  # five live replies a second, of Telegram's 30 messages
_UNLIMITED_POSTS_PER_SECOND = 10_000


class BroadcastStub(TelegramStub):
    """Counts each chat's broadcast messages, and reports only live replies in `replied_at`."""

    def __init__(self) -> None:
        super().__init__()
        self.broadcast_counts = Counter[str]()

    def record_message(self, body: bytes) -> None:
        if b"News for" in body:
            self.broadcast_counts[str(json.loads(body)["chat_id"])] += 1
        else:
            super().record_message(body)


def serve_with_rate(posts_per_second: float) -> None:
    """Run `zupflow serve` with `posts_per_second` as Telegram's rate limit."""
    from zupflow.adapters.channels.telegram.provider import TelegramChannelProvider
    from zupflow.cli import main

    TelegramChannelProvider.limits = replace(
        TelegramChannelProvider.limits, posts_per_second=posts_per_second
    )
    sys.argv = ["zupflow", "serve"]
    main()


def import_contacts(deployment: Deployment, connection_id: str, contact_count: int) -> None:
    for start in range(0, contact_count, _IMPORT_BATCH_SIZE):
        numbers = range(start, min(contact_count, start + _IMPORT_BATCH_SIZE))
        rows = "".join(f"{_FIRST_CONTACT_ID + number},Reader {number}\n" for number in numbers)
        httpx.post(
            f"http://127.0.0.1:{deployment.port}{deployment.ws}/contact-imports",
            params={"connection_id": connection_id},
            headers={"Authorization": f"Bearer {deployment.key}", "Content-Type": "text/csv"},
            content=f"external_id,name\n{rows}",
            timeout=600,
            trust_env=False,
        ).raise_for_status()


def measure_broadcast(contact_count: int, sample_count: int) -> dict[str, float]:
    """Measure `sample_count` replies at Telegram's rate, and the rest with no rate limit."""
    stub, results = BroadcastStub(), {}
    with deploy_bot(stub) as (deployment, connection_id, deliveries):
        with deployment.start_node():
            import_contacts(deployment, connection_id, contact_count)

        def measure_p99(is_done: Callable[[int], bool]) -> float:
            replies = measure_replies_ms(
                deployment.port, stub, deliveries, _REPLY_INTERVAL_SECONDS, is_done
            )
            return statistics.quantiles(asyncio.run(replies), n=100, method="inclusive")[-1]

        with deployment.start_node():
            read_rss = partial(read_process_statistic, deployment.process.pid, "status", "VmRSS")
            results["idle_p99_ms"] = measure_p99(lambda count: count >= sample_count)
            results["idle_rss_mb"] = read_rss() / 1024
            broadcast_id = deployment.create_resource(
                f"{deployment.ws}/broadcasts", connection_id=connection_id, text=_TEXT
            )
            path = f"{deployment.ws}/broadcasts/{broadcast_id}"
            results["limited_p99_ms"] = measure_p99(lambda count: count >= sample_count)
            results["limited_rss_mb"] = read_rss() / 1024
            total = deployment.send_request("POST", f"{path}/pause")["counts"]["total"]
            time.sleep(2)  # for the posts in flight

        deployment.port = find_free_port()
        command = build_command(
            "bench.broadcasts:serve_with_rate", posts_per_second=_UNLIMITED_POSTS_PER_SECOND
        )
        env = deployment.env | {"ZUPFLOW_LISTEN": f"127.0.0.1:{deployment.port}"}
        with start_listening_process(command, deployment.port, env=env) as process:
            rss_samples: list[int] = []
            initial_count, started_at = len(stub.broadcast_counts), time.perf_counter()

            def sample_until_sent(_sample_count: int) -> bool:
                rss_samples.append(read_process_statistic(process.pid, "status", "VmRSS"))
                return len(stub.broadcast_counts) >= total

            deployment.send_request("POST", f"{path}/resume")
            results["unlimited_p99_ms"] = measure_p99(sample_until_sent)
            results["messages_per_second"] = (total - initial_count) / (
                time.perf_counter() - started_at
            )
            results["rss_at_a_tenth_mb"] = rss_samples[len(rss_samples) // 10] / 1024
            results["rss_at_half_mb"] = rss_samples[len(rss_samples) // 2] / 1024
            results["peak_rss_mb"] = max(rss_samples) / 1024
        assert total >= contact_count, "The audience was not listed yet. Take more samples."
        assert set(stub.broadcast_counts.values()) == {1}
        return results


def run_benchmarks() -> Iterator[BenchmarkRow]:
    results = measure_broadcast(CONTACT_COUNT, SAMPLE_COUNT)
    print(f"  bench.broadcasts: {results}", file=sys.stderr)
    for name, condition in (("limited", "at Telegram's rate"), ("unlimited", "with no rate limit")):
        yield BenchmarkRow(
            f"Growth of a live reply's p99 during a broadcast {condition}",
            "ms",
            max(0, results[f"{name}_p99_ms"] - results["idle_p99_ms"]),
            at_most=250,
        )
    yield BenchmarkRow(
        f"Peak memory of a broadcast to {CONTACT_COUNT:,} contacts",
        "MB",
        results["peak_rss_mb"],
        "after a tenth of it",
        results["rss_at_a_tenth_mb"],
        at_most=1.2,
    )
    yield BenchmarkRow(
        "Broadcast messages, with no rate limit", "/s", results["messages_per_second"]
    )


if __name__ == "__main__":
    sizes = [*map(int, sys.argv[1:]), *(CONTACT_COUNT, SAMPLE_COUNT)[len(sys.argv) - 1 :]]
    print(json.dumps(measure_broadcast(*sizes), indent=2))
