"""The server of `zupflow dev`, which reapplies the bot's file whenever it changes."""

import logging
import os
import shlex
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import trio

from zupflow import logs, main
from zupflow.cli import members
from zupflow.cli.bot import APP_KEY, TELEGRAM_CONNECTION_NAME, BotDefinition, BotLoader
from zupflow.cli.knowledge import wait_for_indexing
from zupflow.cli.terminal import escape_control_characters, print_json, print_text
from zupflow.client import Zupflow
from zupflow.core.agents.models import BASE_URLS
from zupflow.core.errors import (
    Conflict,
    StartupError,
    Unauthenticated,
    ValidationError,
    ZupflowError,
)
from zupflow.core.outbound import OutboundRules
from zupflow.core.settings import Settings
from zupflow.manifests.applying import apply_manifest
from zupflow.manifests.entries import ManifestError
from zupflow.manifests.knowledge_sync import DIRECTORY_KEY, plan_sync
from zupflow.services.tenancy import access, organizations
from zupflow.tasks import open_background_nursery
from zupflow.toolserver import ToolServer

_POLL_SECONDS = 0.2
_DISCOVERY_TIMEOUT_SECONDS = 20


class DevServer:
    """Runs a node and a tool server for the bot `file`, with their data in `.zupflow` beside it."""

    def __init__(self, file: Path, settings: Settings, as_json: bool) -> None:
        self._file, self._shell_settings, self._as_json = file, settings, as_json
        self._data_directory = file.parent / ".zupflow" / file.stem
        self._listen_address = settings.listen
        self._loader = BotLoader(file)
        self._tool_server = ToolServer([])
        self._has_started = False

    async def run(self) -> None:
        """Serve until SIGINT or SIGTERM."""
        _configure_logs()
        with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            async with open_background_nursery() as nursery:
                self._mcp_url = await nursery.start(self._tool_server.serve)
                nursery.start_soon(self._serve_forever)
                await anext(signals)

    async def _serve_forever(self) -> None:
        bot = await self._load_bot()
        self._data_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self._data_directory.parent / ".gitignore").write_text("*\n")
        while True:
            bot = await self._serve_until_hosts_change(bot)

    async def _serve_until_hosts_change(self, bot: BotDefinition) -> BotDefinition:
        """Serve `bot` until a reload changes the outbound allowlist. Return the new bot."""
        settings = self._build_settings(bot)
        self._tool_server.tools = bot.tools
        async with main.open_node(settings) as node, open_background_nursery() as nursery:
            try:
                url = (await nursery.start(node.listen, self._listen_address))[0]
            except* OSError:
                message = (
                    f"{self._listen_address} is taken. Set ZUPFLOW_LISTEN to another host:port."
                )
                raise StartupError(message) from None
            self._listen_address, key = (
                url.removeprefix("http://"),
                await self._load_or_create_api_key(node),
            )
            self._write_environment(url, key, settings)
            with httpx.Client(trust_env=False) as http:
                client = Zupflow(key, url, http=http)
                while self._build_settings(bot).outbound_allow == settings.outbound_allow:
                    await self._activate_bot(bot, client, node)
                    bot = await self._wait_for_next_version()
            await node.shut_down()
        return bot

    def _build_settings(self, bot: BotDefinition) -> Settings:
        """Return settings for `bot`. The shell's may be for production, so most are ignored."""
        telegram_url = self._shell_settings.telegram_api_url
        model_url = bot.settings["BASE_URL"] or BASE_URLS.get(bot.settings["PROVIDER"])
        addresses = self._mcp_url, model_url, bot.settings["TELEGRAM_TOKEN"] and telegram_url
        return Settings(
            database=str(self._data_directory.absolute() / "zupflow.db"),
            outbound_allow=tuple(_parse_host_and_port(url) for url in addresses if url),
            outbound_public=False,
            model_provider=self._shell_settings.model_provider,
            telegram_api_url=telegram_url,
            shutdown_seconds=2,
        )

    async def _load_bot(self) -> BotDefinition:
        bot = await trio.to_thread.run_sync(self._loader.load_bot, abandon_on_cancel=True)
        try:
            bot.build_manifest(self._mcp_url, self._tool_server.token)
            self._build_settings(bot)
        except ManifestError as manifest_error:
            raise ValidationError(self._format_manifest_error(manifest_error)) from None
        return bot

    def _format_manifest_error(self, manifest_error: ManifestError) -> str:
        variables = {"name": "MODEL", "bot_token": "TELEGRAM_TOKEN"}
        field_errors = (
            (detail.path.rpartition(".")[2], detail.message) for detail in manifest_error.errors
        )
        return "\n".join(
            f"{self._file}: {variables.get(name, name.upper())}: {message}"
            for name, message in field_errors
        )

    async def _wait_for_next_version(self) -> BotDefinition:
        while True:
            await trio.sleep(_POLL_SECONDS)
            if self._loader.has_changed():
                await trio.sleep(_POLL_SECONDS / 4)  # for the editor to finish writing
                try:
                    return await self._load_bot()
                except ValidationError as error:
                    self._print_event(
                        "fault", f"{error.message}\nThe last good version is still running."
                    )

    async def _activate_bot(self, bot: BotDefinition, client: Zupflow, node: main.Node) -> None:
        try:
            await trio.to_thread.run_sync(self._apply_manifest, bot, client, abandon_on_cancel=True)
        except (ManifestError, ZupflowError) as error:
            message = (
                self._format_manifest_error(error)
                if isinstance(error, ManifestError)
                else error.message
            )
            self._print_event("fault", f"{message}\nSave the file to try again.")
            return
        tools = ", ".join(f"{name} ({tool.options.level})" for name, tool in bot.tools.items())
        if self._has_started:
            self._print_event("reloaded", f"Reloaded. Tools: {tools or 'none'}", url=client.url)
            return
        self._has_started, environment_file = True, str(self._data_directory / "env")
        lines = [
            f"The agent {self._file.stem} is running at {client.url}. Tools: {tools or 'none'}",
            f"In another terminal:  source {shlex.quote(environment_file)} && zupflow chat",
        ]
        if sys.stdout.isatty():
            lines.append(f"Console: {await members.create_sign_in_link(node.services, client.url)}")
        self._print_event("started", "\n".join(lines), url=client.url, env=environment_file)

    def _apply_manifest(self, bot: BotDefinition, client: Zupflow) -> None:
        manifest = bot.build_manifest(self._mcp_url, self._tool_server.token)
        ids = apply_manifest(client, manifest, lambda _: None)
        # After the levels are applied, so that new code never runs at its old level.
        self._tool_server.tools = bot.tools
        if _review_tools(client.shared, ids["app", APP_KEY]):
            # A changed definition clears `repeatable`, so apply it again.
            apply_manifest(client, manifest, lambda _: None)
        _remove_obsolete_resources(client, self._file.stem, {*ids.values()})
        if base_id := ids.get(("knowledge_base", self._file.stem)):
            self._finish_sync(client.shared, base_id, self._file.parent / bot.settings["KNOWLEDGE"])

    def _finish_sync(self, client: Zupflow, base_id: str, directory: Path) -> None:
        """Delete the documents whose files are not in `directory`, and wait for the others."""
        documents = list(client.documents.list(base_id))
        external_ids = plan_sync(directory, documents).external_ids
        for document in documents:
            if DIRECTORY_KEY in document.metadata and document.external_id not in external_ids:
                client.documents.delete(base_id, document.id)
        for document in wait_for_indexing(client, base_id, external_ids, lambda _line: None):
            if document.error:
                self._print_event("fault", f"{document.external_id}: {document.error.message}")

    async def _load_or_create_api_key(self, node: main.Node) -> str:
        """Return the API key, reused across restarts so that other terminals keep working."""
        file = self._data_directory / "api-key"
        try:
            await access.authenticate_api_key(node.services, key := file.read_text())
        except (FileNotFoundError, Unauthenticated):
            key = (await organizations.initialize_organization(node.services, "sandbox"))["api_key"]
            _write_private_file(file, key)
        return key

    def _write_environment(self, url: str, key: str, settings: Settings) -> None:
        values = {
            "URL": url,
            "API_KEY": key,
            "DATABASE": settings.database,
            "LISTEN": self._listen_address,
        }
        lines = [f"export ZUPFLOW_{name}={shlex.quote(value)}\n" for name, value in values.items()]
        _write_private_file(self._data_directory / "env", "".join(lines))

    def _print_event(self, event: str, message: str, **extra_fields: str) -> None:
        if self._as_json:
            print_json({"event": event, "message": message, **extra_fields})
        else:
            print_text(message, "red" if event == "fault" else None, err=event == "fault")


