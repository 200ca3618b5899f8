"""The flow store: drafts, published versions and the credentials of `http` nodes."""

from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from zupflow.adapters.sql import outbox, secrets
from zupflow.adapters.sql.agents import grants
from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    read,
)
from zupflow.adapters.sql.engine.records import (
    IN_SCOPE,
    IN_SCOPE_OR_SHARED,
    SCOPE_COLUMNS,
    format_placeholders,
    paginate,
    with_shared,
)
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.tables import FLOWS
from zupflow.core.encrypted_secrets import EncryptedSecret
from zupflow.core.errors import Conflict, Forbidden, NotFound, ValidationError
from zupflow.core.flows import records
from zupflow.core.flows.definition import MAX_DEFINITION_BYTES, parse_header
from zupflow.core.flows.programs import Source
from zupflow.core.flows.records import (
    Flow,
    FlowChange,
    FlowCredential,
    FlowId,
    FlowVersion,
    NewFlow,
    VersionSummary,
)
from zupflow.core.formats import json_codec
from zupflow.core.records import Json, Page, PageQuery, apply_patch
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller

_DRAFT_VERSION = 0
_decode_version = msgspec.json.Decoder(FlowVersion).decode
_FLOW_CONDITION = f"{IN_SCOPE_OR_SHARED} AND flow_id = ?"


