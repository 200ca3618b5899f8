"""Validation of model connections and models, and selection of the provider adapter."""

import pytest

from zupflow.testing import ApiError, Harness


async def create_connection(zf, **fields):
    return await zf.org.post(
        "/model-connections", **{"provider": "openai", "api_key": "k"} | fields
    )


async def test_base_url_is_validated_without_resolving_its_host(zf):
    connection = await create_connection(zf, base_url=" https://models.example/v1\n")
    assert connection["base_url"] == "https://models.example/v1"
    listed = await zf.org.get(f"/model-connections/{connection['id']}/models")
    assert [model["name"] for model in listed["data"]] == ["scripted"]

    with pytest.raises(ApiError, match="ZUPFLOW_OUTBOUND_ALLOW") as caught:
        await create_connection(zf, base_url="http://models.example/v1")
    assert list(caught.value.error["fields"]) == ["base_url"]


@pytest.mark.parametrize(
    ("provider", "options", "field"),
    [
        ("openai", {"tools": []}, "options.tools"),
        ("openai", {"store": True}, "options.store"),
        ("openrouter", {"max_tokens": 5}, "options.max_tokens"),
        ("anthropic", {"temperature": 0}, "options.temperature"),
        ("openai", {"metadata": "é" * 9000}, "options"),
    ],
)
async def test_reserved_unsupported_or_oversized_options_are_rejected(zf, provider, options, field):
    fields = {"connection_id": (await create_connection(zf, provider=provider))["id"], "name": "m"}
    model = await zf.org.post("/models", **fields, options={"service_tier": "auto"})
    with pytest.raises(ApiError) as created:
        await zf.org.post("/models", **fields, options=options)
    with pytest.raises(ApiError) as changed:
        await zf.org.patch(f"/models/{model['id']}", options=options)
    assert list(created.value.error["fields"]) == list(changed.value.error["fields"]) == [field]
    assert (await zf.org.get("/models"))["data"] == [model]


@pytest.mark.parametrize(
    ("setting", "output", "code"),
    [("scripted", "You said: Hello", None), ("none", None, "model_unavailable")],
)
async def test_model_provider_setting_selects_adapter(clock, setting, output, code):
    async with Harness.start({"model_provider": setting}, model=None, catalog=None) as zf:
        run = await zf.run(await zf.agent())
        assert (run["output"], run["error"] and run["error"]["code"]) == (output, code)
        assert zf.services.catalog.name == setting
