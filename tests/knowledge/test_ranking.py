"""The inverted index of a segment."""

import pytest

from zupflow.core.knowledge.chunking import hash_term
from zupflow.core.knowledge.indexing import DocumentVersion, SegmentDocument
from zupflow.core.knowledge.ranking import CompiledQuery, SegmentIndex, rank_chunks
from zupflow.core.scope import SYSTEM


@pytest.mark.parametrize("flipped_bit", [0, 1, 63])
def test_terms_whose_hashes_differ_in_one_bit_are_distinct(flipped_bit):
    term_hash = hash_term("kettle")
    other_hash = (int.from_bytes(term_hash, "little") ^ 1 << flipped_bit).to_bytes(8, "little")
    chunks = [(1, chunk_hash + b"\x01", b"") for chunk_hash in [term_hash, other_hash] * 3]
    version = DocumentVersion(
        number=1,
        revision=1,
        title="",
        url=None,
        metadata={},
        sha256=None,
        languages=[],
        chunk_count=len(chunks),
        embedding_key="",
        warnings=[],
    )
    index = SegmentIndex(SYSTEM, [SegmentDocument("doc", version, chunks)])
    hits = rank_chunks([index.match_query(CompiledQuery([("kettle",)], {}, {}))], 10)
    assert [hit.position for hit in hits] == [0, 2, 4]
