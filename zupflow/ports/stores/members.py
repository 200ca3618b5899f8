"""The ports for members, invitations and sign-in tokens."""

from typing import Literal, Protocol

from zupflow.core.records import Page, PageQuery
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller, Role
from zupflow.core.tenancy.members import (
    Invitation,
    InvitationId,
    Member,
    MemberChange,
    MemberId,
    Membership,
    NewInvitation,
    Person,
)
from zupflow.core.tenancy.tenants import Organization

SignInKind = Literal["link", "session"]


class MemberStore(Protocol):
    """An organization's members and invitations.

    Granting or removing a role above the caller's raises `Forbidden`. So does any write by an API
    key, since members have access to both environments and a key to only one. Removing or demoting
    the last owner who can sign in raises `Conflict`.
    """

    async def find_member(self, scope: Scope, user: Person) -> Member | None:
        """Return the organization's member with the issuer and subject of `user`, or None."""

    async def resolve_memberships(self, user: Person) -> list[Membership]:
        """Accept the open invitations of `user`, and return its memberships across tenants.

        The local owner is an owner of every organization.
        """

    async def list_organizations(self) -> list[Organization]:
        """Return all organizations, oldest first, for the server's operator."""

    async def add_member(self, caller: Caller, user: Person, role: Role) -> Member:
        """Add `user` with `role` and return the member. Raises `Conflict` if it is one already."""

    async def get_member(self, scope: Scope, member_id: MemberId) -> Member:
        """Return the member `member_id`."""

    async def list_members(self, scope: Scope, query: PageQuery) -> Page[Member]:
        """Return a page of the organization's members."""

    async def update_member(
        self, caller: Caller, member_id: MemberId, edit: MemberChange
    ) -> Member:
        """Set the role in `edit` and return the member.

        The member's invitations that the new role could not create are withdrawn.
        """

    async def remove_member(self, caller: Caller, member_id: MemberId) -> None:
        """Remove `member_id`. Removing a member other than the caller needs the admin role."""

    async def create_invitation(self, caller: Caller, new: NewInvitation) -> Invitation:
        """Store and return the invitation `new`, replacing any to the same address.

        Raises `Conflict` at `MAX_OPEN_INVITATIONS`, or if a member invites another member's
        address.
        """

    async def get_invitation(self, scope: Scope, invitation_id: InvitationId) -> Invitation:
        """Return the unexpired invitation `invitation_id`."""

    async def list_invitations(self, scope: Scope, query: PageQuery) -> Page[Invitation]:
        """Return a page of the organization's unexpired invitations."""

    async def withdraw_invitation(self, caller: Caller, invitation_id: InvitationId) -> None:
        """Delete the invitation `invitation_id`."""


class SignInStore(Protocol):
    """The tokens of sign-in links and sessions. They have no tenant, and are stored as hashes."""

    async def create_token(
        self, kind: SignInKind, token: str, user: Person, expires_at: float
    ) -> None:
        """Store `token` for `user` until the Unix time `expires_at`.

        Also deletes expired tokens, and the user's oldest beyond `MAX_SESSIONS_PER_USER`.
        """

    async def find_user(self, kind: SignInKind, token: str) -> Person | None:
        """Return the user of the unexpired `token` of `kind`, or None."""

    async def consume_token(self, kind: SignInKind, token: str) -> Person | None:
        """Delete `token` and return its user, or None.

        At most one concurrent call gets the user.
        """

    async def delete_user_tokens(self, user: Person) -> None:
        """Delete every token of `user`."""
