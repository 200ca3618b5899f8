"""The Jinja subset that tenants may write, and its rewriting into metered operations.

MiniJinja limits the instruction count, but one instruction can build a huge string, and it orders
values of different types without an error. It also does not expose its syntax tree. Jinja's parser
therefore reads the source, and the allowed constructs are rewritten so that every read and operator
calls `_m`, a `TemplateMeter`. MiniJinja runs only the rewritten source.
"""

import json
from collections.abc import Iterable

import jinja2
from jinja2 import nodes
from jinja2.parser import Parser

from zupflow.core.formats import json_codec
from zupflow.core.preemption import allow_preemption
from zupflow.core.spelling import suggest_spelling

_METERED_FILTERS = frozenset({"date", "fixed", "join", "number", "replace", "tojson", "truncate"})
_NATIVE_FILTERS = frozenset(
    {"abs", "capitalize", "count", "first", "float", "int", "items", "last", "length", "list"}
    | {"lower", "map", "max", "min", "rejectattr", "reverse", "round", "selectattr", "sort"}
    | {"split", "string", "sum", "title", "trim", "unique", "upper"}
)
FILTERS = _METERED_FILTERS | _NATIVE_FILTERS | {"default", "safe"}
_TESTS = frozenset(
    {"boolean", "defined", "divisibleby", "endingwith", "even", "false", "integer", "mapping"}
    | {"none", "number", "odd", "sequence", "startingwith", "string", "true", "undefined"}
)
_METHOD_FILTERS = {
    **{name: name for name in ("items", "lower", "replace", "split", "title", "upper")},
    "strip": "trim",
}
_METHOD_TESTS = {"startswith": "startingwith", "endswith": "endingwith"}

_PARSER = jinja2.Environment(trim_blocks=True, lstrip_blocks=True)


class TemplateError(ValueError):
    """A template or condition is invalid, or failed on its variables."""


class _PreemptibleParser(Parser):
    def parse_unary(self, with_filter: bool = True) -> nodes.Expr:
        allow_preemption()
        return super().parse_unary(with_filter)


def parse_template(source: str) -> list[nodes.Node]:
    """Return the top-level nodes of `source`, or raise `TemplateError` for a syntax error."""
    try:
        return _PreemptibleParser(_PARSER, source).parse().body
    except jinja2.TemplateSyntaxError as error:
        raise TemplateError(f"Broken template: {str(error.message).rstrip('.')}.") from None
    except ValueError:
        raise TemplateError("Broken template: a number is too long.") from None


def find_single_expression(body: list[nodes.Node]) -> nodes.Node | None:
    """Return the expression if `body` consists of one `{{ … }}`, or else None."""
    match body:
        case [nodes.Output(nodes=[expression])] if not isinstance(expression, nodes.TemplateData):
            return expression
    return None


def _quote_string(text: str) -> str:
    return json.dumps(json_codec.sanitize_text(text), ensure_ascii=False)


def _create_unknown_name_error(kind: str, name: str, candidates: Iterable[str]) -> TemplateError:
    names = sorted(candidates)
    hint = suggest_spelling(name, names, f"Use one of {', '.join(names)}.")
    return TemplateError(f"Unknown {kind} `{name}`. {hint}")


