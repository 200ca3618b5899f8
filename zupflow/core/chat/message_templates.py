"""Message templates: texts that a provider has approved for use outside its reply window."""

from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta, Struct

from zupflow.core.formats import json_codec
from zupflow.core.records import Url

_NAME_PATTERN = json_codec.register_pattern(
    r"^[a-z0-9_]{1,512}$(?!\n)", "Use the template's name: lower-case letters, digits and _."
)
_LANGUAGE_PATTERN = json_codec.register_pattern(
    r"^[a-z]{2,3}([_-][A-Za-z]{2,3})?$(?!\n)", "Use the template's language code, such as en_US."
)
_INDEX_PATTERN = json_codec.register_pattern(
    r"^[0-9]$(?!\n)", "Use the button's index, from 0 to 9, as the key."
)

TemplateName = Annotated[str, Meta(pattern=_NAME_PATTERN)]
TemplateLanguage = Annotated[str, Meta(pattern=_LANGUAGE_PATTERN)]
MAX_PARAMETER_CHARACTERS = 1024
_Value = Annotated[str, Meta(max_length=MAX_PARAMETER_CHARACTERS)]
TemplateParameters = (
    Annotated[list[_Value], Meta(max_length=100)]
    | Annotated[dict[str, _Value], Meta(max_length=100)]
)
"""Values for `{{1}}`, `{{2}}` and so on in a list, or for `{{name}}` by name."""


class TemplateHeaderMedia(Struct, frozen=True, forbid_unknown_fields=True):
    """The file in a template's header. The provider fetches `url`."""

    kind: Literal["image", "video", "document"]
    url: Url


class MessageTemplate(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A template to send, with the values of its parameters."""

    name: TemplateName
    language: TemplateLanguage = "en_US"
    parameters: TemplateParameters = []  # of the body
    header_parameters: TemplateParameters = []
    header_media: TemplateHeaderMedia | None = None
    # The variable end of each URL button's link, by the button's index from 0.
    button_parameters: dict[Annotated[str, Meta(pattern=_INDEX_PATTERN)], _Value] = {}

    @property
    def transcript_text(self) -> str:
        """The text that represents it in a transcript. Only the provider has its wording."""
        values = self.parameters.values() if isinstance(self.parameters, dict) else self.parameters
        return f"[Template {self.name}] {', '.join(values)}".rstrip()


class TemplateDefinition(Struct, frozen=True, kw_only=True):
    """One language of a template, as the provider stores it."""

    name: str
    language: str
    status: str  # only an `approved` template can be sent
    category: str  # such as `marketing` or `utility`
    text: str  # the body, with its placeholders
    parameters: tuple[str, ...] = ()  # the names or numbers of the body's placeholders
    header_parameters: tuple[str, ...] = ()
    header_media_kind: str | None = None  # set if the header needs `header_media`
    button_parameters: tuple[int, ...] = ()  # the indexes of the buttons that need a value


def sort_parameter_names(names: Iterable[str]) -> list[str]:
    """Return `names` with those that are numbers last, in ascending order."""
    return sorted(names, key=lambda name: (len(name), name) if name.isdecimal() else (0, ""))
