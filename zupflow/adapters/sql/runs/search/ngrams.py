"""The hashed n-grams that are indexed, and the format of their postings.

A posting is 32 bits: a fingerprint of an n-gram, then the number of a block that has that n-gram.
A bucket is a sorted array of postings. Stored segments depend on every constant of this module.
"""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

MAX_BLOCKS = 1024
ID_NGRAM_LENGTH = 6
"""The shortest word that is also searched in a run's ID."""

NGRAM_LENGTHS = (3, 4, ID_NGRAM_LENGTH)
IDEOGRAPH_NGRAM_LENGTHS = (2, 3)  # of an n-gram whose first character is an ideograph
FIRST_IDEOGRAPH = 0x2E80
BUCKET_SHIFT = 33

_MULTIPLIER = 0x9E3779B97F4A7C15
_HASH_MASK = 2**64 - 1
_FINGERPRINT_MASK = 2**32 - MAX_BLOCKS
_MAX_SELECTIVE_BLOCKS = MAX_BLOCKS // 4


def hash_ngram(code_points: Sequence[Any]) -> Any:
    """Return the 64-bit hash of `code_points`, with zeros in the bits of the block number.

    The items are integers, or NumPy arrays of `uint64` that are hashed element by element.
    """
    value: Any = 0
    for code_point in code_points:
        value = (value ^ code_point) * _MULTIPLIER & _HASH_MASK
        value ^= value >> 32
    return value & (_HASH_MASK - MAX_BLOCKS + 1)


def list_query_hashes(words: Sequence[str], limit: int) -> list[int]:
    """Return up to `limit` hashes of n-grams that every match of `words` has, best first."""
    ranked_ngrams = []
    for word in words:
        ngrams = [_get_longest_ngram(word[start:]) for start in range(len(word))]
        length = max(map(len, ngrams), default=0) or 1
        ngrams = [ngram for ngram in ngrams if len(ngram) == length]
        # The end of an identifier varies most. N-grams that do not overlap exclude the most blocks.
        spaced_ngrams = ngrams[::-length] + ngrams
        ranked_ngrams += [(rank, -length, ngram) for rank, ngram in enumerate(spaced_ngrams)]
    distinct_ngrams = list(dict.fromkeys(ngram for *_, ngram in sorted(ranked_ngrams)))
    return [hash_ngram([*map(ord, ngram)]) for ngram in distinct_ngrams[:limit]]


def find_blocks(bucket: bytes, ngram_hash: int) -> set[int] | None:
    """Return the blocks that `bucket` lists for `ngram_hash`, or None if there are too many."""
    postings, fingerprint = memoryview(bucket).cast("I"), ngram_hash & _FINGERPRINT_MASK
    start = bisect_left(postings, fingerprint)
    end = bisect_left(postings, fingerprint + MAX_BLOCKS, start)
    if end - start > _MAX_SELECTIVE_BLOCKS:
        return None
    return {posting - fingerprint for posting in postings[start:end]}


def _get_longest_ngram(text: str) -> str:
    """Return the longest indexed n-gram that `text` starts with, or an empty string."""
    lengths = IDEOGRAPH_NGRAM_LENGTHS if ord(text[0]) >= FIRST_IDEOGRAPH else NGRAM_LENGTHS
    return text[: max((length for length in lengths if length <= len(text)), default=0)]
