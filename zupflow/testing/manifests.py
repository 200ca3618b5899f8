"""Applies a manifest to an in-process system."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import httpx
import trio

from zupflow.client import Zupflow
from zupflow.manifests import applying, reading
from zupflow.manifests.entries import ManifestError


class _PlaceholderVariables(dict[str, str]):
    """Variables in which each missing name has a placeholder, so that a test needs no secret."""

    def __missing__(self, name: str) -> str:
        return f"placeholder-{name}"

    def get(self, name: str, default: object = None) -> str:
        return self[name]


async def apply_manifest_file(
    http: httpx.AsyncClient, key: str, workspace_id: str, file: Path, variables: Mapping[str, str]
) -> dict[str, dict[str, str]]:
    """Apply `file` through `http`, and return the IDs by section and name.

    Raises:
        AssertionError: The manifest is invalid. The message lists its errors.
    """

    def send_request(request: httpx.Request) -> httpx.Response:
        response = trio.from_thread.run(http.send, request)
        return httpx.Response(
            response.status_code, headers=response.headers, content=response.content
        )

    def apply_file() -> dict[tuple[str, str], str]:
        manifest = reading.read_manifest(reading.load_file(file), _PlaceholderVariables(variables))
        with httpx.Client(transport=httpx.MockTransport(send_request)) as thread_http:
            client = Zupflow(key, str(http.base_url), http=thread_http, workspace_id=workspace_id)
            return applying.apply_manifest(client, manifest, lambda _: None)

    try:
        ids = await trio.to_thread.run_sync(apply_file)
    except ManifestError as error:
        raise AssertionError("\n".join(map(str, error.errors))) from None
    sections = defaultdict[str, dict[str, str]](dict)
    for (kind, name), record_id in ids.items():
        sections[reading.SECTIONS[kind]][name] = record_id
    return dict(sections)
