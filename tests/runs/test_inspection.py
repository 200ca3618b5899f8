"""The inspector's access rule, its edge cases, and its use from the CLI and the Console."""

import pytest

from tests.support.commands import CommandRunner
from tests.support.console import ConsoleClient
from tests.support.identity import create_key_secret
from tests.support.runs import expect_api_error, look_up
from zupflow.ports.models import ProviderError
from zupflow.testing import call
from zupflow.testing.harness import Api


async def inspect(api, run, turn=1):
    return await api.get(f"/runs/{run['id']}/turns/{turn}/request")


def get_contents(request):
    return [message["content"] for message in request["messages"]]


async def test_a_workspace_key_inspects_only_agents_whose_instructions_it_may_read(zf):
    shared = await zf.agent(context_template="Internal {{ user }}")
    own = await zf.ws.post("/agents", name="Own", instructions="Mine.", model_id=shared["model_id"])
    customer = Api(zf.http, zf.ws.path, await create_key_secret(zf, "viewer", zf.scope))
    run = await zf.run(shared)

    assert (await inspect(customer, await zf.run(own)))["instructions"].startswith("Mine.")
    with expect_api_error(403):
        await inspect(customer, run)
    visible = await customer.get(f"/agents/{shared['id']}"), await zf.events(run)
    assert "Internal" not in str(visible)


async def test_a_turn_that_does_not_exist_is_not_found(zf):
    run = await zf.run(await zf.agent())
    for turn in (0, 2, "first", 10**30):
        with expect_api_error(404):
            await inspect(zf.ws, run, turn)


@pytest.mark.both_databases
async def test_requests_stay_exact_when_a_failed_run_is_retried(zf):
    agent = await zf.agent(await zf.app(look_up))
    zf.model.script(call("look_up", order=1), ProviderError("invalid_turn", "Refused."))
    failed = await zf.run(agent, "First", session_id="s")
    unanswered = await inspect(zf.ws, failed, 2)
    assert not unanswered["exact"] and len(unanswered["messages"]) == 3
    zf.model.script("Done.")
    second = await zf.run(agent, "Second", session_id="s")
    await zf.org.patch(f"/agents/{agent['id']}", instructions="Other.")
    retry = await zf.read(await zf.ws.post(f"/runs/{failed['id']}/retry"))
    last = await zf.run(agent, "Last", session_id="s")

    turns = [zf.model.turns[index] for index in (0, 2, 3, 4)]
    for (run, number), turn in zip(
        [(retry, 1), (second, 1), (retry, 2), (last, 1)], turns, strict=True
    ):
        request = await inspect(zf.ws, run, number)
        assert request["exact"] and request["instructions"] == turn.instructions
        assert get_contents(request) == [message.text for message in turn.messages]


async def test_a_request_omits_an_erased_run_and_says_that_it_differs(zf):
    zf.model.script("Noted.")
    agent = await zf.agent()
    first = await zf.run(agent, "Secret", session_id="s")
    second = await zf.run(agent, "Next", session_id="s")
    await zf.ws.delete(f"/runs/{first['id']}")

    request = await inspect(zf.ws, second)

    assert get_contents(request) == ["Next"] and not request["exact"]
    assert "erased" in request["note"]


async def test_the_cli_and_the_console_show_a_request():
    async with CommandRunner.start() as cli:
        zf = cli.zf
        zf.model.script(call("look_up", order=7), "Done.")
        await zf.agent(await zf.app(look_up), name="Support")
        run = await cli.json("run", "Support", "Find it")

        text = (await cli("runs", "show", run["id"], "--turn", "2")).stdout
        console = await ConsoleClient.sign_in(zf)
        page = await console.get(f"/runs/{run['id']}/turns/2/request")

        for expected in ("Be brief.", "workspace_name", "Find it", '"total"', "shop__look_up"):
            assert expected in text and expected in page.text
        printed = await cli.json("runs", "show", run["id"], "--turn", "2")
        assert printed == await inspect(zf.ws, run, 2)


async def test_the_console_links_a_failed_run_to_its_unanswered_request(zf):
    zf.model.script(ProviderError("invalid_turn", "Refused."))
    run = await zf.run(await zf.agent(), "Find it")
    console, path = await ConsoleClient.sign_in(zf), f"/runs/{run['id']}"

    links = (await console.get(path)).links
    assert any(link.endswith(f"{path}/turns/1/request") for link in links)
    assert "No model has answered" in (await console.get(f"{path}/turns/1/request")).text
