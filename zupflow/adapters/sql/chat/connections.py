"""The connection store, including the lookup by a webhook's public hash."""

from collections.abc import Iterable, Sequence

from msgspec.structs import asdict, replace

from zupflow.adapters.sql import outbox, secrets
from zupflow.adapters.sql.chat import chat_erasure
from zupflow.adapters.sql.chat.channel_teams import sync_app_with_connection
from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    read,
    read_across_tenants,
    write,
    write_across_tenants,
)
from zupflow.adapters.sql.engine.records import IN_SCOPE, SCOPE_COLUMNS, RecordTable, with_shared
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.jobs import job_rows
from zupflow.adapters.sql.tables import AGENTS, FLOWS, MODELS
from zupflow.core.chat.connections import (
    LISTENER_JOB,
    SENDER_JOB,
    BotCredentials,
    Connection,
    ConnectionChange,
    ConnectionId,
    EncryptedConnection,
    NewConnection,
    build_cache_key,
    build_signing_secret_name,
    build_token_secret_name,
    validate_origins,
    validate_sender_lists,
    validate_template_fields,
)
from zupflow.core.errors import Conflict, ValidationError
from zupflow.core.jobs import Job
from zupflow.core.records import Page, PageQuery, apply_patch, build_record
from zupflow.core.scope import SYSTEM, Scope
from zupflow.core.tenancy.access import Caller

CONNECTIONS = RecordTable(
    "connections",
    Connection,
    "connection",
    columns=["public_hash"],
    search=["id", "name", "provider"],
)

_UNPOLLED_GRACE_SECONDS = 10
_UNPOLLED_ERROR = (
    "No node is polling this bot. Start a worker node, raise ZUPFLOW_POLLING_CAPACITY, or set "
    "ZUPFLOW_PUBLIC_URL so that updates arrive by webhook."
)


class SqlConnectionStore(SqlStore):
    @audited_write("connection.created", target=AuditTarget.RESULT)
    def create_connection(
        self,
        tx: Transaction,
        caller: Caller,
        connection_id: ConnectionId,
        new: NewConnection,
        access: BotCredentials,
        public_hash: str,
    ) -> Connection:
        if caller.confined:
            new = replace(new, approvers_decide_shared=False)
        return insert_connection(tx, caller.scope, connection_id, new, access, public_hash)

    @read
    def get_connection(
        self, tx: Transaction, scope: Scope, connection_id: ConnectionId
    ) -> Connection:
        return _mark_unpolled(tx, scope, [CONNECTIONS.get(tx, scope, connection_id)])[0]

    @long_read
    def list_connections(self, tx: Transaction, scope: Scope, query: PageQuery) -> Page[Connection]:
        page = CONNECTIONS.list_page(tx, scope, query)
        return Page(_mark_unpolled(tx, scope, page.data), page.next_cursor)

    @audited_write("connection.updated", target=AuditTarget.RESULT)
    def update_connection(
        self,
        tx: Transaction,
        caller: Caller,
        connection_id: ConnectionId,
        edit: ConnectionChange,
        access: BotCredentials | None,
    ) -> Connection:
        current = CONNECTIONS.get(tx, caller.scope, connection_id, lock=True)
        edited = _normalize_connection(apply_patch(current, edit))
        if edited.approvers_decide_shared and not current.approvers_decide_shared:
            caller.require_unconfined("let approvers decide calls to shared apps")
        # A caller that sets the approvers or the signing secret can impersonate an approver.
        if caller.confined and (access or edited.approvers != current.approvers):
            edited.approvers_decide_shared = False
        _validate_agents(tx, caller.scope, set(edited.agent_ids) - set(current.agent_ids))
        if edited.transcription_model_id != current.transcription_model_id:
            _validate_transcription_model(tx, caller.scope, edited.transcription_model_id)
        _validate_flows(tx, caller.scope, edited, current.referenced_flow_ids)
        return _mark_unpolled(
            tx, caller.scope, [save_connection(tx, caller.scope, edited, access)]
        )[0]

    @read_across_tenants
    def require_unused_bot(
        self, tx: Transaction, connection_id: ConnectionId, access: BotCredentials
    ) -> None:
        _require_unused_bot(tx, connection_id, access)

    @audited_write("connection.rotated", target=AuditTarget.RESULT)
    def rotate_public_hash(
        self, tx: Transaction, caller: Caller, connection_id: ConnectionId, public_hash: str
    ) -> Connection:
        sync_app_with_connection(tx, caller.scope, connection_id, public_hash)
        current = CONNECTIONS.get(tx, caller.scope, connection_id, lock=True)
        _invalidate_cache(tx, caller.scope, current)
        rotated = save_connection(tx, caller.scope, replace(current, public_hash=public_hash))
        return _mark_unpolled(tx, caller.scope, [rotated])[0]

    @audited_write("connection.deleted", target="connection_id")
    def delete_connection(
        self, tx: Transaction, caller: Caller, connection_id: ConnectionId
    ) -> None:
        delete_connection(tx, caller.scope, connection_id)

    @read
    def find_encrypted_connection(
        self, tx: Transaction, scope: Scope, connection_id: str
    ) -> EncryptedConnection | None:
        connection = CONNECTIONS.find(tx, scope, connection_id)
        return _load_encrypted_connection(tx, scope, connection) if connection else None

    @read_across_tenants
    def find_by_public_hash(self, tx: Transaction, public_hash: str) -> EncryptedConnection | None:
        row = tx.fetch_one(
            f"SELECT body, {SCOPE_COLUMNS} FROM connections WHERE public_hash = ?", (public_hash,)
        )
        return (
            _load_encrypted_connection(tx, Scope(*row[1:]), CONNECTIONS.decode(row[0]))
            if row
            else None
        )

    @read_across_tenants
    def list_bot_hashes(
        self, tx: Transaction, scope: Scope, provider: str, bot_id: str
    ) -> list[str]:
        rows = tx.fetch_all(
            "SELECT public_hash FROM connections WHERE bot_id = ? ORDER BY workspace_id = ? DESC, "
            "organization_id = ? DESC, environment = ? DESC, id LIMIT 20",
            (f"{provider}/{bot_id}", scope.workspace_id, scope.organization_id, scope.environment),
        )
        return [public_hash for (public_hash,) in rows]

    @write
    def mark_revoked(self, tx: Transaction, scope: Scope, connection_id: str, error: str) -> None:
        current = CONNECTIONS.find(tx, scope, connection_id, lock=True)
        if current and current.status != "revoked":
            revoked = save_connection(tx, scope, replace(current, status="revoked", error=error))
            outbox.enqueue_webhook_event(tx, scope, "connection.revoked", connection_id, revoked)

    @write
    def record_listener_status(
        self, tx: Transaction, job: Job, public_url: str | None, error: str | None
    ) -> None:
        scope = job.scope
        current = CONNECTIONS.find(tx, scope, job.key, lock=True)
        job_rows.assert_lease(tx, job)
        if not current or current.status == "revoked":
            return
        current.receives_by = "webhook" if public_url else "polling"
        set_error(tx, scope, current, error)
        sql = f"UPDATE connections SET registered_at = ? WHERE id = ? AND {IN_SCOPE}"
        tx.execute(sql, (public_url, job.key, *scope.row))

    @write_across_tenants
    def wake_outdated_listeners(self, tx: Transaction, public_url: str | None) -> None:
        sql = f"SELECT id, {SCOPE_COLUMNS} FROM connections WHERE registered_at <> ? ORDER BY id"
        for connection_id, *scope in tx.fetch_all(sql, (public_url or "",)):
            job_rows.wake_job(tx, Scope(*scope), LISTENER_JOB, connection_id)


