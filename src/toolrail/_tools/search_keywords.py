"""Scores documents against a query's words, by BM25 over weighted fields."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable

from toolrail._tools.search_terms import PREFIX_MARK, terms

# Tuned on the first half of the questions in benchmarks/search.py.
_SATURATION = 2.5
_LENGTH_EFFECT = 0.75
_RARITY_POWER = 0.7
_PREFIX_WEIGHT = 0.5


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
