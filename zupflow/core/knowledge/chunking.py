"""Splits a document into chunks, and computes their terms. A chunk never spans two sections."""

import hashlib
import struct
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from zupflow.core.knowledge import sitemaps
from zupflow.core.knowledge.indexing import AnalyzedChunk, AnalyzedDocument, build_indexed_text
from zupflow.core.knowledge.records import MAX_CHUNKS_PER_DOCUMENT, MAX_TITLE_CHARACTERS, Chunk
from zupflow.core.parsing import documents
from zupflow.core.parsing.sections import ParsedDocument, Section, UnreadableFileError
from zupflow.core.search.analysis import count_terms, detect_language

# Sizes are in characters, of which an ideograph counts as two.
_PARAGRAPH_GROUP_SIZE = 1000
_ROW_GROUP_SIZE = 500
_MAX_BLOCK_SIZE = 1500
_OVERLAP_RATIO = 0.1  # between the parts of a block that exceeds `_MAX_BLOCK_SIZE`
_LANGUAGE_SAMPLE_CHUNKS = 20


def analyze_text(text: str, title: str | None) -> AnalyzedDocument:
    """Return the chunks of the Markdown or plain `text`. Raises `UnreadableFileError`."""
    return _analyze_document(documents.parse_text(text), title or "")


def analyze_file(content: bytes, name: str, media_type: str, title: str | None) -> AnalyzedDocument:
    """Return the chunks of the file `name`. Raises `UnreadableFileError`."""
    document = documents.parse_document(content, name, media_type)
    return _analyze_document(document, title or document.title or name)


def analyze_response(
    content: bytes, name: str, media_type: str, title: str | None
) -> AnalyzedDocument:
    """Like `analyze_file`, for the content of a URL, which may be a sitemap."""
    if urls := sitemaps.parse_sitemap(content):
        return AnalyzedDocument(title=title or name, sitemap_urls=urls)
    return analyze_file(content, name, media_type, title)


@lru_cache(maxsize=20_000)
def hash_term(term: str) -> bytes:
    return hashlib.blake2b(term.encode(), digest_size=8).digest()


def encode_terms(frequencies: Counter[str]) -> bytes:
    """Return nine bytes for each term: its hash and its frequency."""
    return b"".join(
        [
            struct.pack("8sB", hash_term(term), min(count, 255))
            for term, count in frequencies.items()
        ]
    )


def _analyze_document(document: ParsedDocument, title: str) -> AnalyzedDocument:
    title = title[:MAX_TITLE_CHARACTERS]
    chunks = [
        Chunk(text, section.heading or None, section.page)
        for section in document.sections
        for text in _split_section(section)
    ]
    if len(chunks) > MAX_CHUNKS_PER_DOCUMENT:
        raise UnreadableFileError(
            "too_large",
            f"The document has {len(chunks):,} chunks, and the limit is "
            f"{MAX_CHUNKS_PER_DOCUMENT:,}. Split it.",
        )
    sample = chunks[:: len(chunks) // _LANGUAGE_SAMPLE_CHUNKS + 1]
    main_language = detect_language(" ".join(chunk.text[:500] for chunk in sample))
    analyzed, languages = [], set()
    for chunk in chunks:
        language = detect_language(chunk.text, main_language)
        languages.add(language)
        frequencies, token_count = count_terms(build_indexed_text(title, chunk), language)
        analyzed.append(AnalyzedChunk(chunk, token_count, encode_terms(frequencies)))
    return AnalyzedDocument(analyzed, title, sorted(languages), document.warnings)


def _measure_size(text: str) -> int:
    return (len(text) + len(text.encode())) // 2


def _split_section(section: Section) -> Iterator[str]:
    """Yield groups of whole paragraphs or rows. Only a block that is too large is split."""
    separator, max_size = (
        ("\n", _ROW_GROUP_SIZE) if section.is_table else ("\n\n", _PARAGRAPH_GROUP_SIZE)
    )
    group: list[str] = []
    group_size = 0
    for block in section.blocks:
        block_size = _measure_size(block)
        # A short paragraph usually introduces the next one, and stays with it.
        is_introduction = not section.is_table and group_size < max_size // 5
        if group and group_size + block_size > max_size and not is_introduction:
            yield from _split_text(separator.join(group))
            group, group_size = [], 0
        group.append(block)
        group_size += block_size + len(separator)
    yield from _split_text(separator.join(group))


def _split_text(text: str) -> list[str]:
    if (size := _measure_size(text)) <= _MAX_BLOCK_SIZE:
        return [text]
    from semantic_text_splitter import TextSplitter

    capacity = _PARAGRAPH_GROUP_SIZE * len(text) // size // 100 * 100
    return TextSplitter(capacity, int(capacity * _OVERLAP_RATIO)).chunks(text)
