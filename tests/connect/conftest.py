import pytest

from tests.support.connect import FakeOAuthProvider
from zupflow.testing import Harness


@pytest.fixture
def provider():
    return FakeOAuthProvider()


@pytest.fixture
async def zf(clock, provider):
    async with Harness.start(outbound=provider) as harness:
        yield harness
