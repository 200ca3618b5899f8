"""Paging and searching a tool result that a request does not hold in full."""

import re

import pytest

from tests.support.runs import list_event_data
from zupflow.testing import call

ROWS = "".join(f"Order {number}: Grüße {number * 7}\n" for number in range(5000))


def export():
    return ROWS


def get_result_id(turn):
    return re.findall(r'result_id "(.+?)"', "".join(message.text for message in turn.messages))[0]


def call_on_result(tool, **arguments):
    return lambda turn: call(tool, result_id=get_result_id(turn), **arguments)


def echo_result(turn):
    return turn.messages[-1].text


@pytest.mark.both_databases
async def test_an_oversized_result_is_stored_whole_and_its_pages_add_up_to_it(zf):
    def read_next_page(turn):
        if "last page" in (text := turn.messages[-1].text):
            return "Done."
        offset = re.search(r"next page is at offset (\d+)", text)
        return call_on_result("read_tool_result", offset=int(offset[1]) if offset else 0)(turn)

    zf.model.script(call("export"), read_next_page)
    run = await zf.run(await zf.agent(await zf.app(export)))

    stored, *pages = await list_event_data(zf, run, "tool_call.completed")
    assert (stored["result"], stored["shown_characters"]) == (ROWS, 50_000)
    assert "".join(page["result"].partition("\n")[2] for page in pages) == ROWS
    first, second, *_ = zf.model.turns
    assert len(second.messages[-1].text) < 50_200
    assert [tool.name for tool in first.tools] == ["shop__export"]
    assert [tool.name for tool in second.tools][1:] == ["read_tool_result", "search_tool_result"]


@pytest.mark.both_databases
async def test_a_later_run_searches_a_stubbed_result_after_a_restart(zf):
    agent = await zf.agent(await zf.app(export))
    zf.model.script(call("export"), "Exported.")
    await zf.run(agent, session_id="s")
    await zf.restart()

    zf.model.script(call_on_result("search_tool_result", query="ORDER 4321: GRÜ"), echo_result)
    run = await zf.run(agent, session_id="s")
    assert "Order 4321: Grüße 30247" in run["output"] and len(run["output"]) < 400

    zf.model.script(call_on_result("search_tool_result", query="order"), echo_result)
    run = await zf.run(agent, session_id="s")
    assert "more matches" in run["output"] and len(run["output"]) < 8200


@pytest.mark.parametrize("result_id", ["1.1.1", "1.2.0", "2.1.0", "0.1.0", "call_1"])
async def test_an_id_reaches_no_result_of_another_session(zf, result_id):
    agent = await zf.agent(await zf.app(export))
    zf.model.script(call("export"), "Exported.")
    for fields in ({}, {"session_id": "other"}, {"session_id": "other"}):
        await zf.run(agent, **fields)

    zf.model.script(call("export"), call("read_tool_result", result_id=result_id), "Done.")
    run = await zf.run(agent, session_id="s")

    [failure] = await list_event_data(zf, run, "tool_call.failed")
    assert failure["code"] == "tool_error" and "Order" not in failure["result"]
