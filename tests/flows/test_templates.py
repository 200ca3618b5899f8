from contextlib import suppress
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.support.fuzzing import configure_hypothesis
from zupflow.adapters.channels.slack import rendering as slack
from zupflow.adapters.channels.telegram import rendering as telegram
from zupflow.core.chat.channels import OutgoingMessage
from zupflow.core.formats import escaping, template_syntax
from zupflow.core.formats.template_meter import TemplateMeter
from zupflow.core.formats.templates import ConditionExpression, Template, TemplateError

DATA = {
    "name": "Ada",
    "n": 3,
    "nothing": None,
    "order": {"lines": [{"sku": "a", "qty": 1}, {"sku": "b", "qty": 2}], "on": "2030-03-09"},
    "big": "x" * 50_000,
}


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ('Hello "{{ name }}" 🙂\\\n{ok}', 'Hello "Ada" 🙂\\\n{ok}'),
        (
            "[{{ absent.deep }}{{ nothing }}{{ order.items }}{{ nothing.x }}{{ absent|upper }}]",
            "[]",
        ),
        ("{{ absent | default('friend') }} {{ nothing | default(1) }}", "friend 1"),
        (
            "{{ 0.1 + 0.2 }} {{ 6 / 2 }} {{ -n * 2 }} {{ n | fixed }} {{ true }}",
            "0.3 3 -6 3.00 true",
        ),
        ("{% if n > 5 %}a{% elif 1 < n <= 3 %}b{% else %}c{% endif %}", "b"),
        ("{% for l in order.lines if l.qty > 1 %}{{ loop.index }}{{ l.sku }}{% endfor %}", "1b"),
        ("{% for l in absent %}x{% else %}none{% endfor %}", "none"),
        ("{% for k, v in {'a': 1}.items() %}{{ k }}={{ v }}{% endfor %}", "a=1"),
        ("{{ order.lines | map(attribute='sku') | join(', ') }}", "a, b"),
        ("{{ order.lines | selectattr('qty', 'eq', 2) | list | length }}", "1"),
        ("{{ name.lower() ~ n }} {{ name[:2] }} {{ order.lines[-1].sku }}", "ada3 Ad b"),
        ("{{ order.on | date('%d.%m.%Y') }} {{ big | truncate(3) }}", "09.03.2030 xx…"),
        ("{{ 'y' if name.startswith('A') and absent is undefined }}", "y"),
        ("{{ ('4' | int) + 1 }} {{ 2.567 | round(1) }} {{ order.lines[:1] | length }}", "5 2.6 1"),
    ],
)
def test_template_renders_expected_text(source, text):
    assert Template(source).render(DATA) == text


def test_lone_expression_retains_its_type():
    assert Template("{{ order.lines[0] }}").evaluate_value(DATA) == {"sku": "a", "qty": 1}
    assert Template("{{ [n, {'a': {'b': absent}}] }}").evaluate_value(DATA) == [
        3,
        {"a": {"b": None}},
    ]
    assert Template("#{{ n }}").evaluate_value(DATA) == "#3"


@pytest.mark.parametrize(
    "source",
    [
        "{{ name",
        "{{ name | uper }}",
        "{% set a = 1 %}",
        "{% include 'x' %}",
        "{{ order.clear() }}",
        "{{ range(9) }}",
        "{{ _m }}",
        "{% for _m in order %}{% endfor %}",
        "{{ 9 ** 9 }}",
        "{{ [name] | map('indent', 999999999) }}",
        "{{ " + "(" * 900 + "1" + ")" * 900 + " }}",
        "{{ " + "9" * 5000 + " }}",
        "x" * 20_001,
    ],
    ids=lambda source: source[:30],
)
def test_invalid_template_is_rejected_at_parse_time(source):
    with pytest.raises(TemplateError):
        Template(source)


@pytest.mark.parametrize(
    "source",
    [
        "{{ name * 99999999 }}",
        "{{ big }}{{ big }}{{ big }}",
        "{{ big | replace('x', big) }}",
        "{{ big | list | join(big) }}",
        "{% for a in big %}{% for b in big %}{% endfor %}{% endfor %}",
        "{% for a in [big] %}" + "{% for a in [[a, a]] %}" * 30 + "{% endfor %}" * 31,
        "{{ 1 / 0 }}",
        "{{ name | int }}",
        "{{ name | date }}",
        "{{ order.on | date('%9999999Y') }}",
        "{{ name > 1 }}",
    ],
    ids=lambda source: source[:30],
)
def test_invalid_or_expensive_template_fails_at_render_time(source):
    template = Template(source)
    with pytest.raises(TemplateError):
        template.render(DATA)


def test_random_expression_renders_or_raises_template_error():
    rng = Random(1)
    atoms = [*list(DATA)[:4], "0", "-1", "''", "[]", "1e308", "9" * 19, "'\\x00'", "order.lines"]
    forms = [f"({{}} {sign} {{}})" for sign in ("+", "//", "%", "<", "in", "~", "or")]
    forms += ["({})[{}]", "({})[{}::-1]", "({})[::{}]", "({}) is divisibleby({})", "{{ {}: {} }}"]
    for name in template_syntax.FILTERS - {"map"}:
        forms += [f"({{}}) | {name}", f"({{}}) | {name}({{}})"]
    forms.sort()

    def generate_expression(depth):
        parts = [generate_expression(depth - 1) for _ in range(2)] if depth else []
        return f"({rng.choice(forms).format(*parts)})" if depth else rng.choice(atoms)

    rendered_count = 0
    for _ in range(1500):
        with suppress(TemplateError):
            assert "\x00" not in Template(
                f"{{{{ {generate_expression(rng.randint(1, 2))} }}}}"
            ).render(DATA)
            rendered_count += 1
    assert rendered_count > 100


