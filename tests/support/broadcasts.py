"""Helpers shared by the tests of broadcasts."""

from zupflow.core.chat.channels import ChannelError


async def start_broadcast(chat, **fields):
    """Create a broadcast on the connection of `chat`, and return its path after settling."""
    broadcast = await chat.zf.ws.post("/broadcasts", connection_id=chat.id, **fields)
    await chat.zf.settle()
    return f"/broadcasts/{broadcast['id']}"


async def get_progress(zf, path):
    """Return the status of the broadcast at `path`, and its counts other than zeros and total."""
    broadcast = await zf.ws.get(path)
    counts = {status: count for status, count in broadcast["counts"].items() if count}
    assert counts.pop("total", 0) == sum(counts.values())
    return broadcast["status"], counts


async def get_outcome(chat, path, author="U1"):
    """Return the status and the reason of the recipient `author`."""
    [recipient] = (await chat.zf.ws.get(f"{path}/recipients", q=chat.contact_id(author)))["data"]
    return recipient["status"], recipient["reason"]


async def start_rate_limited(chat):
    """Start a broadcast whose three messages are in the outbox, to be retried in 30 s."""
    for _ in range(3):
        chat.fake.fail(ChannelError("rate_limited", retry_after=30))
    path = await start_broadcast(chat, text="News")
    assert not chat.fake.posts
    return path
