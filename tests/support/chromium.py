"""Chromium for browser tests. The headless shell needs about half the full browser's CPU time."""

import queue
import shutil
import threading
from concurrent.futures import Future
from functools import cache, wraps

import pytest
import trio
from trio._threads import PARENT_TASK_DATA

# Only a failing test waits this long, so it can allow for a heavily loaded machine.
TIMEOUT_MS = 60_000


def find_chromium():
    """Return the path of the Chromium executable, or skip the test if there is none."""
    return shutil.which("chromium-headless-shell") or pytest.skip(
        "Chromium is not installed. On Debian: apt install chromium-headless-shell"
    )


def launch_chromium(playwright):
    """Launch Chromium with `playwright`, or skip the test if it is not installed."""
    _configure_playwright()
    return playwright.chromium.launch(executable_path=find_chromium(), args=["--disable-gpu"])


@cache
def _configure_playwright():
    from playwright.sync_api import Locator, expect

    expect.set_options(timeout=TIMEOUT_MS)
    Locator.click = _wait_after_navigation(Locator.click)
    Locator.press = _wait_after_navigation(Locator.press)


def _wait_after_navigation(action):
    """Wrap the `Locator` method `action`, so that a page that it opens is in a known state.

    Playwright would continue before the page's deferred scripts have run. The pointer is moved
    away, because timing decides whether the page sees it, and hovering can defer a live update.
    """

    @wraps(action)
    def run_action(locator, *args, **kwargs):
        page, navigated_frames = locator.page, []

        def record_frame(frame):
            navigated_frames.append(frame)

        page.on("framenavigated", record_frame)
        try:
            action(locator, *args, **kwargs)
        finally:
            page.remove_listener("framenavigated", record_frame)
        if page.main_frame in navigated_frames:
            page.wait_for_load_state("domcontentloaded")
            page.mouse.move(0, 0)

    return run_action


async def run_with_browser(function):
    """Return `function(browser)`, which runs in a thread that can use `trio.from_thread`.

    The tests of one process share the browser. Its contexts are closed after each call.
    """
    find_chromium()

    def submit_and_wait():
        future = Future()
        _start_browser_thread().put((function, dict(vars(PARENT_TASK_DATA)), future))
        return future.result()

    return await trio.to_thread.run_sync(submit_and_wait)


@cache
def _start_browser_thread():
    """Return the request queue of a new thread. Playwright's objects are bound to one thread."""
    requests = queue.SimpleQueue()
    threading.Thread(target=_serve_requests, args=(requests,), daemon=True).start()
    return requests


def _serve_requests(requests):
    """Playwright's driver closes the browser when this process exits."""
    from playwright.sync_api import sync_playwright

    get_browser = cache(lambda: launch_chromium(sync_playwright().start()))
    while True:
        function, trio_thread_state, future = requests.get()
        vars(PARENT_TASK_DATA).update(trio_thread_state)
        try:
            future.set_result(_call_and_close_contexts(function, get_browser()))
        except BaseException as error:
            future.set_exception(error)


def _call_and_close_contexts(function, browser):
    try:
        return function(browser)
    finally:
        for context in browser.contexts:
            context.close()
