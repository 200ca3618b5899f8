"""Describes node types and their config fields, so that an editor can generate forms."""

import inspect
from typing import Any, Literal, get_args, get_origin

from msgspec import Struct

from zupflow.core.flows import fields
from zupflow.core.flows.fields import Config, Picker
from zupflow.core.flows.handlers import NodeHandler
from zupflow.core.records import Json

FieldKind = Literal[
    "text", "template", "variable", "condition", "value", "duration", "json",
    "string", "number", "integer", "boolean", "choice", "list", "map", "object",
]  # fmt: skip

# A subclass precedes its base class.
_KINDS_BY_TYPE: dict[type, FieldKind] = {
    fields.Text: "text",
    fields.UrlTemplate: "template",
    fields.Variable: "variable",
    fields.Condition: "condition",
    fields.Value: "value",
    fields.Duration: "duration",
    fields.JsonSchema: "json",
    fields.Field: "string",
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
}


class FormField(Struct, kw_only=True, omit_defaults=True):
    """One field of a form. A `text` is a template that can be translated."""

    name: str = ""
    kind: FieldKind
    label: str = ""
    help: str = ""
    required: bool = False
    default: Any = None
    picker: Picker | None = None
    advanced: bool = False
    shown_if: list[Any] = []  # another field's name, then the values for which this one applies
    choices: list[Any] = []
    fields: "list[FormField]" = []  # of an object
    shorthand: str = ""  # the field of an object that a single value stands for
    key: "FormField | None" = None  # of a map
    item: "FormField | None" = None  # of a list or a map


class NodeType(Struct, kw_only=True):
    """A version of a node type, with the form of its config."""

    type: str
    version: int
    title: str
    category: str
    description: str
    initial_config: Json
    handle_labels: dict[str, str]
    fields: list[FormField]


def describe_node_type(handler: NodeHandler[Any]) -> NodeType:
    """Return the palette entry and the form of `handler`."""
    docstring = " ".join(inspect.cleandoc(type(handler).__doc__ or "").split())
    return NodeType(
        type=handler.name,
        version=handler.version,
        title=handler.title or _format_label(handler.name),
        category=handler.category,
        description=docstring.partition(". ")[0].rstrip("."),
        initial_config=handler.initial_config,
        handle_labels=dict(handler.handle_labels),
        fields=describe_config(handler.config),
    )


def describe_config(
    config_type: type[Config], enclosing_types: tuple[type, ...] = ()
) -> list[FormField]:
    """Return the fields of `config_type`, which is nested in `enclosing_types`."""
    form_fields = []
    for name, info in fields.get_struct_fields(config_type).items():
        field = _describe_type(info.type, (*enclosing_types, config_type))
        field.name, field.label = name, field.label or _format_label(name)
        field.required, field.default = info.required, _format_default(info.default)
        form_fields.append(field)
    # A config's own fields come before those that it inherits.
    own_names = list(inspect.get_annotations(config_type))
    return sorted(form_fields, key=lambda field: not (field.required or field.name in own_names))


def _describe_type(annotation: Any, enclosing_types: tuple[type, ...]) -> FormField:
    base_type, _, hint = fields.unwrap_type(annotation)
    field = FormField(
        kind="json",
        label=hint.label,
        help=hint.help,
        picker=hint.picker,
        advanced=hint.advanced,
        shown_if=list(hint.shown_if),
    )
    origin, arguments = get_origin(base_type), get_args(base_type)
    if origin is Literal:
        field.kind, field.choices = "choice", list(arguments)
    elif origin is list:
        field.kind, field.item = "list", _describe_type(arguments[0], enclosing_types)
    elif origin is dict:
        field.kind = "map"
        field.key, field.item = (_describe_type(item, enclosing_types) for item in arguments)
    elif origin or not isinstance(base_type, type) or base_type in enclosing_types:
        pass  # Such a type, or a recursive one, is edited as JSON.
    elif issubclass(base_type, Config):
        field.kind, field.shorthand = "object", base_type.shorthand
        field.fields = describe_config(base_type, enclosing_types)
    else:
        kinds = (kind for type_, kind in _KINDS_BY_TYPE.items() if issubclass(base_type, type_))
        field.kind = next(kinds, "json")
    return field


def _format_default(default: Any) -> Any:
    if isinstance(default, fields.Text):
        return default.versions()[0].source
    if isinstance(default, str):
        return str(default)
    if isinstance(default, float):
        return float(default)
    return default if isinstance(default, int) else None


def _format_label(name: str) -> str:
    return name.replace("_", " ").replace(".", " ").capitalize()
