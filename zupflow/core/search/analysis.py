"""Turns text into search terms. The same rules apply to stored text and to queries.

A word gives its stem and its own form, both in lower case and without accents. Scripts that are
written without spaces give overlapping n-grams. Stored terms depend on these rules, so a change
to them requires reindexing.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import Any

from zupflow.core.preemption import allow_preemption
from zupflow.core.search.stop_words import STOP_WORDS

DEFAULT_LANGUAGE = "english"
_MAX_WORD_CHARACTERS = 64
_MIN_STOP_WORDS = 2  # to detect a language

_IDEOGRAPHS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}ー"
_UNSPACED_LETTERS = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_TOKEN = (
    rf"(?V1)([{_IDEOGRAPHS}]+)|([[{_UNSPACED_LETTERS}]&&[\p{{L}}\p{{M}}]]+)"
    rf"|([[\p{{L}}\p{{M}}\p{{N}}]--[[{_IDEOGRAPHS}{_UNSPACED_LETTERS}]--\p{{Nd}}]]+)"
)
_ASCII_TOKEN = re.compile("()()([A-Za-z0-9]+)")  # `_TOKEN` for ASCII text, four times as fast
_ALL_STOP_WORDS = frozenset[str]().union(*STOP_WORDS.values())
# The languages of a script. The first one stems its words in a text of any other language.
_LANGUAGES_BY_SCRIPT = {
    "CYRILLIC": ("russian", "ukrainian"),
    "GREEK": ("greek",),
    "ARABIC": ("arabic", "persian"),
    "DEVANAGARI": ("hindi",),
    "TAMIL": ("tamil",),
    "ARMENIAN": ("armenian",),
}
_NON_LATIN_LANGUAGES = {name for names in _LANGUAGES_BY_SCRIPT.values() for name in names}
# Combining accents, and the optional vowel marks of Hebrew and Arabic.
_ACCENTS = dict.fromkeys([*range(0x300, 0x370), *range(0x591, 0x5C8), *range(0x64B, 0x660)])
_FOLDING = _ACCENTS | str.maketrans({"ı": "i", "ł": "l", "ø": "o", "đ": "d", "œ": "oe", "æ": "ae"})


def detect_language(text: str, default: str = DEFAULT_LANGUAGE) -> str:
    """Return the language with the most distinct stop words in `text`, or else `default`."""
    # A single ASCII letter is as often a variable or a list marker as a word.
    tokens = _find_tokens(text[:10_000])
    words = {word.casefold() for _, _, word in tokens if word[1:] or not word.isascii()}
    words &= _ALL_STOP_WORDS
    if len(words) < _MIN_STOP_WORDS:
        return default
    counts = {language: len(words & stop_words) for language, stop_words in STOP_WORDS.items()}
    language = max(counts, key=counts.__getitem__)
    is_conclusive = counts[language] >= counts.get(default, 0) + _MIN_STOP_WORDS
    return language if is_conclusive else default


def count_terms(text: str, language: str) -> tuple[Counter[str], int]:
    """Return the frequency of each term of `text`, and the length of `text` in tokens."""
    terms: list[str] = []
    token_count = 0
    for ideographs, letters, word in _find_tokens(text):
        if word:
            terms += _get_word_terms(word, language)
            token_count += 1
        else:
            ngrams = list(_generate_ngrams(ideographs, letters))
            terms += ngrams
            token_count += len(ngrams)
    allow_preemption()
    return Counter(terms), token_count


def analyze_query(query: str, languages: Iterable[str]) -> list[tuple[str, ...]]:
    """Return the alternative terms for each distinct token of `query`.

    A query is too short to show its language, so it is stemmed in each of `languages`, those of
    the searched texts. Stop words are dropped, unless they are acronyms or nothing else remains.
    """
    languages = sorted({DEFAULT_LANGUAGE, *languages})
    tokens = _find_tokens(query)
    words = {word.casefold() for _, _, word in tokens}
    stop_words = max(
        (STOP_WORDS.get(language, frozenset()) & words for language in languages), key=len
    )
    if not query.isupper():
        stop_words -= {word.casefold() for _, _, word in tokens if word[1:].isupper()}
    content_tokens = [token for token in tokens if token[2].casefold() not in stop_words]
    groups: list[tuple[str, ...]] = []
    for ideographs, letters, word in content_tokens or tokens:
        if word:
            terms = {term for language in languages for term in _get_word_terms(word, language)}
            groups.append(tuple(sorted(terms)))
        else:
            groups += [(ngram,) for ngram in _generate_ngrams(ideographs, letters)]
    return list(dict.fromkeys(groups))


def _find_tokens(text: str) -> list[tuple[str, str, str]]:
    """Return a tuple for each token, in which one is set: ideographs, unspaced letters, a word."""
    pattern = _ASCII_TOKEN if text.isascii() else _compile_token_pattern()
    tokens: list[tuple[str, str, str]] = pattern.findall(unicodedata.normalize("NFKC", text))
    return tokens


@cache
def _compile_token_pattern() -> Any:
    import regex

    return regex.compile(_TOKEN)


def _generate_ngrams(ideographs: str, letters: str) -> Iterator[str]:
    """Yield the unigrams and bigrams of `ideographs`, or the trigrams of `letters`."""
    yield from ideographs
    run, size = (ideographs, 2) if ideographs else (letters, min(3, len(letters)))
    for start in range(len(run) - size + 1):
        yield run[start : start + size]


@lru_cache(maxsize=20_000)
def _get_word_terms(word: str, language: str) -> tuple[str, ...]:
    word = word[:_MAX_WORD_CHARACTERS].casefold().replace("i\u0307", "i")  # from Turkish İ
    if word.isdecimal():
        return ("".join(str(unicodedata.decimal(digit)) for digit in word),)
    script = unicodedata.name(word[0], "").partition(" ")[0]
    if script_languages := _LANGUAGES_BY_SCRIPT.get(script):
        language = language if language in script_languages else script_languages[0]
    elif language in _NON_LATIN_LANGUAGES:
        language = DEFAULT_LANGUAGE
    forms = _create_stemmer(language).stemWord(word), word
    return tuple(dict.fromkeys(_remove_accents(form) or word for form in forms))


def _remove_accents(word: str) -> str:
    return word if word.isascii() else unicodedata.normalize("NFD", word).translate(_FOLDING)


@cache
def _create_stemmer(language: str) -> Any:
    import Stemmer  # type: ignore[import-not-found]

    return Stemmer.Stemmer(language, 0)
