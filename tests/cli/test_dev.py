import json
import signal
import stat

import httpx

from tests.support.commands import OLLAMA_URL, ROOT, serve_ollama, start_dev_server
from tests.support.telegram import FakeTelegramApi
from zupflow.client import AsyncZupflow

EXAMPLE = (ROOT / "examples/bot.py").read_text()
ASYNCIO_TOOL_SOURCE = '''
import asyncio
from actors import PRICE

@zupflow.tool(level="allow", repeatable=True)
async def look_up_order(order: int, currency: str = "EUR") -> str:
    """Say what an order cost."""
    await asyncio.gather(asyncio.sleep(0.001))
    return f"{PRICE} {currency}"
'''


def respond_with_order_lookup(body):
    last = body["messages"][-1]
    return last["content"] if last["role"] == "tool" else ("look_up_order", {"order": 7})


async def wait_for_client(process, file, http):
    url = json.loads(await process.wait_for_line('"started"'))["url"]
    key = file.parent / ".zupflow/bot/api-key"
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    return AsyncZupflow(key.read_text(), url, http=http)


async def run_agent(client):
    [agent] = [record async for record in client.agents.list()]
    return await client.runs.wait((await client.runs.create(agent.id, "Order 7?")).id)


async def test_dev_server_reloads_on_save_and_retains_data_across_restarts(tmp_path):
    assert len(EXAMPLE.splitlines()) <= 15
    # A user's module may have this name.
    file, price_module = (tmp_path / "bot.py", tmp_path / "actors.py")
    async with (
        serve_ollama(respond_with_order_lookup) as model,
        serve_ollama(lambda _: "From elsewhere") as other,
        httpx.AsyncClient(trust_env=False) as http,
    ):
        first = EXAMPLE.replace(OLLAMA_URL, model)
        file.write_bytes(b"\xef\xbb\xbf" + first.replace("\n", "\r\n").encode())
        async with start_dev_server(file, ZUPFLOW_OUTBOUND_ALLOW="127.0.0.1") as process:
            client = await wait_for_client(process, file, http)
            assert "one teapot" in (await run_agent(client)).output
            assert not (await client.checks.url(other)).ok
            assert "the listed" in (await client.checks.url("https://shop.example")).reason

            file.write_text(first + "def broken(:\n")
            assert "line 14" in await process.wait_for_line("SyntaxError")
            assert "one teapot" in (await run_agent(client)).output

            price_module.write_text("PRICE = 38")
            file.write_text(second := first + ASYNCIO_TOOL_SOURCE)
            await process.wait_for_line('"reloaded"')
            assert (await run_agent(client)).output == "38 EUR"
            [app] = [record async for record in client.apps.list()]
            assert (await client.apps.levels(app.id)).repeatable == ["look_up_order"]

            price_module.write_text("PRICE = 39")
            await process.wait_for_line('"reloaded"')
            assert (await run_agent(client)).output == "39 EUR"

            file.write_text(second.replace(model, other))
            await process.wait_for_line('"reloaded"')
            assert (await run_agent(client)).output == "From elsewhere"
            assert not (await client.checks.url(model)).ok

            file.write_text(second.replace('level="allow", ', ""))
            await process.wait_for_line('"reloaded"')
            [approval] = (run := await run_agent(client)).pending_approvals
            assert len([record async for record in client.model_connections.list()]) == 1
            process.process.send_signal(signal.SIGINT)
            assert await process.process.wait() == 0

        async with start_dev_server(file) as process:
            client = await wait_for_client(process, file, http)
            await client.runs.decide(run.id, approval.call_id, "approved")
            assert (await client.runs.wait(run.id)).output == "39 EUR"


async def test_telegram_token_creates_telegram_connection(tmp_path):
    file = tmp_path / "bot.py"
    async with (
        serve_ollama(respond_with_order_lookup) as model,
        FakeTelegramApi.serve() as telegram,
    ):
        file.write_text(
            f"{EXAMPLE.replace(OLLAMA_URL, model)}TELEGRAM_TOKEN = {telegram.token!r}\n"
        )
        async with start_dev_server(file, ZUPFLOW_TELEGRAM_API_URL=telegram.url) as process:
            await process.wait_for_line('"started"')
            await telegram.deliver(telegram.message("Order 7?", user=7))
            await telegram.until(lambda: telegram.texts(7))
            assert "one teapot" in telegram.texts(7)[0]


async def test_invalid_bot_file_exits_with_error_message(tmp_path):
    (file := tmp_path / "bot.py").write_text('MODEL = "your-model"\nPROVIDER = "openai"\n')
    async with start_dev_server(file) as process:
        await process.wait_for_line("API_KEY: Required for the provider openai.")
        assert await process.process.wait() == 1
