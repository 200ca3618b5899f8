"""A value that fails a pattern gets a descriptive error message that contains no regex."""

import gc
import importlib
from pathlib import Path
from typing import Annotated

import msgspec
import pytest

import zupflow
from zupflow.core.errors import ValidationError
from zupflow.core.flows.fields import parse_config
from zupflow.core.formats import json_codec


def test_every_pattern_has_an_error_message():
    package = Path(zupflow.__file__).parent
    for file in package.rglob("*.py"):
        if "pattern=" in file.read_text():
            importlib.import_module(
                ".".join(file.relative_to(package.parent).with_suffix("").parts)
            )
    gc.unfreeze()  # `get_objects` omits the objects that conftest.py has frozen.
    patterns = {
        instance.pattern for instance in gc.get_objects() if type(instance) is msgspec.Meta
    } - {None}
    gc.freeze()
    assert len(patterns) > 10
    for pattern in patterns:
        annotated_type = Annotated[str, msgspec.Meta(pattern=pattern)]
        with pytest.raises(ValidationError) as raised:
            json_codec.convert("\n\t", annotated_type)
        assert "regex" not in f"{raised.value.message} {parse_config(chr(9), annotated_type)[1]}", (
            pattern
        )
