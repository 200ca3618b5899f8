import pytest

from conformance.channels import ChannelProviderSuite
from tests.support.loopback import LOOPBACK_ALLOWLIST
from tests.support.slack import FakeSlackApi
from tests.support.telegram import FakeTelegramApi
from tests.support.whatsapp import FakeWhatsAppApi, build_user_id
from zupflow.adapters.channels.slack.provider import SlackChannelProvider
from zupflow.adapters.channels.telegram.provider import TelegramChannelProvider
from zupflow.adapters.channels.whatsapp.provider import WhatsAppChannelProvider
from zupflow.adapters.local.clock import SystemClock
from zupflow.adapters.outbound.client import SafeHttpClient
from zupflow.core.chat.channels import Address, ChannelError
from zupflow.testing import FakeChannelProvider

COMMON = {"edit", "react", "look_up_person", "open_dm", "show_working", "answer_press"}
OPTIONAL = {
    "slack": COMMON | {"find_post"},
    "telegram": COMMON | {"register_webhook", "poll"},
    "whatsapp": {"open_dm", "answer_press"},
}


class FakeService:
    secret = "a-shared-secret"

    def _signed(self, delivery):
        request = self.service.request(delivery, self.secret)
        return request["headers"], request["content"]

    def writes(self, text):
        return self._signed(self.service.message(text, self.person_id))

    def presses(self, label):
        return self._signed(self.service.press(self.service.posts[-1], label, self.person_id))

    def fails(self, failure):
        if failure == "blocked":
            self.service.blocked.add(self.address.chat_id)
        elif failure == "revoked":
            self.service.revoked.add(self.token)
        else:
            self._fail_once(failure)


class HttpFakeService(FakeService):
    def __init__(self, service, person_id, chat_id):
        self.service, self.token, self.now = service, service.token, service.now
        self.person_id, self.address = person_id, Address(chat_id)
        self.optional = OPTIONAL[service.name]

    async def holds(self, text):
        await self.service.deliver(self.service.message(text))

    def shown(self):
        return [(post.text, list(post.buttons)) for post in self.service.posts]

    def _fail_once(self, failure):
        self.service.lose_response() if failure == "lost" else self.service.rate_limit(7)


class WhatsAppFakeService(HttpFakeService):
    secret = FakeWhatsAppApi.secret

    def __init__(self, service):
        super().__init__(service, build_user_id(1), build_user_id(1))

    def writes(self, text):
        request = self.service.request(self.service.message(text))
        return request["headers"], request["content"]

    def presses(self, label):
        request = self.service.request(self.service.press(self.service.posts[-1], label))
        return request["headers"], request["content"]


class InMemoryFakeService(FakeService):
    token, person_id, address, now = "any-token", "U1", Address("DU1"), SystemClock().now

    def __init__(self, fake):
        self.service, self.optional = fake, OPTIONAL[fake.name]

    async def holds(self, text):
        self.service.queue(self.token, self.service.message(text))

    def shown(self):
        return [(p.text, [button.label for button in p.part.buttons]) for p in self.service.posts]

    def _fail_once(self, failure):
        lost = failure == "lost"
        self.service.fail(ChannelError(failure, retry_after=0 if lost else 7), posted=lost)


class TestTelegram(ChannelProviderSuite):
    @pytest.fixture
    async def far_side(self):
        async with FakeTelegramApi.serve() as service:
            yield HttpFakeService(service, "1", "1")

    @pytest.fixture
    async def provider(self, far_side):
        return TelegramChannelProvider(SafeHttpClient(LOOPBACK_ALLOWLIST), far_side.service.url)


class TestSlack(ChannelProviderSuite):
    @pytest.fixture
    async def far_side(self):
        async with FakeSlackApi.serve() as service:
            yield HttpFakeService(service, "U1", "DU1")

    @pytest.fixture
    async def provider(self, far_side):
        return SlackChannelProvider(SafeHttpClient(LOOPBACK_ALLOWLIST), far_side.service.url)


class TestWhatsApp(ChannelProviderSuite):
    @pytest.fixture
    async def far_side(self):
        async with FakeWhatsAppApi.serve() as service:
            yield WhatsAppFakeService(service)

    @pytest.fixture
    async def provider(self, far_side):
        return WhatsAppChannelProvider(SafeHttpClient(LOOPBACK_ALLOWLIST), far_side.service.api_url)


class TestFake(ChannelProviderSuite):
    @pytest.fixture(params=["slack", "telegram"])
    async def provider(self, request):
        return FakeChannelProvider(SystemClock(), request.param)

    @pytest.fixture
    async def far_side(self, provider):
        return InMemoryFakeService(provider)