def _review_tools(client: Zupflow, app_id: str) -> bool:
    """Run discovery and approve the changed tools of `app_id`. Return whether any changed."""
    installation_id = client.apps.get(app_id).installation_id or ""
    previous_discovery = client.installations.discover(installation_id).discovered_at
    deadline = time.monotonic() + _DISCOVERY_TIMEOUT_SECONDS
    while (
        installation := client.installations.get(installation_id)
    ).discovered_at == previous_discovery:
        if time.monotonic() > deadline:
            raise ValidationError(
                f"Tool discovery did not finish within {_DISCOVERY_TIMEOUT_SECONDS} seconds. "
                f"{installation.error or ''}"
            )
        time.sleep(0.05)
    changed_tools = [
        tool for tool in client.installations.tools(installation_id) if tool.status != "active"
    ]
    for tool in changed_tools:
        client.apps.review(app_id, tool.hash)
    return bool(changed_tools)


def _remove_obsolete_resources(client: Zupflow, name: str, used_ids: set[str]) -> None:
    """Disable or delete what earlier versions of the file created, but nothing from the Console."""
    for connection in client.connections.list(q=TELEGRAM_CONNECTION_NAME):
        if connection.name.startswith(TELEGRAM_CONNECTION_NAME) and connection.id not in used_ids:
            client.connections.update(connection.id, enabled=False)
    connection_ids = {
        model_connection.id
        for model_connection in client.model_connections.list()
        if model_connection.name == name
    }
    for model in list(client.models.list()):
        if model.connection_id in connection_ids and model.id not in used_ids:
            with suppress(Conflict):  # Another agent uses it.
                client.models.delete(model.id)
                client.model_connections.delete(model.connection_id)


def _parse_host_and_port(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        port = parts.port or {"http": 80, "https": 443}[parts.scheme]
        host = parts.hostname or ""
        OutboundRules([address := f"[{host}]:{port}" if ":" in host else f"{host}:{port}"])
    except (KeyError, ValueError):
        raise ValidationError("Write BASE_URL like http://localhost:11434/v1.") from None
    return address


def _write_private_file(file: Path, text: str) -> None:
    with open(file, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
        stream.write(text)


class _EscapingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return escape_control_characters(super().format(record))


def _configure_logs() -> None:
    """Configure logging. Unlike the server's logs, the tools' logs include exception messages."""
    logs.configure_logging("warning")
    handler, logger = logging.StreamHandler(), logging.getLogger("zupflow.toolserver")
    handler.setFormatter(_EscapingFormatter())
    logger.handlers, logger.propagate = [handler], False
