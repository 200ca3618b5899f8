"""A database with every kind of record, created once through the API and then copied many times."""

import sqlite3
from contextlib import closing

from tests.support.flows import build_input_node, build_linear_flow, publish_flow
from zupflow.core.agents.turns import Turn
from zupflow.core.records import Json
from zupflow.ports.models import ProviderError
from zupflow.testing import Chat, Harness, call

RUN_TABLES = {"runs": "id", "run_events": "run_id", "audit": "target", "jobs": "key"}
QUIET_WORKSPACE = f"ws_{1:026x}"  # with few runs, all of them old
COPY_ID_SQL = "printf('%026x', n)"


def get_id_suffix(record_id: str) -> str:
    return record_id.rpartition("_")[2]


def copy_rows(zf: Harness, numbers: range, substitutions: dict[str, str], **tables: str) -> None:
    """For each number `n`, copy the rows of each table that meet its condition.

    Text in the rows is replaced by the given SQL expressions. A copy whose key already exists is
    skipped, so that many runs can share a session.
    """
    series = f"SELECT {numbers.start} UNION ALL SELECT n + {numbers.step} FROM copies"
    with closing(sqlite3.connect(zf.settings.database)) as connection, connection:
        connection.execute("PRAGMA synchronous = OFF")
        connection.execute("PRAGMA cache_size = -1000000")
        for table, condition in tables.items():
            original = f"SELECT * FROM {table} WHERE {condition}"
            rows, values = connection.execute(original), []
            for (value, *_), *cells in zip(rows.description, *rows.fetchall(), strict=True):
                has_own_key = (table, value) in {("audit", "id"), ("webhook_deliveries", "id")}
                for old, new in (
                    {get_id_suffix(c): COPY_ID_SQL for c in cells[:1]}
                    if has_own_key
                    else substitutions
                ).items():
                    if old in str(cells):
                        value = f"replace({value}, '{old}', {new})"
                values.append(value)
            connection.execute(
                f"""WITH RECURSIVE copies (n) AS ({series} WHERE n < {numbers[-1]}),
                original AS MATERIALIZED ({original}) INSERT OR IGNORE INTO {table}
                SELECT {", ".join(values)} FROM copies CROSS JOIN original"""
            )


def copy_workspace(zf: Harness, count: int) -> None:
    """Copy the workspace and its only installation. Their IDs end in `COPY_ID_SQL`."""
    scope_condition = f"workspace_id = '{zf.scope.workspace_id}'"
    with closing(sqlite3.connect(zf.settings.database)) as connection:
        [(installation_id,)] = connection.execute(
            f"SELECT id FROM installations WHERE {scope_condition}"
        )
    tables = ("workspaces", "installations", "installation_tools", "revisions", "token_usage")
    substitutions = {
        get_id_suffix(zf.scope.workspace_id): COPY_ID_SQL,
        get_id_suffix(installation_id): COPY_ID_SQL,
    }
    discovery = f"key = '{installation_id}'"
    copy_rows(
        zf,
        range(1, count + 1),
        substitutions,
        jobs=discovery,
        **dict.fromkeys(tables, scope_condition),
    )


def copy_run(zf: Harness, run: Json, numbers: range, substitutions: dict[str, str]) -> None:
    tables = {table: f"{column} = '{run['id']}'" for table, column in RUN_TABLES.items()}
    substitutions = {get_id_suffix(run["id"]): COPY_ID_SQL} | substitutions
    copy_rows(zf, numbers, substitutions, sessions=f"id = '{run['session_id']}'", **tables)


def _respond(turn: Turn) -> object:
    input_text = turn.messages[0].text  # type: ignore[union-attr]
    if "fail" in input_text:
        return ProviderError("key_refused", "The provider refused the key.")
    return call("refund") if "refund" in input_text else "Both of your orders have shipped."


def refund() -> str:
    return "Done."


