"""The in-memory index of a segment, and the ranking of chunks across segments.

All statistics come from the searched bases, so no other tenant's data affects a score.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from zupflow.core.knowledge.chunking import hash_term
from zupflow.core.knowledge.indexing import SearchHit, SegmentDocument
from zupflow.core.knowledge.records import Metadata, MetadataValue
from zupflow.core.scope import Scope
from zupflow.core.search import bm25

Array = NDArray[Any]
VectorSpace = tuple[str, int]
"""An embedding key, and the size of a vector in bytes."""

_TERM_ENTRY = np.dtype([("hash", "<u8"), ("frequency", "u1")])
_MAX_QUERY_TOKENS = 256
_BLOCK_SIZE = 256
_VECTOR_WEIGHT = 0.75  # because both scores reward the words that a query shares with a chunk
_BYTES_PER_DOCUMENT = 200  # an estimate of the Python objects that describe one


class CompiledQuery:
    """A query's hashed terms, its vector for each embedding key, and its metadata filter."""

    def __init__(
        self, tokens: Sequence[tuple[str, ...]], vectors: dict[str, bytes], filter: Metadata
    ) -> None:
        tokens = tokens[:_MAX_QUERY_TOKENS]
        self.token_indexes = [index for index, terms in enumerate(tokens) for _ in terms]
        self.term_hashes = np.frombuffer(
            b"".join(hash_term(term) for terms in tokens for term in terms), "<u8"
        )
        self.vectors = {
            (key, len(vector)): np.frombuffer(vector, "<f4") for key, vector in vectors.items()
        }
        self.filter = filter


class ChunkLocator(NamedTuple):
    """Maps the rows of a segment to documents."""

    scope: Scope
    versions: list[tuple[str, int]]  # the id and version number of each document
    first_rows: Array  # of each document


@dataclass
class SegmentMatches:
    """What a query matches in one segment. It keeps none of the segment's large arrays alive."""

    locator: ChunkLocator
    token_counts: Array
    postings: list[tuple[int, Array, Array]]  # a query token's index, rows and frequencies
    similarities: list[tuple[VectorSpace, Array, Array]]  # rows and their cosine similarities
    is_included: Array | None  # by row, if there is a filter


