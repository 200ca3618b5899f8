"""The store of models and model connections."""

from zupflow.adapters.sql import secrets
from zupflow.adapters.sql.agents.store import list_rolled_out_versions
from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    read,
)
from zupflow.adapters.sql.engine.records import with_workspaces
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.knowledge.rows import is_model_used, reindex_bases_of_model
from zupflow.adapters.sql.tables import MODEL_CONNECTIONS, MODELS
from zupflow.core.agents.models import (
    Model,
    ModelChange,
    ModelConnection,
    ModelConnectionChange,
    NewModel,
    NewModelConnection,
    validate_options,
)
from zupflow.core.agents.prices import Prices
from zupflow.core.encrypted_secrets import EncryptedSecret
from zupflow.core.errors import Conflict
from zupflow.core.ids import ModelConnectionId, ModelId
from zupflow.core.records import Page, PageQuery, apply_patch, build_record
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller


class SqlModelStore(SqlStore):
    @audited_write("model_connection.created", target=AuditTarget.RESULT)
    def create_connection(
        self,
        tx: Transaction,
        caller: Caller,
        connection_id: ModelConnectionId,
        new: NewModelConnection,
        api_key: EncryptedSecret | None,
    ) -> ModelConnection:
        if api_key:
            secrets.put_secret(tx, api_key)
        name = new.name or new.provider
        connection = build_record(
            ModelConnection, new, id=connection_id, name=name, created_at=tx.now_datetime
        )
        return MODEL_CONNECTIONS.insert(tx, caller.scope, connection)

    @read
    def get_connection(
        self, tx: Transaction, scope: Scope, connection_id: ModelConnectionId
    ) -> ModelConnection:
        return MODEL_CONNECTIONS.get(tx, scope.shared, connection_id)

    @long_read
    def list_connections(
        self, tx: Transaction, scope: Scope, query: PageQuery
    ) -> Page[ModelConnection]:
        return MODEL_CONNECTIONS.list_page(tx, scope.shared, query)

    @audited_write("model_connection.updated", target=AuditTarget.RESULT, setup=True)
    def update_connection(
        self,
        tx: Transaction,
        caller: Caller,
        connection_id: ModelConnectionId,
        edit: ModelConnectionChange,
        api_key: EncryptedSecret | None,
    ) -> ModelConnection:
        connection = MODEL_CONNECTIONS.get(tx, caller.scope, connection_id)
        if api_key:
            secrets.put_secret(tx, api_key)
        return MODEL_CONNECTIONS.update(tx, caller.scope, apply_patch(connection, edit))

    @audited_write("model_connection.deleted", target="connection_id", setup=True)
    def delete_connection(
        self, tx: Transaction, caller: Caller, connection_id: ModelConnectionId
    ) -> None:
        if MODELS.exists(tx, caller.scope, connection_id=connection_id):
            raise Conflict(f"Models use the connection {connection_id!r}. Delete them first.")
        MODEL_CONNECTIONS.delete(tx, caller.scope, connection_id)
        secrets.delete_secrets(tx, caller.scope, connection_id)

    @audited_write("model.created", target=AuditTarget.RESULT, setup=True)
    def create_model(self, tx: Transaction, caller: Caller, new: NewModel) -> Model:
        connection = MODEL_CONNECTIONS.get(tx, caller.scope, new.connection_id)
        validate_options(connection.provider, new.options)
        model = build_record(Model, new, id=tx.new_id(ModelId), created_at=tx.now_datetime)
        return MODELS.insert(tx, caller.scope, model)

    @read
    def get_model(self, tx: Transaction, scope: Scope, model_id: ModelId) -> Model:
        return MODELS.get(tx, scope.shared, model_id)

    @long_read
    def list_models(self, tx: Transaction, scope: Scope, query: PageQuery) -> Page[Model]:
        return MODELS.list_page(tx, scope.shared, query)

    @long_read
    def find_prices(self, tx: Transaction, scope: Scope, name: str) -> Prices | None:
        models = MODELS.list_records(tx, scope.shared)
        return next((model.prices for model in models if model.name == name and model.prices), None)

    @audited_write("model.updated", target=AuditTarget.RESULT, setup=True)
    def update_model(
        self, tx: Transaction, caller: Caller, model_id: ModelId, edit: ModelChange
    ) -> Model:
        model = apply_patch(MODELS.get(tx, caller.scope, model_id), edit)
        connection = MODEL_CONNECTIONS.get(tx, caller.scope, model.connection_id)
        validate_options(connection.provider, model.options)
        reindex_bases_of_model(tx, caller.scope, model_id)
        return MODELS.update(tx, caller.scope, model)

    @audited_write("model.deleted", target="model_id", setup=True)
    def delete_model(self, tx: Transaction, caller: Caller, model_id: ModelId) -> None:
        MODELS.get(tx, caller.scope, model_id)
        condition, params = with_workspaces(caller.scope)
        if tx.fetch_one(
            f"SELECT 1 FROM agents WHERE {condition} AND (model_id = ? OR fallback_list LIKE ?)"
            " LIMIT 1",
            (*params, model_id, f"%{model_id}%"),
        ) or any(
            model_id in (agent.model_id, *agent.fallback_model_ids)
            for agent in list_rolled_out_versions(tx, caller.scope)
        ):
            raise Conflict(f"Agents use the model {model_id!r}. Give them another one first.")
        if is_model_used(tx, model_id):
            raise Conflict(f"Knowledge bases use the model {model_id!r}. Change them first.")
        MODELS.delete(tx, caller.scope, model_id)