def insert_connection(
    tx: Transaction,
    scope: Scope,
    connection_id: ConnectionId,
    new: NewConnection,
    access: BotCredentials,
    public_hash: str,
) -> Connection:
    """Validate, store and return the connection `new`, as `ConnectionStore.create_connection`."""
    _validate_agents(tx, scope, new.agent_ids)
    _validate_transcription_model(tx, scope, new.transcription_model_id)
    connection = build_record(
        Connection,
        new,
        id=connection_id,
        workspace_id=scope.workspace_id,
        name=new.name or access.bot.name or new.provider,
        bot=access.bot,
        posts_replies=access.posts_replies,
        reply_window_seconds=access.reply_window_seconds,
        public_hash=public_hash,
        receives_by="polling" if access.polled else "webhook",
        created_at=tx.now_datetime,
    )
    _validate_flows(tx, scope, connection, [])
    return save_connection(
        tx, scope, CONNECTIONS.insert(tx, scope, _normalize_connection(connection)), access
    )


def save_connection(
    tx: Transaction, scope: Scope, connection: Connection, access: BotCredentials | None = None
) -> Connection:
    """Store and return `connection` with any new `access`, invalidate caches and wake its jobs."""
    if access:
        connection = _save_bot_access(tx, scope, connection, access)
    CONNECTIONS.update(tx, scope, connection)
    _invalidate_cache(tx, scope, connection)
    key = (connection.id, *scope.row)
    if tx.fetch_value(f"SELECT token_digest FROM connections WHERE id = ? AND {IN_SCOPE}", key):
        job_rows.wake_job(tx, scope, LISTENER_JOB, connection.id)
    if tx.fetch_one(f"SELECT 1 FROM outgoing WHERE connection_id = ? AND {IN_SCOPE} LIMIT 1", key):
        job_rows.wake_job(tx, scope, SENDER_JOB, connection.id)
    return connection


def set_error(tx: Transaction, scope: Scope, connection: Connection, error: str | None) -> None:
    """Mark `connection` as failing with `error` or, with None, as active. It wakes no job."""
    connection.status, connection.error = "failing" if error else "active", error
    _invalidate_cache(tx, scope, CONNECTIONS.update(tx, scope, connection))


