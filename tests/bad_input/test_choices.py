"""The error for an invalid enum value lists the valid values."""

import pytest

from tests.support.runs import look_up
from zupflow.testing import ApiError


async def get_field_errors(request):
    with pytest.raises(ApiError) as caught:
        await request
    assert caught.value.status == 400
    return caught.value.error["fields"]


async def test_invalid_enum_value_error_lists_valid_values(zf):
    assert await get_field_errors(
        zf.org.post("/invitations", email="a@b.example", role="Admin")
    ) == {
        "role": "Invalid enum value 'Admin'. Use one of: admin, developer, operator, owner, viewer."
    }


async def test_valid_values_are_listed_for_queries_list_items_map_values_and_keys(zf):
    levels_path = f"/apps/{(await zf.app(look_up))['id']}/tool-levels"
    rule = {"tool": "look_up", "when": "true", "level": "no"}
    for request, field, choice in [
        (zf.ws.get("/runs", status="done"), "status", "waiting_for_approval"),
        (zf.org.patch(levels_path, rules=[rule]), "rules[0].level", "deny"),
        (
            zf.org.patch(levels_path, levels={"look_up": "yes"}),
            "levels[...]",
            "allow, approve, deny",
        ),
        (zf.ws.post("/connections", provider="web", notices={"bye": ""}), "notices", "slow_down"),
    ]:
        assert choice in (await get_field_errors(request))[field].partition("Use one of: ")[2]
