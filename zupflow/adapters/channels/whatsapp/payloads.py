"""The JSON content of the messages that are sent to the Cloud API."""

from collections.abc import Sequence
from urllib.parse import unquote

from zupflow.adapters.channels.common.splitting import count_utf16_units, truncate_utf16
from zupflow.adapters.channels.whatsapp.rendering import MAX_BUTTON_LABEL_LENGTH
from zupflow.core.chat.channels import Button, Media, Part, UploadedFile
from zupflow.core.chat.message_templates import (
    MessageTemplate,
    TemplateParameters,
    sort_parameter_names,
)
from zupflow.core.files.records import FileReference
from zupflow.core.records import Json

_MAX_REPLY_BUTTONS = 3
_MAX_ROW_TITLE_LENGTH, _MAX_ROW_DESCRIPTION_LENGTH = 24, 72
_LIST_BUTTON_LABEL = "Options"
_MAX_IMAGE_BYTES, _MAX_RECORDING_BYTES = 5_000_000, 16_000_000
_MESSAGE_TYPES_BY_CONTENT_TYPE = {
    **dict.fromkeys(("image/jpeg", "image/png"), "image"),
    **dict.fromkeys(("video/mp4", "video/3gpp"), "video"),
    **dict.fromkeys(("audio/aac", "audio/amr", "audio/mpeg", "audio/mp4", "audio/ogg"), "audio"),
}


def build_content(part: Part) -> Json:
    """Return the `type` of the message for `part`, and the member of that name."""
    if part.template:
        return _wrap_member("template", _build_template(part.template))
    if part.upload:
        return _build_upload(part.upload)
    if part.media:
        return _build_media(part.media, part.markup)
    if part.buttons:
        body = {"body": {"text": part.markup}}
        return _wrap_member("interactive", body | _build_action(part.buttons))
    return build_text(part.markup)


def build_text(text: str) -> Json:
    """Return a text message. A preview is off, since it would fetch any URL that a model wrote."""
    return _wrap_member("text", {"body": text, "preview_url": False})


def get_upload_type(file: FileReference) -> str:
    """Return the content type under which to upload `file`. WhatsApp knows only one for text."""
    is_text = file.content_type.startswith("text/") or file.content_type == "application/json"
    return "text/plain" if is_text else file.content_type


def _wrap_member(message_type: str, member: Json) -> Json:
    return {"type": message_type, message_type: member}


def _build_upload(upload: UploadedFile) -> Json:
    message_type = _MESSAGE_TYPES_BY_CONTENT_TYPE.get(upload.file.content_type)
    max_bytes = _MAX_IMAGE_BYTES if message_type == "image" else _MAX_RECORDING_BYTES
    if message_type and upload.file.size <= max_bytes:
        return _wrap_member(message_type, {"id": upload.id})
    return _wrap_member("document", {"id": upload.id, "filename": upload.file.name})


def _build_media(media: Media, caption: str) -> Json:
    member = {"link": media.url} | ({"caption": caption} if caption else {})
    if media.kind != "file":
        return _wrap_member(media.kind, member)
    file_name = unquote(media.url.partition("?")[0].rpartition("/")[2])
    return _wrap_member("document", member | {"filename": file_name or "file"})


def _build_action(buttons: Sequence[Button]) -> Json:
    if url := buttons[0].url:
        parameters = {"display_text": buttons[0].label, "url": url}
        return {"type": "cta_url", "action": {"name": "cta_url", "parameters": parameters}}
    labels = {button.label for button in buttons}
    if len(labels) == len(buttons) <= _MAX_REPLY_BUTTONS and all(
        count_utf16_units(label) <= MAX_BUTTON_LABEL_LENGTH for label in labels
    ):
        replies = [
            {"type": "reply", "reply": {"id": button.value, "title": button.label}}
            for button in buttons
        ]
        return {"type": "button", "action": {"buttons": replies}}
    sections = [{"rows": [_build_row(button) for button in buttons]}]
    return {"type": "list", "action": {"button": _LIST_BUTTON_LABEL, "sections": sections}}


def _build_row(button: Button) -> Json:
    title = _abbreviate_label(button.label, _MAX_ROW_TITLE_LENGTH)
    row = {"id": button.value, "title": title}
    if title != button.label:
        row["description"] = _abbreviate_label(button.label, _MAX_ROW_DESCRIPTION_LENGTH)
    return row


def _abbreviate_label(label: str, max_length: int) -> str:
    if count_utf16_units(label) <= max_length:
        return label
    return truncate_utf16(label, max_length - 1).rstrip() + "…"


def _build_template(template: MessageTemplate) -> Json:
    header = _build_parameters(template.header_parameters)
    if media := template.header_media:
        header = [_wrap_member(media.kind, {"link": media.url})]
    components: list[Json] = [
        {"type": "header", "parameters": header},
        {"type": "body", "parameters": _build_parameters(template.parameters)},
        *(
            {
                "type": "button",
                "sub_type": "url",
                "index": index,
                "parameters": _build_parameters([value]),
            }
            for index, value in template.button_parameters.items()
        ),
    ]
    return {
        "name": template.name,
        "language": {"code": template.language.replace("-", "_"), "policy": "deterministic"},
        "components": [component for component in components if component["parameters"]],
    }


def _build_parameters(values: TemplateParameters) -> list[Json]:
    """Whitespace is collapsed, because WhatsApp rejects line breaks, tabs and runs of spaces."""
    if isinstance(values, list):
        values = {str(number): value for number, value in enumerate(values, 1)}
    return [
        {"type": "text", "text": " ".join(values[name].split())}
        | ({"parameter_name": name} if name and not name.isdecimal() else {})
        for name in sort_parameter_names(values)
    ]
