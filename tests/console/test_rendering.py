"""Rendering the Console's templates."""

import threading

import jinja2

from zupflow.console import rendering


async def test_templates_are_not_compiled_on_the_event_loop(zf, console, monkeypatch):
    threads_by_name, compile_source = {}, jinja2.Environment.compile

    def record_compilation(environment, source, name, *args):
        threads_by_name[name] = threading.current_thread()
        return compile_source(environment, source, name, *args)

    run = await zf.run(await zf.agent())
    environment = rendering._get_environment.__wrapped__()
    monkeypatch.setattr(rendering, "_get_environment", lambda: environment)
    monkeypatch.setattr(rendering, "_compiled_names", set())
    monkeypatch.setattr(jinja2.Environment, "compile", record_compilation)
    await console.get(f"/runs/{run['id']}")
    assert {"run.html", "page.html", "ui.html", "timeline.html"} <= set(threads_by_name)
    assert threading.current_thread() not in threads_by_name.values()
