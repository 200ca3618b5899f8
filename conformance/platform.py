"""Suites for the small ports: cache, event bus, metrics, clock and key service."""

import pytest
import trio

from zupflow.core.encrypted_secrets import EncryptionContext
from zupflow.core.scope import Scope
from zupflow.ports.keys import Refused

SCOPE = Scope("org_a", "sandbox", "ws_a")
OTHER_SCOPES = [
    SCOPE.shared,
    SCOPE.organization,
    SCOPE.workspace("ws_b"),
    Scope("org_b", "sandbox", "ws_a"),
]


class CacheSuite:
    """Needs `cache`, which reads the time from the `clock` fixture."""

    async def test_value_is_cached_until_it_expires(self, cache, clock):
        await cache.put(SCOPE, "key", b"value", 10)
        clock.jump(9)
        assert await cache.get(SCOPE, "key") == b"value"
        assert cache.get_nowait(SCOPE, "key") in (b"value", None)
        clock.jump(1)
        assert await cache.get(SCOPE, "key") is None
        assert cache.get_nowait(SCOPE, "key") is None

    async def test_scopes_are_isolated(self, cache):
        await cache.put(SCOPE, "key", b"value", 10)
        for scope in OTHER_SCOPES:
            assert await cache.get(scope, "key") is None
            await cache.delete(scope, "key")
            await cache.delete_scope(scope)
        assert await cache.get(SCOPE, "key") == b"value"
        await cache.delete_scope(SCOPE)
        assert await cache.get(SCOPE, "key") is None

    async def test_fetch_loads_once(self, cache):
        values = [b"second", b"first"]

        async def load():
            return values.pop()

        assert [await cache.fetch(SCOPE, "key", 10, load) for _ in range(2)] == [b"first"] * 2

    async def test_value_loaded_during_a_deletion_is_not_cached(self, cache):
        async def load():
            await cache.delete(SCOPE, "key")
            return b"old"

        assert await cache.fetch(SCOPE, "key", 10, load) == b"old"
        assert await cache.get(SCOPE, "key") is None


class EventBusSuite:
    """Needs `bus`."""

    async def test_subscriber_receives_its_scope_and_topic_in_order(self, bus):
        send, receive = trio.open_memory_channel(100)
        with bus.subscribe(SCOPE, "topic", send.send_nowait):
            for scope in OTHER_SCOPES:
                bus.publish(scope, "topic", b"foreign")
            bus.publish(SCOPE, "other", b"foreign")
            for payload in (b"1", b"2", b"3"):
                bus.publish(SCOPE, "topic", payload)
            assert [await receive.receive() for _ in range(3)] == [b"1", b"2", b"3"]

    async def test_unsubscribing_does_not_affect_other_subscribers(self, bus):
        unsubscribed_payloads, received = [], trio.Event()
        with bus.subscribe(SCOPE, "topic", lambda _: received.set()):
            with bus.subscribe(SCOPE, "topic", unsubscribed_payloads.append):
                pass
            bus.publish(SCOPE, "topic", b"late")
            await received.wait()
        assert unsubscribed_payloads == []


class MetricsSuite:
    """Needs `metrics`."""

    def test_records_counts_and_durations_by_scope_and_label(self, metrics):
        metrics.record(SCOPE, "runs", "completed", 1.5)
        metrics.record(SCOPE, "runs", "completed", 0.5)
        metrics.record(SCOPE.shared, "runs", "failed")
        totals = {(s.scope, s.label): (s.count, s.seconds) for s in metrics.series()}
        assert totals == {(SCOPE, "completed"): (2, 2.0), (SCOPE.shared, "failed"): (1, 0)}

    def test_series_count_is_bounded_and_totals_are_exact(self, metrics):
        for number in range(30_000):
            metrics.record(SCOPE.workspace(f"ws_{number}"), "runs")
        assert len(metrics.series()) < 20_000
        assert sum(series.count for series in metrics.series()) == 30_000


class ClockSuite:
    """Needs `time_of_day`."""

    async def test_returns_nondecreasing_unix_seconds(self, time_of_day):
        first = time_of_day.now()
        assert 1.7e9 < first <= time_of_day.now() < 1e10


class KeyServiceSuite:
    """Needs `keys`, and `other_keys` under a different master key."""

    context = EncryptionContext(SCOPE, "ins_1")
    key = bytes(range(32))

    async def test_wrapped_key_is_opaque_and_unwraps(self, keys):
        wrapped = await keys.wrap(self.context, self.key)
        assert self.key not in wrapped
        assert await keys.unwrap(self.context, wrapped) == self.key

    async def test_unwrap_in_another_context_is_rejected(self, keys):
        wrapped = await keys.wrap(self.context, self.key)
        others = [EncryptionContext(scope, "ins_1") for scope in OTHER_SCOPES]
        for context in [*others, EncryptionContext(SCOPE, "ins_2")]:
            with pytest.raises(Refused):
                await keys.unwrap(context, wrapped)

    async def test_tampered_key_and_unknown_master_key_are_rejected(self, keys, other_keys):
        wrapped = await keys.wrap(self.context, self.key)
        flipped = wrapped[:-1] + bytes([wrapped[-1] ^ 1])
        for bad in (flipped, wrapped[:-3], b"", await other_keys.wrap(self.context, self.key)):
            with pytest.raises(Refused):
                await keys.unwrap(self.context, bad)
