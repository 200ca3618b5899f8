"""The records of a contact import, and merging an imported row into a contact."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from zupflow.core.chat.contacts import MAX_TAGS_PER_CONTACT, Contact, ContactChange, ContactId
from zupflow.core.errors import ValidationError
from zupflow.core.formats.template_meter import format_value
from zupflow.core.records import ApiInput, Json, Name

MAX_IMPORT_ROWS = 1_000_000
MAX_REPORTED_ROWS = 1000


class ContactImportOptions(ApiInput):
    audit = ("skip_invalid",)

    connection_id: Name | None = None  # The default is each row's `contact.connection_id`.
    country: Annotated[str, Meta(max_length=2)] = ""  # of phone numbers without +, such as DE
    encoding: Annotated[str, Meta(max_length=40)] = ""  # detected by default
    skip_invalid: bool = False  # By default, one invalid row rejects the file.
    dry_run: bool = False


class ContactExportQuery(ApiInput):
    connection_id: Name | None = None
    segment_id: Name | None = None
    q: Annotated[str, Meta(max_length=200)] = ""


class ImportMessage(Struct):
    row: int | None  # as a spreadsheet numbers it, or null for the whole file
    message: str


class ContactImport(Struct):
    """The result of an import. Each list has its first 1,000 entries."""

    rows: int = 0  # without the header and blank rows
    created: int = 0
    updated: int = 0
    unchanged: int = 0
    invalid: int = 0
    duplicates: int = 0  # valid rows that repeat the contact of an earlier row
    errors: list[ImportMessage] = []
    warnings: list[ImportMessage] = []

    def add_error(self, row_number: int, message: str) -> None:
        """Count `row_number` as invalid, for the reason `message`."""
        self.invalid += 1
        if len(self.errors) < MAX_REPORTED_ROWS:
            self.errors.append(ImportMessage(row_number, message))

    def add_warning(self, row_number: int | None, message: str) -> None:
        """Report `message` about `row_number`, or about the file if that is None."""
        if len(self.warnings) < MAX_REPORTED_ROWS:
            self.warnings.append(ImportMessage(row_number, message))


class ContactRow(Struct, kw_only=True):
    """A valid row. An empty value leaves the contact's value unchanged."""

    number: int
    connection_id: str
    external_id: str
    phone_number: str = ""  # digits, set only on a connection that is addressed by phone number
    name: str = ""
    profile_name: str = ""
    username: str = ""
    language: str = ""
    timezone: str = ""
    tags: list[str] = []
    opted_out: bool = False
    banned: bool = False
    attributes: Json = {}

    def build_contact(self, contact_id: ContactId, user: str, now: datetime) -> Contact:
        """Return the new contact of this row. Raises `ValidationError` if it exceeds a limit."""
        contact = self.merge_into(
            Contact(
                id=contact_id,
                connection_id=self.connection_id,
                external_id=self.external_id,
                user=user,
                name=self.profile_name,
                username=self.username,
                created_at=now,
            )
        )
        contact.name = contact.name or self.name
        if self.phone_number:
            contact.set_phone_number(self.phone_number)
        return contact

    def merge_into(self, contact: Contact) -> Contact:
        """Return a copy of `contact` with this row's values. No tag, opt-out or ban is removed.

        Raises:
            ValidationError: The contact would exceed the limit on tags or attributes.
        """
        attributes = dict(contact.attributes)
        for name, value in self.attributes.items():
            # A file may have lost the type of a value, which is no reason to change it.
            if name not in attributes or not _has_same_text(attributes[name], value):
                attributes[name] = value
        # The attribute takes precedence over `Contact.name`, which the provider overwrites.
        if self.name and not _has_same_text(attributes.get("name", contact.name), self.name):
            attributes["name"] = self.name
        tags = list(dict.fromkeys([*contact.tags, *self.tags]))
        if len(tags) > MAX_TAGS_PER_CONTACT:
            raise ValidationError.from_field(
                "tags",
                f"The contact would have {len(tags)}, over the limit of {MAX_TAGS_PER_CONTACT}.",
            )
        ContactChange(attributes=attributes).validate_fields()
        return replace(
            contact,
            language=self.language or contact.language,
            timezone=self.timezone or contact.timezone,
            tags=tags,
            attributes=attributes,
            opted_out=contact.opted_out or self.opted_out,
            banned=contact.banned or self.banned,
        )


def _has_same_text(left: object, right: object) -> bool:
    return format_value(left).strip() == format_value(right).strip()
