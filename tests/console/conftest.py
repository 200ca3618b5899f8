"""Fixtures for Console tests."""

import pytest

from tests.support.console import ConsoleClient
from tests.support.receiver import FakeWebhookReceiver
from zupflow.testing import Harness


@pytest.fixture
async def zf(clock):
    async with Harness.start(outbound=FakeWebhookReceiver()) as harness:
        yield harness


@pytest.fixture
async def console(zf):
    return await ConsoleClient.sign_in(zf)
