"""The tool call policy. A custom policy can be stricter than `floor`, but never less strict."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Literal

from msgspec import Meta, Struct

from zupflow.core import limits
from zupflow.core.errors import ValidationError
from zupflow.core.formats.templates import ConditionExpression, TemplateError
from zupflow.core.ids import AppId, InstallationId
from zupflow.core.records import ApiInput, Json, Name
from zupflow.core.scope import Scope
from zupflow.core.spelling import suggest_spelling
from zupflow.core.tools.apps import Level, Tool, ToolStatus

ToolNames = Annotated[list[Name], Meta(max_length=limits.MAX_TOOLS_PER_APP)]
_STRICTNESS = {"allow": 0, "approve": 1, "deny": 2}
# With any of these, a schema can allow arguments that its `properties` do not name.
_OPEN_SCHEMA_KEYWORDS = (
    *("additionalProperties", "patternProperties", "unevaluatedProperties", "dependentSchemas"),
    *("allOf", "anyOf", "oneOf", "if", "$ref"),
)
_CONDITION_TOKEN = re.compile(r""""[^"]*"|'[^']*'|\w+|[^\s{}]""")
_compile_condition = lru_cache(maxsize=2000)(ConditionExpression)


class Rule(ApiInput):
    """Tightens a tool's level for some arguments, as with `amount > 50`."""

    tool: Name
    when: Annotated[str, Meta(min_length=1, max_length=2000)]
    level: Literal["approve", "deny"] = "approve"
    reason: Name | None = None


class ToolLevelsChange(ApiInput):
    audit = ("levels", "repeatable", "rules")

    levels: Annotated[dict[Name, Level], Meta(max_length=limits.MAX_TOOLS_PER_APP)] = {}
    # `repeatable` and `rules` replace the stored lists when provided.
    repeatable: ToolNames | None = None
    rules: Annotated[list[Rule], Meta(max_length=limits.MAX_RULES_PER_APP)] | None = None

    def validate_fields(self) -> None:
        """Raise `ValidationError` if the condition of a rule does not compile."""
        for index, rule in enumerate(self.rules or ()):
            try:
                _compile_condition(rule.when)
            except TemplateError as error:
                raise ValidationError.from_field(f"rules[{index}].when", str(error)) from None


class RuleWarning(Struct, frozen=True):
    """Why a saved rule cannot work as written."""

    index: int  # in `rules`
    field: str  # of the rule
    message: str


class ToolPolicy(Struct):
    """An organization's levels and rules for one app's tools."""

    levels: dict[str, Level] = {}
    repeatable: list[str] = []
    rules: list[Rule] = []
    warnings: list[RuleWarning] = []  # computed for each API response, and stored empty

    def get_level(self, tool: str) -> Level:
        """Return the level of `tool`, which defaults to `approve`."""
        return self.levels.get(tool, "approve")


class ToolCall(Struct, frozen=True, kw_only=True):
    """A call that awaits a decision."""

    scope: Scope
    agent_id: str  # or the id of the flow that makes the call
    app_id: AppId
    installation_id: InstallationId
    tool: str
    arguments: Json
    status: ToolStatus
    granted: bool
    grant_requires_approval: bool
    level: Level
    revision: int = 0  # of the configuration that the fields above were read from


class Decision(Struct, frozen=True):
    """The `level` that applies to a call, and the name of the `rule` that set it."""

    level: Level
    rule: str
    reason: str  # shown to the model and the approver; never empty


NOT_GRANTED = Decision("deny", "not_granted", "No grant names this tool.")
_DENIED = Decision("deny", "level", "The organization does not permit this tool.")
_CHANGED = Decision("approve", "changed", "The tool's definition changed and is not yet reviewed.")
_GRANT = Decision("approve", "grant", "The grant requires approval for this tool.")
_LEVEL = Decision("approve", "level", "The organization requires approval for this tool.")
_ALLOWED = Decision("allow", "level", "The organization allows this tool.")


