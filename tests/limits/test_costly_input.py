"""Small inputs that would be expensive to process, under memory and CPU time limits."""

import json
import zlib
from itertools import chain, repeat

import pytest
import trio

from tests.support.canned import JSON_HEADERS, SSE_HEADERS, CannedOutbound
from tests.support.capped import run_with_resource_limits
from tests.support.fuzzing import build_nested_object
from tests.support.loopback import LOOPBACK_ALLOWLIST, read_request, serve_raw
from tests.support.provider_formats import build_chunk
from zupflow.adapters.channels.slack.provider import SlackChannelProvider
from zupflow.adapters.channels.telegram.provider import TelegramChannelProvider
from zupflow.adapters.models.provider import HttpModelProvider
from zupflow.adapters.models.schemas import translate_parameters
from zupflow.adapters.outbound.client import SafeHttpClient
from zupflow.core import limits
from zupflow.core.agents.turns import ToolSpec, Turn, UserMessage
from zupflow.core.chat.channels import OutgoingMessage
from zupflow.core.errors import ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.formats.documents import MAX_DOCUMENT_BYTES, DocumentError, read_document
from zupflow.core.formats.templates import Template, TemplateError
from zupflow.main import SystemClock
from zupflow.ports.models import ProviderAccess, ProviderError
from zupflow.ports.outbound import OutboundError, Request
from zupflow.testing import call


def get_response_failure(header_bytes, chunks):
    """Serve `header_bytes` and `chunks` on loopback, and return the client's failure code."""

    async def send_response(stream):
        await read_request(stream)
        for chunk in chain([b"HTTP/1.1 200 OK\r\n" + header_bytes], chunks):
            await stream.send_all(chunk)

    async def send_request():
        async with serve_raw(send_response) as url:
            with pytest.raises(OutboundError) as raised:
                await SafeHttpClient(LOOPBACK_ALLOWLIST).send(Request("GET", url))
        return raised.value.failure

    return trio.run(send_request)


def case_endless_gzip_bomb():
    compressor = zlib.compressobj(wbits=31)
    first_block, next_block = (
        compressor.compress(bytes(2**24)) + compressor.flush(zlib.Z_FULL_FLUSH) for _ in "12"
    )
    assert (
        get_response_failure(
            b"Content-Encoding: gzip\r\n\r\n" + first_block, repeat(next_block * 64)
        )
        == "too_large"
    )


def case_endless_empty_gzip_blocks():
    empty_blocks = b"\0\0\0\xff\xff" * 20_000
    header_bytes = b"Content-Encoding: gzip\r\n\r\n\x1f\x8b\x08\0\0\0\0\0\0\3"
    assert get_response_failure(header_bytes, repeat(empty_blocks)) == "too_large"


def case_endless_response():
    assert get_response_failure(b"\r\n", repeat(bytes(65_536))) == "too_large"
    assert get_response_failure(b"", repeat(b"A: b\r\n" * 1000)) == "broken"


def assert_completion_fails(headers, chunks):
    provider = HttpModelProvider(CannedOutbound(lambda _: (200, headers, chunks)), SystemClock())
    turn = Turn(model="m", instructions="", messages=[UserMessage("Hi")])
    access = ProviderAccess("openai_compatible", None, "https://m.invalid")
    with pytest.raises(ProviderError):
        trio.run(provider.complete, access, turn, lambda text: None)


def encode_delta_event(**delta):
    return f"data: {json.dumps(build_chunk(**delta))}\n\n".encode()


def case_endless_model_text():
    text = "x" * 4000
    assert_completion_fails(SSE_HEADERS, repeat(encode_delta_event(content=text) * 16))
    assert_completion_fails(
        SSE_HEADERS,
        chain(
            [encode_delta_event(content="<think>")], repeat(encode_delta_event(content=text) * 16)
        ),
    )


def case_endless_model_reasoning():
    thought = {"type": "reasoning.text", "index": 0, "text": "x" * 4000}
    assert_completion_fails(
        SSE_HEADERS, repeat(encode_delta_event(reasoning_details=[thought]) * 16)
    )
    assert_completion_fails(
        SSE_HEADERS, repeat(encode_delta_event(reasoning_content="x" * 4000) * 16)
    )


