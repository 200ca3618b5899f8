"""An embedding provider that is slow and sometimes fails."""

import struct

import trio

from zupflow.ports.embeddings import Embeddings
from zupflow.ports.models import ProviderError


class SimulatedEmbeddings:
    def __init__(self, simulator):
        self._simulator = simulator

    async def embed_texts(self, access, model, texts):
        await trio.sleep(self._simulator.draw_seconds(2))
        if self._simulator.draw_boolean(0.1):
            raise ProviderError("provider_error", "Overloaded.", transient=True)
        return Embeddings([struct.pack("<f", 1)] * len(texts), len(texts))
