"""Finds the tools that fit a query, by keywords and, given an embedding function, by meaning too."""

import threading
from collections.abc import Callable, Iterable, Mapping
from itertools import chain, compress, islice
from typing import TYPE_CHECKING, Any, NamedTuple

from toolrail._schema.json_tree import subschemas
from toolrail._tools.search_keywords import KeywordIndex, spaced
from toolrail._tools.spec import ToolSpec

if TYPE_CHECKING:
    from toolrail._tools.search_vectors import VectorIndex

_LONGEST_QUERY = 2000


class SearchIndex:
    """An index of a live mapping of tools. It reads each tool once, and again if its text changes."""

    def __init__(
        self, specs: Mapping[str, ToolSpec], embed: Callable[[list[str]], Any] | None = None
    ) -> None:
        self._source = specs
        self._specs: list[ToolSpec] = []
        self._spec_revisions: list[int] = []
        self._revision = -1
        self._lock = threading.Lock()
        self._keywords = KeywordIndex()
        self._vectors: VectorIndex | None = None
        if embed is not None:
            from toolrail._tools import search_vectors

            self._vectors = search_vectors.VectorIndex(embed)

    def search(
        self, query: str, limit: int, allowed: Callable[[ToolSpec], bool] | None, revision: int
    ) -> list[ToolSpec]:
        """Return up to `limit` allowed tools, best first. A tool whose name equals the query comes first."""
        query = query[:_LONGEST_QUERY].strip()
        if not query or limit <= 0:
            return []
        with self._lock:
            self._refresh(revision)
            specs, scores = self._specs, self._keywords.scores(query)
        found: Iterable[ToolSpec] = map(specs.__getitem__, self._ranked(query, scores))
        if (named := self._source.get(query)) is not None:
            found = chain([named], (spec for spec in found if spec is not named))
        return list(islice(found if allowed is None else filter(allowed, found), limit))

    def _ranked(self, query: str, scores: list[float]) -> list[int]:
        if self._vectors is not None and scores:
            return self._vectors.ranked(query, scores)
        return sorted(compress(range(len(scores)), scores), key=scores.__getitem__, reverse=True)

    def _refresh(self, revision: int) -> None:
        if revision <= self._revision:
            return
        specs = list(self._source.values())  # a registry only grows, so each tool keeps its number
        revisions, known = [spec.revision for spec in specs], self._spec_revisions
        stale = {
            number: _Text.of(spec)
            for number, spec in enumerate(specs)
            if number >= len(known) or known[number] != revisions[number]
        }
        if stale and self._vectors is not None:
            self._vectors.put({number: text.prose() for number, text in stale.items()})
        for number, text in stale.items():
            self._keywords.put(number, text.weighted())
        self._specs, self._spec_revisions, self._revision = specs, revisions, revision


class _Text(NamedTuple):
    """The searchable text of one tool: everything that the model could see, and the tags."""

    name: str
    description: str
    labels: str
    parameters: str

    @classmethod
    def of(cls, spec: ToolSpec) -> "_Text":
        labels, parameters = sorted(spec.policy.tags), []
        nodes = list(subschemas(spec.json_schema()))
        properties = {id(body) for _, node in nodes for body in node.get("properties", {}).values()}
        for name, node in nodes:
            parameters += [spaced(name) if id(node) in properties else "", str(node.get("description", ""))]
            labels += map(str, node.get("enum", ()))
        return cls(spec.name, spec.description, " ".join(labels), " ".join(filter(None, parameters)))

    def weighted(self) -> list[tuple[str, int]]:
        return [(self.name, 5), (self.description, 2), (self.labels, 2), (self.parameters, 1)]

    def prose(self) -> str:
        return f"{spaced(self.name)}: {self.description} {self.parameters} {self.labels}".rstrip()
