"""A model's `context_tokens`, which the provider's list of models gives when they are absent."""

from tests.support.commands import CommandRunner
from zupflow.core.agents.models import AvailableModel
from zupflow.ports.models import ProviderError

WINDOWS = {"small": 4096, "large": 32_768, "unlisted": None}


def list_windows(zf, monkeypatch):
    async def list_models(access):
        if access.api_key == "refused":
            raise ProviderError("key_refused", "The key was refused.")
        return [AvailableModel(name, tokens) for name, tokens in WINDOWS.items()]

    monkeypatch.setattr(zf.services.catalog, "models", list_models)


async def create_model(zf, name, api_key="k", **fields):
    connection = await zf.org.post("/model-connections", provider="openrouter", api_key=api_key)
    return await zf.org.post("/models", connection_id=connection["id"], name=name, **fields)


async def test_absent_context_tokens_are_taken_from_the_catalog(zf, monkeypatch):
    list_windows(zf, monkeypatch)
    assert (await create_model(zf, "small"))["context_tokens"] == 4096
    assert (await create_model(zf, "unlisted"))["context_tokens"] is None
    assert (await create_model(zf, "small", "refused"))["context_tokens"] is None

    path = f"/models/{(await create_model(zf, 'small', context_tokens=2000))['id']}"
    assert (await zf.org.patch(path, name="small"))["context_tokens"] == 2000
    assert (await zf.org.patch(path, context_tokens=None))["context_tokens"] == 4096
    assert (await zf.org.patch(path, name="large"))["context_tokens"] == 32_768


async def test_a_manifest_without_context_tokens_has_nothing_to_change(monkeypatch, tmp_path):
    file = tmp_path / "zupflow.yaml"
    file.write_text(
        "models:\n  main: {provider: openrouter, name: small, api_key: '${KEY}'}\n"
        "agents:\n  Support: {model: main, instructions: Help., context_template: '{{ user }}'}\n"
    )
    async with CommandRunner.start() as cli:
        list_windows(cli.zf, monkeypatch)
        cli.env |= {"KEY": "sk-0123456789"}
        await cli("apply", str(file))
        audit_entries = await cli.zf.org.get("/audit")
        await cli("apply", str(file))

        assert await cli.zf.org.get("/audit") == audit_entries
        assert (await cli.zf.org.get("/models"))["data"][0]["context_tokens"] == 4096
        assert (await cli.zf.org.get("/agents"))["data"][0]["context_template"] == "{{ user }}"
