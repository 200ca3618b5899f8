"""The table of encrypted secrets, which are stored apart from the records that own them."""

from collections.abc import Sequence

from zupflow.adapters.sql.engine.decorators import (
    SqlStore,
    long_read_across_tenants,
    read,
    write,
    write_across_tenants,
)
from zupflow.adapters.sql.engine.records import IN_SCOPE, SCOPE_COLUMNS
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.core.encrypted_secrets import EncryptedSecret, EncryptionContext
from zupflow.core.scope import Scope

_REPLACE = (
    "UPDATE SET wrapped_key = excluded.wrapped_key, ciphertext = excluded.ciphertext, "
    "expires_at = excluded.expires_at"
)
_OWNER_CONDITION = f"{IN_SCOPE} AND name >= ? AND name < ? AND (name = ? OR name >= ?)"
_EXPIRES_AFTER = "(expires_at IS NULL OR expires_at > ?)"


def put_secret(
    tx: Transaction,
    secret: EncryptedSecret,
    *,
    replace: bool = True,
    expires_at: float | None = None,
) -> None:
    """Store `secret` until `expires_at`, if given. An existing one is overwritten if `replace`."""
    context = secret.context
    tx.execute(
        f"INSERT INTO secrets ({SCOPE_COLUMNS}, name, wrapped_key, ciphertext, expires_at) "
        "VALUES (?, ?, ?, ?, ?, ?, ?) "
        f"ON CONFLICT ({SCOPE_COLUMNS}, name) DO {_REPLACE if replace else 'NOTHING'}",
        (*context.scope.row, context.name, secret.wrapped_key, secret.ciphertext, expires_at),
    )


def find_secret(tx: Transaction, scope: Scope, name: str) -> EncryptedSecret | None:
    """Return the secret `name` of `scope`, or None."""
    sql = f"SELECT wrapped_key, ciphertext FROM secrets WHERE {IN_SCOPE} AND name = ?"
    row = tx.fetch_one(sql, (*scope.row, name))
    return EncryptedSecret(EncryptionContext(scope, name), *row) if row else None


def list_unexpired_secrets(tx: Transaction, scope: Scope, owner_id: str) -> list[EncryptedSecret]:
    """Return the unexpired secrets of the record `owner_id`."""
    rows = tx.fetch_all(
        "SELECT name, wrapped_key, ciphertext FROM secrets "
        f"WHERE {_OWNER_CONDITION} AND {_EXPIRES_AFTER}",
        (*_get_owner_params(scope, owner_id), tx.now),
    )
    return [
        EncryptedSecret(EncryptionContext(scope, name), *encrypted_values)
        for name, *encrypted_values in rows
    ]


def expire_secrets(tx: Transaction, scope: Scope, owner_id: str, expires_at: float) -> None:
    """Make every secret of `owner_id` expire no later than `expires_at`."""
    sql = f"UPDATE secrets SET expires_at = ? WHERE {_OWNER_CONDITION} AND {_EXPIRES_AFTER}"
    tx.execute(sql, (expires_at, *_get_owner_params(scope, owner_id), expires_at))


def delete_secrets(tx: Transaction, scope: Scope, owner_id: str) -> None:
    """Delete the secret named `owner_id`, and every secret named `owner_id/<purpose>`."""
    tx.execute(f"DELETE FROM secrets WHERE {_OWNER_CONDITION}", _get_owner_params(scope, owner_id))


def _get_owner_params(scope: Scope, owner_id: str) -> tuple[object, ...]:
    """Return the parameters of `_OWNER_CONDITION`, which matches `owner_id` and `owner_id/*`."""
    return *scope.row, owner_id, f"{owner_id}0", owner_id, f"{owner_id}/"  # "0" follows "/".


class SqlSecretStore(SqlStore):
    @read
    def find_secret(self, tx: Transaction, scope: Scope, name: str) -> EncryptedSecret | None:
        return find_secret(tx, scope, name)

    @write
    def put_if_absent(
        self, tx: Transaction, scope: Scope, secret: EncryptedSecret
    ) -> EncryptedSecret:
        put_secret(tx, secret, replace=False)
        return find_secret(tx, scope, secret.context.name) or secret

    @write
    def put_secret(self, tx: Transaction, scope: Scope, secret: EncryptedSecret) -> None:
        put_secret(tx, secret)

    @long_read_across_tenants
    def list_secrets_after(
        self, tx: Transaction, cursor: EncryptionContext | None, limit: int
    ) -> list[EncryptedSecret]:
        rows = tx.fetch_all(
            f"SELECT {SCOPE_COLUMNS}, name, wrapped_key, ciphertext FROM secrets "
            f"WHERE ({SCOPE_COLUMNS}, name) > (?, ?, ?, ?) ORDER BY {SCOPE_COLUMNS}, name LIMIT ?",
            (*((*cursor.scope.row, cursor.name) if cursor else ("",) * 4), limit),
        )
        return [
            EncryptedSecret(EncryptionContext(Scope(*row[:3]), row[3]), *row[4:]) for row in rows
        ]

    @write_across_tenants
    def rewrap_keys(
        self, tx: Transaction, changes: Sequence[tuple[EncryptedSecret, bytes]]
    ) -> None:
        tx.execute_many(
            f"UPDATE secrets SET wrapped_key = ? WHERE {IN_SCOPE} AND name = ? AND wrapped_key = ?",
            [
                (
                    new_wrapped_key,
                    *secret.context.scope.row,
                    secret.context.name,
                    secret.wrapped_key,
                )
                for secret, new_wrapped_key in changes
            ],
        )
