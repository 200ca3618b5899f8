import pytest

from conformance.outbound import OutboundSuite
from tests.support.loopback import LOOPBACK_ALLOWLIST
from zupflow.adapters.outbound.client import SafeHttpClient


class TestSafeHttpClient(OutboundSuite):
    @pytest.fixture
    def outbound(self):
        return SafeHttpClient(LOOPBACK_ALLOWLIST)
