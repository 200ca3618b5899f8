"""The store of sign-in link and session tokens."""

import hashlib

import msgspec

from zupflow.adapters.sql.engine.decorators import (
    SqlStore,
    read_across_tenants,
    write_across_tenants,
)
from zupflow.adapters.sql.engine.records import SCOPE_COLUMNS
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.core.formats import json_codec
from zupflow.core.tenancy.members import MAX_SESSIONS_PER_USER, Person
from zupflow.ports.stores.members import SignInKind

_UNEXPIRED_TOKEN_CONDITION = "digest = ? AND expires_at > ?"


class SqlSignInStore(SqlStore):
    @write_across_tenants
    def create_token(
        self, tx: Transaction, kind: SignInKind, token: str, user: Person, expires_at: float
    ) -> None:
        user_key = user.issuer, user.subject
        tx.execute("DELETE FROM sign_ins WHERE expires_at <= ?", (tx.now,))
        tx.execute(
            """DELETE FROM sign_ins WHERE issuer = ? AND subject = ? AND digest NOT IN (
                SELECT digest FROM sign_ins WHERE issuer = ? AND subject = ?
                ORDER BY expires_at DESC LIMIT ?)""",
            (*user_key, *user_key, MAX_SESSIONS_PER_USER - 1),
        )
        tx.execute(
            f"INSERT INTO sign_ins ({SCOPE_COLUMNS}, digest, issuer, subject, body, expires_at) "
            "VALUES ('', '', '', ?, ?, ?, ?, ?)",
            (_hash_token(kind, token), *user_key, json_codec.encode(user), expires_at),
        )

    @read_across_tenants
    def find_user(self, tx: Transaction, kind: SignInKind, token: str) -> Person | None:
        return _query_user(
            tx, f"SELECT body FROM sign_ins WHERE {_UNEXPIRED_TOKEN_CONDITION}", kind, token
        )

    @write_across_tenants
    def consume_token(self, tx: Transaction, kind: SignInKind, token: str) -> Person | None:
        return _query_user(
            tx,
            f"DELETE FROM sign_ins WHERE {_UNEXPIRED_TOKEN_CONDITION} RETURNING body",
            kind,
            token,
        )

    @write_across_tenants
    def delete_user_tokens(self, tx: Transaction, user: Person) -> None:
        sql = "DELETE FROM sign_ins WHERE issuer = ? AND subject = ?"
        tx.execute(sql, (user.issuer, user.subject))


def _query_user(tx: Transaction, sql: str, kind: SignInKind, token: str) -> Person | None:
    body = tx.fetch_value(sql, (_hash_token(kind, token), tx.now))
    return msgspec.json.decode(body, type=Person) if body else None


def _hash_token(kind: SignInKind, token: str) -> str:
    return hashlib.sha256(f"{kind} {token}".encode()).hexdigest()