class SqlFlowStore(SqlStore):
    @audited_write("flow.created", target=AuditTarget.RESULT)
    def create_flow(self, tx: Transaction, caller: Caller, new: NewFlow) -> Flow:
        scope = caller.scope
        tx.acquire_lock(f"flows/{scope.shared.tenant}")
        if FLOWS.exists(tx, scope, with_shared, key=new.key):
            error_message = (
                f"A flow has the key {new.key!r} already. Change that one, or choose another key."
            )
            raise Conflict(error_message, code="key_taken", fields={"key": error_message})
        count = tx.fetch_value(f"SELECT COUNT(*) FROM flows WHERE {IN_SCOPE}", scope.row)
        if count >= records.MAX_FLOWS_PER_SCOPE:
            raise ValidationError(
                f"The limit of {records.MAX_FLOWS_PER_SCOPE} flows is reached. Delete some."
            )
        flow = Flow(
            id=tx.new_id(FlowId),
            workspace_id=scope.workspace_id or None,
            key=new.key,
            name=new.name or new.key,
            created_at=tx.now_datetime,
            updated_at=tx.now_datetime,
        )
        _put_draft(tx, scope, FLOWS.insert(tx, scope, flow), new.definition)
        return replace(flow, definition=new.definition)

    @long_read
    def get_flow(self, tx: Transaction, scope: Scope, flow_id: str) -> Flow:
        return _attach_draft(tx, scope, FLOWS.get(tx, scope, flow_id, with_shared))

    @read
    def find_by_key(self, tx: Transaction, scope: Scope, key: str) -> Flow | None:
        flows = FLOWS.list_records(tx, scope, with_shared, key=key)
        return min(flows, key=lambda flow: flow.workspace_id or "", default=None)

    @long_read
    def list_flows(self, tx: Transaction, scope: Scope, query: PageQuery) -> Page[Flow]:
        return FLOWS.list_page(tx, scope, query, with_shared)

    @audited_write("flow.updated", target=AuditTarget.RESULT)
    def update_flow(self, tx: Transaction, caller: Caller, flow_id: str, edit: FlowChange) -> Flow:
        flow = apply_patch(
            _get_editable_flow(tx, caller.scope, flow_id), replace(edit, definition=UNSET)
        )
        if edit.definition is not UNSET:
            _put_draft(tx, caller.scope, flow, edit.definition)
        return _save_flow(tx, caller.scope, flow)

    @audited_write("flow.deleted", target="flow_id", setup=True)
    def delete_flow(self, tx: Transaction, caller: Caller, flow_id: str) -> None:
        scope = caller.scope
        FLOWS.delete(tx, scope, _get_editable_flow(tx, scope, flow_id).id)
        sql = f"DELETE FROM flow_versions WHERE {_FLOW_CONDITION} AND version = {_DRAFT_VERSION}"
        tx.execute(sql, (*scope.row, flow_id))
        grants.delete_grantee_grants(tx, scope, flow_id)
        secrets.delete_secrets(tx, scope, flow_id)

    @audited_write("flow.published", target=AuditTarget.RESULT)
    def publish_flow(
        self, tx: Transaction, caller: Caller, flow_id: str, sources: Sequence[Source]
    ) -> Flow:
        root, *subflows = sources
        content = FlowVersion(
            flow_id=flow_id,
            version=_DRAFT_VERSION,
            definition=root.definition,
            agents=root.agents,
            models=root.models,
            knowledge_bases=root.knowledge_bases,
            calls=root.subflows,
            subflows=subflows,
            created_at=tx.now_datetime,
        )
        return _publish_version(
            tx, caller.scope, _get_editable_flow(tx, caller.scope, flow_id), content
        )

    @audited_write("flow.rolled_back", target=AuditTarget.RESULT)
    def roll_back_flow(self, tx: Transaction, caller: Caller, flow_id: str, version: int) -> Flow:
        flow = _get_editable_flow(tx, caller.scope, flow_id)
        if not 0 < version <= (flow.version or 0):
            raise ValidationError.from_field(
                "version",
                f"Version {version} does not exist. Choose one of the flow's published versions.",
            )
        return _publish_version(
            tx, caller.scope, flow, _load_version(tx, caller.scope, flow_id, version)[1]
        )

    @long_read
    def get_version(self, tx: Transaction, scope: Scope, flow_id: str, version: int) -> FlowVersion:
        return _load_version(tx, scope, flow_id, version)[1]

    @long_read
    def get_sources(
        self, tx: Transaction, scope: Scope, flow_id: str, version: int
    ) -> list[Source]:
        key, flow_version = _load_version(tx, scope, flow_id, version)
        return [flow_version.to_source(key), *flow_version.subflows]

    @long_read
    def list_versions(
        self, tx: Transaction, scope: Scope, flow_id: str, query: PageQuery
    ) -> Page[VersionSummary]:
        FLOWS.get(tx, scope, flow_id, with_shared)
        return paginate(
            tx,
            "flow_versions",
            (f"{_FLOW_CONDITION} AND version > {_DRAFT_VERSION}", (*scope.row, flow_id)),
            query,
            lambda row: VersionSummary(row[1], datetime.fromtimestamp(row[0], UTC)),
            columns="created_at",
            key="version",
            numeric=True,
        )

    @read
    def list_triggered_flows(self, tx: Transaction, scope: Scope, event: str) -> list[Flow]:
        return list_triggered_flows(tx, scope, event)

    @read
    def get_live_versions(
        self, tx: Transaction, scope: Scope, flow_ids: Sequence[str]
    ) -> dict[str, int]:
        placeholders = format_placeholders(flow_ids)
        sql = f"SELECT id, live FROM flows WHERE id IN ({placeholders}) AND {IN_SCOPE_OR_SHARED}"
        return {
            flow_id: live for flow_id, live in tx.fetch_all(sql, (*flow_ids, *scope.row)) if live
        }

    @audited_write("flow.credential_set", target="flow_id")
    def put_credential(
        self,
        tx: Transaction,
        caller: Caller,
        flow_id: str,
        credential: FlowCredential,
        secret: EncryptedSecret,
    ) -> FlowCredential:
        flow = _get_editable_flow(tx, caller.scope, flow_id)
        other_credentials = [
            existing for existing in flow.credentials if existing.name != credential.name
        ]
        if len(other_credentials) >= records.MAX_CREDENTIALS_PER_FLOW:
            raise ValidationError(
                f"Flow {flow.key!r} has reached the limit of {records.MAX_CREDENTIALS_PER_FLOW} "
                "credentials. Remove one first."
            )
        secrets.put_secret(tx, secret)
        FLOWS.update(tx, caller.scope, replace(flow, credentials=[*other_credentials, credential]))
        return credential

    @audited_write("flow.credential_deleted", target="flow_id")
    def delete_credential(self, tx: Transaction, caller: Caller, flow_id: str, name: str) -> None:
        flow = _get_editable_flow(tx, caller.scope, flow_id)
        other_credentials = [existing for existing in flow.credentials if existing.name != name]
        if other_credentials == flow.credentials:
            raise NotFound("credential", name, caller.scope)
        secrets.delete_secrets(tx, caller.scope, f"{flow_id}/{name}")
        FLOWS.update(tx, caller.scope, replace(flow, credentials=other_credentials))

    @read
    def find_credential(
        self, tx: Transaction, scope: Scope, flow_id: str, name: str
    ) -> tuple[FlowCredential, EncryptedSecret] | None:
        flow = FLOWS.find(tx, scope, flow_id, with_shared)
        if not flow:
            return None
        secret = secrets.find_secret(tx, scope.workspace(flow.workspace_id), f"{flow_id}/{name}")
        return next(
            (
                (existing, secret)
                for existing in flow.credentials
                if secret and existing.name == name
            ),
            None,
        )


