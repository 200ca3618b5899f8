import pytest

from conformance.chat_stores import ChatStoresSuite
from conformance.handlers import MessageHandlerSuite
from zupflow.adapters.local.mentions import MentionHandler


class TestSqlChatStores(ChatStoresSuite):
    pass


class TestMentionHandler(MessageHandlerSuite):
    @pytest.fixture
    def handler(self):
        return MentionHandler()
