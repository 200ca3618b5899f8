import pytest

from conformance.models import Account, ModelProviderCatalogSuite, ModelProviderSuite
from tests.support.providers import MODEL, PROVIDERS, serve_provider
from zupflow.adapters.models import scripted
from zupflow.adapters.models.disabled import NoModelProvider, NoProviderCatalog
from zupflow.ports.models import ProviderAccess


@pytest.fixture
async def provider():
    async with serve_provider() as provider:
        yield provider


class Local:
    @pytest.fixture
    def account(self):
        good, bad = (ProviderAccess("openai", key) for key in ("sk-good", scripted.REFUSED_KEY))
        return Account(good, bad, "scripted", scripted.UNKNOWN_MODEL)


class Remote:
    @pytest.fixture(params=PROVIDERS)
    def account(self, provider, request):
        refused = provider.access(request.param, "sk-wrong-0123456789")
        return Account(provider.access(request.param), refused, MODEL, "missing")


class TestScriptedModel(Local, ModelProviderSuite):
    @pytest.fixture
    def model(self):
        return scripted.ScriptedModel()


class TestScriptedProviders(Local, ModelProviderCatalogSuite):
    @pytest.fixture
    def catalog(self):
        return scripted.ScriptedProviderCatalog()


class TestNoModelProvider(Local, ModelProviderSuite):
    serves = False

    @pytest.fixture
    def model(self):
        return NoModelProvider()


class TestNoProviders(Local, ModelProviderCatalogSuite):
    serves = False

    @pytest.fixture
    def catalog(self):
        return NoProviderCatalog()


class TestHttpModelProvider(Remote, ModelProviderSuite):
    @pytest.fixture
    def model(self, provider):
        return provider.model


class TestHttpProviderCatalog(Remote, ModelProviderCatalogSuite):
    @pytest.fixture
    def catalog(self, provider):
        return provider.catalog
