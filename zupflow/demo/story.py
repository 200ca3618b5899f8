"""The demo scenario, which drives a server through its public API."""

import signal
import tempfile

import trio

from zupflow import loopback
from zupflow.core.errors import ZupflowError
from zupflow.core.records import Json
from zupflow.demo import model
from zupflow.demo.agents import TIMEOUT_SECONDS, create_agents
from zupflow.demo.output import RunTreePrinter, console, print_answer, print_heading, print_row
from zupflow.demo.shop import Shop
from zupflow.tasks import open_background_nursery
from zupflow.testing.harness import Api
from zupflow.testing.process import ServerProcess, serve_process
from zupflow.toolserver import ToolServer

_USER = "u7"
_QUESTION = "My teapot arrived broken. Please refund order 1042. I prefer email."
_LATER_QUESTION = "How will you contact me?"
_NEW_INSTRUCTIONS = "Help the shop's customers. Apologize when something went wrong."


async def run_demo(*, stay: bool, listen: str) -> None:
    """Run the demo in a temporary directory, with the server on the address `listen`.

    With `stay`, the server continues after the scenario until a signal arrives.
    """
    with (
        tempfile.TemporaryDirectory(prefix="zupflow-demo-") as directory,
        trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals,
    ):
        async with open_background_nursery() as nursery:

            async def run_and_stop() -> None:
                await _run_scenario(nursery, directory, stay, listen)
                nursery.cancel_scope.cancel()

            nursery.start_soon(run_and_stop)
            await anext(signals)


async def _run_scenario(nursery: trio.Nursery, directory: str, stay: bool, listen: str) -> None:
    shop = Shop()
    tools = ToolServer([shop.look_up_order, shop.refund_order])
    mcp_url = await nursery.start(tools.serve)
    model_url = f"{await nursery.start(loopback.serve_app, model.app)}/v1"
    print_heading("1. Start a server with two agents")
    async with serve_process(directory, listen=listen) as server:
        print_row("server", f"{server.url}, process {server.process.pid}")
        print_row("MCP server", f"{mcp_url}: look_up_order is allowed, refund_order needs approval")
        print_row("model", f"{model_url}: a rule-based stand-in, so no key is needed")
        agent = await create_agents(server, tools, mcp_url, model_url)
        print_row(
            "agents", "Support reads the returns policy and has memory. Billing has the tools."
        )
        await _replay_refund(server, await _run_refund(server, agent, shop))
        await _ask_from_memory(server, agent)
        if len(shop.refunds) != 1:
            raise ZupflowError(f"The shop made {len(shop.refunds)} refunds, and not one.")
        console.print(
            "\nThe shop's own ledger shows that the refund was made once.", style="bold green"
        )
        if stay:
            await _print_access_details(server, agent)
            await trio.sleep_forever()
        console.print("To inspect these runs in the Console, run `zupflow demo --stay`.")


async def _run_refund(server: ServerProcess, agent: Json, shop: Shop) -> Json:
    print_heading("2. A user asks for a refund")
    print_row("user", _QUESTION)
    run = await server.ws.post(f"/agents/{agent['id']}/runs", input=_QUESTION, user=_USER)
    printer = RunTreePrinter(server.ws, run["id"])
    await _wait_for_status(server.ws, run, "waiting_for_approval")
    await printer.print_new_events()

    print_heading("3. The server is killed while both agents wait")
    await server.kill()
    print_row("kill -9", f"process {server.process.pid} is gone", "red")
    await server.start()
    print_row("server", f"{server.url}, process {server.process.pid}, on the same database")
    run = await server.ws.get(f"/runs/{run['id']}")
    print_row("run", f"{run['status']}, with {len(shop.refunds)} refunds made so far")

    print_heading("4. The refund is approved")
    call_id = run["pending_approvals"][0]["call_id"]
    await server.ws.post(f"/runs/{run['id']}/approvals", call_id=call_id, decision="approved")
    run = await _wait_for_status(server.ws, run, "completed")
    await printer.print_new_events()
    print_answer(run)
    return run


async def _replay_refund(server: ServerProcess, run: Json) -> None:
    print_heading("5. The run is replayed with new instructions, and can call no tool")
    print_row("instructions", _NEW_INSTRUCTIONS)
    replay = await server.ws.post(f"/runs/{run['id']}/replays", instructions=_NEW_INSTRUCTIONS)
    replay = await _wait_for_status(server.ws, replay, "completed")
    print_row("Support says", replay["output"])
    print_row("replay", f"used recorded results, with {len(replay['divergences'])} divergences")


async def _ask_from_memory(server: ServerProcess, agent: Json) -> None:
    print_heading("6. The agent remembers the user, in this customer's workspace only")
    print_row("user", _LATER_QUESTION)
    created = await server.org.post("/workspaces", name="Another customer")
    other = Api(server.http, f"/v1/workspaces/{created['id']}", server.org.key)
    for label, workspace in (("same customer", server.ws), ("another one", other)):
        run = await workspace.post(f"/agents/{agent['id']}/runs", input=_LATER_QUESTION, user=_USER)
        print_row(label, (await _wait_for_status(workspace, run, "completed"))["output"])


async def _wait_for_status(workspace: Api, run: Json, expected: str) -> Json:
    settled_run: Json = await workspace.get(f"/runs/{run['id']}", wait=TIMEOUT_SECONDS)
    if settled_run["status"] != expected:
        raise ZupflowError(
            f"The run is {settled_run['status']}, not {expected}: {settled_run['error']}"
        )
    return settled_run


async def _print_access_details(server: ServerProcess, agent: Json) -> None:
    print_heading("Still serving. Ctrl-C stops it and deletes its data.")
    # `login` builds its link from this setting, in which the port may be 0.
    server.env["ZUPFLOW_LISTEN"] = server.url.removeprefix("http://")
    print_row("Console", (await server.run_command("login")).strip())
    print_row("API", f"{server.url}/openapi.json")
    for name, value in (server.credentials | {"agent_id": agent["id"]}).items():
        print_row(name, value)
    console.print(
        f"\n  curl '{server.url}{server.ws.path}/agents/{agent['id']}/runs?wait=10' \\\n"
        f"    -H 'Authorization: Bearer {server.ws.key}' \\\n"
        """    -H 'Content-Type: application/json' -d '{"input": "Refund order 1042"}'"""
    )
