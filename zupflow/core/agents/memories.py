"""Memories: facts about one user of a workspace, which outlast their sessions."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, NewType

from msgspec import UNSET, Meta, Struct, UnsetType

from zupflow.core import ids
from zupflow.core.formats import json_codec
from zupflow.core.records import ApiInput, Name, PageQuery
from zupflow.core.search.bm25 import score_texts
from zupflow.core.tools.outcomes import Effect

MemoryId = NewType("MemoryId", str)
ids.register_prefix(MemoryId, "memory")

MAX_MEMORIES_PER_USER = 500
MAX_MEMORY_CHARACTERS = 1000
MAX_RECALLED_CHARACTERS = 4000

_MAX_QUERY_CHARACTERS = 2000
_ENTRY_OVERHEAD_CHARACTERS = 50  # the ID and the JSON syntax

MemoryText = Annotated[
    str, Meta(min_length=1, max_length=MAX_MEMORY_CHARACTERS, pattern=json_codec.NOT_BLANK)
]


class NewMemory(ApiInput):
    user: Name
    text: MemoryText


class MemoryChange(ApiInput):
    text: MemoryText | UnsetType = UNSET


class MemoryQuery(PageQuery):
    user: Name | None = None


class Memory(Struct, kw_only=True):
    id: MemoryId
    user: str
    text: str
    private: bool = True  # false if it was saved in a group chat, which may then see it too
    run_id: str | None = None  # the run that saved it
    conversation_id: str | None = None
    contact_id: str | None = None
    created_at: datetime
    updated_at: datetime


class SaveMemory(Effect, frozen=True):
    text: str


class DeleteMemory(Effect, frozen=True):
    memory_id: str


def rank_memories(memories: Sequence[Memory], query: str) -> list[Memory]:
    """Return `memories` by relevance to `query`, and the most recently updated first among ties.

    Those that share no term with `query` are included, since they may match in meaning.
    """
    scores = score_texts(query[:_MAX_QUERY_CHARACTERS], [memory.text for memory in memories])
    order = sorted(
        range(len(memories)),
        key=lambda index: (scores[index], memories[index].updated_at, memories[index].id),
        reverse=True,
    )
    return [memories[index] for index in order]


def count_fitting_memories(memories: Sequence[Memory]) -> int:
    """Return how many of the leading `memories` fit in `MAX_RECALLED_CHARACTERS`."""
    character_count = 0
    for index, memory in enumerate(memories):
        character_count += len(memory.text) + _ENTRY_OVERHEAD_CHARACTERS
        if character_count > MAX_RECALLED_CHARACTERS:
            return index
    return len(memories)


def format_memories(memories: Sequence[Memory]) -> str:
    """Return `memories` as JSON for a model, oldest first, so that a correction comes last."""
    ordered = sorted(memories, key=lambda memory: (memory.updated_at, memory.id))
    return json_codec.encode([{"id": memory.id, "text": memory.text} for memory in ordered])