def test_renderings_with_shared_meter_share_its_limit():
    template, meter = Template("{{ big }}"), TemplateMeter()
    with pytest.raises(TemplateError, match="processed characters"):
        for _ in range(200):
            template.render(DATA, meter=meter)


def test_values_are_escaped_and_never_evaluated():
    typed = {"x": "{{ 7*7 }} a/b&c\r\n"}
    assert Template("{{ x }}").render(typed) == typed["x"]
    assert Template("/{{ x[9:] }}?").render(typed, escaping.escape_url) == "/%20a%2Fb%26c%0D%0A?"
    assert Template("{{ x[10:] }}").render(typed, escaping.escape_header) == "a/b&c%0D%0A"
    bold = Template("*{{ x }}* {{ x | safe }}").render({"x": "*a_b*"}, escaping.escape_markdown)
    assert bold == r"*\*a_b\** *a_b*"
    with pytest.raises(TemplateError):
        Template("/a/{{ x }}").render({"x": ".."}, escaping.escape_url)


@configure_hypothesis(300)
@given(st.text("\\`*_[]()<>~|&#;!+-=.1a @:", min_size=1).map(str.strip).filter(bool))
def test_escaped_markdown_renders_as_original_text(typed):
    tokens = MarkdownIt().enable("strikethrough").parse(escaping.escape_markdown(typed))
    assert [token.type for token in tokens] == ["paragraph_open", "inline", "paragraph_close"]
    assert [(part.type, part.content) for part in tokens[1].children] == [("text", typed)]


@pytest.mark.parametrize("typed", ["1.", "a\n2.", "a\n\n\t*b", "    a", "a\r# b", "a|b\n:-"])
def test_escaped_value_starts_no_markdown_block(typed):
    page = MarkdownIt("js-default").render(escaping.escape_markdown(typed))
    assert page.replace("<p>", "").replace("</p>", "").split() == typed.split()


@pytest.mark.parametrize("provider", [slack, telegram])
@pytest.mark.parametrize(
    "typed",
    [
        "def total(lines):\n    for line in lines:\n\t\tyield line * 2\n\n    # done",
        "1. Tea\n2. Milk\n   - oat\n   1) or soy\n7. Sugar",
        "    indented from the start\n &#32; and an entity",
    ],
)
def test_code_and_lists_are_delivered_verbatim(provider, typed):
    text = Template("You wrote:\n\n{{ x }}").render({"x": typed}, escaping.escape_markdown)
    [part] = provider.render_message(OutgoingMessage("msg", text))
    assert part.plain == escaping.unescape_markdown(text) == f"You wrote:\n\n{typed}"


def test_blank_value_remains_blank():
    assert not escaping.escape_markdown("    \n\t").strip()


@pytest.mark.parametrize(
    ("source", "values", "expected"),
    [
        ("amount > 50", {"amount": 50.5}, True),
        ("{{ amount > 50 }}", {"amount": 50}, False),
        ("amount > 50", {"amount": 10**40}, True),
        ("to.endswith('@a.example') or to in ['x']", {"to": "x"}, True),
        ("amount is defined and amount > 50", {}, False),
        ("amount | default(0) > 50", {}, False),
        ("note == null", {"note": None}, True),
    ],
)
def test_strict_condition_evaluates_valid_operands(source, values, expected):
    assert ConditionExpression(source).is_satisfied(values, strict=True) is expected


@pytest.mark.parametrize(
    ("source", "values"),
    [
        ("amount > 50", {}),
        ("not items", {}),
        ("amount > 50", {"amount": "900"}),
        ("amount > 50", {"amount": None}),
        ("amount > 50", {"amount": True}),
        ("amount == 50", {"amount": "50"}),
        ("amount in [1, 2]", {"amount": "1"}),
        ("amount", {"amount": 1}),
    ],
)
def test_strict_condition_rejects_undefined_or_mistyped_operands(source, values):
    with pytest.raises(TemplateError):
        ConditionExpression(source).is_satisfied(values, strict=True)


def test_lenient_condition_treats_undefined_as_false():
    assert not ConditionExpression("flow.age > 18").is_satisfied({"flow": {}})
    assert ConditionExpression("flow.age > 18 or x").names == {"flow", "x"}


@pytest.mark.parametrize(
    ("age", "expected"),
    [(20, (True, False)), (" 20 ", (True, False)), ("-2.5", (False, True)), (0, (False, True))]
    + [(missing, (False, False)) for missing in (None, "", " ")],
)
def test_number_filter_orders_numeric_text_and_ignores_missing_values(age, expected):
    conditions = (ConditionExpression(f"age | number {sign} 18") for sign in "><")
    assert tuple(condition.is_satisfied({"age": age}) for condition in conditions) == expected


@pytest.mark.parametrize("age", ["twenty", "1,000", "nan", "1e3", "9" * 19, True, [1]])
def test_number_filter_rejects_other_values(age):
    with pytest.raises(TemplateError, match="`number` needs digits"):
        ConditionExpression("age | number > 18").is_satisfied({"age": age})
