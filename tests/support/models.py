"""Models with prices and fallbacks, for tests that use the scripted provider."""

PRICES = {"input": "2.50", "output": "10", "cached_input": "0.25"}


async def create_model(zf, name, connection_id=None, **fields):
    """Return the id of a new model, on a new connection unless `connection_id` is given."""
    if not connection_id:
        connection = await zf.org.post("/model-connections", provider="openai", api_key=name)
        connection_id = connection["id"]
    return (await zf.org.post("/models", connection_id=connection_id, name=name, **fields))["id"]


async def create_priced_agent(zf, *apps, **model_fields):
    model_id = await create_model(zf, "priced", **{"prices": PRICES} | model_fields)
    return await zf.agent(*apps, model_id=model_id, context_template="")
