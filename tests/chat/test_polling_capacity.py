import pytest

from zupflow.testing import Chat, Harness


@pytest.mark.both_databases
async def test_bot_over_the_polling_capacity_is_failing_until_polled(clock):
    async with Harness.start({"polling_capacity": 1}) as zf:
        agent = await zf.agent()
        polled, unpolled = [await Chat.connect(zf, agent, provider="telegram") for _ in range(2)]
        path = f"/connections/{unpolled.id}"
        unpolled.fake.queue(unpolled.token, unpolled.fake.message("Hi"))
        await zf.advance(60)

        statuses = {row["id"]: row["status"] for row in (await zf.ws.get("/connections"))["data"]}
        assert statuses == {polled.id: "active", unpolled.id: "failing"}
        assert "ZUPFLOW_POLLING_CAPACITY" in (await zf.ws.get(path))["error"]
        assert (await zf.ws.patch(path, name="Renamed"))["status"] == "failing"

        await zf.ws.delete(f"/connections/{polled.id}")
        await zf.settle()
        connection = await zf.ws.get(path)
        assert (connection["status"], connection["error"]) == ("active", None)
        assert unpolled.fake.texts() == ["You said: Hi"]
