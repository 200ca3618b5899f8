"""Building the buckets of a segment. This module imports NumPy, so it is imported lazily."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from zupflow.adapters.sql.engine.transaction import Row
from zupflow.adapters.sql.runs.search import ngrams

_POSTINGS_PER_BUCKET = 128
_CHUNK_RUNS = 512  # Bounds the size of the temporary arrays.

Integers = NDArray[np.uint64]


def build_buckets(runs: Sequence[Row], block_size: int) -> list[bytes]:
    """Return the buckets for `runs`, which are pairs of an ID and a search text.

    Each `block_size` consecutive runs form a block.
    """
    blocks = np.arange(len(runs), dtype=np.uint64) // block_size
    hashes = np.concatenate(
        [
            _hash_runs(runs[start : start + _CHUNK_RUNS], blocks[start : start + _CHUNK_RUNS])
            for start in range(0, len(runs), _CHUNK_RUNS)
        ]
    )
    bucket_count = len(hashes) // _POSTINGS_PER_BUCKET + 1
    keys = (hashes >> ngrams.BUCKET_SHIFT) % bucket_count << 32 | hashes & 0xFFFFFFFF
    keys.sort()
    offsets = np.searchsorted(keys, np.arange(bucket_count + 1, dtype=np.uint64) << 32)
    postings = keys.astype(np.uint32)
    return [postings[start:end].tobytes() for start, end in pairwise(offsets.tolist())]


def _hash_runs(runs: Sequence[Row], blocks: Integers) -> Integers:
    """Return the distinct combinations of an n-gram's hash and the block of a run that has it."""
    run_ids, texts = zip(*runs, strict=True)
    hashes: Integers = np.concatenate(
        [
            *_hash_texts(run_ids, blocks, (ngrams.ID_NGRAM_LENGTH,), ()),
            *_hash_texts(texts, blocks, ngrams.NGRAM_LENGTHS, ngrams.IDEOGRAPH_NGRAM_LENGTHS),
        ]
    )
    hashes.sort()
    distinct_hashes: Integers = hashes[np.append(True, hashes[1:] != hashes[:-1])]
    return distinct_hashes


def _hash_texts(
    texts: Sequence[str],
    blocks: Integers,
    lengths: Sequence[int],
    ideograph_lengths: Sequence[int],
) -> Iterator[Integers]:
    """Yield, for each length, the n-grams without a space as hashes with their block numbers."""
    joined_text = " ".join(texts) + " " * max(lengths)
    code_points = np.frombuffer(joined_text.encode("utf-32-le"), "<u4").astype(np.uint64)
    character_blocks = np.repeat(blocks, [len(text) + 1 for text in texts])
    count = len(character_blocks)
    is_ideograph = code_points[:count] >= ngrams.FIRST_IDEOGRAPH
    for length in {*lengths, *ideograph_lengths}:
        is_indexed = np.where(is_ideograph, length in ideograph_lengths, length in lengths)
        for offset in range(length):
            is_indexed &= code_points[offset : offset + count] != ord(" ")
        starts = np.flatnonzero(is_indexed)
        hashes = ngrams.hash_ngram([code_points[starts + offset] for offset in range(length)])
        yield hashes | character_blocks[starts]