class SegmentIndex:
    """The inverted index and the vectors of a segment. It has one *row* for each chunk."""

    def __init__(self, scope: Scope, documents: Sequence[SegmentDocument]) -> None:
        chunks = [chunk for document in documents for chunk in document.chunks]
        self._chunk_counts = np.array([len(document.chunks) for document in documents], np.int32)
        self._locator = ChunkLocator(
            scope,
            [(document.id, document.version.number) for document in documents],
            np.cumsum(self._chunk_counts) - self._chunk_counts,
        )
        self._token_counts = np.array([token_count for token_count, _, _ in chunks], np.float32)
        self._build_postings([terms for _, terms, _ in chunks])
        self._vectors = _group_vectors(documents)
        self._documents_by_value: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        for index, document in enumerate(documents):
            for key, values in document.version.metadata.items():
                for value in _normalize_values(values):
                    self._documents_by_value[key, value].append(index)
        arrays = [self._hashes, self._offsets, self._rows, self._frequencies]
        self.size_bytes = (
            sum(array.nbytes for array in arrays + [matrix for _, matrix in self._vectors.values()])
            + sum(len(key) + len(value) for key, value in self._documents_by_value)
            + _BYTES_PER_DOCUMENT * (len(documents) + len(self._documents_by_value) + 10)
        )

    def _build_postings(self, encoded_terms: list[bytes]) -> None:
        """Sort all terms by hash. Those of `_hashes[i]` are `_offsets[i]` to `_offsets[i + 1]`."""
        entries = np.frombuffer(b"".join(encoded_terms), _TERM_ENTRY)
        term_counts = [len(terms) // _TERM_ENTRY.itemsize for terms in encoded_terms]
        rows = np.arange(len(term_counts), dtype=np.min_scalar_type(len(term_counts)))
        hashes, order = _sort_hashes(entries["hash"].copy())
        self._rows = np.repeat(rows, term_counts).take(order)
        self._frequencies = entries["frequency"].take(order)
        is_first = np.ones(len(hashes), bool)
        is_first[1:] = hashes[1:] != hashes[:-1]
        self._hashes = hashes[is_first]
        self._offsets = np.append(np.flatnonzero(is_first), len(hashes)).astype(np.int32)

    def match_query(self, query: CompiledQuery) -> SegmentMatches:
        starts = self._offsets[self._hashes.searchsorted(query.term_hashes, "left")].tolist()
        ends = self._offsets[self._hashes.searchsorted(query.term_hashes, "right")].tolist()
        ranges_by_token = defaultdict(list)
        for token, start, end in zip(query.token_indexes, starts, ends, strict=True):
            if start < end:
                ranges_by_token[token].append(slice(start, end))
        postings = [
            (token, *self._merge_postings(ranges)) for token, ranges in ranges_by_token.items()
        ]
        similarities = [
            (space, rows, matrix @ query.vectors[space])
            for space, (rows, matrix) in self._vectors.items()
            if space in query.vectors
        ]
        is_included = self._apply_filter(query.filter) if query.filter else None
        return SegmentMatches(
            self._locator, self._token_counts, postings, similarities, is_included
        )

    def _merge_postings(self, ranges: list[slice]) -> tuple[Array, Array]:
        """Return the rows that have a term of `ranges`, each with its most frequent one's count."""
        if len(ranges) == 1:
            return self._rows[ranges[0]].astype(np.intp), self._frequencies[ranges[0]].copy()
        frequencies = np.zeros(len(self._token_counts), np.uint8)
        for entries in ranges:
            np.maximum.at(frequencies, self._rows[entries], self._frequencies[entries])
        rows = np.flatnonzero(frequencies > 0)
        return rows, frequencies[rows]

    def _apply_filter(self, filter: Metadata) -> Array:
        is_included = np.ones(len(self._chunk_counts), bool)
        for key, values in filter.items():
            has_value = np.zeros_like(is_included)
            for value in _normalize_values(values):
                has_value[self._documents_by_value.get((key, value), [])] = True
            is_included &= has_value
        return np.repeat(is_included, self._chunk_counts)


def _sort_hashes(hashes: Array) -> tuple[Array, Array]:
    """Return `hashes` sorted, and the original index of each.

    numpy sorts values up to ten times as fast as indexes, so each index replaces the low bits of
    its hash. A second sort is needed only if two hashes differ in those bits alone.
    """
    index_mask = np.uint64((1 << len(hashes).bit_length()) - 1)
    keys = hashes & ~index_mask | np.arange(len(hashes), dtype=np.uint64)
    order = (np.sort(keys) & index_mask).astype(np.intp)
    sorted_hashes = hashes.take(order)
    if (sorted_hashes[1:] < sorted_hashes[:-1]).any():
        order = np.argsort(hashes)
        sorted_hashes = hashes.take(order)
    return sorted_hashes, order


def _normalize_values(values: MetadataValue | list[MetadataValue]) -> list[str]:
    """Return `values` as text, so that 2024, 2024.0 and "2024" are equal."""
    return [
        value if isinstance(value, str) else str(value).lower().removesuffix(".0")
        for value in (values if isinstance(values, list) else [values])
    ]


def _group_vectors(documents: Sequence[SegmentDocument]) -> dict[VectorSpace, tuple[Array, Array]]:
    """Return the rows and the matrix of each vector space. Reindexing can leave several."""
    groups: defaultdict[VectorSpace, dict[int, bytes]] = defaultdict(dict)
    keyed_vectors = (
        (document.version.embedding_key, vector)
        for document in documents
        for _, _, vector in document.chunks
    )
    for row, (key, vector) in enumerate(keyed_vectors):
        if vector:
            groups[key, len(vector)][row] = vector
    return {
        space: (
            np.array(list(vectors)),
            np.frombuffer(b"".join(vectors.values()), "<f4").reshape(len(vectors), -1),
        )
        for space, vectors in groups.items()
    }


def rank_chunks(matches: Sequence[SegmentMatches], limit: int) -> list[SearchHit]:
    """Return the `limit` best chunks of `matches`, best first."""
    offsets = np.cumsum([0, *(len(match.token_counts) for match in matches)])
    if not offsets[-1]:
        return []
    scores = _score_keywords(matches, offsets)
    _add_vector_scores(scores, matches, offsets)
    for match, offset in zip(matches, offsets, strict=False):
        if match.is_included is not None:
            scores[offset : offset + len(match.is_included)] *= match.is_included
    # The best score of each block bounds the threshold, at less cost than a partition of all.
    block_maxima = np.maximum.reduceat(scores, np.arange(0, len(scores), _BLOCK_SIZE))
    threshold = np.sort(block_maxima)[-limit] if len(block_maxima) >= limit else 0
    rows = np.flatnonzero(scores >= threshold if threshold else scores > 0)
    hits = []
    for row in rows[np.argsort(-scores[rows], kind="stable")[:limit]].tolist():
        index = int(offsets.searchsorted(row, "right")) - 1
        locator, segment_row = matches[index].locator, row - offsets[index]
        document = int(locator.first_rows.searchsorted(segment_row, "right")) - 1
        position = int(segment_row - locator.first_rows[document])
        score = float(f"{scores[row]:.6g}")
        hits.append(SearchHit(locator.scope, *locator.versions[document], position, score))
    return hits


def _score_keywords(matches: Sequence[SegmentMatches], offsets: Array) -> Array:
    """Return the BM25 score of each row."""
    lengths = np.concatenate([match.token_counts for match in matches])
    average_length = float(lengths.mean()) or 1
    postings_by_token = defaultdict(list)
    for match, offset in zip(matches, offsets.tolist(), strict=False):
        for token, rows, frequencies in match.postings:
            postings_by_token[token].append((rows + offset, frequencies))
    scores = np.zeros(len(lengths), np.float32)
    for token in sorted(postings_by_token):
        rows, frequencies = map(np.concatenate, zip(*postings_by_token[token], strict=True))
        term_scores = bm25.compute_term_score(
            frequencies.astype(np.float32), lengths[rows] / average_length
        )
        scores[rows] += bm25.compute_idf(len(rows), len(lengths)) * term_scores
    return scores


def _add_vector_scores(scores: Array, matches: Sequence[SegmentMatches], offsets: Array) -> None:
    """Add a positive score to each row that has a vector."""
    parts_by_space = defaultdict(list)
    for match, offset in zip(matches, offsets.tolist(), strict=False):
        for space, rows, similarities in match.similarities:
            parts_by_space[space].append((offset, rows, similarities))
    for parts in parts_by_space.values():
        vector_scores = score_similarities(np.concatenate([part[2] for part in parts]))
        if len(vector_scores) == len(scores):
            scores += vector_scores
        else:
            scores[np.concatenate([rows + offset for offset, rows, _ in parts])] += vector_scores


def score_similarities(similarities: Array) -> Array:
    """Return scores that can be added to BM25 scores.

    BM25 measures how improbable a match is. So does z² / 2, for a similarity z standard deviations
    above the mean. A model that cannot tell the chunks apart has no such outliers, so it changes
    the ranking little, where a fusion of ranks would give it half of the weight.
    """
    deviations = similarities - similarities.mean()
    variance = float(deviations @ deviations) / len(deviations) + 1e-12
    scores: Array = np.square(deviations.clip(0)) * (_VECTOR_WEIGHT / (2 * variance))
    # This orders the rows below the mean. A cosine is at least -1.
    scores += (similarities + 2) * 1e-4
    return scores
