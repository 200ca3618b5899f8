"""`Turn.requires_tool_call` in each provider's format."""

import pytest
from msgspec.structs import replace

from tests.models.test_formats import CHAT, TURN, complete_turn
from tests.support.providers import RawResponse

FORCED_TURN = replace(TURN, requires_tool_call=True)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("openai", "required"), (CHAT, "required"), ("anthropic", {"type": "any"})],
)
async def test_required_call_is_sent_as_tool_choice(provider, kind, expected):
    await complete_turn(provider, kind, "Hi", turn=FORCED_TURN)
    assert provider.requests[-1]["tool_choice"] == expected


@pytest.mark.parametrize("kind", [CHAT, "anthropic"])
async def test_rejected_tool_choice_is_dropped(provider, kind):
    rejection = RawResponse({"error": {"message": "Thinking does not support tool_choice."}}, 400)
    await complete_turn(provider, kind, rejection, "Hi", turn=FORCED_TURN)
    assert ["tool_choice" in body for body in provider.requests] == [True, False]
