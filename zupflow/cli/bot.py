"""Loads a bot's Python file, detects changes to it, and derives its manifest."""

import asyncio
import functools
import inspect
import re
import sys
import threading
import traceback
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from zupflow.core.errors import ValidationError
from zupflow.core.formats.documents import Document
from zupflow.core.records import Json
from zupflow.function_tool import FunctionTool, build_tool_levels, index_tools
from zupflow.manifests.entries import Manifest, SourceLocation
from zupflow.manifests.reading import read_manifest
from zupflow.tools import get_tool_options

APP_KEY = "bot"
TELEGRAM_CONNECTION_NAME = "dev: Telegram"

_MODULE_NAME = "zupflow_bot"
_STRING_SETTINGS = (
    "MODEL",
    "INSTRUCTIONS",
    "KNOWLEDGE",
    "PROVIDER",
    "BASE_URL",
    "API_KEY",
    "TELEGRAM_TOKEN",
)
_PACKAGE_DIRECTORY = Path(__file__).parents[1]


@dataclass
class BotDefinition:
    """The settings and tools that a bot file declares."""

    file: Path
    settings: dict[str, str] = field(repr=False)
    access_lists: Json
    tools: dict[str, FunctionTool]

    def build_manifest(self, mcp_url: str, token: str) -> Manifest:
        """Return the bot's manifest, for a tool server at `mcp_url` that requires `token`."""
        name, settings = self.file.stem, self.settings
        model = {
            "provider": settings["PROVIDER"] or "openai_compatible",
            "name": settings["MODEL"],
            "base_url": settings["BASE_URL"] or None,
            "api_key": "${API_KEY}" if settings["API_KEY"] else None,
        }
        app = {"mcp_url": mcp_url, "auth": "token", "shared": True, "token": "${TOKEN}"}
        grants = {APP_KEY: {"tools": list(self.tools)}} if self.tools else {}
        agent = {"model": name, "instructions": settings["INSTRUCTIONS"], "grants": grants}
        value: Json = {
            "models": {name: model},
            "apps": {APP_KEY: app | build_tool_levels(self.tools)},
            "agents": {name: agent},
        }
        if settings["KNOWLEDGE"]:
            value["knowledge_bases"] = {name: {"directory": settings["KNOWLEDGE"]}}
            value["agents"][name]["knowledge_bases"] = [name]
        if settings["TELEGRAM_TOKEN"]:
            connection = {"provider": "telegram", "credentials": {"bot_token": "${TELEGRAM_TOKEN}"}}
            # Each bot has its own connection, named by the public ID before the token's colon.
            bot_id_match = re.match(r"\s*(\d+):", settings["TELEGRAM_TOKEN"])
            connection_name = (
                f"{TELEGRAM_CONNECTION_NAME} {bot_id_match[1]}"
                if bot_id_match
                else TELEGRAM_CONNECTION_NAME
            )
            value["connections"] = {
                connection_name: connection | {"agents": [name]} | self.access_lists
            }
        return read_manifest(
            SourceLocation(str(self.file), Document(value, {})), settings | {"TOKEN": token}
        )


