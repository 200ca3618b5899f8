"""The suite for a `ChannelProvider`.

A subclass supplies two fixtures: `provider`, and `far_side`, a fake of the chat service.
"""

from collections.abc import Awaitable, Mapping
from contextlib import suppress
from random import Random
from typing import Protocol, get_args

import pytest

from zupflow.core.chat.channels import (
    Address,
    Button,
    ButtonPress,
    ChannelError,
    Ignored,
    InboundDelivery,
    Message,
    OutgoingMessage,
    Part,
    Unsupported,
)
from zupflow.ports.channels import ChannelProvider

Delivery = tuple[Mapping[str, str], bytes]
BUTTONS = (Button("Yes", "y" * 64, style="primary"), Button("No", "n"))


class FarSide(Protocol):
    """The interface of `far_side`: a service with one bot, and one user in a chat with it."""

    token: str
    secret: str
    person_id: str
    address: Address
    optional: frozenset[str]  # the optional methods that must work; the rest must be unsupported

    def now(self) -> float: ...

    def writes(self, text: str) -> Delivery:
        """Return the signed delivery of a new message from the user, with `text`."""

    def presses(self, label: str) -> Delivery:
        """Return the signed delivery of a press of the button `label` on the latest post."""

    async def holds(self, text: str) -> None:
        """Queue a new message with `text` for the next poll."""

    def shown(self) -> list[tuple[str, list[str]]]:
        """Return the text and the button labels of each post."""

    def fails(self, failure: str) -> None:
        """Fail the next post: `rate_limited` for 7 s, `lost` once posted, `blocked` or
        `revoked`.
        """


def _render_single_part(
    provider: ChannelProvider, text: str, *buttons: Button, key: str = "out_1"
) -> Part:
    (part,) = provider.render(OutgoingMessage(key, text, buttons=buttons))
    return part


async def _expect_channel_error(call: Awaitable[object]) -> ChannelError:
    with pytest.raises(ChannelError) as raised:
        await call
    return raised.value


async def _check_optional_method(far_side: FarSide, name: str, call: Awaitable[object]) -> bool:
    with suppress(Unsupported):
        await call
        assert name in far_side.optional
        return True
    assert name not in far_side.optional
    return False


