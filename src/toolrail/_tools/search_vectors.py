"""Scores documents against a query's meaning, through the user's embedding function."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from toolrail._data.errors import ToolDefinitionError
from toolrail._data.extras import needs_extra

with needs_extra("embeddings"):
    import numpy as np
    from numpy.typing import NDArray

Vectors = NDArray[np.float32]

_BATCH = 64
_LONGEST_TEXT = 2000
_MEANING_SHARE = 0.5  # tuned on the first half of the questions in benchmarks/search.py


class VectorIndex:
    """Documents are numbered from 0. One thread at a time may call `put`."""

    def __init__(self, embed: Callable[[list[str]], Any]) -> None:
        self._embed = embed
        self._matrix: Vectors = np.empty((0, 0), np.float32)

    def put(self, texts: Mapping[int, str]) -> None:
        """Add or replace documents by number. If the embedding function raises, nothing changes."""
        ordered = list(texts.values())
        batches = [self._unit_vectors(ordered[at : at + _BATCH]) for at in range(0, len(ordered), _BATCH)]
        matrix = np.zeros((max(len(self._matrix), max(texts) + 1), batches[0].shape[1]), np.float32)
        if len(self._matrix):
            matrix[: len(self._matrix)] = self._matrix
        matrix[list(texts)] = np.concatenate(batches)
        self._matrix = matrix

    def ranked(self, query: str, keyword_scores: Sequence[float]) -> list[int]:
        """Return the document numbers, best first, ranked by embeddings and `keyword_scores` together."""
        keywords = np.array(keyword_scores, np.float32)
        meaning = self._matrix[: len(keywords)] @ self._unit_vectors([query])[0]
        scores = _MEANING_SHARE * _standardised(meaning) + (1 - _MEANING_SHARE) * _standardised(keywords)
        numbers: list[int] = np.argsort(-scores, kind="stable").tolist()
        return numbers

    def _unit_vectors(self, texts: list[str]) -> Vectors:
        given = self._embed([text[:_LONGEST_TEXT] for text in texts])
        if inspect.iscoroutine(given):
            given.close()
            raise ToolDefinitionError("embed= must be a plain function, not an async one.")
        problem = (
            f"embed= was given {len(texts)} texts, and must return one vector of finite numbers for each"
        )
        try:
            vectors = np.array(list(given), np.float32)
        except (TypeError, ValueError) as error:
            raise ToolDefinitionError(f"{problem}.") from error
        if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
            raise ToolDefinitionError(f"{problem}; it returned shape {vectors.shape}.")
        if len(self._matrix) and vectors.shape[1] != self._matrix.shape[1]:
            raise ToolDefinitionError(f"{problem}, always of length {self._matrix.shape[1]}.")
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors


def _standardised(scores: Vectors) -> Vectors:
    """Return z-scores, so that keyword and embedding scores can be added."""
    standardised: Vectors = (scores - scores.mean()) / (scores.std() + 1e-9)
    return standardised