class BotLoader:
    """Executes the bot `file` on each load, and reimports the modules from its directory."""

    def __init__(self, file: Path) -> None:
        self._file, self._directory = file, file.absolute().parent
        self._preloaded_modules = set(sys.modules)
        self._file_signatures: dict[Path, object] = {file: None}
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        sys.path.insert(0, str(self._directory))
        sys.dont_write_bytecode = True  # Cached bytecode misses a second save within a second.

    def has_changed(self) -> bool:
        """Return whether a watched file has changed since the last load."""
        return any(
            _get_file_signature(file) != signature
            for file, signature in self._file_signatures.items()
        )

    def load_bot(self) -> BotDefinition:
        """Execute the file and return its definition. It runs user code, so call it in a thread.

        Raises:
            ValidationError: The file raised an exception, or its settings are invalid.
        """
        self._file_signatures = {file: _get_file_signature(file) for file in self._file_signatures}
        for name in self._find_local_modules():
            del sys.modules[name]
        module = sys.modules[_MODULE_NAME] = types.ModuleType(_MODULE_NAME)
        module.__file__ = str(self._file)
        try:
            exec(compile(self._file.read_bytes(), self._file, "exec"), vars(module))
            tool_functions = dict.fromkeys(
                value for value in vars(module).values() if get_tool_options(value)
            )
            tools = index_tools(map(self._make_blocking, tool_functions))
        except (Exception, SystemExit) as error:
            raise ValidationError(self._format_error(error)) from None
        finally:
            self._watch_files(*self._find_local_modules().values())
        bot = _build_bot(self._file, vars(module), tools)
        if bot.settings["KNOWLEDGE"]:
            directory = self._directory / bot.settings["KNOWLEDGE"]
            for path in (directory, *directory.rglob("*")):
                if not any(part.startswith(".") for part in path.relative_to(directory).parts):
                    self._file_signatures[path] = _get_file_signature(path)
        return bot

    def _watch_files(self, *files: Path) -> None:
        self._file_signatures = {
            file: _get_file_signature(file) for file in files if self._is_local_file(file)
        } | self._file_signatures

    def _is_local_file(self, file: Path) -> bool:
        is_inside = file.is_relative_to(self._directory) and not file.is_relative_to(
            _PACKAGE_DIRECTORY
        )
        return is_inside and file.suffix == ".py" and "site-packages" not in file.parts

    def _find_local_modules(self) -> dict[str, Path]:
        modules = dict(sys.modules)
        files = {
            name: getattr(modules[name], "__file__", None)
            for name in modules.keys() - self._preloaded_modules
        }
        return {
            name: Path(filename)
            for name, filename in files.items()
            if filename and self._is_local_file(Path(filename))
        }

    def _format_error(self, error: BaseException) -> str:
        frames = traceback.extract_tb(error.__traceback__)
        user_frames = [
            frame for frame in frames if not Path(frame.filename).is_relative_to(_PACKAGE_DIRECTORY)
        ]
        user_frames = [frame for frame in user_frames if not frame.filename.startswith("<frozen")]
        # A module that failed to import is not in `sys.modules`, but fixing it must trigger a
        # reload.
        filenames = [getattr(error, "filename", None), *(frame.filename for frame in user_frames)]
        self._watch_files(*(Path(name) for name in filenames if isinstance(name, str)))
        lines = [*traceback.format_list(user_frames), *traceback.format_exception_only(error)]
        return "".join(lines).rstrip()

    def _make_blocking(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap an async `function` to run on one shared asyncio loop, which most libraries need."""
        if not inspect.iscoroutinefunction(function):
            return function

        @functools.wraps(function)
        def call_blocking(**arguments: Any) -> Any:
            return asyncio.run_coroutine_threadsafe(function(**arguments), self._loop).result()

        return call_blocking


def _build_bot(file: Path, namespace: Json, tools: dict[str, FunctionTool]) -> BotDefinition:
    settings = {name: namespace.get(name) or "" for name in _STRING_SETTINGS}
    for name, text in settings.items():
        if not isinstance(text, str):
            raise ValidationError(f"{file}: {name} must be a string.")
    if not settings["MODEL"] or not (settings["BASE_URL"] or settings["PROVIDER"]):
        raise ValidationError(f"{file}: Set MODEL, and either BASE_URL or PROVIDER and API_KEY.")
    access_lists = {name.lower(): namespace.get(name) for name in ("APPROVERS", "ALLOWED_SENDERS")}
    return BotDefinition(file, settings, access_lists, tools)


def _get_file_signature(file: Path) -> object:
    try:
        stat_result = file.stat()
    except OSError:
        return None  # Some editors save by deleting and renaming.
    return stat_result.st_mtime_ns, stat_result.st_size