def delete_connection(tx: Transaction, scope: Scope, connection_id: str) -> None:
    """Delete `connection_id` with its secrets and jobs, and enqueue the erasure of its chats."""
    sync_app_with_connection(tx, scope, connection_id, None)
    _invalidate_cache(tx, scope, CONNECTIONS.get(tx, scope, connection_id, lock=True))
    CONNECTIONS.delete(tx, scope, connection_id)
    secrets.delete_secrets(tx, scope, connection_id)
    for kind in (SENDER_JOB, LISTENER_JOB):
        job_rows.revoke_job(tx, scope, kind, connection_id)
    chat_erasure.enqueue_connection_erasure(tx, scope, connection_id)


def _mark_unpolled(
    tx: Transaction, scope: Scope, connections: Sequence[Connection]
) -> list[Connection]:
    """Return `connections`, with each active polling bot whose job no node holds as `failing`.

    The status is derived on read, since no actor exists that could store it.
    """
    job_ids = [
        job_rows.build_job_id(LISTENER_JOB, connection.id)
        for connection in connections
        if connection.receives_by == "polling" and connection.status == "active"
    ]
    if not job_ids:
        return list(connections)
    rows = tx.fetch_all(
        f"SELECT key FROM jobs WHERE id IN ({', '.join('?' * len(job_ids))}) AND {IN_SCOPE} "
        "AND run_at < ?",
        (*job_ids, *scope.row, tx.now - _UNPOLLED_GRACE_SECONDS),
    )
    unpolled_ids = {connection_id for (connection_id,) in rows}
    return [
        replace(connection, status="failing", error=_UNPOLLED_ERROR)
        if connection.id in unpolled_ids
        else connection
        for connection in connections
    ]


def _save_bot_access(
    tx: Transaction, scope: Scope, connection: Connection, access: BotCredentials
) -> Connection:
    for secret in filter(None, (access.token, access.secret)):
        secrets.put_secret(tx, secret)
    if access.token_digest:
        tx.acquire_lock(f"bot/{access.token_digest}")
        with tx.bypass_row_security():
            _require_unused_bot(tx, connection.id, access)
        sql = f"UPDATE connections SET token_digest = ? WHERE id = ? AND {IN_SCOPE}"
        tx.execute(sql, (access.token_digest, connection.id, *scope.row))
    if not access.token:
        return connection
    sql = f"UPDATE connections SET bot_id = ? WHERE id = ? AND {IN_SCOPE}"
    tx.execute(sql, (f"{connection.provider}/{access.bot.id}", connection.id, *scope.row))
    return replace(connection, bot=access.bot, status="active", error=None)


def _require_unused_bot(tx: Transaction, connection_id: str, access: BotCredentials) -> None:
    # This reads across tenants, but reveals only to the token's holder that it is in use.
    sql = "SELECT 1 FROM connections WHERE token_digest = ? AND id <> ?"
    if access.token_digest and tx.fetch_one(sql, (access.token_digest, connection_id)):
        raise Conflict(
            "This bot already has a connection, and its messages can go to only one. Delete "
            "that connection, or make another bot.",
            code="bot_in_use",
        )


def _load_encrypted_connection(
    tx: Transaction, scope: Scope, connection: Connection
) -> EncryptedConnection:
    token = secrets.find_secret(tx, scope, build_token_secret_name(connection.id))
    return EncryptedConnection(
        scope,
        connection,
        token,
        secrets.find_secret(tx, scope, build_signing_secret_name(connection.id)),
    )


def _invalidate_cache(tx: Transaction, scope: Scope, connection: Connection) -> None:
    tx.invalidate_cache(scope, build_cache_key(connection.id))
    tx.invalidate_cache(SYSTEM, build_cache_key(connection.public_hash))


def _validate_agents(tx: Transaction, scope: Scope, agent_ids: Iterable[str]) -> None:
    for agent_id in agent_ids:
        if not AGENTS.find(tx, scope, agent_id, with_shared):
            raise ValidationError.from_field(
                "agent_ids", f"This workspace has no agent {agent_id[:100]}."
            )


def _validate_transcription_model(tx: Transaction, scope: Scope, model_id: str | None) -> None:
    if model_id and not MODELS.find(tx, scope.shared, model_id):
        raise ValidationError.from_field(
            "transcription_model_id", f"This environment has no model {model_id[:100]}."
        )


def _validate_flows(
    tx: Transaction, scope: Scope, connection: Connection, previous_flow_ids: list[str]
) -> None:
    flow_ids_by_field = (
        ("default_flow_id", [connection.default_flow_id]),
        ("opening_flow_id", [connection.opening_flow_id]),
        ("flow_ids", connection.flow_ids),
    )
    for field, flow_ids in flow_ids_by_field:
        for flow_id in flow_ids:
            if (
                flow_id
                and flow_id not in previous_flow_ids
                and not FLOWS.find(tx, scope, flow_id, with_shared)
            ):
                raise ValidationError.from_field(field, f"This workspace has no flow {flow_id}.")


def _normalize_connection(connection: Connection) -> Connection:
    validate_template_fields(connection)
    fields = asdict(connection)
    origins = validate_origins(fields, posts_replies=connection.posts_replies)
    return replace(connection, **validate_sender_lists(fields), **origins)
