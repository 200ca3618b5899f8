from itertools import count

import msgspec
import pytest

from conformance.channels import ChannelProviderSuite
from conformance.web_chat import WebChatStoreSuite
from zupflow.adapters.channels.web.provider import WebChannelProvider
from zupflow.core.chat.channels import Address, Button, Media, OutgoingMessage
from zupflow.core.chat.web_chat import Visitor, VisitorDelivery, VisitorText
from zupflow.core.chat.web_tokens import encode_token


class Browser:
    token, secret, person_id, address, optional = "", "s" * 64, "ada", Address("ada"), frozenset()
    _keys = count()

    def now(self):
        return 1000

    def writes(self, text):
        visitor = Visitor(self.person_id, self.now() + 60)
        body = msgspec.json.encode(
            VisitorDelivery(visitor, VisitorText(str(next(self._keys)), text))
        )
        return {"authorization": f"Bearer {encode_token(visitor, self.secret)}"}, body

    def shown(self):
        return []


@pytest.mark.filterwarnings("ignore:The HMAC key")  # The suite's wrong secret is short.
class TestWeb(ChannelProviderSuite):
    # These need a post or a bot token. Visitors read their transcript instead: see tests/web_chat.
    test_long_text_is_split_in_order_with_buttons_last = None
    test_button_press_returns_its_value = None
    test_failed_post_is_classified_and_not_retried = None
    test_identify_fails_with_a_revoked_token = None
    test_lost_post_is_found_by_id_and_not_by_text = None
    test_edit_and_react_are_idempotent = None

    @pytest.fixture
    def provider(self):
        return WebChannelProvider()

    @pytest.fixture
    def far_side(self):
        return Browser()

    def test_only_web_addresses_are_rendered(self, provider):
        buttons = (Button("Bad", url="javascript:x()"), Button("Good", url="https://a.example"))
        message = OutgoingMessage("out_1", "Hi", buttons=buttons, media=Media("file", "data:,x"))
        [part] = provider.render(message)
        assert (part.buttons, part.media) == (buttons[1:], None)


class TestSqlStore(WebChatStoreSuite):
    pass
