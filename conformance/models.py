"""Suites for a `ModelProvider` and a `ModelProviderCatalog`.

A subclass supplies the fixtures `model` or `catalog`, and `account`. An implementation that serves
no model sets `serves = False`, and must fail every well-formed request as `model_unavailable`.
"""

from collections.abc import Awaitable
from dataclasses import dataclass

import pytest
from msgspec.structs import replace

from zupflow.core.agents.turns import (
    AssistantMessage,
    Message,
    ModelCall,
    ToolMessage,
    ToolSpec,
    Turn,
    UserMessage,
    validate_completion,
)
from zupflow.core.runs.drafts import RETRACT_DRAFT
from zupflow.ports.models import ModelProvider, ModelProviderCatalog, ProviderAccess, ProviderError

_HELLO = UserMessage("Hello")
_TOOL = ToolSpec("look_up", "Finds an order.", {"type": "object"})
_TOOL_REQUEST = AssistantMessage("", [ModelCall("call_1", "look_up", {})])
_RESULT = ToolMessage("call_1", "look_up", "Shipped.")


@dataclass
class Account:
    access: ProviderAccess
    refused: ProviderAccess  # with a key that the provider rejects
    model: str
    unknown_model: str

    def turn(self, *messages: Message) -> Turn:
        return Turn(model=self.model, instructions="Be brief.", messages=messages, tools=[_TOOL])


def _discard_text(text: str) -> None:
    pass


class _Suite:
    serves = True

    async def assert_fails(
        self, request: Awaitable[object], code: str, access: ProviderAccess
    ) -> None:
        with pytest.raises(ProviderError) as caught:
            await request
        assert caught.value.code == (code if self.serves else "model_unavailable")
        assert not caught.value.transient
        assert caught.value.message
        assert not access.api_key or access.api_key not in repr(caught.value)


class ModelProviderSuite(_Suite):
    @pytest.mark.parametrize("messages", [[_HELLO], [_HELLO, _TOOL_REQUEST, _RESULT]])
    async def test_completion_is_valid_and_equals_the_streamed_text(
        self, model: ModelProvider, account: Account, messages: list[Message]
    ) -> None:
        chunks: list[str] = []

        def collect_text(chunk: str) -> None:
            if chunk is RETRACT_DRAFT:
                chunks.clear()
            chunks.append(chunk)

        request = model.complete(account.access, account.turn(*messages), collect_text)
        if not self.serves:
            return await self.assert_fails(request, "model_unavailable", account.access)
        completion = await request
        validate_completion(completion)
        assert completion.text or completion.calls
        assert "".join(chunks) == completion.text
        assert not account.access.api_key or account.access.api_key not in repr(completion)
        return None

    @pytest.mark.parametrize(
        "messages",
        [
            [],
            [_HELLO, AssistantMessage("Hi")],
            [_HELLO, _TOOL_REQUEST, _HELLO],
            [_HELLO, _RESULT],
            [_HELLO, _TOOL_REQUEST, _RESULT, _RESULT],
        ],
    )
    async def test_malformed_messages_are_rejected(
        self, model: ModelProvider, account: Account, messages: list[Message]
    ) -> None:
        with pytest.raises(ProviderError) as caught:
            await model.complete(account.access, account.turn(*messages), _discard_text)
        assert (caught.value.code, caught.value.transient) == ("invalid_turn", False)

    @pytest.mark.parametrize("tools", [[_TOOL, _TOOL], [replace(_TOOL, name="look.up")]])
    async def test_invalid_tool_is_named_in_the_error(
        self, model: ModelProvider, account: Account, tools: list[ToolSpec]
    ) -> None:
        turn = replace(account.turn(_HELLO), tools=tools)
        with pytest.raises(ProviderError, match=tools[0].name) as caught:
            await model.complete(account.access, turn, _discard_text)
        assert caught.value.code == "invalid_turn"

    async def test_rejected_key_is_reported(self, model: ModelProvider, account: Account) -> None:
        request = model.complete(account.refused, account.turn(_HELLO), _discard_text)
        await self.assert_fails(request, "key_refused", account.refused)

    async def test_unknown_model_is_reported(self, model: ModelProvider, account: Account) -> None:
        turn = replace(account.turn(_HELLO), model=account.unknown_model)
        request = model.complete(account.access, turn, _discard_text)
        await self.assert_fails(request, "unknown_model", account.access)


class ModelProviderCatalogSuite(_Suite):
    async def test_model_list_is_stable_and_sorted_by_name(
        self, catalog: ModelProviderCatalog, account: Account
    ) -> None:
        if not self.serves:
            request = catalog.models(account.access)
            return await self.assert_fails(request, "model_unavailable", account.access)
        listed = await catalog.models(account.access)
        names = [model.name for model in listed]
        assert account.model in names
        assert names == sorted(set(names))
        assert await catalog.models(account.access) == listed
        return None

    async def test_rejected_key_is_reported(
        self, catalog: ModelProviderCatalog, account: Account
    ) -> None:
        await self.assert_fails(catalog.models(account.refused), "key_refused", account.refused)
