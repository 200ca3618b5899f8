"""The `zupflow demo` command."""

import click

from zupflow.cli.running import run_with_settings


@click.command()
@click.option("--stay", is_flag=True, help="Leave the server running afterwards.")
def demo(stay: bool) -> None:
    """Watch two agents' refund survive kill -9. Needs no key and no network."""
    import os

    from zupflow.demo import story

    listen = os.environ.get("ZUPFLOW_LISTEN") or "127.0.0.1:0"
    run_with_settings(lambda _: story.run_demo(stay=stay, listen=listen))
