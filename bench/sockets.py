"""Stub servers and a load generator on raw sockets, so that their own cost is negligible."""

import asyncio
import json
import re
import socket
import ssl
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlencode

import msgspec

from bench.measuring import MEASUREMENT_SECONDS, build_command
from bench.prompt_data import MINIMAL_PROMPT, REALISTIC_PROMPT

NOT_FOUND_RESPONSE = b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n"
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_RESULTS = {
    "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}},
    "tools/call": {"content": [{"type": "text", "text": '{"status": "shipped"}'}]},
}


async def read_message(reader: asyncio.StreamReader) -> tuple[bytes, bytes]:
    head = await reader.readuntil(b"\r\n\r\n")
    length = _LENGTH.search(head)
    return head, await reader.readexactly(int(length[1]) if length else 0)


def build_response(content_type: str, text: str) -> bytes:
    head = f"HTTP/1.1 200 OK\r\ncontent-type: {content_type}\r\ncontent-length: {len(text)}"
    return f"{head}\r\n\r\n{text}".encode()


def _build_completion(request: dict[str, Any]) -> tuple[str, str]:
    results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
    assert all("shipped" in result for result in results), results
    turn = 1 + len(results)
    message: dict[str, Any] = {"role": "assistant", "content": "Both have shipped."}
    if calls_tool := turn < 3 and "tools" in request:
        names = (tool["function"]["name"] for tool in request["tools"])
        name = next(name for name in names if name.endswith("look_up"))
        function = {"name": name, "arguments": json.dumps({"order": turn})}
        call = {"index": 0, "id": f"c{turn}", "type": "function", "function": function}
        message = {"role": "assistant", "tool_calls": [call]}
    choice = {"index": 0, "finish_reason": "tool_calls" if calls_tool else "stop"}
    usage = {"prompt_tokens": 10, "completion_tokens": 5}
    if not request.get("stream"):
        return "application/json", json.dumps({"choices": [choice | {"message": message}]})
    chunk = json.dumps({"choices": [choice | {"delta": message}], "usage": usage})
    return "text/event-stream", f"data: {chunk}\n\ndata: [DONE]\n\n"


def serve_stubs(port: int, model_seconds: float = 0, certificate_path: str = "") -> None:
    """A chat completions server under /v1, and an MCP server at /mcp.

    With `certificate_path`, it uses TLS and lists the tools of `REALISTIC_PROMPT`.
    """
    prompt, tls = MINIMAL_PROMPT, None
    if certificate_path:
        prompt, tls = REALISTIC_PROMPT, ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(certificate_path)
    results = _RESULTS | {"tools/list": {"tools": prompt.tools}}

    async def handle_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                head, body = await read_message(reader)
                if not body:
                    writer.write(NOT_FOUND_RESPONSE)
                    continue
                request = msgspec.json.decode(body)
                if head.startswith(b"POST /mcp"):
                    reply = {"jsonrpc": "2.0", "id": request["id"]}
                    content_type = "application/json"
                    text = json.dumps(reply | {"result": results[request["method"]]})
                else:
                    await asyncio.sleep(model_seconds)
                    content_type, text = _build_completion(request)
                writer.write(build_response(content_type, text))
        writer.close()

    async def serve() -> None:
        server = await asyncio.start_server(
            handle_connection, "127.0.0.1", port, backlog=4096, ssl=tls
        )
        await server.serve_forever()

    asyncio.run(serve())


def build_post_request(
    path: str, body: object, key: str = "", header: str = "authorization: Bearer"
) -> bytes:
    text = json.dumps(body)
    return (
        f"POST {path} HTTP/1.1\r\nhost: bench\r\n{header} {key}\r\n"
        f"content-type: application/json\r\ncontent-length: {len(text)}\r\n\r\n{text}"
    ).encode()


def build_form_request(path: str, **fields: str) -> bytes:
    text = urlencode(fields)
    return (
        f"POST {path} HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-length: {len(text)}\r\n"
        f"content-type: application/x-www-form-urlencoded\r\n\r\n{text}"
    ).encode()


async def exchange_requests(port: int, requests: list[bytes]) -> list[Any]:
    """Send `requests` on one connection, and return the JSON responses, which must succeed."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    responses = []
    for request in requests:
        writer.write(request)
        head, body = await read_message(reader)
        assert head.startswith(b"HTTP/1.1 2"), head + body
        responses.append(json.loads(body or b"null"))
    writer.close()
    return responses


def send_requests(port: int, requests: list[bytes], connections: int = 32) -> list[Any]:
    """Return the JSON responses to `requests`, in no fixed order."""

    async def send_shares() -> list[list[Any]]:
        shares = (requests[index::connections] for index in range(connections))
        return await asyncio.gather(*(exchange_requests(port, share) for share in shares))

    return [response for share in asyncio.run(send_shares()) for response in share]


def measure_load(
    ports: list[int],
    requests: Iterator[bytes],
    expected: bytes,
    connections: int,
    seconds: float = MEASUREMENT_SECONDS,
    warm_up: float = 1,
) -> float:
    """Return responses per second after the warm-up. Each must contain the expected bytes."""
    count = 0

    async def run_client(index: int, start: float) -> None:
        nonlocal count
        await asyncio.sleep(warm_up / 2 * index / connections)  # staggers the connections
        reader, writer = await asyncio.open_connection("127.0.0.1", ports[index % len(ports)])
        while time.perf_counter() < start + seconds:
            writer.write(next(requests))
            head, body = await read_message(reader)
            assert expected in head + body, head + body
            count += start < time.perf_counter() < start + seconds
        writer.close()

    async def run_clients() -> None:
        start = time.perf_counter() + warm_up
        await asyncio.gather(*(run_client(index, start) for index in range(connections)))

    asyncio.run(run_clients())
    return count / seconds


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def start_listening_process(
    arguments: list[str], port: int, **options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a process, and enter the block once it accepts connections."""
    with subprocess.Popen(arguments, **options) as process:
        try:
            while True:
                assert process.poll() is None, f"{arguments} did not start"
                with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.01)
            yield process
        finally:
            process.kill()


@contextmanager
def start_server_process(target: str, **arguments: Any) -> Iterator[int]:
    port = find_free_port()
    with start_listening_process(build_command(target, port=port, **arguments), port):
        yield port
