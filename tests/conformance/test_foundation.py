import pytest

from conformance.platform import (
    CacheSuite,
    ClockSuite,
    EventBusSuite,
    KeyServiceSuite,
    MetricsSuite,
)
from conformance.policy import ApprovalPolicySuite
from conformance.queue import JobQueueSuite
from conformance.stores import StoresSuite
from zupflow.adapters.local.cache import MemoryCache
from zupflow.adapters.local.clock import SystemClock
from zupflow.adapters.local.events import InProcessEventBus
from zupflow.adapters.local.keys import LocalKeyService
from zupflow.adapters.local.metrics import InProcessMetrics
from zupflow.testing import TrioClock


class TestMemoryCache(CacheSuite):
    @pytest.fixture
    async def cache(self):
        return MemoryCache(TrioClock())


class TestInProcessEventBus(EventBusSuite):
    @pytest.fixture
    def bus(self):
        return InProcessEventBus()


class TestInProcessMetrics(MetricsSuite):
    @pytest.fixture
    def metrics(self):
        return InProcessMetrics()


class TestClocks(ClockSuite):
    @pytest.fixture(params=[SystemClock, TrioClock])
    async def time_of_day(self, request):
        return request.param()


class TestLocalKeyService(KeyServiceSuite):
    @pytest.fixture
    def keys(self):
        return LocalKeyService(b"a" * 32)

    @pytest.fixture
    def other_keys(self):
        return LocalKeyService(b"b" * 32)


class TestConfiguredPolicy(ApprovalPolicySuite):
    @pytest.fixture
    async def policy(self, zf):
        return zf.services.policy


class TestSqlJobQueue(JobQueueSuite):
    pass


class TestSqlStores(StoresSuite):
    pass
