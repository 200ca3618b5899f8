import pytest

from tests.support.loopback import LOOPBACK_ALLOWLIST
from tests.support.providers import serve_provider
from zupflow.testing import Harness


@pytest.fixture
async def provider():
    async with serve_provider() as provider:
        yield provider


@pytest.fixture
async def live(provider):
    async with Harness.start(
        {"outbound_allow": LOOPBACK_ALLOWLIST}, model=None, catalog=None
    ) as zf:
        yield zf
