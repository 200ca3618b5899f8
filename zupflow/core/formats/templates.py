"""Templates and conditions: Jinja syntax on MiniJinja, with limits on time, memory and output.

Variables are JSON values only. A value is never evaluated as a template, and is escaped for its
output context.
"""

import re
from collections.abc import Mapping
from threading import Lock
from typing import Any, NamedTuple

import minijinja
import msgspec
from cachetools import LRUCache, cached
from jinja2 import nodes

from zupflow.core.formats import escaping, template_syntax
from zupflow.core.formats.escaping import Escape, escape_plain
from zupflow.core.formats.template_meter import TemplateMeter, describe_type
from zupflow.core.formats.template_syntax import TemplateError as TemplateError
from zupflow.core.preemption import allow_preemption

MAX_SOURCE_CHARACTERS = 20_000
MAX_INSTRUCTIONS = 50_000
"""MiniJinja's instructions in one rendering."""
_MAX_CACHE_BYTES = 128 * 1024 * 1024

_MISSING = object()


class _ExpressionResult:
    value: Any = None

    def keep(self, value: Any) -> None:
        self.value = value


class _CompiledProgram(NamedTuple):
    environment: minijinja.Environment
    size: int


@cached(LRUCache(_MAX_CACHE_BYTES, lambda compiled: compiled.size), key=str, lock=Lock())
def _compile_program(program: str) -> _CompiledProgram:
    """Compile `program`.

    The cache is separate from `Template`, as each entry takes 12 KiB or more.
    """
    environment = minijinja.Environment(
        fuel=MAX_INSTRUCTIONS, undefined_behavior="chainable", debug=False, pycompat=False
    )
    environment.add_template("template", program)
    return _CompiledProgram(environment, 12 * 1024 + 20 * len(program))


class Template:
    """Text with `{{ expressions }}`, `{% if %}` and `{% for %}`. Raises only `TemplateError`."""

    __slots__ = ("_text", "_value", "names", "paths", "source")

    def __init__(self, source: str) -> None:
        if len(source) > MAX_SOURCE_CHARACTERS:
            raise TemplateError(
                f"The template exceeds the limit of {MAX_SOURCE_CHARACTERS} characters."
            )
        self.source = source
        self.names: frozenset[str] = frozenset()
        self.paths = self.names
        self._text = self._value = ""  # the programs of `render` and `evaluate_value`
        if re.search("{[{%#]", source):
            try:
                self._compile_body(template_syntax.parse_template(source))
            except (RecursionError, minijinja.TemplateError):
                raise TemplateError("The template is nested too deeply to compile.") from None

    @classmethod
    def from_expression(cls, expression: nodes.Node) -> "Template":
        """Return the template of `expression`, which is part of a source that has compiled."""
        template = cls("")
        template._compile_body([nodes.Output([expression])])
        return template

    def _compile_body(self, body: list[nodes.Node]) -> None:
        rewriter = template_syntax.TemplateRewriter()
        self._text = rewriter.rewrite_statements(body) or '{{ "" }}'
        if expression := template_syntax.find_single_expression(body):
            self._value = f"{{{{ _r.keep({rewriter.rewrite_expression(expression)}) }}}}"
        self.names, self.paths = frozenset(rewriter.names), frozenset(rewriter.paths)
        _compile_program(self._text)

    @property
    def is_expression(self) -> bool:
        """Whether it is one `{{ … }}` and nothing else."""
        return bool(self._value)

    def render(
        self,
        variables: Mapping[str, Any],
        escape: Escape = escape_plain,
        meter: TemplateMeter | None = None,
    ) -> str:
        """Render with `variables`, passing values through `escape` and charging `meter`.

        Undefined and null values render as empty text.
        """
        if not self._text:
            return self.source
        if escape is escaping.escape_markdown and "`" in self.source:
            marked_text = self._run_program(self._text, variables, meter, escaping.mark_value)
            return escaping.escape_marked_values(marked_text)
        return self._run_program(self._text, variables, meter, escape)

    def evaluate_value(
        self,
        variables: Mapping[str, Any],
        meter: TemplateMeter | None = None,
        *,
        strict: bool = False,
    ) -> Any:
        """Return the JSON value of a single `{{ expression }}`, or else the rendered text.

        `strict` rejects undefined names and comparisons of different types.
        """
        if not self._value:
            return self.render(variables, meter=meter)
        result = _ExpressionResult()
        self._run_program(self._value, variables, meter, strict=strict, result=result)
        if isinstance(result.value, str | int):
            return result.value
        try:
            return msgspec.json.decode(msgspec.json.encode(result.value))  # a copy, and only JSON
        except (TypeError, ValueError, RecursionError):
            raise TemplateError("The expression's value is not JSON.") from None

    def _run_program(
        self,
        program: str,
        variables: Mapping[str, Any],
        meter: TemplateMeter | None,
        escape: Escape = escape_plain,
        *,
        strict: bool = False,
        result: _ExpressionResult | None = None,
    ) -> str:
        allow_preemption()
        meter = meter or TemplateMeter()
        meter.begin_render(escape, strict)
        try:
            return _compile_program(program).environment.render_template(
                "template", _v=variables, _m=meter, _r=result, _missing=_MISSING
            )
        except TemplateError:
            raise
        except minijinja.TemplateError as error:
            if error.kind == "OutOfFuel":
                meter.exhaust_budget()
                raise TemplateError(
                    f"The template exceeded the limit of {MAX_INSTRUCTIONS} instructions."
                ) from None
            raise TemplateError(f"The template failed: {error.detail or error.kind}.") from None
        except (ArithmeticError, AttributeError, RecursionError, TypeError, ValueError) as error:
            raise TemplateError(f"The template failed: {str(error)[:200]}.") from None
        except BaseException as error:
            # A panic in MiniJinja is not an `Exception`, and its class cannot be imported.
            if type(error).__name__ != "PanicException":
                raise
            raise TemplateError("The template failed on an unsupported value.") from None


class ConditionExpression:
    """An expression such as `amount > 50`, with or without braces. Raises only `TemplateError`."""

    __slots__ = ("_template", "names", "paths", "source")

    def __init__(self, source: str) -> None:
        self.source = source = source.strip()
        self._template = Template(source if source.startswith("{{") else f"{{{{ {source} }}}}")
        self.names, self.paths = self._template.names, self._template.paths
        if not self._template.is_expression:
            raise TemplateError("Write one expression, such as `amount > 50`.")

    def parse_syntax_tree(self) -> nodes.Node:
        """Return the root node of the expression."""
        body = template_syntax.parse_template(self._template.source)
        expression = template_syntax.find_single_expression(body)
        assert expression
        return expression

    def is_satisfied(
        self,
        variables: Mapping[str, Any],
        meter: TemplateMeter | None = None,
        *,
        strict: bool = False,
    ) -> bool:
        """Return whether the condition is true for `variables`.

        `strict` rejects undefined names, comparisons of different types, and a non-boolean result.
        """
        value = self._template.evaluate_value(variables, meter, strict=strict)
        if strict and not isinstance(value, bool):
            raise TemplateError(f"The condition gives {describe_type(value)}, not true or false.")
        return bool(value)
