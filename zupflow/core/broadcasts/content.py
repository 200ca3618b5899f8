"""Validating a broadcast's content, and rendering it for one contact."""

from collections.abc import Callable
from typing import TypeVar

from cachetools import LRUCache, cached
from msgspec import Struct
from msgspec.structs import replace

from zupflow.core.broadcasts.records import Broadcast, BroadcastContent, BroadcastText
from zupflow.core.chat.channels import Media
from zupflow.core.chat.contacts import Contact
from zupflow.core.chat.message_templates import (
    MAX_PARAMETER_CHARACTERS,
    MessageTemplate,
    TemplateParameters,
)
from zupflow.core.errors import ValidationError
from zupflow.core.flows.fields import Text, normalize_language_tag
from zupflow.core.formats import json_codec
from zupflow.core.formats.escaping import escape_markdown, escape_plain
from zupflow.core.formats.template_meter import TemplateMeter
from zupflow.core.formats.templates import TemplateError
from zupflow.core.preemption import allow_preemption
from zupflow.core.segments.conditions import validate_contact_paths

K = TypeVar("K")

_MAX_CACHED_CHARACTERS = 4_000_000
_MAX_URL_CHARACTERS = 2000


class _ContactText(Text):
    __slots__ = ()
    _namespaces = ("contact",)


class RenderedContent(Struct, frozen=True):
    text: str
    template: MessageTemplate | None = None


@cached(LRUCache(_MAX_CACHED_CHARACTERS, lambda text: 1000 + len(text.versions()[0].source)))
def _parse_text(source: str) -> Text:
    text = _ContactText(source)
    validate_contact_paths(text.versions()[0].paths)
    return text


def validate_content(content: BroadcastContent | Broadcast) -> None:
    """Raise `ValidationError` unless `content` has one valid message, flow or template."""
    has_message = content.text is not None or bool(content.media or content.file_ids)
    if has_message + bool(content.flow_id) + bool(content.template) != 1:
        raise ValidationError.from_field(
            "text",
            "Give exactly one of text, flow_id and template. Media and files go with text.",
        )
    if content.media:
        _validate_media(content.media)
    try:
        if content.template:
            _map_parameters(content.template, lambda source: str(_parse_text(source)))
        elif content.text is not None:
            _validate_text(content.text, is_required=not (content.media or content.file_ids))
    except (TemplateError, ValueError) as error:
        field_name = "template" if content.template else "text"
        raise ValidationError.from_field(field_name, str(error)) from None


def _validate_media(media: Media) -> None:
    url = media.url
    if len(url) > _MAX_URL_CHARACTERS or not url.lower().startswith(("https://", "http://")):
        raise ValidationError.from_field(
            "media.url", f"Give an https:// URL of at most {_MAX_URL_CHARACTERS} characters."
        )


def _validate_text(text: BroadcastText, *, is_required: bool) -> None:
    if isinstance(text, dict):
        _ContactText(dict.fromkeys(text, ""))  # validates the language codes
    for source in [text] if isinstance(text, str) else text.values():
        allow_preemption()
        _parse_text(source)
        if is_required and not source.strip():
            raise ValueError("Must not be blank.")


def render_content(content: BroadcastContent | Broadcast, contact: Contact) -> RenderedContent:
    """Return the text or template of `content` for `contact`. Raises `TemplateError`."""
    variables, meter = {"contact": contact.build_variables()}, TemplateMeter()

    def render_source(source: str, escape: Callable[[str], str] = escape_plain) -> str:
        template = _parse_text(source).versions()[0]
        return json_codec.sanitize_text(template.render(variables, escape, meter))

    def render_parameter(source: str) -> str:
        if not (value := render_source(source)).strip():
            raise TemplateError(f"The parameter {source[:100]!r} is empty for this contact.")
        if len(value) > MAX_PARAMETER_CHARACTERS:
            raise TemplateError(
                f"The parameter {source[:100]!r} has {len(value)} characters for this contact, "
                f"over the limit of {MAX_PARAMETER_CHARACTERS}."
            )
        return value

    if content.template:
        template = _map_parameters(content.template, render_parameter)
        return RenderedContent(template.transcript_text, template)
    escape = escape_markdown if content.format == "markdown" else escape_plain
    text = render_source(_select_translation(content.text or "", contact.language), escape)
    if not (text.strip() or content.media or content.file_ids):
        raise TemplateError("The text is empty for this contact.")
    return RenderedContent(text)


def _select_translation(text: BroadcastText, language: str) -> str:
    """Return the source for `language`, or else for its base language, or else the first."""
    if isinstance(text, str):
        return text
    sources = {normalize_language_tag(code): source for code, source in text.items()}
    tag = normalize_language_tag(language)
    return sources.get(tag, sources.get(tag.partition("-")[0], next(iter(sources.values()))))


def _map_parameters(template: MessageTemplate, function: Callable[[str], str]) -> MessageTemplate:
    """Return `template` with `function` applied to the value of each parameter."""

    def map_dict(values: dict[K, str]) -> dict[K, str]:
        return {key: function(value) for key, value in values.items()}

    def map_values(values: TemplateParameters) -> TemplateParameters:
        return map_dict(values) if isinstance(values, dict) else list(map(function, values))

    return replace(
        template,
        parameters=map_values(template.parameters),
        header_parameters=map_values(template.header_parameters),
        button_parameters=map_dict(template.button_parameters),
    )
