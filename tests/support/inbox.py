"""Helpers for tests of the operator inbox."""

from tests.support.identity import create_member
from zupflow.testing.harness import Api


async def create_operator(zf):
    """Return the workspace's API as a new member with the operator role."""
    return Api(zf.http, zf.ws.path, (await create_member(zf, "operator")).key)


async def get_entry(chat):
    return await chat.zf.ws.get(f"/inbox/{chat.conversation_id()}")


async def list_names(api, **query):
    """Return the names on every page of the inbox for `query`."""
    names = []
    while True:
        page = await api.get("/inbox", **query)
        names += [entry["name"] for entry in page["data"]]
        if not page["next_cursor"]:
            return names
        query["cursor"] = page["next_cursor"]
