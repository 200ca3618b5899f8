"""The versions of the runs, conversations and API keys on which streams depend."""

from collections.abc import Collection, Hashable, Mapping

import msgspec

from zupflow.adapters.sql.engine.decorators import SqlStore, read_across_tenants
from zupflow.adapters.sql.engine.transaction import Row, Transaction
from zupflow.core.runs.records import SETTLED_STATUSES
from zupflow.core.tenancy.access import ApiKey
from zupflow.ports.stores.versions import UNSETTLED_VERSION

_decode_key = msgspec.json.Decoder(ApiKey).decode
_SELECT_KEYS = "SELECT body FROM api_keys WHERE id IN ({})"
_SELECT_RUNS = "SELECT id, revision, status FROM runs WHERE id IN ({})"
_SELECT_CONVERSATIONS = """
    SELECT c.id, s.body, (
        SELECT MAX(m.id) FROM messages m
        WHERE m.workspace_id = c.workspace_id AND m.conversation_id = c.id
    )
    FROM conversations c LEFT JOIN seats s ON s.conversation_id = c.id WHERE c.id IN ({})"""


class SqlVersionStore(SqlStore):
    @read_across_tenants
    def get_run_versions(self, tx: Transaction, run_ids: Collection[str]) -> Mapping[str, Hashable]:
        return {row[0]: row[1] for row in _fetch_by_ids(tx, _SELECT_RUNS, run_ids)}

    @read_across_tenants
    def get_settled_run_versions(
        self, tx: Transaction, run_ids: Collection[str]
    ) -> Mapping[str, Hashable]:
        return {
            run_id: revision if status in SETTLED_STATUSES else UNSETTLED_VERSION
            for run_id, revision, status in _fetch_by_ids(tx, _SELECT_RUNS, run_ids)
        }

    @read_across_tenants
    def get_conversation_versions(
        self, tx: Transaction, conversation_ids: Collection[str]
    ) -> Mapping[str, Hashable]:
        versions: dict[str, int] = {}
        for row in _fetch_by_ids(tx, _SELECT_CONVERSATIONS, conversation_ids):
            versions[row[0]] = versions.get(row[0], 0) + hash(tuple(row))  # one row per participant
        return versions

    @read_across_tenants
    def get_active_key_versions(
        self, tx: Transaction, key_ids: Collection[str]
    ) -> Mapping[str, Hashable]:
        keys = (_decode_key(body) for (body,) in _fetch_by_ids(tx, _SELECT_KEYS, key_ids))
        return {key.id: True for key in keys if key.is_active_at(tx.now)}


def _fetch_by_ids(tx: Transaction, sql: str, ids: Collection[str]) -> list[Row]:
    """Pad `ids` to a power of two, so that few distinct statements are prepared."""
    count = 1 << (len(ids) - 1).bit_length()
    return tx.fetch_all(sql.format(", ".join("?" * count)), (*ids, *[""] * (count - len(ids))))
