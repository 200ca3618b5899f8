"""Steps on the page of the `site` fixture, which embeds the chat widget."""

import os


def open_widget(site, page):
    page.goto(site.origin)
    page.get_by_role("button", name="Open chat").press("Enter")


def send_text(page, text):
    page.get_by_role("textbox", name="Message").fill(text)
    page.keyboard.press("Enter")


def get_bubbles(page):
    return page.get_by_role("log").locator(".bubble")


def save_screenshot(page, name):
    if output_directory := os.environ.get("ZUPFLOW_TEST_SCREENSHOTS"):
        page.screenshot(path=f"{output_directory}/widget-{name}.png")
