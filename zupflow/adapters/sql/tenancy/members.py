"""The store of members and invitations."""

from datetime import timedelta
from typing import get_args

from msgspec.structs import replace

from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    long_read_across_tenants,
    read,
)
from zupflow.adapters.sql.engine.records import IN_SCOPE, RecordTable, ScopeFilter
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.inbox import rows as inbox_rows
from zupflow.adapters.sql.tenancy import audit_log, former_names, roles
from zupflow.adapters.sql.tenancy.roles import MEMBERS
from zupflow.adapters.sql.tenancy.tenants import ORGANIZATIONS
from zupflow.core.errors import Conflict, Forbidden
from zupflow.core.records import Page, PageQuery, build_record
from zupflow.core.scope import Environment, Scope
from zupflow.core.tenancy.access import SYSTEM_ACTOR, Caller, Role, has_role, require_role
from zupflow.core.tenancy.members import (
    INVITATION_SECONDS,
    LOCAL_OWNER,
    MAX_OPEN_INVITATIONS,
    Invitation,
    InvitationId,
    Member,
    MemberChange,
    MemberId,
    Membership,
    NewInvitation,
    Person,
    normalize_email,
)
from zupflow.core.tenancy.tenants import Organization

INVITATIONS = RecordTable(
    "invitations", Invitation, "invitation", columns=["email"], search=["id", "email"]
)


class SqlMemberStore(SqlStore):
    @read
    def find_member(self, tx: Transaction, scope: Scope, user: Person) -> Member | None:
        return _find_member(tx, scope.organization, user)

    async def resolve_memberships(self, user: Person) -> list[Membership]:
        # Any holder of a valid token reaches this cross-tenant code, so write only if needed.
        if await self.database.read(lambda tx: _has_pending_changes(tx, user), None):
            await self.database.write(lambda tx: _apply_pending_changes(tx, user), None)
        return await self.database.read(lambda tx: _list_memberships(tx, user), None)

    @long_read_across_tenants
    def list_organizations(self, tx: Transaction) -> list[Organization]:
        rows = tx.fetch_all("SELECT body FROM organizations ORDER BY id")
        return [ORGANIZATIONS.decode(body) for (body,) in rows]

    @audited_write("member.added", target=AuditTarget.RESULT)
    def add_member(self, tx: Transaction, caller: Caller, user: Person, role: Role) -> Member:
        scope = caller.scope.organization
        require_role(_begin_membership_change(tx, caller), role)
        if _find_member(tx, scope, user):
            raise Conflict("That person is a member already. Change their role instead.")
        member = _insert_member(tx, scope, user, role)
        _audit_other_environments(tx, caller, "member.added", member.id)
        return member

    @read
    def get_member(self, tx: Transaction, scope: Scope, member_id: MemberId) -> Member:
        return MEMBERS.get(tx, scope.organization, member_id)

    @long_read
    def list_members(self, tx: Transaction, scope: Scope, query: PageQuery) -> Page[Member]:
        return MEMBERS.list_page(tx, scope.organization, query)

    @audited_write("member.updated", target=AuditTarget.RESULT)
    def update_member(
        self, tx: Transaction, caller: Caller, member_id: MemberId, edit: MemberChange
    ) -> Member:
        scope, role = caller.scope.organization, _begin_membership_change(tx, caller)
        member = MEMBERS.get(tx, scope, member_id)
        require_role(role, member.role)
        require_role(role, edit.role)
        _apply_role_change(tx, caller, member, edit.role)
        _audit_other_environments(tx, caller, "member.updated", member_id, edit)
        return MEMBERS.update(tx, scope, replace(member, role=edit.role))

    @audited_write("member.removed", target="member_id")
    def remove_member(self, tx: Transaction, caller: Caller, member_id: MemberId) -> None:
        scope, role = caller.scope.organization, _begin_membership_change(tx, caller)
        member = MEMBERS.get(tx, scope, member_id)
        if member_id != caller.actor:
            require_role(role, "admin")
            require_role(role, member.role)
        _apply_role_change(tx, caller, member, "viewer")
        _audit_other_environments(tx, caller, "member.removed", member_id)
        MEMBERS.delete(tx, scope, member_id)
        former_names.save_name(tx, scope, member_id, member.name or member.email)

    @audited_write("invitation.created", target=AuditTarget.RESULT)
    def create_invitation(self, tx: Transaction, caller: Caller, new: NewInvitation) -> Invitation:
        scope, role, email = (
            caller.scope.organization,
            _begin_membership_change(tx, caller),
            normalize_email(new.email),
        )
        require_role(role, new.role)
        # The operator may invite a member, to recover an organization that has lost its owners.
        if caller.is_member and MEMBERS.exists(tx, scope, email=email):
            error_message = "A member has this address already. Change their role instead."
            raise Conflict(error_message, fields={"email": error_message})
        for existing in INVITATIONS.list_records(
            tx, scope, _build_unexpired_filter(tx), email=email
        ):
            require_role(role, existing.role)
        sql = f"DELETE FROM invitations WHERE {IN_SCOPE} AND (email = ? OR expires_at <= ?)"
        tx.execute(sql, (*scope.row, email, tx.now))
        count = tx.fetch_value(f"SELECT COUNT(*) FROM invitations WHERE {IN_SCOPE}", scope.row)
        if count >= MAX_OPEN_INVITATIONS:
            raise Conflict(
                f"At most {MAX_OPEN_INVITATIONS} invitations may be open. Withdraw some."
            )
        invitation = Invitation(
            id=tx.new_id(InvitationId),
            organization_id=scope.organization_id,
            email=email,
            role=new.role,
            invited_by=caller.actor,
            created_at=tx.now_datetime,
            expires_at=tx.now_datetime + timedelta(seconds=INVITATION_SECONDS),
        )
        _audit_other_environments(tx, caller, "invitation.created", invitation.id, new)
        return INVITATIONS.insert(tx, scope, invitation, expires_at=tx.now + INVITATION_SECONDS)

    @read
    def get_invitation(
        self, tx: Transaction, scope: Scope, invitation_id: InvitationId
    ) -> Invitation:
        return INVITATIONS.get(tx, scope.organization, invitation_id, _build_unexpired_filter(tx))

    @long_read
    def list_invitations(self, tx: Transaction, scope: Scope, query: PageQuery) -> Page[Invitation]:
        return INVITATIONS.list_page(tx, scope.organization, query, _build_unexpired_filter(tx))

    @audited_write("invitation.withdrawn", target="invitation_id")
    def withdraw_invitation(
        self, tx: Transaction, caller: Caller, invitation_id: InvitationId
    ) -> None:
        scope = caller.scope.organization
        require_role(
            _begin_membership_change(tx, caller), INVITATIONS.get(tx, scope, invitation_id).role
        )
        _audit_other_environments(tx, caller, "invitation.withdrawn", invitation_id)
        INVITATIONS.delete(tx, scope, invitation_id)


