"""Helpers shared by the tests of chat channels."""

from zupflow.core.chat.channels import Address

GROUP = {"address": Address("C1", "1.0"), "direct": False, "mentioned": True}
TABLES = ("contacts", "conversations", "seats", "inbox", "messages", "outgoing", "runs", "sessions")


async def select_rows(zf, table):
    return await zf.node.database.read(lambda tx: tx.fetch_all(f"SELECT * FROM {table}"), None)


async def list_field_values(api, path, field, **query):
    return [item[field] for item in (await api.get(path, **query))["data"]]
