"""Reading the templates of a WhatsApp Business Account."""

import re

from msgspec import Struct, field

from zupflow.core.chat.message_templates import TemplateDefinition, sort_parameter_names

_PLACEHOLDER_PATTERN = re.compile(r"\{\{\s*(\w+)\s*\}\}")


class _TemplateButton(Struct):
    url: str = ""


class _Component(Struct):
    type: str
    format: str = "TEXT"
    text: str = ""
    buttons: list[_TemplateButton] = []


class _StoredTemplate(Struct):
    name: str
    language: str
    status: str = ""
    category: str = ""
    components: list[_Component] = []


class _Cursors(Struct):
    after: str = ""


class _Paging(Struct):
    cursors: _Cursors = field(default_factory=_Cursors)
    next: str = ""  # absent on the last page


class TemplatePage(Struct):
    """One response of `GET /{account}/message_templates`."""

    data: list[_StoredTemplate]
    paging: _Paging = field(default_factory=_Paging)

    @property
    def next_cursor(self) -> str:
        """The `after` parameter for the next page, or "" on the last page."""
        return self.paging.cursors.after if self.paging.next else ""

    def list_definitions(self) -> list[TemplateDefinition]:
        """Return the page's templates, with the parameters that each one needs."""
        return [_build_definition(template) for template in self.data]


def _build_definition(template: _StoredTemplate) -> TemplateDefinition:
    components = {component.type.lower(): component for component in template.components}
    header, body, buttons = (
        components.get(name, _Component(name)) for name in ("header", "body", "buttons")
    )
    return TemplateDefinition(
        name=template.name,
        language=template.language,
        status=template.status.lower(),
        category=template.category.lower(),
        text=body.text,
        parameters=_list_placeholders(body.text),
        header_parameters=_list_placeholders(header.text),
        header_media_kind=None if header.format == "TEXT" else header.format.lower(),
        button_parameters=tuple(
            index for index, button in enumerate(buttons.buttons) if _list_placeholders(button.url)
        ),
    )


def _list_placeholders(text: str) -> tuple[str, ...]:
    return tuple(sort_parameter_names(dict.fromkeys(_PLACEHOLDER_PATTERN.findall(text))))