def _begin_membership_change(tx: Transaction, caller: Caller) -> Role:
    """Lock the organization's members, and return the caller's role as of acquiring the lock."""
    if not caller.is_member and caller.actor != SYSTEM_ACTOR:
        raise Forbidden(
            "Members reach both environments, so an API key cannot change them. "
            "Sign in, or use `zupflow invite` on the server.",
            code="person_required",
        )
    _lock_members(tx, caller.organization_id)
    return roles.check_role(tx, caller)


def _lock_members(tx: Transaction, organization_id: str) -> None:
    tx.acquire_lock(f"members/{organization_id}")


def _apply_role_change(tx: Transaction, caller: Caller, member: Member, role: Role) -> None:
    scope = caller.scope.organization
    if member.role == "owner" and role != "owner":
        # An owner from a previous issuer cannot sign in, and so does not count.
        issuer = (MEMBERS.find(tx, scope, caller.actor) or member).issuer
        owners = MEMBERS.list_records(tx, scope, role="owner", issuer=issuer)
        if all(owner.id == member.id for owner in owners):
            raise Conflict(
                "This is the last owner. Give another member the owner role first.",
                code="last_owner",
            )
    for invitation in INVITATIONS.list_records(tx, scope):
        allowed = has_role(role, "admin") and has_role(role, invitation.role)
        if invitation.invited_by == member.id and not allowed:
            INVITATIONS.delete(tx, scope, invitation.id)
    if not has_role(role, "operator"):
        inbox_rows.unassign_member(tx, caller.organization_id, member.id)


