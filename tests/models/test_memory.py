"""A turn's data is freed when it ends, without the garbage collector."""

import gc
import weakref

import pytest

from tests.models.test_formats import TURN
from tests.support.providers import PROVIDERS


@pytest.mark.parametrize("provider_name", PROVIDERS)
async def test_completed_turn_is_not_in_a_reference_cycle(provider, provider_name):
    def on_text(text):
        pass

    reference = weakref.ref(on_text)
    gc.disable()
    try:
        await provider.model.complete(provider.access(provider_name), TURN, on_text)
        del on_text
        assert reference() is None
    finally:
        gc.enable()
