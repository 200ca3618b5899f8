"""A workload that replaces a document while it is being indexed and searched."""

from functools import partial

import trio

from tests.simulation.history import SimulatedOrganization
from tests.simulation.system import SimulatedSystem

CHUNK_COUNT = 40  # two batches, and within one search's limit


async def replace_document_repeatedly(system: SimulatedSystem, org: SimulatedOrganization) -> None:
    """Check that every search returns all chunks of one version, and never an older version."""
    simulator, request = system.simulator, partial(system.client.request_json, org.key)
    connection = await request(
        "POST", f"{org.path}/model-connections", provider="openai", api_key="sk-embeddings"
    )
    model = await request("POST", f"{org.path}/models", connection_id=connection["id"], name="e")
    base = await request(
        "POST", f"{org.path}/knowledge-bases", name="Help", embedding_model_id=model["id"]
    )
    path, visible_version = f"{org.path}/knowledge-bases/{base['id']}", 0

    async def check_search() -> None:
        nonlocal visible_version
        passages = (await request("POST", f"{path}/search", query="version", limit=50))["data"]
        versions = {int(passage["text"].split()[1]) for passage in passages} or {0}
        headings = {passage["heading"] for passage in passages}
        is_whole = len(versions) == 1 and len(headings) == len(passages) in (0, CHUNK_COUNT)
        simulator.check_invariant(
            is_whole and min(versions) >= visible_version,
            5,
            f"A search found {len(passages)} chunks of {versions} after {visible_version}.",
        )
        visible_version = max(versions)

    for version in (1, 2, 3):
        text = "\n".join(f"# {index}\nversion {version}" for index in range(CHUNK_COUNT))
        document = await request("POST", f"{path}/documents", external_id="manual", text=text)
        await trio.sleep(simulator.draw_seconds(6))
        await check_search()
    while document["status"] == "indexing":
        await trio.sleep(2)
        document = await request("GET", f"{path}/documents/{document['id']}")
        await check_search()
    simulator.check_invariant(visible_version == 3, 1, f"The last version was lost: {document}")
    simulator.count_event("documents indexed", document["id"])
