"""Structured logging: one JSON object per line, with IDs and codes but no content or secrets."""

import logging
import traceback
from datetime import UTC, datetime

import msgspec

from zupflow.trace_context import current_trace

_logger = logging.getLogger("zupflow")

Field = str | int | float | bool | None


def info(action: str, **fields: Field) -> None:
    """Log `action` with `fields` at the INFO level."""
    _logger.info(action, extra={"fields": fields})


def warning(action: str, **fields: Field) -> None:
    """Log `action` with `fields` at the WARNING level."""
    _logger.warning(action, extra={"fields": fields})


def log_crash(action: str, error: BaseException, **fields: Field) -> None:
    """Log `error` as a bug in Zupflow, as opposed to invalid input or a peer's failure."""
    _logger.error(action, exc_info=error, extra={"fields": fields})


def configure_logging(level: str) -> None:
    """Send JSON logs to stderr, with Zupflow's logger at `level`."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    # Libraries stay at WARNING: lower levels log URLs, which can contain tokens.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    _logger.setLevel(level.upper())


class JsonFormatter(logging.Formatter):
    """Formats a record as one JSON object."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "action": str(record.msg),  # without its arguments, which libraries fill with data
            **getattr(record, "fields", {}),
        }
        if trace := current_trace.get():
            entry["trace_id"] = trace.trace_id
        if record.exc_info and record.exc_info[1]:
            entry["errors"] = _describe_exception(record.exc_info[1])
        return msgspec.json.encode(entry).decode()


def _describe_exception(error: BaseException) -> list[dict[str, object]]:
    """Return the type and stack of `error`, without its message, which may quote user content."""
    if isinstance(error, BaseExceptionGroup):
        return [entry for inner in error.exceptions for entry in _describe_exception(inner)]
    frames = traceback.extract_tb(error.__traceback__)
    stack = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
    return [{"type": type(error).__name__, "stack": stack}]
