"""A server on a loopback port, and the environment in which Node programs reach it."""

import os
import shutil

import pytest

from tests.support.loopback import LOOPBACK_ALLOWLIST
from zupflow import main
from zupflow.adapters.models.scripted import echo_last_message
from zupflow.testing import Harness, call


def open_page_or_echo(turn):
    is_request = getattr(turn.messages[-1], "text", "") == "Open orders"
    return call("open_page", page="orders") if is_request else echo_last_message(turn)


@pytest.fixture
async def zf():
    if not shutil.which("npm"):
        pytest.skip("Node is not installed.")
    settings = {"outbound_allow": LOOPBACK_ALLOWLIST}
    async with Harness.start(settings, clock=main.SystemClock()) as harness:
        harness.model.script(open_page_or_echo)
        yield harness


@pytest.fixture
async def node_environment(zf):
    return os.environ | {
        "ZUPFLOW_URL": await zf.listen(),
        "ZUPFLOW_API_KEY": zf.org.key,
        "ZUPFLOW_TEST_AGENT_ID": (await zf.agent())["id"],
    }
