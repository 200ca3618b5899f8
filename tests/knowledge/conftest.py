import pytest

from tests.support.knowledge import BaseClient, FakeWeb, create_embedding_model
from zupflow.testing import Harness


@pytest.fixture
def web():
    return FakeWeb()


@pytest.fixture
async def zf(clock, web):
    async with Harness.start(outbound=web) as harness:
        yield harness


@pytest.fixture
async def base(zf):
    return await BaseClient.create(zf)


@pytest.fixture
async def hybrid_base(zf):
    return await BaseClient.create(zf, embedding_model_id=await create_embedding_model(zf))
