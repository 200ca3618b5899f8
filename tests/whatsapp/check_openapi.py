"""Checks the WhatsApp adapter and its fake API against Meta's OpenAPI document.

    python -m tests.whatsapp.check_openapi business-messaging-api_v23.0.yaml

The document is in the repository facebook/openapi. No test needs it.
"""

import json
import re
import sys
from contextlib import suppress
from pathlib import Path

import jsonschema_rs
import trio
import yaml

from tests.support.chat_service import InProcessOutbound
from tests.support.whatsapp import FakeWhatsAppApi, build_phone_number
from zupflow.adapters.channels.whatsapp.provider import WhatsAppChannelProvider
from zupflow.core.chat.channels import (
    Address,
    Attachment,
    Bot,
    Button,
    ChannelError,
    Ignored,
    Media,
    OutgoingMessage,
    Part,
    UploadedFile,
)
from zupflow.core.chat.message_templates import MessageTemplate, TemplateHeaderMedia
from zupflow.core.files.records import FileReference

WEBHOOK_SCHEMA = {"$ref": "#/components/schemas/WebhookPayload"}
PATHS_BY_PATTERN = {
    r"/v23.0/\d+/messages": "/{Version}/{Phone-Number-ID}/messages",
    r"/v23.0/\d+/media": "/{Version}/{Phone-Number-ID}/media",
    r"/v23.0/\d+/message_templates": "/{Version}/{WABA-ID}/message_templates",
    r"/v23.0/\d{15}": "/{Version}/{Phone-Number-ID}",
    r"/v23.0/\d+": "/{Version}/{Media-ID}",
}


class RecordingOutbound(InProcessOutbound):
    def __init__(self, service):
        super().__init__(service)
        self.exchanges = []

    async def send(self, request):
        response = await super().send(request)
        self.exchanges.append((request, response))
        return response


def repair_schema(value):
    """Remove two constraints that the document's own examples violate.

    One is `additionalProperties: false` in a branch of `allOf`, which rejects the fields of the
    other branch. The other is the pattern of a button's index, which rejects 0.
    """
    if isinstance(value, list):
        return [repair_schema(item) for item in value]
    if not isinstance(value, dict):
        return value
    for branch in value.get("allOf", ()):
        branch.pop("additionalProperties", None)
    return {
        str(key): repair_schema(item)
        for key, item in value.items()
        if item != "^[2-6, 11-14]$" and key not in ("example", "examples")
    }


def build_incoming_schemas(schemas):
    """Return `schemas` as they apply to webhooks.

    Where an incoming and an outgoing schema had the same name, the document refers to the outgoing
    one. Its incoming messages therefore require `to`, which none of its examples has.
    """
    base = {"type": "object", "required": ["from", "id", "timestamp", "type"]}
    return schemas | {"BaseMessageProperties": base, "TextMessage": schemas["TextMessage_2"]}


def build_messages():
    def build_buttons(count):
        return tuple(Button(f"Option {index}", str(index)) for index in range(count))

    image = TemplateHeaderMedia("image", "https://shop.example/a.png")
    templates = [
        MessageTemplate("order_update", parameters=["Ada", "17"]),
        MessageTemplate("spring_sale", "en_US", {"first_name": "Ada"}, [], image, {"0": "sale"}),
        MessageTemplate("reply_waiting"),
    ]
    media = [Media(kind, "https://shop.example/a") for kind in ("image", "video", "audio", "file")]
    return [
        *(OutgoingMessage("m", "**Hi**", buttons=build_buttons(n)) for n in (0, 3, 10, 11)),
        OutgoingMessage("m", "word " * 1000, buttons=(Button("A long label " * 6, "v" * 64),)),
        *(OutgoingMessage("m", "Look", media=item) for item in media),
        *(OutgoingMessage("m", template=template) for template in templates),
    ]


