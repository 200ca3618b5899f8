"""The `send_template` node."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from zupflow.core.chat.message_templates import MessageTemplate
from zupflow.core.errors import ValidationError
from zupflow.core.flows.fields import Config, FieldError, Hint, Text, UrlTemplate
from zupflow.core.flows.handlers import Context, NodeHandler, Problem, Result, Say
from zupflow.core.formats import json_codec
from zupflow.core.records import Json

_ValueList = Annotated[list[Text], Meta(max_length=100)]
_ValueMap = Annotated[dict[str, Text], Meta(max_length=100)]
_DEFAULT_LANGUAGE = Text("en_US")


class HeaderMediaConfig(Config, frozen=True):
    shorthand = "url"

    url: Annotated[UrlTemplate, Hint("URL")]
    kind: Literal["image", "video", "document"] = "image"


class TemplateConfig(Config, frozen=True):
    name: Annotated[Text, Hint("Template name")]
    language: Annotated[Text, Hint("Template language")] = _DEFAULT_LANGUAGE
    parameters: Annotated[_ValueList, Hint(help="For {{1}}, {{2}} and so on.")] = []
    named_parameters: Annotated[_ValueMap, Hint(help="For {{name}}.", advanced=True)] = {}
    header_parameters: Annotated[
        _ValueMap, Hint(help="By name, or under 1 for {{1}}.", advanced=True)
    ] = {}
    header_media: Annotated[HeaderMediaConfig | None, Hint(advanced=True)] = None
    button_parameters: Annotated[
        _ValueMap, Hint(help="The end of a link, by its button's index from 0.", advanced=True)
    ] = {}

    def faults(self) -> Iterator[FieldError]:
        if self.parameters and self.named_parameters:
            yield "named_parameters", "Give either parameters or named_parameters."
        for field_name in ("name", "language"):
            for version in getattr(self, field_name).versions():
                try:
                    if not version.names:
                        _convert_template({"name": "valid", field_name: version.source})
                except ValidationError as error:
                    yield field_name, error.fields[field_name]


class SendTemplateNode(NodeHandler[TemplateConfig]):
    """Sends an approved WhatsApp template. Unlike a message, it needs no open reply window."""

    name, config = "send_template", TemplateConfig
    title, category = "WhatsApp template", "Chat"
    initial_config: ClassVar[Json] = {"name": "hello_world"}

    def requires_contact(self, config: TemplateConfig) -> bool:
        return True

    def enter(self, config: TemplateConfig, context: Context) -> Result:
        def render_values(texts: dict[str, Text]) -> dict[str, str]:
            return {key: context.text(text) for key, text in texts.items()}

        media = config.header_media
        fields = {
            "name": context.text(config.name).strip(),
            "language": context.text(config.language).strip(),
            "parameters": render_values(config.named_parameters)
            or [context.text(text) for text in config.parameters],
            "header_parameters": render_values(config.header_parameters) or [],
            "header_media": media and {"kind": media.kind, "url": context.address(media.url)},
            "button_parameters": render_values(config.button_parameters),
        }
        try:
            template = _convert_template(fields)
        except ValidationError as error:
            return Result.failed(Problem("invalid_template", error.message))
        return Result(effects=[Say(template.transcript_text, template=template)])


def _convert_template(fields: Json) -> MessageTemplate:
    return json_codec.convert(fields, MessageTemplate)
