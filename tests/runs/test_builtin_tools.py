import pytest

from tests.support.runs import Gate, list_event_data, look_up
from zupflow.adapters.sql.runs.effects import EFFECT_WRITERS
from zupflow.core.errors import NotFound
from zupflow.core.tools.outcomes import Effect, ToolResult
from zupflow.services.runs import builtin_registry
from zupflow.services.runs.builtin_tools import BuiltinTool
from zupflow.testing import call


class SaveNote(Effect, frozen=True):
    text: str


@pytest.fixture
def register_tool(monkeypatch):
    def register_handler(handle_call):
        tool = BuiltinTool(
            name="save_note",
            description="Saves a note.",
            parameters={"type": "object", "required": ["text"]},
            is_offered=lambda setup, snapshot: snapshot.run.user == "ada",
            handle_call=handle_call,
        )
        monkeypatch.setattr(builtin_registry, "BUILTIN_TOOLS", [tool])

    return register_handler


async def test_effect_is_written_once_when_handler_is_repeated_after_crash(
    zf, register_tool, monkeypatch
):
    gate, written_notes = Gate(), []

    async def save_note(request):
        await gate.slow()
        effect = SaveNote(request.arguments["text"])
        return ToolResult("Saved.", data={"count": 1}, effects=(effect,))

    register_tool(save_note)
    monkeypatch.setitem(
        EFFECT_WRITERS, SaveNote, lambda tx, scope, run, effect: written_notes.append(effect.text)
    )
    zf.model.script(call("save_note", text="tea"), "Done.")
    run = await zf.run(await zf.agent(), user="ada")
    assert gate.inside == 1
    await zf.restart()
    gate.opened.set()
    await zf.advance(35)
    assert (await zf.read(run))["status"] == "completed"
    assert written_notes == ["tea"]
    [result] = await list_event_data(zf, run, "tool_call.completed")
    assert (result["kind"], result["result"], result["data"]) == ("builtin", "Saved.", {"count": 1})


async def test_invalid_arguments_and_handler_errors_become_error_results(zf, register_tool):
    async def save_note(request):
        raise NotFound("note", "note_1")

    register_tool(save_note)
    zf.model.script([call("save_note"), call("save_note", text="tea")], "Done.")
    run = await zf.run(await zf.agent(), user="ada")
    invalid, missing = await list_event_data(zf, run, "tool_call.failed")
    assert invalid["rule"] == "invalid_arguments"
    assert "note_1" in missing["result"]


async def test_tool_that_is_not_offered_cannot_be_called(zf, register_tool):
    register_tool(None)
    zf.model.script(call("save_note", text="tea"), "Done.")
    run = await zf.run(await zf.agent(await zf.app(look_up)), user="bob")
    assert [tool.name for tool in zf.model.turns[0].tools] == ["shop__look_up"]
    assert (await list_event_data(zf, run, "tool_call.failed"))[0]["rule"] == "not_granted"
