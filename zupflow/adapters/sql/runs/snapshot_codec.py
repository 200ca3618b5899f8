"""The `body` column of `runs`: a `Snapshot` as JSON, without fields that have default values."""

from typing import Any

import msgspec
from msgspec.structs import astuple, fields, replace

from zupflow.core.agents.turns import Usage
from zupflow.core.formats import json_codec
from zupflow.core.runs.records import Run, Snapshot


def _define_sparse_struct(struct_type: type[msgspec.Struct]) -> Any:
    """Return a struct type with the fields of `struct_type`, whose encoding omits defaults.

    The API encodes `struct_type` itself, with every field.
    """
    sparse_fields = []
    for field in fields(struct_type):
        default = [] if field.default_factory is list else field.default
        # A required field may follow optional ones, so it gets a default that no value has.
        sparse_fields.append((field.name, Any, ... if default is msgspec.NODEFAULT else default))
    return msgspec.defstruct(f"Sparse{struct_type.__name__}", sparse_fields, omit_defaults=True)


_SparseRun = _define_sparse_struct(Run)
_SparseUsage = _define_sparse_struct(Usage)

decode_snapshot = msgspec.json.Decoder(Snapshot).decode


def encode_snapshot(snapshot: Snapshot) -> str:
    """Return the `body` column for `snapshot`."""
    run = _SparseRun(*astuple(snapshot.run))
    run.usage = _SparseUsage(*astuple(run.usage))
    return json_codec.encode(replace(snapshot, run=run))
