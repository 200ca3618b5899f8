"""Prints `/openapi.json` for the TypeScript generator, with what only the Python types know."""

import sys
from collections.abc import Iterator

import msgspec

from zupflow.api.framework import app, openapi
from zupflow.core.chat.web_chat import ConversationStatus, Draft
from zupflow.core.runs.records import Delta
from zupflow.core.webhooks import WebhookEnvelope

PAYLOAD_TYPES = (ConversationStatus, Draft, Delta, WebhookEnvelope)
"""The types of stream events and webhook deliveries, which no route returns."""


def list_subclasses(base_class: type) -> Iterator[type]:
    """Yield the direct and indirect subclasses of `base_class`."""
    for subclass in base_class.__subclasses__():
        yield subclass
        yield from list_subclasses(subclass)


def main() -> None:
    """Print the document. `x-omits-defaults` marks schemas whose defaults a response leaves out."""
    routes = [route for group in app.load_route_groups() for route in group.routes]
    document = openapi.build_document(routes)
    schemas = document["components"]["schemas"]
    _, payload_schemas = msgspec.json.schema_components(
        PAYLOAD_TYPES,
        schema_hook=lambda _: {"type": "object"},
        ref_template="#/components/schemas/{name}",
    )
    schemas |= payload_schemas | schemas
    omitting_titles = {
        struct.__name__
        for struct in list_subclasses(msgspec.Struct)
        if struct.__struct_config__.omit_defaults
    }
    for schema in schemas.values():
        schema["x-omits-defaults"] = schema.get("title") in omitting_titles
    sys.stdout.buffer.write(msgspec.json.encode(document))


if __name__ == "__main__":
    main()
