import pytest

from tests.support.openapi import serve_rest, start_harness


@pytest.fixture
async def zf():
    async with start_harness() as harness:
        yield harness


@pytest.fixture
async def server():
    async with serve_rest() as rest_server:
        yield rest_server