async def populate_database(zf: Harness, runs: int) -> dict[str, str]:
    """Returns an id for each parameter of a path or a filter."""
    zf.model.script(_respond)  # type: ignore[arg-type]
    app = await zf.app(refund, level="approve")
    agent, other = await zf.agent(app), await zf.agent(name="Rarely used")
    flow = await publish_flow(zf.org, build_linear_flow(build_input_node("name")))
    chat = await Chat.connect(zf, default_flow_id=flow["id"])
    await chat.say("Hello")
    webhook = await zf.org.post("/webhooks", url="https://hooks.example", events=["run.completed"])
    await zf.ws.post("/schedules", cron="0 9 1 1 *", agent_id=agent["id"], input="Report.")
    texts = "Where are my orders?", "Please fail.", "A refund, please.", "No refund after all."
    originals = [
        await zf.run(agent, text, user="user-0", session_id=f"session-{number}-0")
        for number, text in enumerate(texts)
    ]
    await zf.ws.post(f"/runs/{originals[-1]['id']}/cancel")
    shared = await zf.app(refund, key="billing", shared=True)
    ids = {
        "shared_installation_id": shared["installation_id"],
        "organization_id": zf.scope.organization_id,
        "workspace_id": zf.scope.workspace_id,
        "app_id": app["id"],
        "installation_id": app["installation_id"],
        "agent_id": agent["id"],
        "flow_id": flow["id"],
        "run_id": originals[0]["id"],
        "connection_id": chat.id,
        "contact_id": chat.contact_id(),
        "conversation_id": chat.conversation_id(),
        "session_id": (await zf.ws.get("/flow-sessions"))["data"][0]["id"],
        "webhook_id": webhook["id"],
    }
    await zf.kill()
    copy_workspace(zf, runs // 10)
    copy_rows(
        zf, range(1, 21), {get_id_suffix(other["id"]): COPY_ID_SQL}, agents=f"id = '{other['id']}'"
    )
    _copy_runs(zf, originals, runs)
    _copy_chats(zf, ids, runs)
    copy_rows(zf, range(1, runs + 1), {}, webhook_deliveries="true")
    await zf.boot()
    test_fields = {"connection_id": chat.id, "contact_id": ids["contact_id"], "text": "News"}
    ids["broadcast_id"] = (await zf.ws.post("/broadcasts/test", **test_fields))["id"]
    return ids | await _create_uncopied_records(zf, agent, originals[0])


async def _create_uncopied_records(zf: Harness, agent: Json, run: Json) -> dict[str, str]:
    """Create one record of each kind that does not grow with traffic, and return their ids."""
    base = await zf.org.post("/knowledge-bases", name="Manual")
    documents_path = f"/knowledge-bases/{base['id']}/documents"
    document = await zf.org.post(documents_path, external_id="returns", text="Within 30 days.")
    dataset = await zf.org.post("/datasets", name="Orders")
    case = await zf.org.post(f"/datasets/{dataset['id']}/cases", input="Where are my orders?")
    evaluation, workspace_evaluation = [
        await api.post("/evaluations", dataset_id=dataset["id"], agent_id=agent["id"])
        for api in (zf.org, zf.ws)
    ]
    replay = await zf.ws.post(f"/runs/{run['id']}/replays")
    await zf.settle()
    return {
        "base_id": base["id"],
        "document_id": document["id"],
        "dataset_id": dataset["id"],
        "case_id": case["id"],
        "evaluation_id": workspace_evaluation["id"],
        "shared_evaluation_id": evaluation["id"],
        "replay_id": replay["id"],
    }


def _copy_runs(zf: Harness, originals: list[Json], count: int) -> None:
    """Seven in ten have completed. Nine in ten are in one workspace, which is the hard case."""
    workspace, agent = get_id_suffix(zf.scope.workspace_id), get_id_suffix(originals[0]["agent_id"])
    other_workspace_sql = f"printf('%026x', 1 + n / 110 % {count // 10})"
    completed, *others = originals
    for first, run in enumerate([completed] * 7 + others, 1):
        session = run["session_id"]
        substitutions = {
            workspace: f"iif(n / 10 % 10 = 0, {other_workspace_sql}, '{workspace}')",
            agent: "printf('%026x', 1 + n / 10 % 20)",
            "user-0": "'user-' || (n / 100 % 1000)",
            session: f"'{session}-' || " + ("(n / 10)" if run is completed else "n"),
        }
        copy_run(zf, run, range(first, count + 1, 10), substitutions)


def _copy_chats(zf: Harness, ids: dict[str, str], count: int) -> None:
    """Half as many contacts as runs, each in a flow, and one very long conversation."""
    substitutions = {
        get_id_suffix(ids[name]): COPY_ID_SQL
        for name in ("contact_id", "conversation_id", "session_id")
    }
    tables = ("contacts", "conversations", "seats", "messages", "flow_sessions")
    copy_rows(zf, range(1, count // 2 + 1), substitutions, **dict.fromkeys(tables, "true"))
    copy_messages(zf, ids["conversation_id"], count // 10)


def copy_messages(zf: Harness, conversation_id: str, count: int) -> None:
    scope_condition = f"conversation_id = '{conversation_id}'"
    with closing(sqlite3.connect(zf.settings.database)) as connection:
        [(first,)] = connection.execute(f"SELECT MIN(id) FROM messages WHERE {scope_condition}")
    copy_rows(
        zf,
        range(1, count + 1),
        {get_id_suffix(first): COPY_ID_SQL},
        messages=f"{scope_condition} AND id = '{first}'",
    )
