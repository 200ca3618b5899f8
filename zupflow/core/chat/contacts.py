"""Contact records. A contact is one user of one connection."""

import hashlib
from datetime import datetime
from typing import Annotated, Literal, NewType

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from zupflow.core import limits
from zupflow.core.formats import json_codec
from zupflow.core.records import ApiInput, Json, Name, PageQuery

ContactId = NewType("ContactId", str)
MAX_TAGS_PER_CONTACT = 100
MAX_LANGUAGE_CHARACTERS = 35
Language = Annotated[str, Meta(max_length=MAX_LANGUAGE_CHARACTERS)]

CHAT_ERASURE_JOB = "chat_erasure"
"""The kind of job that erases the data of a deleted contact or connection."""


def derive_id(prefix: str, *parts: str) -> str:
    """Return an ID with `prefix` that is a hash of `parts`, so that ingress needs no lookup."""
    return f"{prefix}_{hashlib.blake2b(chr(0).join(parts).encode(), digest_size=13).hexdigest()}"


def derive_contact_id(connection_id: str, external_id: str) -> ContactId:
    """Return the ID of the contact whose provider ID is `external_id` on `connection_id`."""
    return ContactId(derive_id("contact", connection_id, external_id))


class Recent(Struct):
    """The message counters for a contact's rate limits."""

    minute_began: float = 0
    in_minute: int = 0
    day_began: float = 0
    in_day: int = 0
    warned: bool = False


class Contact(Struct, kw_only=True):
    id: ContactId
    connection_id: str
    external_id: str
    user: str  # the `user` of their runs
    name: str = ""
    username: str = ""
    language: str = ""
    timezone: str = ""  # an IANA name
    is_bot: bool = False
    status: Literal["active", "blocked"] = "active"  # blocked: they have blocked the bot
    banned: bool = False
    last_active_at: datetime | None = None  # when they last wrote or pressed a button
    opted_out: bool = False  # they have declined broadcasts
    phone_number: str = ""  # digits only, if the provider has verified it
    window_ends_at: datetime | None = None  # after it, WhatsApp accepts only templates
    attributes: Json = {}
    tags: list[str] = []
    conversation_id: str | None = None  # their private chat with the bot
    recent: Recent = msgspec.field(default_factory=Recent)
    created_at: datetime

    @property
    def email(self) -> str | None:
        """The `email` attribute, if it is text."""
        email = self.attributes.get("email")
        return email if isinstance(email, str) and email else None

    @property
    def display_name(self) -> str:
        """The `name` attribute, or else the first that is set of name, email and provider ID."""
        name = self.attributes.get("name")
        name = name.strip() if isinstance(name, str) else ""
        return (name or self.name or self.email or self.username or self.external_id)[:200]

    def set_phone_number(self, phone_number: str) -> None:
        """Set `phone_number`, and the `phone` attribute unless that has a value of its own."""
        if self.attributes.get("phone") in (None, f"+{self.phone_number}"):
            self.attributes.pop("phone", None)
            self.attributes |= {"phone": f"+{phone_number}"} if phone_number else {}
        self.phone_number = phone_number

    def list_identity_attributes(self) -> list[str]:
        """Return those of the attributes `name`, `email` and `phone` that are set, as text."""
        values = map(self.attributes.get, ("name", "email", "phone"))
        return [str(value) for value in values if value]

    def build_variables(self) -> Json:
        """Return the `contact` of a `context_template`. Flows may set `name` as an attribute."""
        fields = {"id": self.id, "tags": self.tags, "language": self.language}
        return {"name": self.name, **self.attributes, **fields, "timezone": self.timezone}


class ContactScanQuery(PageQuery):
    connection_id: Name | None = None


class ContactChange(ApiInput):
    audit = ("banned", "opted_out")

    banned: bool | UnsetType = UNSET
    opted_out: bool | UnsetType = UNSET
    language: Language | UnsetType = UNSET
    attributes: Json | UnsetType = UNSET
    tags: Annotated[list[Name], Meta(max_length=MAX_TAGS_PER_CONTACT)] | UnsetType = UNSET

    def validate_fields(self) -> None:
        """Raise `ValidationError` if `attributes` exceeds the depth or size limit."""
        if self.attributes is not UNSET:
            json_codec.validate_value("attributes", self.attributes, limits.MAX_CONTEXT_BYTES)
