"""Spelling suggestions for unknown names in error messages."""

import difflib
from collections.abc import Iterable


def suggest_spelling(word: str, candidates: Iterable[str], fallback: str = "") -> str:
    """Return a hint for the unknown `word`.

    It names the closest of `candidates`. If none is close, it is `fallback`, or else lists them
    all.
    """
    candidates = list(candidates)
    folded = {name.casefold(): name for name in candidates}
    if close_matches := difflib.get_close_matches(word[:100].casefold(), folded, n=1):
        return f"Did you mean `{folded[close_matches[0]]}`?"
    return fallback or f"Use {', '.join(candidates)}."