class TemplateRewriter:
    """Rewrites a syntax tree to metered source. Raises `TemplateError` for unsupported syntax."""

    def __init__(self) -> None:
        self.names: set[str] = set()  # the free variables
        self.paths: set[str] = set()  # the attributes of free variables that are read, as `a.b`
        self._bound_names: list[str] = []

    def rewrite_statements(self, body: Iterable[nodes.Node]) -> str:
        """Return the metered source of the statements in `body`."""
        return "".join(map(self._rewrite_statement, body))

    def _rewrite_statement(self, node: nodes.Node) -> str:
        match node:
            case nodes.Output():
                return "".join(map(self._rewrite_output, node.nodes))
            case nodes.If():
                branches = "{% el".join(
                    f"if {self.rewrite_expression(branch.test)} %}}"
                    f"{self.rewrite_statements(branch.body)}"
                    for branch in (node, *node.elif_)
                )
                return (
                    f"{{% {branches}{{% else %}}{self.rewrite_statements(node.else_)}{{% endif %}}"
                )
            case nodes.For(recursive=False):
                return self._rewrite_loop(node)
        raise TemplateError("Only `if` and `for` are allowed in {% … %}.")

    def _rewrite_loop(self, node: nodes.For) -> str:
        targets = node.target.items if isinstance(node.target, nodes.Tuple) else [node.target]
        names = [getattr(target, "name", "_") for target in targets]
        if any(name.startswith("_") for name in names):
            raise TemplateError("Give the loop's variable a name that starts with a letter.")
        source, else_body = self.rewrite_expression(node.iter), self.rewrite_statements(node.else_)
        outer_names, self._bound_names = self._bound_names, [*self._bound_names, *names, "loop"]
        test = f" if {self.rewrite_expression(node.test)}" if node.test else ""
        body = self.rewrite_statements(node.body)
        self._bound_names = outer_names
        head = f"for {', '.join(names)} in ({source} or []){test}"
        return f"{{% {head} %}}{body}{{% else %}}{else_body}{{% endfor %}}"

    def _rewrite_output(self, node: nodes.Node) -> str:
        if isinstance(node, nodes.TemplateData):
            return f"{{{{ _m.text({_quote_string(node.data)}) }}}}"
        is_safe = isinstance(node, nodes.Filter) and node.name == "safe"
        return f"{{{{ _m.{'text' if is_safe else 'escaped'}({self.rewrite_expression(node)}) }}}}"

    def rewrite_expression(self, node: nodes.Node | None) -> str:
        """Return the metered source of the expression `node`."""
        allow_preemption()
        match node:
            case None:
                return "none"
            case nodes.Const(value=str()):
                return f"_m.count({_quote_string(node.value)})"
            case nodes.Const():
                return repr(node.value).lower()
            case nodes.Name(name="null"):
                return "none"
            case nodes.Name() | nodes.Getattr() | nodes.Getitem():
                self._record_path(node)
                return (
                    f"_m.read({self._rewrite_lookup(node)}, {_quote_string(_format_label(node))})"
                )
            case nodes.List() | nodes.Tuple():
                return f"[{', '.join(map(self.rewrite_expression, node.items))}]"
            case nodes.Dict():
                pairs = (
                    f"{self.rewrite_expression(pair.key)}: {self.rewrite_expression(pair.value)}"
                    for pair in node.items
                )
                return f"({{ {', '.join(pairs)} }})"
            case nodes.Filter() | nodes.Test() | nodes.Call():
                return self._rewrite_call(node)
        return self._rewrite_operation(node)

    def _record_path(self, node: nodes.Node) -> None:
        match node:
            case nodes.Getattr(node=nodes.Name(name=name)) if name not in self._bound_names:
                self.paths.add(f"{name}.{node.attr}")
            case nodes.Getattr() | nodes.Getitem():
                self._record_path(node.node)

    def _rewrite_operation(self, node: nodes.Node) -> str:
        rewrite = self.rewrite_expression
        match node:
            case nodes.And() | nodes.Or():
                return f"({rewrite(node.left)} {node.operator} {rewrite(node.right)})"
            case nodes.Not():
                return f"(not {rewrite(node.node)})"
            case nodes.UnaryExpr():
                return f'_m.calculate("{node.operator}", 0, {rewrite(node.node)})'
            case nodes.BinExpr() if node.operator != "**":
                return (
                    f'_m.calculate("{node.operator}", {rewrite(node.left)}, {rewrite(node.right)})'
                )
            case nodes.Concat():
                return f"_m.join([{', '.join(map(rewrite, node.nodes))}])"
            case nodes.Compare():
                comparisons = "".join(
                    f', "{operand.op}", {rewrite(operand.expr)}' for operand in node.ops
                )
                return f"_m.compare({rewrite(node.expr)}{comparisons})"
            case nodes.CondExpr():
                return f"({rewrite(node.expr1)} if {rewrite(node.test)} else {rewrite(node.expr2)})"
        raise TemplateError("This operator is not available.")

    def _rewrite_call(self, node: nodes.Filter | nodes.Test | nodes.Call) -> str:
        if node.dyn_args or node.dyn_kwargs:
            raise TemplateError("Argument unpacking with * or ** is not supported.")
        arguments = [*map(self.rewrite_expression, node.args)]
        arguments += [f"{pair.key}={self.rewrite_expression(pair.value)}" for pair in node.kwargs]
        if not isinstance(node, nodes.Call):
            apply = self._rewrite_filter if isinstance(node, nodes.Filter) else self._rewrite_test
            return apply(node.name, node.node, arguments)
        if isinstance(method := node.node, nodes.Getattr):
            if method.attr in _METHOD_FILTERS:
                return self._rewrite_filter(_METHOD_FILTERS[method.attr], method.node, arguments)
            if method.attr in _METHOD_TESTS:
                return self._rewrite_test(_METHOD_TESTS[method.attr], method.node, arguments)
        raise TemplateError(
            f"`{_format_label(node.node)}` cannot be called. Use a filter: `x | lower`."
        )

    def _rewrite_filter(self, name: str, subject: nodes.Node | None, arguments: list[str]) -> str:
        if name not in FILTERS:
            raise _create_unknown_name_error("filter", name, FILTERS)
        if name == "default":
            return f"_m.default({', '.join([self._rewrite_lookup(subject), *arguments])})"
        value = self.rewrite_expression(subject)
        if name == "safe":
            return value
        if name in _METERED_FILTERS:
            return f"_m.{name}({', '.join([value, *arguments])})"
        if name == "map" and not (arguments and arguments[0].startswith("attribute=")):
            raise TemplateError('Write map(attribute="name").')  # It could name any filter.
        return f"_m.count(_m.present({value})|{name}({', '.join(arguments)}))"

    def _rewrite_test(self, name: str, subject: nodes.Node | None, arguments: list[str]) -> str:
        if name not in _TESTS:
            raise _create_unknown_name_error("test", name, _TESTS)
        if name.endswith("defined"):
            return f"({'not ' * (name == 'undefined')}_m.defined({self._rewrite_lookup(subject)}))"
        return f"({self.rewrite_expression(subject)} is {name}({', '.join(arguments)}))"

    def _rewrite_lookup(self, node: nodes.Node | None) -> str:
        """Return source that evaluates to the value of `node`, or `_missing` if undefined."""
        return f"{self._rewrite_path(node)}|default(_missing)"

    def _rewrite_path(self, node: nodes.Node | None) -> str:
        match node:
            case nodes.Name() if node.name.startswith("_"):
                raise TemplateError(f"Unknown name `{node.name}`.")
            case nodes.Name() if node.name in self._bound_names:
                return node.name
            case nodes.Name():
                self.names.add(node.name)
                return f"_v[{_quote_string(node.name)}]"
            case nodes.Getattr():
                return f"{self._rewrite_path(node.node)}[{_quote_string(node.attr)}]"
            case nodes.Getitem(arg=nodes.Slice() as slice_node):
                ends = (slice_node.start, slice_node.stop, slice_node.step)
                bounds = ":".join(self.rewrite_expression(end) if end else "" for end in ends)
                return (
                    f"_m.present({self.rewrite_expression(node.node)})[{bounds.removesuffix(':')}]"
                )
            case nodes.Getitem():
                return f"{self._rewrite_path(node.node)}[{self.rewrite_expression(node.arg)}]"
        return f"({self.rewrite_expression(node)})"


def _format_label(node: nodes.Node) -> str:
    match node:
        case nodes.Name():
            return node.name
        case nodes.Getattr():
            return f"{_format_label(node.node)}.{node.attr}"
        case nodes.Getitem():
            return f"{_format_label(node.node)}[{getattr(node.arg, 'value', '…')}]"
    return "…"
