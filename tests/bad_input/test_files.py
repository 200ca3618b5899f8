"""Mutated flows and manifests are either accepted, or rejected with the error's location."""

import json
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.support.fuzzing import build_mutation_strategy, configure_hypothesis, draw_examples
from zupflow.core.formats import json_codec
from zupflow.core.formats.documents import DocumentError, read_document
from zupflow.core.formats.templates import ConditionExpression, Template, TemplateError
from zupflow.manifests.entries import ManifestError, SourceLocation
from zupflow.manifests.reading import read_manifest

EXAMPLES = Path(__file__).parents[2] / "examples"
MANIFEST = EXAMPLES / "zupflow.yaml"
YAML_FRAGMENTS = [
    *"\n-:?[]{},#|>'\"\\\t\0a1\ufeff\x85",
    "  ",
    ": ",
    "- ",
    "&a ",
    "*a",
    "<<: ",
    "---",
    "!!",
    "%YAML 9.9",
]
YAML_FRAGMENTS += [
    '"\\ud800"',
    '"\\U99999999"',
    "!!binary ",
    "!!set ",
    "1e999",
    "%YAML 1.",
    "%TAG ! %",
    "!%ff ",
]
TEMPLATE_FRAGMENTS = [
    *"()[]{}.,|~*/%-'\":",
    "{{",
    "}}",
    "{%",
    "%}",
    " a ",
    "9" * 30,
    "0",
    "1e308",
    "**",
]
TEMPLATE_FRAGMENTS += [
    " if ",
    " else ",
    " for ",
    " in ",
    " is ",
    "endfor",
    "round",
    "join",
    "int",
    "\\u",
    "²",
]


def _read_yaml_file(path):
    return read_document(path.read_bytes()).value


@given(st.lists(st.sampled_from(YAML_FRAGMENTS), max_size=12).map("".join) | st.binary(max_size=20))
@example('"\\U99999999"')
@example("%YAML 1.9\n---\na: 1")
@configure_hypothesis(300)
def test_document_parses_to_json_or_fails_with_a_line_number(text):
    try:
        value = read_document(text).value
    except DocumentError as error:
        assert error.line >= 1
    else:
        assert json.loads(json_codec.encode(value)) == value


@given(st.lists(st.sampled_from(TEMPLATE_FRAGMENTS), max_size=8).map("".join))
@configure_hypothesis(300)
def test_template_or_condition_evaluates_or_raises_template_error(source):
    for text in (source, f"{{{{ a{source} }}}}"):
        with suppress(TemplateError):
            assert isinstance(Template(text).render({"a": [1, "b"]}), str)
    with suppress(TemplateError):
        assert ConditionExpression(f"a{source}").is_satisfied({"a": 2**63}) in (True, False)


@given(build_mutation_strategy(_read_yaml_file(MANIFEST)))
@configure_hypothesis(100)
def test_mutated_manifest_is_read_or_rejected_with_errors(manifest):
    environ = dict.fromkeys(["OPENAI_API_KEY", "SHOP_TOKEN", "TELEGRAM_TOKEN"], "1:secret")
    try:
        read_manifest(SourceLocation(str(MANIFEST), read_document(json.dumps(manifest))), environ)
    except DocumentError as error:
        assert error.hint
    except ManifestError as error:
        assert error.errors


@pytest.mark.parametrize("name", ["support", "reminder"])
async def test_mutated_flow_is_rejected_or_can_be_previewed(zf, name):
    await zf.agent(name="Support")
    valid_definition = _read_yaml_file(EXAMPLES / "flows" / f"{name}.yaml")
    valid_definition = valid_definition.get("definition", valid_definition)
    path = f"/flows/{(await zf.ws.post('/flows', key='main', definition=valid_definition))['id']}"
    statuses = defaultdict(set)
    for definition in [
        valid_definition,
        *draw_examples(build_mutation_strategy(valid_definition), 40),
    ]:
        await zf.advance(0.01)  # Stay under the request rate limit.
        for method, suffix, body in (
            ("PATCH", "", {"definition": definition}),
            ("POST", "/preview", {"turns": [{"say": "1"}, {"say": "yes"}, {"wait": "2d"}]}),
            ("POST", "/publish", {}),
        ):
            response = await zf.ws.request(method, path + suffix, content=json.dumps(body))
            statuses[suffix].add(response.status_code)
    assert (statuses["/publish"], statuses["/preview"] - {200, 400}) == ({200, 400}, set())


@pytest.mark.parametrize("now", ["0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59"])
async def test_preview_time_at_the_datetime_bounds_is_rejected(zf, now):
    flow = await zf.ws.post(
        "/flows", key="main", definition=_read_yaml_file(EXAMPLES / "welcome.yaml")
    )
    response = await zf.ws.request("POST", f"/flows/{flow['id']}/preview", json={"now": now})
    assert list(response.json()["error"]["fields"]) == ["now"]
