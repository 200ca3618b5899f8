"""Validating one row of a contacts file."""

import re
from collections.abc import Mapping

from zupflow.core.chat.connections import Connection
from zupflow.core.chat.contacts import MAX_LANGUAGE_CHARACTERS, ContactId
from zupflow.core.errors import ValidationError
from zupflow.core.formats.cron import validate_timezone
from zupflow.core.records import Json
from zupflow.core.segments import csv_columns
from zupflow.core.segments.csv_cells import parse_text, parse_value
from zupflow.core.segments.imports import ContactImportOptions, ContactRow
from zupflow.core.segments.phone_numbers import parse_phone_number

LANGUAGE_CODE = re.compile(r"([A-Za-z]{2,3})((?:[_-][A-Za-z0-9]{2,8})*)")
_MAX_TEXT_CHARACTERS = 200
_SCIENTIFIC_NOTATION = re.compile(r"\+?[0-9](?:[.,][0-9]+)?[eE]\+[0-9]{1,3}")
_FORMATTED_INTEGER = re.compile(r"([0-9]{6,})[.,]0{1,2}")
_WHATSAPP_USER_ID = re.compile(r"[A-Z]{2}\.[A-Za-z0-9.]+")
_TEXT_ATTRIBUTES = ("email", *csv_columns.PHONE_COLUMNS)
_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "y", "1", "x", "wahr", "vrai", "verdadero"), True),
    **dict.fromkeys(("", "false", "no", "n", "0", "falsch", "faux", "falso"), False),
}


def is_addressed_by_phone(connection: Connection) -> bool:
    """Return whether a phone number identifies a contact of `connection`."""
    return connection.reply_window_seconds > 0


def parse_row(
    row_number: int,
    cells: dict[str, str],
    connections: Mapping[str, Connection],
    options: ContactImportOptions,
) -> ContactRow:
    """Return the row whose non-empty `cells` are keyed by column name, and consume `cells`.

    Raises:
        ValidationError: A cell is invalid. The message names its column.
    """
    connection = connections.get(options.connection_id or cells.get("contact.connection_id", ""))
    if not connection:
        raise ValidationError.from_field(
            "contact.connection_id", "This workspace has no such connection."
        )
    for column in cells.keys() & {"external_id", *csv_columns.PHONE_COLUMNS}:
        cells[column] = _restore_digits(column, cells[column])
    external_id, phone_number = _parse_identity(cells, connection, options.country)
    row = ContactRow(
        number=row_number,
        connection_id=connection.id,
        external_id=external_id,
        phone_number=phone_number,
        name=parse_text(cells.pop("name", "")),
        profile_name=_pop_text(cells, "contact.profile_name"),
        username=_pop_text(cells, "contact.username"),
        language=_normalize_language(_pop_text(cells, "language", MAX_LANGUAGE_CHARACTERS)),
        timezone=(timezone := _pop_text(cells, "timezone")) and validate_timezone(timezone),
        tags=_parse_tags(cells.pop("tags", "")),
        opted_out=_pop_boolean(cells, "opted_out"),
        banned=_pop_boolean(cells, "banned"),
        attributes=_parse_attributes(cells),
    )
    row.build_contact(ContactId(""), "", connection.created_at)  # checks the limits
    return row


def _restore_digits(column: str, cell: str) -> str:
    """Return the identifier in `cell`, which a spreadsheet may have formatted as a number."""
    if _SCIENTIFIC_NOTATION.fullmatch(cell):
        raise ValidationError.from_field(
            column,
            f"A spreadsheet has rounded this number to {cell[:30]}. Format the column as text, and "
            "enter the number again.",
        )
    return match[1] if (match := _FORMATTED_INTEGER.fullmatch(cell)) else cell


def _parse_identity(cells: dict[str, str], connection: Connection, country: str) -> tuple[str, str]:
    """Remove the identifying cell from `cells`, and return the provider ID and the phone number."""
    external_id = _pop_text(cells, "external_id")
    if not is_addressed_by_phone(connection):
        if not external_id:
            raise ValidationError.from_field("external_id", "The cell is empty.")
        if connection.provider == "telegram" and not re.fullmatch("-?[0-9]+", external_id):
            raise ValidationError.from_field(
                "external_id", "Use the numeric Telegram user ID, not a username or a phone number."
            )
        return external_id, ""
    if _WHATSAPP_USER_ID.fullmatch(external_id):
        phone_text = _pop_text(cells, "contact.phone_number") or parse_text(cells.get("phone", ""))
        return external_id, parse_phone_number(phone_text, country) or ""
    column, phone_text = "external_id", external_id
    if not phone_text:
        column = next((name for name in csv_columns.PHONE_COLUMNS if name in cells), "phone")
        phone_text = _pop_text(cells, column)
    if not phone_text:
        raise ValidationError.from_field(column, "The row has no phone number.")
    if not (phone_number := parse_phone_number(phone_text, country)):
        hint = "" if country else ", or set `country` for national numbers"
        raise ValidationError.from_field(
            column, f"Write one phone number with its country code, as in +1 415 555 0123{hint}."
        )
    return phone_number, phone_number


def _pop_text(cells: dict[str, str], column: str, limit: int = _MAX_TEXT_CHARACTERS) -> str:
    if len(text := parse_text(cells.pop(column, ""))) > limit:
        raise ValidationError.from_field(
            column, f"The cell has {len(text)} characters, over the limit of {limit}."
        )
    return text


def _pop_boolean(cells: dict[str, str], column: str) -> bool:
    if (value := _BOOLEANS.get(cells.pop(column, "").lower())) is None:
        raise ValidationError.from_field(column, "Write true or false, or leave the cell empty.")
    return value


def _normalize_language(text: str) -> str:
    """Return a code such as `DE` or `pt_BR` as providers write it: `de`, `pt-BR`."""
    match = LANGUAGE_CODE.fullmatch(text)
    return match[1].lower() + match[2].replace("_", "-") if match else text


def _parse_tags(cell: str) -> list[str]:
    tags = parse_value(cell)
    if not (isinstance(tags, list) and all(isinstance(tag, str) for tag in tags)):
        tags = [tag.strip() for tag in csv_columns.TAG_SEPARATOR.split(parse_text(cell))]
    if any(len(tag) > _MAX_TEXT_CHARACTERS for tag in tags):
        raise ValidationError.from_field(
            "tags", f"A tag exceeds the limit of {_MAX_TEXT_CHARACTERS} characters."
        )
    return [tag for tag in tags if tag.strip()]


def _parse_attributes(cells: dict[str, str]) -> Json:
    attributes = parse_value(cells.get("contact.other_attributes", "{}"))
    if not isinstance(attributes, dict):
        raise ValidationError.from_field("contact.other_attributes", "Write a JSON object.")
    return attributes | {
        column.removeprefix(csv_columns.ATTRIBUTE_PREFIX): (
            parse_text(cell) if column in _TEXT_ATTRIBUTES else parse_value(cell)
        )
        for column, cell in cells.items()
        if column not in csv_columns.SYSTEM_COLUMNS
    }