def case_endless_tool_arguments():
    for part in ({"index": 0}, {}, {"id": "a"}):
        chunk = part | {"function": {"name": "a", "arguments": "[" * 4000 + "}"}}
        assert_completion_fails(SSE_HEADERS, repeat(encode_delta_event(tool_calls=[chunk]) * 16))


def case_unterminated_event():
    assert_completion_fails(SSE_HEADERS, repeat(b"x" * 65_536))
    assert_completion_fails(JSON_HEADERS, [b"[" * 10_000_000])


def case_exponential_schema_expansion():
    large = {"$defs": {"a": {"properties": {"a": {"description": "x" * 500_000}}}}}
    wide = {"$defs": {"a": {"anyOf": [{"$ref": "#/$defs/a"}] * 20_000}}, "$ref": "#/$defs/a"}
    shared = {}
    for _ in range(30):
        shared = {"anyOf": [{"type": "object"}] * 3, "properties": {"a": shared}}
    for schema in (
        large | {"properties": {f"p{n}": {"$ref": "#/$defs/a"} for n in range(1500)}},
        wide,
        shared,
    ):
        with pytest.raises(ProviderError, match="too large"):
            translate_parameters(ToolSpec("a", "", schema), is_gemini=True)


def case_json():
    size = limits.MAX_REQUEST_BYTES
    for text in (b"[" * size, b'{"a":' * (size // 5), b"9" * size, b"1e" + b"9" * size):
        with pytest.raises(ValidationError):
            json_codec.decode(text, object)
    assert len(json_codec.decode(b'"' + b"\\u0000" * (size // 6) + b'"', str)) == size // 6


def case_documents():
    doubling = "".join(f"k{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(50))
    for text in ("k: &a0 x\n" + doubling, "[" * MAX_DOCUMENT_BYTES, "- " * 500_000, "&a [*a]"):
        with pytest.raises(DocumentError):
            read_document(text)


def case_templates():
    doubled = "{% set a = a ~ a %}" * 60
    loops = "{% for x in many %}" * 5 + "{% endfor %}" * 5
    for source in (
        *("{{ 'x' * 10000000000 }}", "{{ 9 ** 9 ** 9 }}", "{{ range(10000000000) | list }}"),
        *("{{ '%9999999999d' | format(1) }}", "{{ a | indent(9999999999, true) }}"),
        *("{{ a" + " | replace('x', a)" * 5 + " }}", "{{ many | join(a) | join(a) }}"),
        *(doubled + "{{ a }}", loops, "{{" + "(" * 9000 + "}}", "{{ a" + " + a" * 4000 + " }}"),
    ):
        with pytest.raises(TemplateError):
            Template(source).render({"a": "x" * 1000, "many": list(range(5000))})


def assert_providers_render(*units):
    for provider in (SlackChannelProvider, TelegramChannelProvider):
        for unit in units:
            for size in (39_000, 300_000):
                message = OutgoingMessage("m", unit * (size // len(unit)) + "end")
                assert provider(None, "").render(message)


def case_markdown_inline():
    assert_providers_render("[", "[a](", "*a ", "`a``", "<a ", "![[]()")


def case_markdown_blocks():
    assert_providers_render("> ", "- ", "|a\n|-\n", "[a]: b\n", "\n", "```\n")


def test_expensive_input_stays_within_resource_limits():
    assert run_with_resource_limits(__file__) == 13


def test_resource_limits_fail_a_case_that_exceeds_them(tmp_path):
    (tmp_path / "cases.py").write_text("def case_greedy():\n    bytearray(2**30)\n")
    with pytest.raises(AssertionError, match=r"(?s)case_greedy.*MemoryError"):
        run_with_resource_limits(str(tmp_path / "cases.py"))


@pytest.mark.both_databases
@pytest.mark.parametrize("depth", [limits.MAX_JSON_DEPTH - 2, 900])
async def test_deep_and_huge_arguments_can_be_stored_and_read_back(zf, depth):
    def echo(**arguments):
        return arguments

    agent = await zf.agent(await zf.app(echo))
    zf.model.script(call("shop__echo", deep=build_nested_object(depth), huge=10**400), "Done.")
    run = await zf.run(agent)
    assert (run["output"], len(zf.tools.calls)) == ("Done.", int(depth < limits.MAX_JSON_DEPTH))
    assert await zf.events(run)
