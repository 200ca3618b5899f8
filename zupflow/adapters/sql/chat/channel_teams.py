"""The store of linked chat provider teams, and helpers shared with their apps."""

from datetime import timedelta
from typing import TypeVar

from msgspec.structs import replace

from zupflow.adapters.sql import secrets
from zupflow.adapters.sql.engine import idempotency
from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    read,
    write,
)
from zupflow.adapters.sql.engine.records import RecordTable
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.jobs import job_rows
from zupflow.core.chat.provisioning import (
    APP_JOB,
    TEAM_JOB,
    ChannelApp,
    ChannelTeam,
    ChannelTeamChange,
    ChannelTeamId,
    EncryptedTokens,
    NewChannelTeam,
    build_refresh_secret_name,
    build_team_secret_name,
    compute_renewal_time,
)
from zupflow.core.encrypted_secrets import EncryptedSecret
from zupflow.core.errors import Conflict
from zupflow.core.records import Page, PageQuery, apply_patch
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller

T = TypeVar("T")

TEAMS = RecordTable(
    "channel_teams",
    ChannelTeam,
    "team",
    columns=["provider", "external_id"],
    search=["id", "name", "external_id"],
)
CHANNEL_APPS = RecordTable(
    "channel_apps",
    ChannelApp,
    "channel app",
    columns=["team_id", "agent_id", "connection_id"],
    search=["id", "name", "team_id", "agent_id"],
)


class SqlChannelTeamStore(SqlStore):
    @read
    def find_idempotent_result(self, tx: Transaction, caller: Caller) -> ChannelTeam | None:
        return find_idempotent_result(tx, caller, ChannelTeam)

    @audited_write("channel_team.linked", target=AuditTarget.RESULT)
    def link_team(
        self,
        tx: Transaction,
        caller: Caller,
        new: NewChannelTeam,
        external_id: str,
        tokens: EncryptedTokens,
    ) -> ChannelTeam:
        scope = caller.scope
        tx.acquire_lock(f"channel-teams/{scope.tenant}")
        for existing in TEAMS.list_records(
            tx, scope, provider=new.provider, external_id=external_id
        ):
            team = TEAMS.get(tx, scope, existing.id, lock=True)
            return _save_tokens(tx, scope, replace(team, name=new.name or team.name), tokens)
        team = ChannelTeam(
            id=tx.new_id(ChannelTeamId),
            provider=new.provider,
            external_id=external_id,
            name=new.name or external_id,
            token_expires_at=tx.now_datetime,
            renew_at=tx.now_datetime,
            created_at=tx.now_datetime,
        )
        return _save_tokens(tx, scope, TEAMS.insert(tx, scope, team), tokens)

    @read
    def get_team(self, tx: Transaction, scope: Scope, team_id: ChannelTeamId) -> ChannelTeam:
        return TEAMS.get(tx, scope, team_id)

    @long_read
    def list_teams(self, tx: Transaction, scope: Scope, query: PageQuery) -> Page[ChannelTeam]:
        return TEAMS.list_page(tx, scope, query)

    @audited_write("channel_team.updated", target=AuditTarget.RESULT)
    def update_team(
        self, tx: Transaction, caller: Caller, team_id: ChannelTeamId, edit: ChannelTeamChange
    ) -> ChannelTeam:
        team = TEAMS.get(tx, caller.scope, team_id, lock=True)
        return TEAMS.update(tx, caller.scope, apply_patch(team, edit))

    @audited_write("channel_team.unlinked", target="team_id")
    def unlink_team(self, tx: Transaction, caller: Caller, team_id: ChannelTeamId) -> None:
        team = TEAMS.get(tx, caller.scope, team_id, lock=True)
        if CHANNEL_APPS.exists(tx, caller.scope, team_id=team_id):
            raise Conflict(f"Team {team_id!r} has apps. Delete them first.")
        TEAMS.delete(tx, caller.scope, team_id)
        secrets.delete_secrets(
            tx, caller.scope, build_team_secret_name(team.provider, team.external_id)
        )
        job_rows.revoke_job(tx, caller.scope, TEAM_JOB, team_id)

    @write
    def save_renewed_tokens(
        self,
        tx: Transaction,
        scope: Scope,
        team_id: ChannelTeamId,
        used_refresh_token: EncryptedSecret,
        tokens: EncryptedTokens | None,
    ) -> None:
        team = TEAMS.find(tx, scope, team_id, lock=True)
        if not team or not is_current_secret(tx, used_refresh_token):
            return
        if tokens:
            _save_tokens(tx, scope, team, tokens)
        else:
            TEAMS.update(tx, scope, replace(team, status="revoked"))


def sync_app_with_connection(
    tx: Transaction, scope: Scope, connection_id: str, public_hash: str | None
) -> None:
    """Update the app of `connection_id`, if any, for a new `public_hash` (None: deleted)."""
    for unlocked_app in CHANNEL_APPS.list_records(tx, scope, connection_id=connection_id):
        app = CHANNEL_APPS.get(tx, scope, unlocked_app.id, lock=True)
        if public_hash:
            app.public_hash, app.synced = public_hash, False
            job_rows.wake_job(tx, scope, APP_JOB, app.id)
        else:
            app.connection_id, app.status, app.renew_at = None, "needs_consent", None
            secrets.delete_secrets(tx, scope, build_refresh_secret_name(app.id))
        CHANNEL_APPS.update(tx, scope, app)


def is_current_secret(tx: Transaction, secret: EncryptedSecret) -> bool:
    """Return whether the stored secret of the same name still has the ciphertext of `secret`."""
    stored = secrets.find_secret(tx, secret.context.scope, secret.context.name)
    return stored is not None and stored.ciphertext == secret.ciphertext


def find_idempotent_result(tx: Transaction, caller: Caller, model_type: type[T]) -> T | None:
    """Return the stored result for the caller's idempotency key as `model_type`, or None."""
    records = idempotency.list_unexpired_records(tx, caller)
    return (
        idempotency.replay_result(tx, caller.scope, records[0][1], model_type) if records else None
    )


def _save_tokens(
    tx: Transaction, scope: Scope, team: ChannelTeam, tokens: EncryptedTokens
) -> ChannelTeam:
    assert tokens.renewable
    secrets.put_secret(tx, tokens.renewable)
    team.status, team.renew_at = "active", compute_renewal_time(tx.now_datetime, tokens.seconds)
    team.token_expires_at = tx.now_datetime + timedelta(seconds=tokens.seconds)
    job_rows.wake_job(tx, scope, TEAM_JOB, team.id)
    for app in CHANNEL_APPS.list_records(tx, scope, team_id=team.id):
        if not app.synced:  # Its sync may be waiting for valid tokens.
            job_rows.wake_job(tx, scope, APP_JOB, app.id)
    return TEAMS.update(tx, scope, team)
