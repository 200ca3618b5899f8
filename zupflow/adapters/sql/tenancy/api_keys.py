"""The API key store."""

from msgspec.structs import replace

from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    read,
    read_across_tenants,
)
from zupflow.adapters.sql.engine.records import with_workspaces
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.tenancy import roles
from zupflow.adapters.sql.tenancy.roles import API_KEYS
from zupflow.adapters.sql.tenancy.tenants import WORKSPACES
from zupflow.core.errors import ValidationError
from zupflow.core.ids import ApiKeyId
from zupflow.core.records import Page, PageQuery
from zupflow.core.scope import SYSTEM, Scope
from zupflow.core.tenancy.access import (
    ApiKey,
    Caller,
    NewApiKey,
    build_api_key_cache_key,
    require_role,
)


class SqlApiKeyStore(SqlStore):
    @audited_write("api_key.created", target=AuditTarget.RESULT)
    def create_key(
        self,
        tx: Transaction,
        caller: Caller,
        key_id: ApiKeyId,
        new: NewApiKey,
        digest: str,
        hint: str,
    ) -> ApiKey:
        require_role(roles.check_role(tx, caller), new.role)
        scope = caller.scope.workspace(new.workspace_id)
        if new.workspace_id:
            WORKSPACES.get(tx, scope, new.workspace_id)
        if new.expires_at and new.expires_at <= tx.now_datetime:
            raise ValidationError.from_field(
                "expires_at", f"{new.expires_at.isoformat()} has passed. Give a time in the future."
            )
        creator_key = API_KEYS.find(tx, caller.scope, caller.actor)
        expiry_times = [key.expires_at for key in (new, creator_key) if key and key.expires_at]
        key = ApiKey(
            id=key_id,
            organization_id=scope.organization_id,
            environment=scope.environment,  # type: ignore[arg-type]
            workspace_id=new.workspace_id,
            name=new.name,
            role=new.role,
            hint=hint,
            created_at=tx.now_datetime,
            expires_at=min(expiry_times, default=None),
        )
        return API_KEYS.insert(tx, scope, key, digest=digest)

    @read_across_tenants
    def find_by_digest(self, tx: Transaction, digest: str) -> ApiKey | None:
        body = tx.fetch_value("SELECT body FROM api_keys WHERE digest = ?", (digest,))
        return API_KEYS.decode(body) if body else None

    @read
    def get_key(self, tx: Transaction, scope: Scope, key_id: ApiKeyId) -> ApiKey:
        return API_KEYS.get(tx, scope, key_id, with_workspaces)

    @long_read
    def list_keys(self, tx: Transaction, scope: Scope, query: PageQuery) -> Page[ApiKey]:
        return API_KEYS.list_page(tx, scope, query, with_workspaces)

    @audited_write("api_key.revoked", target=AuditTarget.RESULT)
    def revoke_key(self, tx: Transaction, caller: Caller, key_id: ApiKeyId) -> ApiKey:
        key = API_KEYS.get(tx, caller.scope, key_id, with_workspaces, lock=True)
        require_role(roles.check_role(tx, caller), key.role)
        sql = "SELECT digest FROM api_keys WHERE id = ? AND organization_id = ?"
        tx.invalidate_cache(
            SYSTEM, build_api_key_cache_key(tx.fetch_value(sql, (key_id, key.organization_id)))
        )
        revoked = replace(key, revoked_at=key.revoked_at or tx.now_datetime)
        return API_KEYS.update(tx, caller.scope.workspace(key.workspace_id), revoked)