class ChannelProviderSuite:
    async def test_delivery_is_verified_by_signature_headers(
        self, provider: ChannelProvider, far_side: FarSide
    ) -> None:
        sent, body = far_side.writes("Hello")
        headers = {name: sent[name] for name in provider.signature_headers}
        assert provider.is_fresh(headers, far_side.now())
        assert provider.verify(headers, body, far_side.secret)
        assert not provider.verify(headers, body, "another-secret")
        for invalid_value in ("", "é", "1" * 5000):
            garbled = dict.fromkeys(headers, invalid_value)
            provider.is_fresh(garbled, far_side.now())
            assert not provider.verify(garbled, body, far_side.secret)
        assert not provider.verify({}, body, "")

    async def test_only_duplicate_messages_share_a_key(
        self, provider: ChannelProvider, far_side: FarSide
    ) -> None:
        bot = await provider.identify(far_side.token)
        bodies = [far_side.writes("Grüße 👋")[1] for _ in range(2)]
        first, second, again = (provider.read(body, bot) for body in (*bodies, bodies[0]))
        assert isinstance(first, Message) and isinstance(second, Message)
        assert (first.text, first.address, first.direct) == ("Grüße 👋", far_side.address, True)
        assert first.author.id == far_side.person_id != bot.id
        assert first.author.team_id == bot.team_id and not first.author.is_bot
        assert first == again and first.key != second.key

    async def test_parsing_a_malformed_body_never_raises(
        self, provider: ChannelProvider, far_side: FarSide
    ) -> None:
        bot, random = await provider.identify(far_side.token), Random(1)
        for body in (b"", b"[]", b"{}", b"null", b"\xff\xfe", b"payload=%ff", b'{"a":' * 50_000):
            assert isinstance(provider.read(body, bot), Ignored)
        for _ in range(300):
            damaged = bytearray(far_side.writes("Hello")[1])
            damaged[random.randrange(len(damaged))] = random.randrange(256)
            assert isinstance(provider.read(bytes(damaged), bot), get_args(InboundDelivery))

    async def test_long_text_is_split_in_order_with_buttons_last(
        self, provider: ChannelProvider, far_side: FarSide
    ) -> None:
        words = [f"word{number}😀" for number in range(provider.limits.text_length // 3)]
        message = OutgoingMessage("out_1", " ".join(words), buttons=BUTTONS)
        parts = provider.render(message)
        assert parts == provider.render(message)
        ids = {await provider.post(far_side.token, far_side.address, part) for part in parts}
        assert len(ids) == len({part.id for part in parts}) == len(parts) > 1
        texts, labels = zip(*far_side.shown(), strict=True)
        assert " ".join(texts).split() == words
        assert all(len(t.encode("utf-16-le")) <= 2 * provider.limits.text_length for t in texts)
        assert labels[-1] == ["Yes", "No"] and not any(labels[:-1])

    async def test_empty_message_renders_no_parts(self, provider: ChannelProvider) -> None:
        assert provider.render(OutgoingMessage("out_1", " \n ")) == []
        assert _render_single_part(provider, "", *BUTTONS).buttons == BUTTONS

    async def test_button_press_returns_its_value(
        self, provider: ChannelProvider, far_side: FarSide
    ) -> None:
        token, bot = far_side.token, await provider.identify(far_side.token)
        posted = await provider.post(
            token, far_side.address, _render_single_part(provider, "Sure?", *BUTTONS)
        )
        press, other = (provider.read(far_side.presses("Yes")[1], bot) for _ in range(2))
        assert isinstance(press, ButtonPress) and isinstance(other, ButtonPress)
        assert (press.value, press.message_id) == (BUTTONS[0].value, posted)
        assert (press.address, press.author.id) == (far_side.address, far_side.person_id)
        assert press.key != other.key
        await _check_optional_method(
            far_side, "answer_press", provider.answer_press(token, press, "Done")
        )

    @pytest.mark.parametrize("failure", ["rate_limited", "lost", "blocked", "revoked"])
    async def test_failed_post_is_classified_and_not_retried(
        self, provider: ChannelProvider, far_side: FarSide, failure: str
    ) -> None:
        far_side.fails(failure)
        error = await _expect_channel_error(
            provider.post(far_side.token, far_side.address, _render_single_part(provider, "Hi"))
        )
        assert (error.failure, error.retry_after) == (failure, 7 * (failure == "rate_limited"))
        assert far_side.token not in error.message
        assert len(far_side.shown()) == (failure == "lost")

    async def test_identify_fails_with_a_revoked_token(
        self, provider: ChannelProvider, far_side: FarSide
    ) -> None:
        far_side.fails("revoked")
        assert (await _expect_channel_error(provider.identify(far_side.token))).failure == "revoked"

    async def test_lost_post_is_found_by_id_and_not_by_text(
        self, provider: ChannelProvider, far_side: FarSide
    ) -> None:
        destination, since = (far_side.token, far_side.address), far_side.now()
        first, second = (
            _render_single_part(provider, "Hi"),
            _render_single_part(provider, "Hi", key="out_2"),
        )
        posted = await provider.post(*destination, first)
        if await _check_optional_method(
            far_side, "find_post", provider.find_post(*destination, first, since)
        ):
            assert await provider.find_post(*destination, first, since) == posted
            assert await provider.find_post(*destination, second, since) is None

    async def test_edit_and_react_are_idempotent(
        self, provider: ChannelProvider, far_side: FarSide
    ) -> None:
        destination = far_side.token, far_side.address
        posted = await provider.post(*destination, _render_single_part(provider, "Sure?", *BUTTONS))
        for _ in range(2):
            await _check_optional_method(
                far_side, "react", provider.react(*destination, posted, "👀")
            )
            if await _check_optional_method(
                far_side,
                "edit",
                provider.edit(*destination, posted, _render_single_part(provider, "Yes")),
            ):
                assert far_side.shown() == [("Yes", [])]

    async def test_user_lookup_and_direct_message(
        self, provider: ChannelProvider, far_side: FarSide
    ) -> None:
        token_and_subject = far_side.token, far_side.person_id
        if await _check_optional_method(
            far_side, "look_up_person", provider.look_up_person(*token_and_subject)
        ):
            person = await provider.look_up_person(*token_and_subject)
            assert person.id == far_side.person_id and person.name
        if await _check_optional_method(far_side, "open_dm", provider.open_dm(*token_and_subject)):
            assert await provider.open_dm(*token_and_subject) == far_side.address

    async def test_typing_indicators_create_no_post(
        self, provider: ChannelProvider, far_side: FarSide
    ) -> None:
        destination = far_side.token, Address(far_side.address.chat_id, "1")
        await _check_optional_method(far_side, "show_working", provider.show_working(*destination))
        await _check_optional_method(
            far_side, "show_working", provider.show_working(*destination, False)
        )
        assert far_side.shown() == []

    async def test_poll_drops_only_deliveries_confirmed_by_its_cursor(
        self, provider: ChannelProvider, far_side: FarSide
    ) -> None:
        token_and_subject = far_side.token, await provider.identify(far_side.token)
        if not await _check_optional_method(
            far_side, "poll", provider.poll(*token_and_subject, "", 0)
        ):
            return
        await far_side.holds("one")
        first = await provider.poll(*token_and_subject, "", 5)
        assert await provider.poll(*token_and_subject, "", 5) == first
        await far_side.holds("two")
        second = await provider.poll(*token_and_subject, first.cursor, 5)
        deliveries = (*first.deliveries, *second.deliveries)
        assert [m.text for m in deliveries if isinstance(m, Message)] == ["one", "two"]
        assert not (await provider.poll(*token_and_subject, second.cursor, 0)).deliveries

    async def test_webhook_and_polling_are_mutually_exclusive(
        self, provider: ChannelProvider, far_side: FarSide
    ) -> None:
        token, bot = far_side.token, await provider.identify(far_side.token)
        registering = provider.register_webhook(token, "https://bot.example/hook", far_side.secret)
        if (
            await _check_optional_method(far_side, "register_webhook", registering)
            and "poll" in far_side.optional
        ):
            assert (
                await _expect_channel_error(provider.poll(token, bot, "", 0))
            ).failure == "conflict"
            await provider.remove_webhook(token)
            assert not (await provider.poll(token, bot, "", 0)).deliveries
