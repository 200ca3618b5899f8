"""Recordings in runs."""

from contextlib import asynccontextmanager

from quart import request
from quart_trio import QuartTrio

from tests.support.files import upload
from tests.support.loopback import LOOPBACK_ALLOWLIST, serve_app
from zupflow.testing import Harness

RECORDING = b"RIFF\x00\x00\x00\x00WAVE" + bytes(400)


@asynccontextmanager
async def start_with_transcription(responses):
    """Yield a harness, and the id of a model that removes and sends the first of `responses`."""
    app = QuartTrio(__name__)

    @app.post("/v1/audio/transcriptions")
    async def transcribe():
        assert (await request.files)["file"].read() == RECORDING
        return responses.pop(0)

    settings = {"outbound_allow": LOOPBACK_ALLOWLIST, "model_provider": "providers"}
    async with serve_app(app) as url, Harness.start(settings) as zf:
        connection = await zf.org.post(
            "/model-connections", provider="openai_compatible", base_url=f"{url.rstrip('/')}/v1"
        )
        model = await zf.org.post("/models", connection_id=connection["id"], name="listener")
        yield zf, model["id"]


async def test_recording_of_a_run_is_transcribed_once_and_a_failure_is_not_cached():
    async def get_model_input():
        await zf.ws.post(f"/agents/{agent['id']}/runs?wait=30", input="", file_ids=[file["id"]])
        return zf.model.turns[-1].messages[-1].text

    responses = [({"error": {"message": "Invalid audio."}}, 400), {"text": "Call me at nine."}]
    async with start_with_transcription(responses) as (zf, model_id):
        agent, file = await zf.agent(), await upload(zf.ws, "memo.wav", RECORDING)
        assert "cannot be read" in await get_model_input()
        await zf.org.patch(f"/agents/{agent['id']}", transcription_model_id=model_id)
        assert "could not be transcribed" in await get_model_input()
        for _ in range(2):
            assert "Call me at nine." in await get_model_input()
        usage = (await zf.ws.get("/usage"))["data"]
        assert [row["agent_id"] for row in usage if row["model"] == "listener"] == [agent["id"]]
