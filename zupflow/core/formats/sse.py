"""An incremental parser for server-sent events."""

import codecs

from msgspec import Struct


class SseEvent(Struct, frozen=True):
    """One event, with its `data` lines joined by newlines."""

    data: bytes
    name: str = "message"


class EventTooLargeError(ValueError):
    """An event exceeds the parser's `max_event_bytes`."""


class SseParser:
    """Parses chunks of any size. Only CR and LF end a line, because JSON may contain U+2028."""

    def __init__(self, max_event_bytes: int = 16 * 1024 * 1024) -> None:
        self.last_id: str | None = None  # of the last complete event, for `Last-Event-ID`
        self.retry_seconds: float | None = None
        self._max_event_bytes = max_event_bytes
        self._partial = bytearray()
        self._at_start = True
        self._after_cr = False
        self._id: str | None = None
        self._name = ""
        self._data = bytearray()  # each line with a newline

    def feed(self, chunk: bytes) -> list[SseEvent]:
        """Return the events with data that `chunk` completes, or raise `EventTooLargeError`."""
        events = []
        for line in self._split_lines(chunk):
            if line[:6] == b"data: ":
                self._data += line[6:] + b"\n"
            elif line:
                self._read_field(line)
            else:
                if len(self._data) > self._max_event_bytes:
                    raise self._build_size_error()
                if self._data and not self._data.isspace():
                    events.append(SseEvent(bytes(self._data[:-1]), self._name or "message"))
                self.last_id, self._name = self._id, ""
                self._data.clear()
        if len(self._partial) + len(self._data) > self._max_event_bytes:
            raise self._build_size_error()
        return events

    def _split_lines(self, chunk: bytes) -> list[bytes]:
        """Return the lines that `chunk` completes, and buffer its incomplete last line."""
        if not chunk:
            return []
        data = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk[-1:] == b"\r"
        lines = data.splitlines()
        incomplete_line = b"" if chunk[-1:] in b"\r\n" else lines.pop()
        if lines and self._partial:
            lines[0] = bytes(self._partial) + lines[0]
            self._partial.clear()
        if lines and self._at_start:
            lines[0], self._at_start = lines[0].removeprefix(codecs.BOM_UTF8), False
        self._partial += incomplete_line
        return lines

    def _read_field(self, line: bytes) -> None:
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            self._data += value + b"\n"
        elif field == b"event":
            self._name = value.decode(errors="replace")
        elif field == b"id" and b"\0" not in value:
            self._id = value.decode(errors="replace")
        elif field == b"retry" and value.isdigit() and len(value) < 10:
            self.retry_seconds = int(value) / 1000

    def _build_size_error(self) -> EventTooLargeError:
        return EventTooLargeError(f"An event is larger than {self._max_event_bytes} bytes.")
