"""The BM25 ranking function."""

import math
from collections.abc import Sequence
from typing import TypeVar

from zupflow.core.preemption import allow_preemption
from zupflow.core.search.analysis import analyze_query, count_terms, detect_language

Number = TypeVar("Number")  # a float or a numpy array

_SATURATION = 1.2  # k1
_LENGTH_NORMALIZATION = 0.75  # b


def compute_idf(matching_count: int, text_count: int) -> float:
    """Return the weight of a term that occurs in `matching_count` of `text_count` texts."""
    return math.log(1 + (text_count - matching_count + 0.5) / (matching_count + 0.5))


def compute_term_score(frequency: Number, relative_length: Number) -> Number:
    """Return the unweighted score of a term, in a text `relative_length` times the average."""
    length_factor = 1 - _LENGTH_NORMALIZATION + _LENGTH_NORMALIZATION * relative_length  # type: ignore[operator]
    return frequency * (_SATURATION + 1) / (frequency + _SATURATION * length_factor)  # type: ignore[operator, return-value]


def score_texts(query: str, texts: Sequence[str]) -> list[float]:
    """Return the score of each of `texts` for `query`, or 0 for one that has no term of it.

    This analyzes all of `texts`, so use it for small collections, and through `services.cpu`.
    """
    default_language = detect_language(" ".join(texts[:100]))
    languages = [detect_language(text, default_language) for text in texts]
    analyzed = list(map(count_terms, texts, languages))
    average_length = sum(length for _, length in analyzed) / max(len(texts), 1) or 1
    scores = [0.0] * len(texts)
    for terms in analyze_query(query, languages):
        allow_preemption()
        frequencies = [max(counts[term] for term in terms) for counts, _ in analyzed]
        idf = compute_idf(len(texts) - frequencies.count(0), len(texts))
        for index, frequency in enumerate(frequencies):
            if frequency:
                scores[index] += idf * compute_term_score(
                    frequency, analyzed[index][1] / average_length
                )
    return scores
