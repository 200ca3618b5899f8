"""A three-way merge of an edit form: as it was opened, as it was posted, and as it is stored.

The form's `_base` field records how it was opened: a digest of each text field's value, and the
checked values of each group of checkboxes.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

from zupflow.core.formats import json_codec

FieldValue = str | list[str]


@dataclass(frozen=True)
class FieldConflict:
    """A field that both the user and another writer changed."""

    name: str
    stored: str
    posted: str


@dataclass(frozen=True)
class MergeResult:
    """The merged form values, the fields that the user did not edit, and the conflicts."""

    values: dict[str, list[str]]  # with the stored value for each field in `unedited`
    unedited: frozenset[str]
    conflicts: list[FieldConflict]


def encode_base(fields: Mapping[str, FieldValue]) -> str:
    """Return the `_base` field of a form that shows `fields`."""
    return json_codec.encode(
        {name: _compute_digest(v) if isinstance(v, str) else v for name, v in fields.items()}
    )


def merge_fields(
    posted: Mapping[str, list[str]], stored: Mapping[str, FieldValue], *, strict: bool
) -> MergeResult:
    """Apply the user's edits in `posted` to `stored`, which is what the form would show now.

    A text field conflicts if both sides changed it to different values, or with `strict` if the
    stored side changed it at all. Checkboxes merge one by one.

    Raises `ValidationError` if `_base` is malformed.
    """
    base: dict[str, FieldValue] = json_codec.decode(
        posted["_base"][-1].encode(), dict[str, FieldValue]
    )
    values = {**posted, "_base": [encode_base(stored)]}
    unedited, conflicts = set(), []
    for name in filter(posted.__contains__, base):
        original, current = base[name], stored.get(name)
        if isinstance(original, list):
            checked_values = split_items(posted[name])
            if set(checked_values) == set(original):
                unedited.add(name)
            if isinstance(current, list):
                retained = [
                    item for item in current if item in checked_values or item not in original
                ]
                added = [
                    item for item in checked_values if item not in original and item not in current
                ]
                values[name] = ["", *retained, *added]
            continue
        text = posted[name][-1]
        if _compute_digest(text) == original:
            unedited.add(name)
        if not isinstance(current, str):
            continue
        if name in unedited:
            values[name] = [current]
        diverged = _compute_digest(current) not in (original, _compute_digest(text))
        if diverged and (strict or name not in unedited):
            conflicts.append(FieldConflict(name, current, text))
    return MergeResult(values, frozenset(unedited), conflicts)


def split_items(values: list[str]) -> list[str]:
    """Return the checked `values`, or the comma- or line-separated items of a single value."""
    items = values[0].replace("\n", ",").split(",") if len(values) == 1 else values
    return [item.strip() for item in items if item.strip()]


def _compute_digest(text: str) -> str:
    normalized = text.replace("\r\n", "\n").replace("\r", "\n")  # As a browser does.
    return hashlib.blake2b(normalized.encode(), digest_size=9).hexdigest()
