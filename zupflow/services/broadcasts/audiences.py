"""Checking a broadcast's content against its connection, and previewing its audience."""

from zupflow.core.broadcasts.content import render_content, validate_content
from zupflow.core.broadcasts.recipients import get_exclusion_reason
from zupflow.core.broadcasts.records import (
    Broadcast,
    BroadcastContent,
    BroadcastPreview,
    BroadcastSample,
    NewBroadcast,
)
from zupflow.core.chat.connections import Connection, ConnectionId
from zupflow.core.chat.contacts import Contact, ContactScanQuery
from zupflow.core.errors import ValidationError
from zupflow.core.flows.records import FlowId
from zupflow.core.formats.templates import TemplateError
from zupflow.core.scope import Scope
from zupflow.services.context import Services
from zupflow.services.segments import matching

_MAX_SAMPLES = 5


async def validate_broadcast(
    services: Services, scope: Scope, content: BroadcastContent | Broadcast
) -> Connection:
    """Return the connection of `content`. Raises `ValidationError` if it cannot send `content`."""
    connection_id = ConnectionId(content.connection_id)
    connection = await services.stores.connections.get_connection(scope, connection_id)
    await services.cpu.run(scope, "check", validate_content, content)
    if content.template and not connection.reply_window_seconds:
        raise ValidationError.from_field(
            "template", f"A {connection.provider} connection has no templates. Give text instead."
        )
    return connection


async def preview_broadcast(
    services: Services, scope: Scope, new: NewBroadcast
) -> BroadcastPreview:
    """Count the audience of `new`, and render its content for one contact of each language."""
    connection = await validate_broadcast(services, scope, new)
    if new.flow_id:
        await services.stores.flows.get_flow(scope, FlowId(new.flow_id))
    for file_id in new.file_ids:
        await services.stores.files.get_file(scope, file_id)
    condition = await matching.load_condition(services, scope, new.segment_id)
    preview, now = BroadcastPreview(), services.clock.now()
    contacts_by_language: dict[str, Contact] = {}
    query = ContactScanQuery(connection_id=connection.id, limit=matching.SCAN_BATCH_SIZE)

    def count_contacts(contacts: list[Contact]) -> None:
        for contact in contacts:
            if get_exclusion_reason(connection, new, contact, now):
                preview.skipped_count += 1
                continue
            preview.recipient_count += 1
            if len(contacts_by_language) < _MAX_SAMPLES:
                contacts_by_language.setdefault(contact.language, contact)

    while True:
        page = await matching.scan_matching_contacts(services, scope, condition, query)
        await services.cpu.run(scope, "segments", count_contacts, page.data)
        if not page.next_cursor:
            break
        query.cursor = page.next_cursor
    for contact in contacts_by_language.values():
        preview.samples.append(await services.cpu.run(scope, "render", _build_sample, new, contact))
    return preview


def _build_sample(new: NewBroadcast, contact: Contact) -> BroadcastSample:
    sample = BroadcastSample(
        contact_id=contact.id, name=contact.display_name, language=contact.language
    )
    try:
        sample.text = None if new.flow_id else render_content(new, contact).text
    except TemplateError as error:
        sample.error = str(error)
    return sample
