"""The support example on a server process with a fake Telegram API, killed between steps."""

from itertools import groupby
from pathlib import Path

import pytest

from tests.support.flows import publish_flow
from tests.support.loopback import serve_app
from tests.support.telegram import FakeTelegramApi
from zupflow.core.formats.documents import read_document
from zupflow.testing.process import serve_process
from zupflow.toolserver import ToolServer

SUPPORT = Path(__file__).parents[2] / "examples/flows/support.yaml"


async def set_up_support_flow(server, tools, url):
    org = server.org
    app = await org.post("/apps", key="shop", name="Shop", mcp_url=f"{url}/mcp", auth="token")
    await org.patch(f"/apps/{app['id']}/tool-levels", levels={"look_up_order": "allow"})
    await server.ws.post("/installations", app_id=app["id"], token=tools.token)
    connection = await org.post("/model-connections", provider="openai", api_key="k")
    model = await org.post("/models", connection_id=connection["id"], name="scripted")
    await org.post("/agents", name="Support", instructions="", model_id=model["id"])
    flow = await publish_flow(org, read_document(SUPPORT.read_bytes()).value, "support")
    await org.post(f"/flows/{flow['id']}/grants", app_id=app["id"], tools=["look_up_order"])
    body = {"credentials": FakeTelegramApi.credentials, "default_flow_id": flow["id"]}
    await server.ws.post("/connections", provider="telegram", **body)


@pytest.mark.sqlite
async def test_support_flow_resumes_after_kill_at_every_step(tmp_path):
    looked_up = []

    async def look_up_order(number: str) -> dict:
        looked_up.append(number)
        return {"status": "on its way"}

    tools = ToolServer([look_up_order])
    async with (
        serve_app(tools.app) as url,
        FakeTelegramApi.serve() as telegram,
        serve_process(tmp_path, telegram_api_url=telegram.url, model_provider="scripted") as server,
    ):
        await set_up_support_flow(server, tools, url)

        async def restart_and_deliver(update, reply):
            await server.restart()
            await telegram.deliver(update)
            await telegram.until(lambda: any(reply in text for text in telegram.texts(1)))
            return telegram.posts[-1]

        menu = await restart_and_deliver(telegram.message("/start"), "How can we help?")
        await restart_and_deliver(telegram.press(menu, "Track an order"), "order number?")
        await restart_and_deliver(telegram.message("#1042"), "is on its way")
        await restart_and_deliver(telegram.message("Nope"), "like to know?")
        # The scripted model echoes its input, so it hands back with the first outcome in it.
        await restart_and_deliver(
            telegram.message("A person! [[done: needs_person]]"), "fetching a colleague"
        )

        await server.restart()
        (session,) = (await server.ws.get("/flow-sessions", status="handed_off"))["data"]
        await server.ws.post(f"/flow-sessions/{session['id']}/reply", text="It comes today.")
        await server.ws.post(f"/flow-sessions/{session['id']}/hand-back")
        await server.restart()
        await telegram.until(lambda: "Thank you" in telegram.posts[-1].text)

        # Telegram cannot confirm delivery, so a post interrupted by a kill is sent twice.
        assert [text[:14] for text, _ in groupby(telegram.texts(1))] == [
            *("Hello! How can", "What is your o", "Order #1042 is", "What would you"),
            *("You said: The ", "I am fetching ", "It comes today", "Thank you! Sen"),
        ]
        assert looked_up == ["1042"]
        assert [record["status"] for record in (await server.ws.get("/flow-sessions"))["data"]] == [
            "completed"
        ]
        assert [
            log_record for log_record in server.logs if log_record.get("level") == "error"
        ] == []
