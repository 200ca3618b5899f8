"""The tool registry: each app's discovered definitions, and each installation's current ones."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from operator import itemgetter

import msgspec
import trio
from msgspec.structs import replace

from zupflow.adapters.sql import outbox
from zupflow.adapters.sql.engine.decorators import SqlStore, audited_write, long_read, write
from zupflow.adapters.sql.engine.records import (
    IN_SCOPE,
    SCOPE_COLUMNS,
    Where,
    add_filters,
    build_search_text,
    in_scope,
    paginate,
    with_shared,
)
from zupflow.adapters.sql.engine.transaction import Row, Transaction
from zupflow.adapters.sql.runs import revisions
from zupflow.adapters.sql.tables import APPS, INSTALLATIONS
from zupflow.adapters.sql.tools import installations
from zupflow.adapters.sql.tools.tool_policies import load_policy, save_policy
from zupflow.core.errors import NotFound
from zupflow.core.formats import json_codec
from zupflow.core.ids import AppId, InstallationId
from zupflow.core.records import Page, PageQuery, build_record
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller
from zupflow.core.tools.apps import (
    App,
    CurrentTools,
    Installation,
    Target,
    Tool,
    ToolChange,
    ToolDefinition,
)
from zupflow.core.tools.bindings import bind_arguments

_COLUMNS = "hash, status, body"
_SELECT_LISTED_HASHES = (
    f"SELECT hash FROM installation_tools WHERE installation_id = ? AND {IN_SCOPE}"
)
_IS_LISTED = """EXISTS (
    SELECT 1 FROM installations i JOIN installation_tools t ON t.installation_id = i.id
    WHERE i.app_id = tool_definitions.app_id AND t.hash = tool_definitions.hash)"""
_NEXT_RECENCY = f"(SELECT MAX(recency) + 1 FROM tool_definitions WHERE app_id = ? AND {IN_SCOPE})"
_BATCH_BYTES = 512 * 1024
_DefinitionsByHash = dict[str, ToolDefinition]
_decode_definition = msgspec.json.Decoder(ToolDefinition).decode


class SqlToolRegistry(SqlStore):
    async def record_discovery(
        self, scope: Scope, snapshot: Installation, definitions: Sequence[ToolDefinition]
    ) -> None:
        *earlier_batches, discovered = await _split_into_batches(definitions)
        # One write of megabytes would block the event loop. Runs see only the last write.
        registered = await self._list_hashes(scope, snapshot.app_id) if earlier_batches else set()
        for batch in earlier_batches:
            if batch.keys() - registered:
                await self._register_batch(scope, snapshot, batch)
            discovered |= batch
        await self._replace_listing(scope, snapshot, discovered)

    @long_read
    def _list_hashes(self, tx: Transaction, scope: Scope, app_id: AppId) -> set[str]:
        sql = f"SELECT hash FROM tool_definitions WHERE app_id = ? AND {IN_SCOPE}"
        return {digest for (digest,) in tx.fetch_all(sql, (app_id, *scope.shared.row))}

    @write
    def _register_batch(
        self, tx: Transaction, scope: Scope, snapshot: Installation, batch: _DefinitionsByHash
    ) -> None:
        if installations.find_if_credential_unchanged(tx, scope, snapshot):
            _register_definitions(tx, scope.shared, snapshot.app_id, batch)

    @write
    def _replace_listing(
        self, tx: Transaction, scope: Scope, snapshot: Installation, discovered: _DefinitionsByHash
    ) -> None:
        installation = installations.find_if_credential_unchanged(tx, scope, snapshot)
        if not installation:
            return
        listed = {
            digest for (digest,) in tx.fetch_all(_SELECT_LISTED_HASHES, (snapshot.id, *scope.row))
        }
        if set(discovered) != listed:
            _mark_as_baseline(
                tx, scope.shared, installation.app_id, sorted(listed - set(discovered))
            )
            _register_definitions(tx, scope.shared, installation.app_id, discovered)
            _replace_installation_tools(tx, scope, installation, discovered)
        active = replace(installation, status="active", error=None, discovered_at=tx.now_datetime)
        is_rejected = installation.status == "reconnect_required"
        if is_rejected and not APPS.get(tx, scope.shared, installation.app_id).mcp_url:
            active = replace(installation, discovered_at=tx.now_datetime)
        installations.set_status(tx, scope, installation, active)

    @long_read
    def list_installation_tools(
        self, tx: Transaction, scope: Scope, installation_id: InstallationId, query: PageQuery
    ) -> Page[Tool]:
        installation = INSTALLATIONS.get(tx, scope, installation_id, with_shared)
        app = APPS.get(tx, scope.shared, installation.app_id)
        return _paginate_tools(tx, scope, app, _build_listed_condition(scope, installation), query)

    @long_read
    def list_app_tools(
        self, tx: Transaction, scope: Scope, app_id: AppId, query: PageQuery
    ) -> Page[Tool]:
        app = APPS.get(tx, scope.shared, app_id)
        return _paginate_tools(
            tx, scope, app, add_filters(in_scope(scope.shared), app_id=app_id), query
        )

    @long_read
    def get_current_tools(self, tx: Transaction, scope: Scope, app_id: AppId) -> CurrentTools:
        app = APPS.get(tx, scope.shared, app_id)
        rows = tx.fetch_all(
            f"SELECT {_COLUMNS}, recency, {_IS_LISTED} FROM tool_definitions "
            f"WHERE app_id = ? AND {IN_SCOPE} AND (status = 'active' OR {_IS_LISTED}) "
            "ORDER BY recency DESC, hash",
            (app_id, *scope.shared.row),
        )
        build_tool = _create_tool_builder(tx, scope, app)
        active: dict[str, list[tuple[int, Tool]]] = defaultdict(list)
        listed: list[Tool] = []
        for row in rows:
            tool, (recency, is_listed) = build_tool(row), row[3:]
            if tool.status == "active":
                active[tool.name].append((recency, tool))
            if is_listed:
                listed.append(tool)
        current, changes = dict[str, Tool](), []
        for tool in sorted(listed, key=lambda tool: (tool.name, tool.status != "active")):
            candidates = active[tool.name]
            baselines = [baseline for rank, baseline in candidates if rank == candidates[0][0]]
            if tool.status == "changed":
                changes.append(ToolChange(tool, baselines))
            current.setdefault(tool.name, tool if tool.status == "active" else baselines[0])
        return CurrentTools(list(current.values()), changes)

    @long_read
    def list_changed_apps(self, tx: Transaction, scope: Scope) -> list[App]:
        rows = tx.fetch_all(
            f"SELECT body FROM apps WHERE {IN_SCOPE} AND EXISTS (SELECT 1 FROM tool_definitions "
            f"WHERE app_id = apps.id AND status = 'changed' AND {_IS_LISTED}) ORDER BY id",
            scope.shared.row,
        )
        return [APPS.decode(body) for (body,) in rows]

    @audited_write("tool.reviewed", target="app_id", setup=True)
    def review_tool(self, tx: Transaction, caller: Caller, app_id: AppId, digest: str) -> Tool:
        row = tx.fetch_one(
            "UPDATE tool_definitions SET status = 'active' "
            f"WHERE app_id = ? AND hash = ? AND {IN_SCOPE} RETURNING {_COLUMNS}",
            (app_id, digest, *caller.scope.row),
        )
        if not row:
            raise NotFound("tool definition", digest, caller.scope)
        _mark_as_baseline(tx, caller.scope, app_id, [digest])
        return _create_tool_builder(tx, caller.scope, APPS.get(tx, caller.scope, app_id))(row)


async def _split_into_batches(definitions: Sequence[ToolDefinition]) -> list[_DefinitionsByHash]:
    """Return `definitions` in batches of about `_BATCH_BYTES`, with a checkpoint between them."""
    batches: list[_DefinitionsByHash] = [{}]
    batch_bytes = 0
    # Where a server lists a name twice, its last definition counts.
    for definition in {definition.name: definition for definition in definitions}.values():
        if batch_bytes > _BATCH_BYTES:
            await trio.lowlevel.checkpoint()
            batches.append({})
            batch_bytes = 0
        batches[-1][definition.digest()] = definition
        batch_bytes += json_codec.measure_size(definition)
    return batches


def list_installation_tools(
    tx: Transaction, scope: Scope, target: Target, granted_names: Collection[str]
) -> list[Tool]:
    """Return the tools that `target` lists, sorted by name.

    An app can have megabytes of schemas, so only the tools in `granted_names` have theirs.
    """
    condition, params = _build_listed_condition(scope, target.installation)
    rows = tx.fetch_all(f"SELECT {_COLUMNS}, name FROM tool_definitions WHERE {condition}", params)
    build_tool = _create_tool_builder(tx, scope, target.app)
    return [
        build_tool((digest, status, body if name in granted_names else _encode_stub(name)))
        for digest, status, body, name in sorted(rows, key=itemgetter(3))
    ]


def _encode_stub(name: str) -> str:
    return json_codec.encode(ToolDefinition(name))


def _build_listed_condition(scope: Scope, installation: Installation) -> Where:
    installation_scope = scope.workspace(installation.workspace_id)
    params = (*scope.shared.row, installation.app_id, installation.id, *installation_scope.row)
    return f"{IN_SCOPE} AND app_id = ? AND hash IN ({_SELECT_LISTED_HASHES})", params


def _paginate_tools(
    tx: Transaction, scope: Scope, app: App, where: Where, query: PageQuery
) -> Page[Tool]:
    build_tool, key = _create_tool_builder(tx, scope, app), "name || ' ' || hash"
    return paginate(
        tx, "tool_definitions", where, query, build_tool, columns=_COLUMNS, key=key, ascending=True
    )


def _create_tool_builder(tx: Transaction, scope: Scope, app: App) -> Callable[[Row], Tool]:
    policy = load_policy(tx, scope, app.id)

    def build_tool(row: Row) -> Tool:
        definition = _decode_definition(row[2])
        if app.bound_arguments:
            definition = bind_arguments(definition, app.bound_arguments)
        level, repeatable = policy.get_level(definition.name), definition.name in policy.repeatable
        # `repeatable` was set for the reviewed definition, and does not apply to a changed one.
        repeatable = repeatable and row[1] == "active"
        return build_record(
            Tool, definition, hash=row[0], status=row[1], level=level, repeatable=repeatable
        )

    return build_tool


def _mark_as_baseline(tx: Transaction, scope: Scope, app_id: AppId, digests: Sequence[str]) -> None:
    """Make each active definition in `digests` the baseline for later changes of its tool."""
    tx.execute_many(
        f"UPDATE tool_definitions SET recency = {_NEXT_RECENCY} "
        f"WHERE app_id = ? AND {IN_SCOPE} AND hash = ? AND status = 'active'",
        [(app_id, *scope.row, app_id, *scope.row, digest) for digest in digests],
    )


def _register_definitions(
    tx: Transaction, scope: Scope, app_id: AppId, discovered: dict[str, ToolDefinition]
) -> None:
    sql = f"SELECT hash, name FROM tool_definitions WHERE app_id = ? AND {IN_SCOPE}"
    existing: dict[str, str] = dict(tx.fetch_all(sql, (app_id, *scope.row)))
    pinned_names = set(existing.values())
    new_definitions = {
        digest: definition for digest, definition in discovered.items() if digest not in existing
    }
    tx.execute_many(
        f"INSERT INTO tool_definitions ({SCOPE_COLUMNS}, app_id, hash, name, status, search, body) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        [
            (
                *(*scope.row, app_id, digest, definition.name),
                "changed" if definition.name in pinned_names else "active",
                build_search_text(definition.name, definition.description[:500]),
                json_codec.encode(definition),
            )
            for digest, definition in new_definitions.items()
        ],
    )
    changed = {
        definition.name: digest
        for digest, definition in new_definitions.items()
        if definition.name in pinned_names
    }
    if not changed:
        return
    policy = load_policy(tx, scope, app_id)
    policy.repeatable = [name for name in policy.repeatable if name not in changed]
    save_policy(tx, scope, app_id, policy)
    revisions.begin_setup_change(tx, scope)
    for name, digest in changed.items():
        data = {"app_id": app_id, "tool": name, "hash": digest}
        outbox.enqueue_webhook_event(tx, scope, "tool.changed", app_id, data)


def _replace_installation_tools(
    tx: Transaction, scope: Scope, installation: Installation, discovered: dict[str, ToolDefinition]
) -> None:
    sql = f"DELETE FROM installation_tools WHERE installation_id = ? AND {IN_SCOPE}"
    tx.execute(sql, (installation.id, *scope.row))
    tx.execute_many(
        f"INSERT INTO installation_tools ({SCOPE_COLUMNS}, installation_id, hash) "
        "VALUES (?, ?, ?, ?, ?)",
        [(*scope.row, installation.id, digest) for digest in discovered],
    )
    revisions.begin_setup_change(tx, scope)
    outbox.enqueue_webhook_event(
        tx, scope, "installation.tools_changed", installation.id, installation
    )