async def call_every_method(api, provider):
    token, address = api.token, Address(build_phone_number(1))
    await provider.identify(token)
    await provider.list_templates(token, "")
    await provider.show_working_on(token, "wamid.in1")
    for message in build_messages():
        for part in provider.render(message):
            await provider.post(token, address, part)
    for content_type in ("image/png", "application/pdf"):
        file = FileReference("file_1", "a", content_type, 1)
        upload = UploadedFile(await provider.upload_file(token, file, b"a"), file)
        await provider.post(token, address, Part("m.0", "", "", upload=upload))
    api.contents["71"] = b"a"
    async with provider.open_attachment(token, Attachment("photo", download_key="71")):
        pass
    api.revoked.add(token)
    with suppress(ChannelError):
        await provider.identify(token)


def build_webhooks(api):
    """There is no location: the document has only the outgoing one, whose numbers are strings."""
    buttons, rows = (
        next(post for post in api.posts if len(post.buttons) == count) for count in (3, 10)
    )
    media = {"id": "71", "mime_type": "image/png", "sha256": "0" * 64}
    return [
        api.message("Hi"),
        api.message("", image=media),
        api.message("", reaction={"message_id": buttons.id, "emoji": "👍"}),
        api.press(buttons, "Option 0"),
        api.press(rows, "Option 0"),
        *(api.status(buttons, status) for status in ("sent", "delivered", "read")),
        api.status(buttons, "failed", 131047),
        api.change_ids(1, 2),
    ]


def list_payloads(document, exchanges):
    """Yield the schema and the value of each JSON body in `exchanges`."""
    for request, response in exchanges:
        path = "/" + request.url.partition("?")[0].split("/", 3)[3]
        if path.startswith("/attachments/"):
            continue
        template = next(t for pattern, t in PATHS_BY_PATTERN.items() if re.fullmatch(pattern, path))
        operation = document["paths"][template][request.method.lower()]
        content = operation["responses"][str(response.status)]["content"]
        schema = content["application/json"]["schema"]
        if request.body.startswith(b"{"):
            body = json.loads(request.body)
            kind = "MarkMessageRequestPayload" if "status" in body else "Message"
            yield {"$ref": f"#/components/schemas/{kind}"}, body
            if "status" in body:
                schema = {"$ref": "#/components/schemas/MarkMessageResponsePayload"}
        yield schema, json.loads(response.body)


async def check_document(path):
    original = yaml.load(Path(path).read_text(), yaml.CSafeLoader)
    document, api = repair_schema(original), FakeWhatsAppApi()
    outbound = RecordingOutbound(api)
    provider = WhatsAppChannelProvider(outbound, api.api_url)
    await call_every_method(api, provider)

    def list_errors(schema, value):
        schemas = document["components"]["schemas"]
        if schema is WEBHOOK_SCHEMA:
            schemas = build_incoming_schemas(schemas)
        root_schema = schema | {"components": {"schemas": schemas}}
        return list(jsonschema_rs.Draft202012Validator(root_schema).iter_errors(value))

    payloads = list(list_payloads(document, outbound.exchanges))
    payloads += [(WEBHOOK_SCHEMA, webhook) for webhook in build_webhooks(api)]
    failures = [str(error)[:600] for payload in payloads for error in list_errors(*payload)]

    # The document must reject six buttons and audio without an ID, or the check proves nothing.
    invalid = next(post.fields for post in api.posts if len(post.buttons) == 3)
    invalid["interactive"]["action"]["buttons"] *= 2
    assert list_errors({"$ref": "#/components/schemas/Message"}, invalid)
    assert list_errors(WEBHOOK_SCHEMA, api.message("", audio={"voice": True}))

    body = original["paths"]["/whatsapp/webhooks"]["post"]["requestBody"]
    examples = body["content"]["application/json"]["examples"]
    for name, example in examples.items():
        value = example["value"]["entry"][0]["changes"][0]["value"]
        bot = Bot(value["metadata"]["phone_number_id"], "")
        delivery = provider.read(json.dumps(example["value"]).encode(), bot)
        if isinstance(delivery, Ignored) and "group" not in json.dumps(example).lower():
            failures.append(f"The example {name} was ignored.")
    print(*failures, sep="\n")
    print(f"{len(payloads)} payloads, {len(examples)} example webhooks, {len(failures)} failures")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(trio.run(check_document, sys.argv[1]))