def _audit_other_environments(
    tx: Transaction, caller: Caller, action: str, target: str, *details: object
) -> None:
    """Write the audit entry in every environment but the caller's, since members span them all."""
    for environment in get_args(Environment):
        if environment != caller.scope.environment:
            environment_caller = replace(caller, scope=Scope(caller.organization_id, environment))
            audit_log.write_entry(tx, environment_caller, action, target, details)


def _build_unexpired_filter(tx: Transaction) -> ScopeFilter:
    return lambda scope: (f"{IN_SCOPE} AND expires_at > ?", (*scope.row, tx.now))


def _find_member(tx: Transaction, scope: Scope, user: Person) -> Member | None:
    members = MEMBERS.list_records(tx, scope, issuer=user.issuer, subject=user.subject)
    return members[0] if members else None


def _insert_member(tx: Transaction, scope: Scope, user: Person, role: Role) -> Member:
    fields = {"organization_id": scope.organization_id, "role": role, "created_at": tx.now_datetime}
    return MEMBERS.insert(tx, scope, build_record(Member, user, id=tx.new_id(MemberId), **fields))


def _list_member_records(tx: Transaction, user: Person) -> list[Member]:
    sql = "SELECT body FROM members WHERE issuer = ? AND subject = ? ORDER BY organization_id"
    return [MEMBERS.decode(body) for (body,) in tx.fetch_all(sql, (user.issuer, user.subject))]


def _get_invited_roles(tx: Transaction, user: Person) -> dict[str, Role]:
    """Return the roles to which `user` is invited, by organization ID."""
    if user == LOCAL_OWNER:
        owned_organization_ids = {
            member.organization_id for member in _list_member_records(tx, user)
        }
        return {
            organization_id: "owner"
            for (organization_id,) in tx.fetch_all("SELECT id FROM organizations")
            if organization_id not in owned_organization_ids
        }
    sql = "SELECT body FROM invitations WHERE email = ? AND expires_at > ?"
    invitations = [
        INVITATIONS.decode(body) for (body,) in tx.fetch_all(sql, (user.email or "", tx.now))
    ]
    return {invitation.organization_id: invitation.role for invitation in invitations}


def _list_outdated_members(tx: Transaction, user: Person) -> list[Member]:
    """Return the members whose profile differs from `user`'s.

    Without an email it has no profile.
    """
    profile = user.name, user.email
    return [
        member
        for member in _list_member_records(tx, user)
        if user.email and (member.name, member.email) != profile
    ]


def _has_pending_changes(tx: Transaction, user: Person) -> bool:
    return bool(_get_invited_roles(tx, user) or _list_outdated_members(tx, user))


def _apply_pending_changes(tx: Transaction, user: Person) -> None:
    locked_organization_ids = {
        *_get_invited_roles(tx, user),
        *(member.organization_id for member in _list_member_records(tx, user)),
    }
    for organization_id in sorted(locked_organization_ids):
        _lock_members(tx, organization_id)
    for organization_id, role in _get_invited_roles(tx, user).items():
        if organization_id in locked_organization_ids:
            _join_organization(tx, Scope(organization_id), user, role)
    for member in _list_outdated_members(tx, user):
        if member.organization_id in locked_organization_ids:
            renamed = replace(member, name=user.name, email=user.email)
            MEMBERS.update(tx, Scope(member.organization_id), renamed)


def _join_organization(tx: Transaction, scope: Scope, user: Person, role: Role) -> None:
    sql = f"DELETE FROM invitations WHERE {IN_SCOPE} AND email = ?"
    tx.execute(sql, (*scope.row, user.email or ""))
    member = _find_member(tx, scope, user) or _insert_member(tx, scope, user, role)
    if not has_role(member.role, role):
        member = MEMBERS.update(tx, scope, replace(member, role=role))
    audit_details = MemberChange(member.role)
    _audit_other_environments(
        tx, Caller(scope, member.id), "member.joined", member.id, audit_details
    )


def _list_memberships(tx: Transaction, user: Person) -> list[Membership]:
    memberships = []
    for member in _list_member_records(tx, user):
        organization = ORGANIZATIONS.get(tx, Scope(member.organization_id), member.organization_id)
        memberships.append(
            build_record(Membership, organization, role=member.role, member_id=member.id)
        )
    return memberships