def floor(call: ToolCall) -> Decision:
    """Return the least strict decision permitted for `call` by its grant, level and status."""
    if not call.granted:
        return NOT_GRANTED
    if call.level == "deny":
        return _DENIED
    if call.status != "active":
        return _CHANGED
    if call.grant_requires_approval:
        return _GRANT
    return _LEVEL if call.level == "approve" else _ALLOWED


def apply_rule(rule: Rule, call: ToolCall, current_decision: Decision) -> Decision:
    """Return `current_decision`, made stricter if `rule` matches `call`.

    A condition that cannot be evaluated requires approval.
    """
    if rule.tool != call.tool:
        return current_decision
    try:
        # `arguments` gives access to those whose names are not identifiers.
        variables = {"arguments": call.arguments} | call.arguments
        if not _compile_condition(rule.when).is_satisfied(variables, strict=True):
            return current_decision
        decision = Decision(rule.level, "argument_rule", rule.reason or f"`{rule.when}` holds.")
    except TemplateError as error:
        reason = f"The rule `{rule.when}` could not be evaluated. {error}"
        decision = Decision("approve", "argument_rule", reason)
    return stricter(decision, current_decision)


def find_rule_error(
    rule: Rule, tool: Tool | None, earlier_rules: Sequence[Rule]
) -> ValidationError | None:
    """Return why `rule` cannot work as written, with the field at fault, or else None.

    `tool` is the current definition of `rule.tool`, or None if the app does not list it.
    """
    if not tool:
        return _create_rule_error("tool", f"The app has no tool named {rule.tool}.")
    try:
        names = _compile_condition(rule.when).names - {"arguments"}
    except TemplateError as error:
        return _create_rule_error("when", str(error))
    schema = tool.input_schema
    properties = schema.get("properties")
    # A schema that names no argument, as for `**kwargs`, accepts any unless it forbids them.
    is_open = any(schema.get(keyword, False) is not False for keyword in _OPEN_SCHEMA_KEYWORDS) or (
        not properties and "additionalProperties" not in schema
    )
    if isinstance(properties, dict) and not is_open and (unknown := sorted(names - {*properties})):
        hint = suggest_spelling(unknown[0], properties) if properties else "It takes none."
        return _create_rule_error("when", f"{tool.name} has no argument `{unknown[0]}`. {hint}")
    if any(_is_covered_by(rule, other) for other in earlier_rules):
        return _create_rule_error("when", f"{tool.name} already has a rule with this condition.")
    if _STRICTNESS[rule.level] <= _STRICTNESS[tool.level]:
        outcome = "is already denied" if tool.level == "deny" else "already needs approval"
        message = f"Every call to {tool.name} {outcome}, so this rule changes nothing."
        return _create_rule_error("level", message)
    return None


def find_rule_warnings(rules: Sequence[Rule], tools: Sequence[Tool]) -> list[RuleWarning]:
    """Return a warning for each of `rules` that cannot work with `tools`, the app's current tools.

    The list is empty until the app's tools have been listed.
    """
    tools_by_name = {tool.name: tool for tool in tools}
    return [
        RuleWarning(index, field, message)
        for index, rule in enumerate(rules if tools else ())
        if (error := find_rule_error(rule, tools_by_name.get(rule.tool), rules[:index]))
        for field, message in error.fields.items()
    ]


def _create_rule_error(field: str, message: str) -> ValidationError:
    return ValidationError(message, fields={field: message})


def _is_covered_by(rule: Rule, other: Rule) -> bool:
    """Return whether `other` has the same tool and condition tokens, and is at least as strict."""
    return (
        rule.tool == other.tool
        and _CONDITION_TOKEN.findall(rule.when) == _CONDITION_TOKEN.findall(other.when)
        and _STRICTNESS[other.level] >= _STRICTNESS[rule.level]
    )


def stricter(first: Decision, second: Decision) -> Decision:
    """Return the stricter of two decisions, or `first` if their levels are equal."""
    return second if _STRICTNESS[second.level] > _STRICTNESS[first.level] else first
