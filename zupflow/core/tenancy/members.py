"""Users, memberships and invitations. A member belongs to both environments."""

from datetime import datetime
from typing import Annotated, Literal, NewType

from msgspec import Meta, Struct

from zupflow.core import ids
from zupflow.core.formats import json_codec
from zupflow.core.records import ApiInput
from zupflow.core.scope import Environment
from zupflow.core.tenancy.access import Role

MemberId = NewType("MemberId", str)
InvitationId = NewType("InvitationId", str)
ids.register_prefix(MemberId, "mem")
ids.register_prefix(InvitationId, "inv")

INVITATION_SECONDS = 7 * 24 * 3600
MAX_OPEN_INVITATIONS = 1000
SIGN_IN_SECONDS = 600
MAX_SESSIONS_PER_USER = 50

_EMAIL = json_codec.register_pattern(
    r"^\s*[^@\s<>,;]+@[^@\s<>,;]+\s*$", "Give one address, as name@example.com."
)
Email = Annotated[str, Meta(max_length=320, pattern=_EMAIL)]


def normalize_email(text: str) -> str:
    """Strip `text` and lower its ASCII letters. Unicode rules would map the Kelvin sign to `k`."""
    return text.strip().encode().lower().decode()


class Person(Struct, frozen=True):
    """An authenticated user, identified by `(issuer, subject)`."""

    issuer: str
    subject: str
    name: str
    email: str | None = None  # only an address that the issuer has verified


LOCAL_OWNER = Person("local", "owner", "Owner")


class Member(Struct, kw_only=True):
    id: MemberId
    organization_id: str
    issuer: str
    subject: str
    name: str
    email: str | None
    role: Role
    created_at: datetime


class MemberChange(ApiInput):
    audit = ("role",)

    role: Role


class NewInvitation(ApiInput):
    audit = ("email", "role")

    email: Email
    role: Role


class Invitation(Struct, kw_only=True):
    id: InvitationId
    organization_id: str
    email: str
    role: Role
    invited_by: str
    created_at: datetime
    expires_at: datetime


class Membership(Struct, kw_only=True):
    id: str  # the organization's
    name: str
    role: Role
    member_id: MemberId | None = None


class Me(Struct, kw_only=True):
    kind: Literal["api_key", "person"]
    name: str
    email: str | None
    role: Role
    organization_id: str
    environment: Environment
    workspace_id: str | None  # the one that a key is limited to, or else the environment's oldest
    confined: bool
    organizations: list[Membership]
