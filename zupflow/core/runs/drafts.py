"""The live text of a model turn, before the answer is stored."""

from zupflow.core.runs.records import Delta


class DraftSignal(str):
    """An instruction that a provider passes to `on_text` in place of text.

    Signals are compared by identity. They are empty strings, so joining chunks ignores them.
    """

    __slots__ = ()


RETRACT_DRAFT = DraftSignal()
"""The text passed so far is not part of the answer. The answer starts with the next chunk."""

TENTATIVE_DRAFT = DraftSignal()
"""The following text may be retracted, so outputs that cannot erase text should skip it."""


class DeltaEncoder:
    """Converts the chunks and signals of one attempt at a turn to `Delta`s."""

    def __init__(self, turn_number: int) -> None:
        self._turn_number = turn_number
        self._offset = 0
        self._is_tentative = False

    def encode_chunk(self, chunk: str) -> Delta | None:
        """Return the delta to publish for `chunk`, or None if followers have nothing to update."""
        if chunk is TENTATIVE_DRAFT:
            self._is_tentative = True
            return None
        if chunk is RETRACT_DRAFT:
            has_draft, self._offset, self._is_tentative = self._offset > 0, 0, False
            return Delta(self._turn_number, 0, "") if has_draft else None
        if not chunk:
            return None
        delta = Delta(self._turn_number, self._offset, chunk, self._is_tentative)
        self._offset += len(chunk)
        return delta


def merge_deltas(first: Delta, second: Delta) -> Delta | None:
    """Return one delta with the effect of both, or None if `second` does not continue `first`."""
    end = first.turn, first.offset + len(first.text), first.tentative
    if (second.turn, second.offset, second.tentative) != end:
        return None
    return Delta(first.turn, first.offset, first.text + second.text, first.tentative)
