"""The React example in Chromium, with its own backend."""

import os
import subprocess
from functools import partial
from pathlib import Path

import trio
from playwright.sync_api import expect

from tests.support.console import run_in_chromium

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples/react"


async def test_each_customer_has_its_own_chat(zf, node_environment, nursery):
    await trio.run_process(["npm", "run", "--silent", "build"], cwd=EXAMPLE_DIRECTORY)
    backend = await nursery.start(
        partial(
            trio.run_process,
            ["node", EXAMPLE_DIRECTORY / "dist/server.js"],
            env=node_environment | {"PORT": "0"},
            stdout=subprocess.PIPE,
        )
    )
    origin = (await backend.stdout.receive_some()).decode().split()[-1]

    def steps(page):
        messages = page.get_by_role("log").locator("p")
        page.goto(origin)
        page.get_by_role("button", name="Sign in to Example Bakery").click()
        page.get_by_role("button", name="Open orders").click()
        expect(page.get_by_role("heading")).to_have_text("Example Bakery: Orders")
        bakery_texts = ["Welcome to Example Bakery.", "Open orders", "The page is open."]
        expect(messages).to_have_text(bakery_texts)
        if output_directory := os.environ.get("ZUPFLOW_TEST_SCREENSHOTS"):
            page.screenshot(path=f"{output_directory}/react-example.png")

        page.get_by_role("button", name="Sign in to Example Garage").click()
        expect(messages).to_have_text(["Welcome to Example Garage."])
        page.get_by_label("Message").fill("Tyres")
        page.keyboard.press("Enter")
        garage_texts = ["Welcome to Example Garage.", "Tyres", "You said: Tyres"]
        expect(messages).to_have_text(garage_texts)
        page.reload()
        expect(messages).to_have_text(garage_texts)
        page.get_by_role("button", name="Sign in to Example Bakery").click()
        expect(messages).to_have_text(bakery_texts)

    await run_in_chromium(steps)
    runs = (await zf.org.get("/runs"))["data"]
    workspaces = (await zf.org.get("/workspaces"))["data"]
    customers = {workspace["id"]: workspace["external_id"] for workspace in workspaces}
    assert [(customers[run["workspace_id"]], run["summary"]) for run in runs] == [
        ("garage", "Tyres"),
        ("bakery", "Open orders"),
    ]
