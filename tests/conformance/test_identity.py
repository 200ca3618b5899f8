from functools import partial

import pytest

from conformance.identity import IdentitySuite
from tests.support.oidc import SETTINGS, FakeOidcIssuer
from zupflow.adapters.oidc import OidcIdentity
from zupflow.core.settings import Settings
from zupflow.services.tenancy import sign_in
from zupflow.testing import TrioClock


@pytest.fixture
def wait(clock):
    async def wait(seconds):
        clock.jump(seconds)

    return wait


class TestLocalIdentity(IdentitySuite):
    @pytest.fixture
    async def identity(self, zf):
        return zf.services.identity

    @pytest.fixture
    async def issue(self, zf):
        return partial(sign_in.create_link_token, zf.services)


class TestOidcIdentity(IdentitySuite):
    @pytest.fixture
    async def issuer(self, clock):
        return FakeOidcIssuer(TrioClock())

    @pytest.fixture
    async def identity(self, issuer):
        return OidcIdentity(Settings(**SETTINGS), issuer, issuer.clock)

    @pytest.fixture
    async def issue(self, issuer):
        async def issue():
            return issuer.token()

        return issue
