"""Keyword search: splits text into terms, and scores documents against a query by BM25."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain

import snowballstemmer  # type: ignore[import-untyped]

# Tuned on the first half of the questions in benchmarks/search.py.
_SATURATION = 2.5
_LENGTH_EFFECT = 0.75
_RARITY_POWER = 0.7
_PREFIX_WEIGHT = 0.5


PREFIX_MARK = "*"
"""Marks a term that is a word's prefix. Prefixes match despite typos and non-English word endings."""

_PREFIX_LENGTH = 4
_LONGEST_WORD = 40
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_INDIC = "\u0900-\u0963\u0970-\u0dff"  # their vowel signs are not letters to `\w`
_WORD = re.compile(rf"[{_UNSPACED}]+|\d+|(?:[^\W\d_{_UNSPACED}]+|[{_INDIC}])+")
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]")
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f]")
_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_FILLER_TEXT = """
    a about after all also am an and any are as at be been being but by can could d did do does doing for from
    had has have he her here him his how i if in into is it its just let like ll m me my need of on or our
    please re s she should so some t than that the their them then there these they this those to us ve want
    was we were what when where which while who why will with would you your
"""
_FILLER = frozenset(_FILLER_TEXT.split())


class KeywordIndex:
    """Documents are numbered from 0. Not thread-safe."""

    def __init__(self) -> None:
        self._counts: defaultdict[str, dict[int, int]] = defaultdict(dict)
        self._terms: list[tuple[str, ...]] = []
        self._lengths: list[int] = []
        self._length_norms: list[float] = []

    def put(self, number: int, fields: Iterable[tuple[str, int]]) -> None:
        """Add the next document or replace one. A field is a text and how many times its words count."""
        counts: Counter[str] = Counter()
        for text, weight in fields:
            counts.update(terms(text) * weight)
        if number < len(self._terms):
            for term in self._terms[number]:
                del self._counts[term][number]
        for term, count in counts.items():
            self._counts[term][number] = count
        self._terms[number : number + 1] = [tuple(counts)]
        self._lengths[number : number + 1] = [counts.total()]
        self._length_norms = []

    def scores(self, query: str) -> list[float]:
        """Return one score for each document. It is 0 if the document shares no term with the query."""
        total = len(self._lengths)
        length_norms = self._length_norms = self._length_norms or self._compute_length_norms()
        scores = [0.0] * total
        for term in dict.fromkeys(terms(query)):
            if counts := self._counts.get(term):
                weight = math.log((total + 1) / (len(counts) + 0.5)) ** _RARITY_POWER
                if term.endswith(PREFIX_MARK):
                    weight *= _PREFIX_WEIGHT
                for number, count in counts.items():
                    scores[number] += weight * count / (count + length_norms[number])
        return scores

    def _compute_length_norms(self) -> list[float]:
        """BM25's length normalisation: a match counts for less in a long document."""
        per_length = _LENGTH_EFFECT * len(self._lengths) / (sum(self._lengths) or 1)
        return [_SATURATION * (1 - _LENGTH_EFFECT + length * per_length) for length in self._lengths]


def terms(text: str) -> list[str]:
    return list(chain.from_iterable(map(_terms_of_token, text.split())))


def spaced(name: str) -> str:
    """Turn `getUser_name` into `get User name`."""
    return re.sub(r"[_.-]+", " ", _CASE_BOUNDARY.sub(" ", name))


@lru_cache(maxsize=1 << 15)
def _terms_of_token(token: str) -> tuple[str, ...]:
    """A token is the text between two spaces. Most repeat, so the cache saves most of the parsing."""
    if not token.isascii():
        token = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", token)))
    return tuple(chain.from_iterable(map(_terms_of_word, _WORD.findall(token))))


def _terms_of_word(word: str) -> tuple[str, ...]:
    if _IS_UNSPACED.match(word):  # this script has no spaces, so index characters and pairs of them
        return (*word, *(word[start : start + 2] for start in range(len(word) - 1)))
    if word.isdigit() or len(word) > _LONGEST_WORD:
        return (word,)
    parts = _CASE_BOUNDARY.sub(" ", word).casefold().split()
    stems = [_stem(part) for part in parts if part not in _FILLER]
    joined = [_stem(word.casefold())] if len(parts) > 1 else []  # so that "github" finds "GitHub"
    return (*stems, *joined, *(stem[:_PREFIX_LENGTH] + PREFIX_MARK for stem in stems))


@lru_cache(maxsize=1 << 15)
def _stem(word: str) -> str:
    # A stemmer keeps state, so threads cannot share one.
    return str(snowballstemmer.stemmer("english").stemWord(word))
