"""The format of an exported contacts file, which an import reads back."""

import codecs
import re
from collections.abc import Iterable, Sequence

from zupflow.core.chat.contacts import Contact
from zupflow.core.formats.csv_text import format_csv
from zupflow.core.segments import csv_columns
from zupflow.core.segments.csv_cells import escape_text

MAX_ATTRIBUTE_COLUMNS = 200

_SHORT_INTEGER = re.compile(r"[1-9][0-9]{0,10}")  # A spreadsheet shows up to 11 digits unchanged.


def format_header(attribute_names: Sequence[str]) -> bytes:
    """Return the header row of a file with a column for each of `attribute_names`."""
    return codecs.BOM_UTF8 + format_csv(
        [
            [
                *csv_columns.EDITABLE_COLUMNS,
                *map(csv_columns.format_attribute_column, attribute_names),
                *csv_columns.SYSTEM_COLUMNS,
            ]
        ]
    )


def format_rows(contacts: Iterable[Contact], attribute_names: Sequence[str]) -> bytes:
    """Return a row for each of `contacts`, under the header for `attribute_names`."""
    return format_csv(_build_row(contact, attribute_names) for contact in contacts)


def list_attribute_names(contacts: Iterable[Contact]) -> set[str]:
    """Return the attributes of `contacts` that need a column."""
    return {name for contact in contacts for name in contact.attributes} - {"name"}


def _build_row(contact: Contact, attribute_names: Sequence[str]) -> list[object]:
    attributes = dict(contact.attributes)
    has_text_name = isinstance(attributes.get("name", ""), str)
    name = attributes.pop("name", contact.name) if has_text_name else ""
    attribute_cells = [escape_text(attributes.pop(name, None)) for name in attribute_names]
    last_active_at = contact.last_active_at
    # The order is that of `format_header`.
    return [
        _format_external_id(contact),
        *(escape_text(name), contact.language, contact.timezone, _format_tags(contact.tags)),
        *(contact.opted_out, contact.banned, *attribute_cells),
        *(contact.id, contact.connection_id),
        *(escape_text(contact.name), escape_text(contact.username)),
        *(contact.phone_number and f"+{contact.phone_number}", contact.status),
        last_active_at and last_active_at.isoformat(timespec="seconds"),
        contact.created_at.isoformat(timespec="seconds"),
        attributes or None,
    ]


def _format_external_id(contact: Contact) -> object:
    if contact.external_id == contact.phone_number:
        return f"+{contact.phone_number}"
    is_short_integer = _SHORT_INTEGER.fullmatch(contact.external_id)
    return contact.external_id if is_short_integer else escape_text(contact.external_id)


def _format_tags(tags: list[str]) -> object:
    """Return `tags` separated by commas or, if that is ambiguous, as a JSON array."""
    is_ambiguous = any(csv_columns.TAG_SEPARATOR.search(tag) or tag != tag.strip() for tag in tags)
    return tags if is_ambiguous else escape_text(", ".join(tags))
