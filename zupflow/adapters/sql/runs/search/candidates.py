"""Finding the ranges of run IDs in which a search can have matches."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import NamedTuple

from zupflow.adapters.sql.engine.records import IN_ENVIRONMENT
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.runs.search import ngrams
from zupflow.adapters.sql.runs.search.segments import Segment, get_horizon
from zupflow.core.scope import Scope

IdRange = tuple[str, str]
"""The IDs with `start_id <= id < end_id`."""

_AFTER_EVERY_ID = "~"
_MAX_NGRAMS = 6
_SEGMENT_BATCH_SIZE = 128
_RANGE_BATCH_SIZE = 32
# If this many ranges do not fill a page, their runs fail a filter, whose own index may be faster.
_MAX_BLOCK_RANGES = 256
_SELECT_BUCKETS = """
    SELECT id, (SELECT postings FROM run_search_buckets
        WHERE segment_id = segment.id AND number = ? % segment.bucket_count)
    FROM run_search_segments AS segment WHERE id IN ({})"""


class _Span(NamedTuple):
    """Consecutive blocks of `segment`. Without block numbers, it is the whole segment."""

    segment: Segment
    first_block: int | None = None
    last_block: int | None = None


def iterate_ranges(
    tx: Transaction, scope: Scope, words: Sequence[str], cursor: str | None
) -> Iterator[list[IdRange]]:
    """Yield batches of ranges, newest first, that include every match of `words` below `cursor`."""
    end_id = cursor or _AFTER_EVERY_ID
    hashes = ngrams.list_query_hashes(words, _MAX_NGRAMS)
    segments = iter(_list_segments(tx, scope, end_id) if hashes else [Segment("", "", end_id)])
    # A frequent word fills its page from the first two, so those are read by themselves.
    batch_sizes, range_count = iter((1, 1)), 0
    while segment_batch := list(islice(segments, next(batch_sizes, _SEGMENT_BATCH_SIZE))):
        blocks = _find_candidate_blocks(tx, segment_batch, hashes)
        for spans in _iterate_span_batches(segment_batch, blocks, range_count):
            range_count += len(spans)
            id_ranges = []
            for start_id, span_end_id in _resolve_spans(tx, spans):
                if start_id < end_id:
                    id_ranges.append((start_id, min(span_end_id, end_id)))
                    end_id = start_id
            if id_ranges:
                yield id_ranges


def _list_segments(tx: Transaction, scope: Scope, end_id: str) -> list[Segment]:
    """Return the usable segments below `end_id`, newest first, with the ranges between them."""
    segments = []
    for row in tx.fetch_all(
        f"SELECT id, start_id, end_id FROM run_search_segments WHERE {IN_ENVIRONMENT} "
        "AND end_id < ? AND start_id < ? AND state = 'active' AND is_complete = 1 "
        "ORDER BY end_id DESC",
        (*scope.row[:2], get_horizon(tx.now), end_id),
    ):
        if row[2] < end_id:
            segments.append(Segment("", row[2], end_id))
        segments.append(Segment._make(row))
        end_id = row[1]
    return [*segments, Segment("", "", end_id)] if end_id else segments


def _find_candidate_blocks(
    tx: Transaction, segments: Sequence[Segment], hashes: Sequence[int]
) -> dict[str, set[int]]:
    """Return, by segment ID, the blocks that may have all of `hashes`.

    A segment is absent if any of its runs may match. That includes one that was just deleted.
    """
    blocks: dict[str, set[int]] = {}
    segment_ids = [segment.id for segment in segments if segment.id]
    for ngram_hash in hashes:
        if not segment_ids:
            break
        sql = _SELECT_BUCKETS.format(", ".join("?" * len(segment_ids)))
        for key, bucket in tx.fetch_all(sql, (ngram_hash >> ngrams.BUCKET_SHIFT, *segment_ids)):
            numbers = None if bucket is None else ngrams.find_blocks(bucket, ngram_hash)
            if numbers is not None:
                blocks[key] = blocks.get(key, numbers) & numbers
        segment_ids = [key for key in segment_ids if key not in blocks or blocks[key]]
        if len(segment_ids) == 1 and len(blocks.get(segment_ids[0], ())) == 1:
            break  # Reading one block is faster than excluding it.
    return blocks


def _iterate_span_batches(
    segments: Sequence[Segment], blocks: dict[str, set[int]], previous_count: int
) -> Iterator[list[_Span]]:
    """Yield the spans of `blocks`, newest first. `previous_count` spans were read before them."""
    spans: list[_Span] = []
    for segment in segments:
        numbers = blocks.get(segment.id)
        if numbers is None or (numbers and previous_count + len(spans) >= _MAX_BLOCK_RANGES):
            spans.append(_Span(segment))
        elif numbers:
            descending = enumerate(sorted(numbers, reverse=True))
            for _, group in groupby(descending, sum):  # The sum is constant while consecutive.
                consecutive = [number for _, number in group]
                spans.append(_Span(segment, consecutive[-1], consecutive[0]))
    for start in range(0, len(spans), _RANGE_BATCH_SIZE):
        yield spans[start : start + _RANGE_BATCH_SIZE]


def _resolve_spans(tx: Transaction, spans: Sequence[_Span]) -> list[IdRange]:
    """Return the range of each of `spans`. A missing block has the bounds of its segment."""
    bounds: dict[tuple[str, int | None], IdRange] = {}
    if block_spans := [span for span in spans if span.first_block is not None]:
        condition = " OR ".join(["segment_id = ? AND number IN (?, ?)"] * len(block_spans))
        rows = tx.fetch_all(
            f"SELECT segment_id, number, start_id, end_id FROM run_search_blocks WHERE {condition}",
            [value for segment, *numbers in block_spans for value in (segment.id, *numbers)],
        )
        bounds = {row[:2]: row[2:] for row in rows}
    return [
        (
            bounds.get((segment.id, first_block), segment[1:])[0],
            bounds.get((segment.id, last_block), segment[1:])[1],
        )
        for segment, first_block, last_block in spans
    ]
