import pytest

from conformance.channel_apps import ChannelAppStoresSuite
from conformance.provisioning import AppProvisionerSuite
from tests.support.loopback import LOOPBACK_ALLOWLIST
from tests.support.slack import FakeSlackApi
from zupflow.adapters.channels.common.provisioners import ScriptedChannelProvisioner
from zupflow.adapters.channels.slack.provisioner import SlackProvisioner
from zupflow.adapters.outbound.client import SafeHttpClient


class TestStores(ChannelAppStoresSuite):
    pass


class TestSlack(AppProvisionerSuite):
    @pytest.fixture
    async def slack(self):
        async with FakeSlackApi.serve() as service:
            service.http = None  # No server is there to be challenged.
            yield service

    @pytest.fixture
    async def provisioner(self, slack):
        return SlackProvisioner(SafeHttpClient(LOOPBACK_ALLOWLIST), slack.url)

    @pytest.fixture
    async def refresh_token(self, slack):
        return slack.issue_configuration_token()

    @pytest.fixture
    async def consent(self, slack):
        return slack.consent


class TestScripted(AppProvisionerSuite):
    @pytest.fixture
    def provisioner(self):
        return ScriptedChannelProvisioner()

    @pytest.fixture
    def refresh_token(self):
        return "any-token"

    @pytest.fixture
    def consent(self):
        return lambda url: url