def _get_editable_flow(tx: Transaction, scope: Scope, flow_id: str) -> Flow:
    flow = FLOWS.get(tx, scope, flow_id, with_shared, lock=True)
    if scope.workspace_id and not flow.workspace_id:
        raise Forbidden("This flow serves every workspace. Change it under its organization.")
    return flow


def _load_version(
    tx: Transaction, scope: Scope, flow_id: str, version: int
) -> tuple[str, FlowVersion]:
    """Return the flow's key, which is stored in the `search` column, and its `version`."""
    sql = f"SELECT search, body FROM flow_versions WHERE {_FLOW_CONDITION} AND version = ?"
    row = tx.fetch_one(sql, (*scope.row, flow_id, version))
    if not row:
        raise NotFound("flow version", str(version), scope)
    return row[0], _decode_version(row[1])


def _put_version(tx: Transaction, scope: Scope, flow: Flow, version: FlowVersion) -> None:
    tx.execute(
        f"INSERT INTO flow_versions ({SCOPE_COLUMNS}, flow_id, version, created_at, search, body) "
        f"VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT ({SCOPE_COLUMNS}, flow_id, version) "
        "DO UPDATE SET body = excluded.body",
        (*scope.row, flow.id, version.version, tx.now, flow.key, json_codec.encode(version)),
    )


def _put_draft(tx: Transaction, scope: Scope, flow: Flow, definition: Json) -> None:
    records.check_size("definition", definition, MAX_DEFINITION_BYTES)
    draft = FlowVersion(
        flow_id=flow.id, version=_DRAFT_VERSION, definition=definition, created_at=tx.now_datetime
    )
    _put_version(tx, scope, flow, draft)


def _attach_draft(tx: Transaction, scope: Scope, flow: Flow) -> Flow:
    return replace(flow, definition=_load_version(tx, scope, flow.id, _DRAFT_VERSION)[1].definition)


def _save_flow(tx: Transaction, scope: Scope, flow: Flow) -> Flow:
    flow = _attach_draft(tx, scope, replace(flow, updated_at=tx.now_datetime))
    if flow.version:
        published = _load_version(tx, scope, flow.id, flow.version)[1]
        flow.has_changes = published.definition != flow.definition
    FLOWS.update(tx, scope, replace(flow, definition=UNSET))
    return flow


def _publish_version(tx: Transaction, scope: Scope, flow: Flow, content: FlowVersion) -> Flow:
    if flow.version:
        latest = _load_version(tx, scope, flow.id, flow.version)[1]
        if latest == replace(content, version=latest.version, created_at=latest.created_at):
            return _attach_draft(tx, scope, flow)
    flow.version = (flow.version or 0) + 1
    flow.events = parse_header(content.definition).triggers.events
    _put_version(
        tx, scope, flow, replace(content, version=flow.version, created_at=tx.now_datetime)
    )
    event_data = {"flow_id": flow.id, "key": flow.key, "version": flow.version}
    outbox.enqueue_webhook_event(tx, scope, "flow.published", flow.id, event_data)
    return _save_flow(tx, scope, flow)


def list_triggered_flows(tx: Transaction, scope: Scope, event: str) -> list[Flow]:
    """Return the live flows that `event` starts, oldest first."""
    listeners = FLOWS.list_records(tx, scope, with_shared, listens=1)
    return [flow for flow in listeners if event in flow.events]
