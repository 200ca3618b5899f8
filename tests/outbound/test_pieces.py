"""Redaction and SSE parsing are independent of a response's chunk boundaries."""

import json
from itertools import pairwise
from random import Random
from urllib.parse import quote

import pytest

from zupflow.adapters.outbound.scrubbing import Scrubber
from zupflow.core.formats.sse import EventTooLargeError, SseEvent, SseParser


def generate_chunkings(data):
    rng = Random(1)
    yield [data]
    yield [data[index : index + 1] for index in range(len(data))]
    for _ in range(200):
        boundaries = sorted(rng.choices(range(len(data)), k=6))
        yield [data[start:end] for start, end in pairwise([0, *boundaries, len(data)])]


@pytest.mark.parametrize("secret", ['sk-1/2+3"456', "ab1ab1ab1ab", "d]12345678"])
def test_secret_is_redacted_in_each_encoding(secret):
    escaped = json.dumps(secret)[1:-1].replace("/", "\\/")
    text = f"{secret[:4]} {secret} {escaped} {quote(secret, safe='')} {secret[:-1]}"
    for chunks in generate_chunkings(text.encode()):
        scrubber = Scrubber(secret)
        output = b"".join(map(scrubber.feed, chunks)) + scrubber.flush()
        assert output.decode() == f"{secret[:4]} [redacted] [redacted] [redacted] {secret[:-1]}"


@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
def test_events_are_parsed(line_ending):
    text = (
        "\ufeffdata: a\u2028b\ndata:c\n\n: ping\n\nid: 7\nretry: 250\ndata:\n\n"
        "event: done\ndata:  x\n\nid: 8\ndata: unfinished\n"
    )
    for chunks in generate_chunkings(text.replace("\n", line_ending).encode()):
        parser = SseParser()
        events = [event for chunk in chunks for event in parser.feed(chunk)]
        assert events == [SseEvent("a\u2028b\nc".encode()), SseEvent(b" x", "done")]
        assert (parser.last_id, parser.retry_seconds) == ("7", 0.25)


@pytest.mark.parametrize("chunk", [b"no end of line", b"data: no end of event\n"])
def test_size_limit_applies_per_event_and_not_per_stream(chunk):
    parser = SseParser(100)
    assert len(parser.feed(b"data: small\n\n" * 100)) == 100
    with pytest.raises(EventTooLargeError):
        parser.feed(chunk * 100)
